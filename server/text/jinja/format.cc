#include "server/text/jinja/format.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <optional>

#include "absl/strings/str_format.h"
#include "server/text/jinja/operators.h"
#include "server/text/utf8.h"

namespace quarot::jinja {
namespace {

// The shortest digits that read back the same, with an exponent outside [1e-4, 1e16).
std::string FloatText(double number, bool json) {
  if (std::isnan(number)) return json ? "NaN" : "nan";
  if (std::isinf(number)) return std::string(number < 0 ? "-" : "") + (json ? "Infinity" : "inf");
  const double size = std::abs(number);
  const bool fixed = size == 0 || (size >= 1e-4 && size < 1e16);
  std::array<char, 32> digits{};
  char* end = std::to_chars(digits.begin(), digits.end(), number,
                            fixed ? std::chars_format::fixed : std::chars_format::scientific)
                  .ptr;
  const std::string text(digits.begin(), end);
  return fixed && text.find('.') == std::string::npos ? text + ".0" : text;
}

bool IsPrintable(char32_t code) {
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  return code == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

// Writes a value as JSON or as Python's repr(), which differ only in their details.
struct Writer {
  void Write(const Value& value, int level);
  void WriteString(const MarkedText& text);
  void WriteItems(const char* brackets, const List& items, int level, bool pairs);
  void WritePair(const List& pair, int level);
  std::string Escape(char32_t code, char quote) const;
  void NewLine(int level);

  bool json = false;
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<MarkedText> indent;
  MarkedText comma{", "};
  MarkedText colon{": "};
  MarkedText out;
};

// Empty for a character that stands for itself.
std::string Writer::Escape(char32_t code, char quote) const {
  if (code == '\\' || code == static_cast<char32_t>(quote)) return {'\\', static_cast<char>(code)};
  if (code >= ' ' && code < 0x7F) return "";
  if (code == '\n') return "\\n";
  if (code == '\r') return "\\r";
  if (code == '\t') return "\\t";
  const uint32_t n = code;
  if (!json && IsPrintable(code)) return "";
  if (json && n >= ' ' && !ensure_ascii) return "";
  Sandbox::Charge(2);
  if (!json && n < 0x100) return absl::StrFormat("\\x%02x", n);
  if (code == '\b') return "\\b";
  if (code == '\f') return "\\f";
  if (n < 0x10000) return absl::StrFormat("\\u%04x", n);
  if (!json) return absl::StrFormat("\\U%08x", n);
  return absl::StrFormat("\\u%04x\\u%04x", 0xD7C0 + (n >> 10), 0xDC00 + (n & 0x3FF));
}

void Writer::WriteString(const MarkedText& text) {
  const std::string& bytes = text.str();
  const auto has = [&](char byte) { return bytes.find(byte) != std::string::npos; };
  const std::string_view quote = json || (has('\'') && !has('"')) ? "\"" : "'";
  Append(out, quote);
  size_t copied = 0;
  for (size_t at = 0; at < bytes.size();) {
    const size_t begin = at;
    const std::string escape = Escape(NextChar(bytes, at), quote[0]);
    if (escape.empty()) continue;
    Append(out, text, copied, begin - copied);
    Append(out, escape, text.AnyMarked(begin, at - begin));
    copied = at;
  }
  Append(out, text, copied);
  Append(out, quote);
}

void Writer::NewLine(int level) {
  if (!indent) return;
  Append(out, "\n");
  for (int i = 0; i < level; ++i) Append(out, *indent);
}

void Writer::WritePair(const List& pair, int level) {
  const bool add_quotes = json && !pair[0].is_string();
  if (add_quotes) Append(out, "\"");
  Write(pair[0], level);
  if (add_quotes) Append(out, "\"");
  Append(out, colon);
  Write(pair[1], level);
}

void Writer::WriteItems(const char* brackets, const List& items, int level, bool pairs) {
  Append(out, std::string_view(brackets, 1));
  for (size_t i = 0; i < items.size(); ++i) {
    if (i > 0) Append(out, comma);
    NewLine(level + 1);
    if (pairs) {
      WritePair(items[i].items(), level + 1);
    } else {
      Write(items[i], level + 1);
    }
  }
  if (!items.empty()) NewLine(level);
  if (items.size() == 1 && brackets[0] == '(') Append(out, ",");
  Append(out, std::string_view(brackets + 1, 1));
}

void Writer::Write(const Value& value, int level) {
  using enum Value::Kind;
  switch (value.kind()) {
    case kNone:
      return Append(out, json ? "null" : "None");
    case kBool:
      return Append(out, value.Truthy() ? (json ? "true" : "True") : (json ? "false" : "False"));
    case kInt:
      return Append(out, std::to_string(value.integer()));
    case kFloat:
      return Append(out, FloatText(value.number(), json));
    case kString:
      return WriteString(value.text());
    case kList:
    case kTuple:
      return WriteItems(json || value.kind() == kList ? "[]" : "()", value.items(), level, false);
    case kDict: {
      List pairs = Pairs(value);
      if (sort_keys) std::stable_sort(pairs.begin(), pairs.end(), Less);
      return WriteItems("{}", pairs, level, true);
    }
    case kUndefined:
      if (!json) return Append(out, "Undefined");
      break;
    case kObject:
      break;
  }
  throw value.Mismatch("a value that can be written");
}

Value Repr(const Value& value) {
  Writer writer;
  writer.Write(value, 0);
  return Value::String(std::move(writer.out));
}

}  // namespace

Value ToString(const Value& value) {
  if (value.is_string()) return value;
  return value.is_undefined() ? Value::String("") : Repr(value);
}

Value ToJson(const Value& value, const Arguments& arguments) {
  Writer writer{.json = true,
                .ensure_ascii = arguments.Get(0, "ensure_ascii").Truthy(),
                .sort_keys = arguments.Get(3, "sort_keys").Truthy()};
  if (const Value indent = arguments.Get(1, "indent");
      !indent.is_undefined() && !indent.is_none()) {
    writer.indent =
        (indent.is_string() ? indent : Arithmetic("*", Value::String(" "), indent)).text();
    writer.comma = MarkedText(",");
  }
  if (const Value separators = arguments.Get(2, "separators"); separators.Truthy()) {
    writer.comma = GetItem(separators, Value::Int(0)).text();
    writer.colon = GetItem(separators, Value::Int(1)).text();
  }
  writer.Write(value, 0);
  return Value::String(std::move(writer.out));
}

Value PercentFormat(const Value& pattern, const List& values) {
  const MarkedText& text = pattern.text();
  MarkedText out;
  size_t used = 0;
  size_t copied = 0;
  for (size_t at = 0; (at = text.str().find('%', copied)) != std::string::npos; copied = at + 2) {
    const char kind = text.str()[at + 1];
    Append(out, text, copied, at - copied + (kind == '%' ? 1 : 0));
    if (kind == '%') continue;
    if (kind != 's' && kind != 'd' && kind != 'r') throw Error("only %s, %d and %r are supported");
    if (used == values.size()) throw Error("too few values for the format");
    const Value& value = values[used++];
    Append(out,
           (kind == 's' ? ToString(value) : Repr(kind == 'd' ? Value::Int(value.integer()) : value))
               .text());
  }
  if (used < values.size()) throw Error("too many values for the format");
  Append(out, text, copied);
  return Value::String(std::move(out));
}

Value BraceFormat(const Value& pattern, const Arguments& arguments) {
  const MarkedText& text = pattern.text();
  const std::string& bytes = text.str();
  MarkedText out;
  size_t next = 0;
  size_t copied = 0;
  for (size_t at = 0; (at = bytes.find_first_of("{}", copied)) != std::string::npos;) {
    const bool doubled = bytes[at + 1] == bytes[at];
    Append(out, text, copied, at - copied + (doubled ? 1 : 0));
    const size_t close = doubled ? at + 1 : bytes.find('}', at);
    if (close == at || close == std::string::npos) throw Error("a format has an unmatched brace");
    copied = close + 1;
    if (doubled) continue;
    const std::string field = bytes.substr(at + 1, close - at - 1);
    size_t position = field.empty() ? next++ : SIZE_MAX;
    const char* end = field.data() + field.size();
    if (std::from_chars(field.data(), end, position).ptr != end) position = SIZE_MAX;
    const Value value = arguments.Get(position, field);
    if (value.is_undefined() && position >= arguments.positional.size()) {
      throw Error("a format's field has no value, or a form other than {}, {0} and {name}");
    }
    Append(out, ToString(value).text());
  }
  Append(out, text, copied);
  return Value::String(std::move(out));
}

}  // namespace quarot::jinja
