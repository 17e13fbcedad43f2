#include "server/text/jinja/lexer.h"

#include <algorithm>
#include <charconv>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "server/text/jinja/strings.h"
#include "server/text/utf8.h"

namespace quarot::jinja {
namespace {

using enum Token::Kind;
constexpr size_t kNowhere = std::string::npos;

class Lexer {
 public:
  Lexer(std::string_view source, int& line)
      : source_(absl::StrReplaceAll(std::string(source), {{"\r\n", "\n"}, {"\r", "\n"}})),
        line_(line) {
    if (source_.ends_with('\n')) source_.pop_back();
  }

  std::vector<Token> Run() {
    while (at_ < source_.size()) {
      size_t tag = source_.find('{', at_);
      while (tag != kNowhere && std::string_view("{%#").find(source_[tag + 1]) == kNowhere) {
        tag = source_.find('{', tag + 1);
      }
      ReadText(tag);
      if (tag == kNowhere) break;
      if (source_[tag + 1] == '#') {
        SkipComment();
      } else if (source_[tag + 1] == '{') {
        ReadTag("{{", "}}");
      } else if (const size_t close = LoneWordEnd(at_, "raw"); close != kNowhere) {
        ReadRaw(close);
      } else {
        ReadTag("{%", "%}");
      }
    }
    Add(kEnd, "the end of the template");
    return std::move(tokens_);
  }

 private:
  std::string_view From(size_t at) const { return std::string_view(source_).substr(at); }
  size_t AfterSpace(size_t at) const { return source_.size() - TrimLeft(From(at)).size(); }
  size_t AfterSign(size_t at) const {
    return source_[at] == '-' || source_[at] == '+' ? at + 1 : at;
  }
  void Add(Token::Kind kind, std::string_view text) {
    tokens_.push_back({kind, std::string(text), line_});
  }

  void MoveTo(size_t at) {
    for (; at_ < at; ++at_) line_ += source_[at_] == '\n' ? 1 : 0;
  }

  // Adds the text up to the tag that opens at `tag`, and moves inside that tag.
  void ReadText(size_t tag) {
    std::string_view text = From(at_).substr(0, tag - at_);
    if (tag != kNowhere && source_[tag + 2] == '-') {
      text = TrimRight(text);
    } else if (tag != kNowhere && source_[tag + 1] != '{' && source_[tag + 2] != '+') {
      const size_t line_start = text.rfind('\n') + 1;
      const bool whole_line = line_start > 0 || at_ == 0 || source_[at_ - 1] == '\n';
      if (whole_line && TrimLeft(text.substr(line_start)).empty())
        text = text.substr(0, line_start);
    }
    if (!text.empty()) Add(kText, text);
    MoveTo(tag == kNowhere ? source_.size() : AfterSign(tag + 2));
  }

  // Moves past the two closing characters at `close`, and the space that they swallow.
  void Leave(size_t close, bool trims_newline) {
    const char sign = close > at_ ? source_[close - 1] : ' ';
    size_t end = close + 2;
    if (sign == '-') {
      end = AfterSpace(end);
    } else if (trims_newline && sign != '+' && source_[end] == '\n') {
      ++end;
    }
    MoveTo(end);
  }

  void SkipComment() {
    const size_t close = source_.find("#}", at_);
    if (close == kNowhere) throw Error("a comment is never closed");
    Leave(close, true);
  }

  // Where "%}" stands, if the tag whose inside starts at `at` holds just `word`.
  size_t LoneWordEnd(size_t at, std::string_view word) const {
    at = AfterSpace(at);
    if (!From(at).starts_with(word)) return kNowhere;
    at = AfterSign(AfterSpace(at + word.size()));
    return From(at).starts_with("%}") ? at : kNowhere;
  }

  void ReadRaw(size_t close) {
    Leave(close, false);
    for (size_t tag = at_; (tag = source_.find("{%", tag)) != kNowhere; ++tag) {
      close = LoneWordEnd(AfterSign(tag + 2), "endraw");
      if (close == kNowhere) continue;
      ReadText(tag);
      return Leave(close, true);
    }
    throw Error("expected 'endraw'");
  }

  void ReadTag(std::string_view open, std::string_view close) {
    Add(kSymbol, open);
    int braces = 0;
    while (true) {
      MoveTo(AfterSpace(at_));
      if (at_ == source_.size()) throw Error("expected '" + std::string(close) + "'");
      if (braces == 0 && From(AfterSign(at_)).starts_with(close)) break;
      const char first = source_[at_];
      braces += first == '{' ? 1 : first == '}' ? -1 : 0;
      if (first == '"' || first == '\'') {
        ReadString(first);
      } else if (absl::ascii_isdigit(first)) {
        ReadNumber();
      } else {
        ReadNameOrSymbol();
      }
    }
    Add(kSymbol, close);
    Leave(AfterSign(at_), close == "%}");
  }

  void ReadNameOrSymbol() {
    size_t size = 0;
    while (absl::ascii_isalnum(source_[at_ + size]) || source_[at_ + size] == '_') ++size;
    const Token::Kind kind = size > 0 ? kName : kSymbol;
    if (size == 0) {
      NextChar(From(at_), size);
      for (const char* pair : {"==", "!=", "<=", ">=", "//", "**"}) {
        if (From(at_).starts_with(pair)) size = 2;
      }
    }
    Add(kind, From(at_).substr(0, size));
    at_ += size;
  }

  void ReadNumber() {
    const auto digits_end = [&](size_t at) {
      while (absl::ascii_isdigit(source_[at]) || source_[at] == '_') ++at;
      return at;
    };
    const size_t whole_end = digits_end(at_);
    size_t end = whole_end;
    if (source_[at_ - 1] != '.') {  // x.0.1 is two subscripts.
      if (source_[end] == '.' && absl::ascii_isdigit(source_[end + 1])) end = digits_end(end + 1);
      if (absl::ascii_tolower(source_[end]) == 'e' &&
          absl::ascii_isdigit(source_[AfterSign(end + 1)])) {
        end = digits_end(AfterSign(end + 1));
      }
    }
    Add(end == whole_end ? kInteger : kFloat, From(at_).substr(0, end - at_));
    std::erase(tokens_.back().text, '_');
    at_ = end;
  }

  // Python's escapes. `at` is just past the backslash; returns the end.
  size_t ReadEscape(size_t at, std::string& text) const {
    const char kind = source_[at];
    if (const size_t simple = std::string_view("abfnrtv\\'\"").find(kind); simple != kNowhere) {
      text += "\a\b\f\n\r\t\v\\'\""[simple];
      return at + 1;
    }
    if (kind == '\n') return at + 1;
    const bool octal = kind >= '0' && kind <= '7';
    if (!octal && kind != 'x' && kind != 'u' && kind != 'U') {
      text += '\\';
      return at;
    }
    const ptrdiff_t size = octal ? 3 : kind == 'x' ? 2 : kind == 'u' ? 4 : 8;
    const std::string_view digits = From(octal ? at : at + 1).substr(0, size);
    uint32_t code = 0;
    const char* end = std::from_chars(digits.begin(), digits.end(), code, octal ? 8 : 16).ptr;
    if ((!octal && end - digits.begin() != size) || code > 0x10FFFF || code >> 11 == 0xD800 >> 11) {
      throw Error("a string has a bad escape");
    }
    AppendUtf8(code, text);
    return end - source_.data();
  }

  void ReadString(char quote) {
    std::string text;
    size_t at = at_ + 1;
    while (at < source_.size() && source_[at] != quote) {
      if (source_[at] == '\\') {
        at = ReadEscape(at + 1, text);
      } else {
        text += source_[at++];
      }
    }
    if (at == source_.size()) throw Error("a string is never closed");
    Add(kString, text);
    MoveTo(at + 1);
  }

  std::string source_;  // Reading one past its end gives '\0'.
  size_t at_ = 0;
  int& line_;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> Lex(std::string_view source, int& line) {
  line = 1;
  return Lexer(source, line).Run();
}

}  // namespace quarot::jinja
