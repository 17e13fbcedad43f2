#include "server/text/jinja/strings.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "server/text/jinja/format.h"
#include "server/text/jinja/operators.h"
#include "server/text/utf8.h"

namespace quarot::jinja {
namespace {

constexpr size_t kNowhere = std::string::npos;

bool IsSpace(char32_t code) { return IsWhiteSpace(code) || (code >= 0x1C && code <= 0x1F); }

bool IsCased(char32_t code) {
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LT;
}

bool Given(const Value& argument) { return !argument.is_undefined() && !argument.is_none(); }

// How far characters that satisfy `keep` reach from `at`, forwards or backwards.
template <typename Predicate>
size_t Skip(std::string_view text, size_t at, bool forwards, Predicate keep) {
  for (size_t next = at; next != (forwards ? text.size() : 0); at = next) {
    if (!keep(forwards ? NextChar(text, next) : PreviousChar(text, next))) break;
  }
  return at;
}

// A count that is unlimited when left out or negative.
uint64_t Limit(const Value& count) { return Given(count) ? count.integer() : UINT64_MAX; }

template <bool kLeft, bool kRight>
Value Strip(const Value& self, const Arguments& arguments) {
  const Value chars = arguments.Get(0, "chars");
  const auto strips = [&](char32_t code) {
    if (!Given(chars)) return IsSpace(code);
    std::string bytes;
    AppendUtf8(code, bytes);
    return Search(chars.str(), bytes, 0) != kNowhere;
  };
  const std::string& text = self.str();
  Sandbox::ChargeBytes(text.size());
  const size_t end = kRight ? Skip(text, text.size(), false, strips) : text.size();
  const size_t begin = kLeft ? Skip({text.data(), end}, 0, true, strips) : 0;
  return begin == 0 && end == text.size() ? self : Substring(self.text(), begin, end);
}

List SplitAtSpaces(const MarkedText& text, uint64_t splits, bool forwards) {
  const std::string& bytes = text.str();
  const size_t last = forwards ? bytes.size() : 0;
  Sandbox::ChargeBytes(bytes.size());
  List parts;
  for (size_t at = bytes.size() - last; (at = Skip(bytes, at, forwards, IsSpace)) != last;) {
    const size_t end = parts.size() == splits
                           ? last
                           : Skip(bytes, at, forwards, [](char32_t c) { return !IsSpace(c); });
    parts.push_back(Substring(text, std::min(at, end), std::max(at, end)));
    at = end;
  }
  return parts;
}

size_t SearchBack(std::string_view text, std::string_view needle) {
  const size_t found = text.rfind(needle);
  Sandbox::ChargeBytes((text.size() - (found == kNowhere ? 0 : found)) * (1 + needle.size() / 16));
  return found;
}

List SplitAt(const MarkedText& text, std::string_view separator, uint64_t splits, bool forwards) {
  if (separator.empty()) throw Error("the separator is empty");
  List parts;
  size_t begin = 0;
  size_t end = text.size();
  while (parts.size() < splits) {
    const std::string_view rest(text.str().data(), end);
    const size_t at = forwards ? Search(rest, separator, begin) : SearchBack(rest, separator);
    if (at == kNowhere) break;
    const size_t after = at + separator.size();
    parts.push_back(forwards ? Substring(text, std::exchange(begin, after), at)
                             : Substring(text, after, std::exchange(end, at)));
  }
  parts.push_back(Substring(text, begin, end));
  return parts;
}

template <bool kForwards>
Value Split(const Value& self, const Arguments& arguments) {
  const Value separator = arguments.Get(0, "sep");
  const uint64_t splits = Limit(arguments.Get(1, "maxsplit"));
  List parts = Given(separator) ? SplitAt(self.text(), separator.str(), splits, kForwards)
                                : SplitAtSpaces(self.text(), splits, kForwards);
  if (!kForwards) std::reverse(parts.begin(), parts.end());
  return Value::Sequence(std::move(parts));
}

Value SplitLines(const Value& self, const Arguments& arguments) {
  const auto in_line = [](char32_t c) {
    return std::u32string_view(U"\n\v\f\r\x1c\x1d\x1e\x85\u2028\u2029").find(c) == kNowhere;
  };
  const bool keep_ends = arguments.Get(0, "keepends").Truthy();
  const MarkedText& text = self.text();
  List lines;
  for (size_t at = 0; at < text.size();) {
    const size_t begin = at;
    const size_t end = at = Skip(text.str(), at, true, in_line);
    if (at < text.size() && NextChar(text.str(), at) == '\r' && text.str()[at] == '\n') ++at;
    lines.push_back(Substring(text, begin, keep_ends ? at : end));
  }
  return Value::Sequence(std::move(lines));
}

Value Replace(const Value& self, const Arguments& arguments) {
  const Value old = arguments.Get(0, "old");
  return Join(arguments.Get(1, "new"),
              SplitAt(self.text(), old.str(), Limit(arguments.Get(2, "count")), true));
}

// The methods that use this take optional bounds in Python, which must not be ignored.
const Value& OnlyArgument(const Arguments& arguments) {
  if (arguments.positional.size() != 1) throw Error("this method takes one argument here");
  return arguments.positional[0];
}

template <bool kStart>
Value HasAffix(const Value& self, const Arguments& arguments) {
  const Value& wanted = OnlyArgument(arguments);
  const List affixes = wanted.is_sequence() ? wanted.items() : List{wanted};
  Sandbox::Charge(affixes.size());
  return Value::Bool(std::ranges::any_of(affixes, [&](const Value& affix) {
    return kStart ? self.str().starts_with(affix.str()) : self.str().ends_with(affix.str());
  }));
}

template <bool kStart>
Value RemoveAffix(const Value& self, const Arguments& arguments) {
  if (!HasAffix<kStart>(self, arguments).Truthy()) return self;
  const size_t cut = OnlyArgument(arguments).str().size();
  return Substring(self.text(), kStart ? cut : 0, self.str().size() - (kStart ? 0 : cut));
}

template <bool kForwards>
Value Find(const Value& self, const Arguments& arguments) {
  const std::string_view text = self.str();
  const std::string& needle = OnlyArgument(arguments).str();
  const size_t at = kForwards ? Search(text, needle, 0) : SearchBack(text, needle);
  return Value::Int(at == kNowhere ? -1 : CountChars(text.substr(0, at)));
}

Value Count(const Value& self, const Arguments& arguments) {
  const List parts = SplitAt(self.text(), OnlyArgument(arguments).str(), UINT64_MAX, true);
  return Value::Int(std::ssize(parts) - 1);
}

// `upper` decides each character's case from the one before it, which is 0 at the start.
Value ChangeCase(const Value& self, bool (*upper)(char32_t previous)) {
  const MarkedText& text = self.text();
  Sandbox::Charge(text.size() / 2);
  MarkedText out;
  char32_t previous = 0;
  for (size_t at = 0; at < text.size();) {
    const bool marked = text.AnyMarked(at, 1);
    const auto change = upper(previous) ? utf8proc_toupper : utf8proc_tolower;
    previous = NextChar(text.str(), at);
    std::string bytes;
    AppendUtf8(change(static_cast<utf8proc_int32_t>(previous)), bytes);
    out.Append(bytes, marked);
  }
  return Value::String(std::move(out));
}

Value All(const Value& self, bool (*test)(char32_t)) {
  const std::string& text = self.str();
  Sandbox::ChargeBytes(text.size());
  return Value::Bool(!text.empty() && Skip(text, 0, true, test) == text.size());
}

}  // namespace

Filter FindStringMethod(std::string_view name) {
  using Self = const Value&;
  using Args = const Arguments&;
  static const std::map<std::string_view, Filter> kMethods = {
      {"capitalize", [](Self s, Args) { return ChangeCase(s, [](char32_t c) { return c == 0; }); }},
      {"count", Count},
      {"endswith", HasAffix<false>},
      {"find", Find<true>},
      {"format", BraceFormat},
      {"isdigit", [](Self s, Args) { return All(s, [](char32_t c) { return c - '0' < 10; }); }},
      {"isspace", [](Self s, Args) { return All(s, IsSpace); }},
      {"join", [](Self s, Args a) { return Join(s, Iterate(OnlyArgument(a)).items()); }},
      {"lower", [](Self s, Args) { return ChangeCase(s, [](char32_t) { return false; }); }},
      {"lstrip", Strip<true, false>},
      {"removeprefix", RemoveAffix<true>},
      {"removesuffix", RemoveAffix<false>},
      {"replace", Replace},
      {"rfind", Find<false>},
      {"rsplit", Split<false>},
      {"rstrip", Strip<false, true>},
      {"split", Split<true>},
      {"splitlines", SplitLines},
      {"startswith", HasAffix<true>},
      {"strip", Strip<true, true>},
      {"title", [](Self s, Args) { return ChangeCase(s, [](char32_t c) { return !IsCased(c); }); }},
      {"upper", [](Self s, Args) { return ChangeCase(s, [](char32_t) { return true; }); }},
  };
  const auto found = kMethods.find(name);
  return found == kMethods.end() ? nullptr : found->second;
}

Value TitleFilter(const Value& self, const Arguments& /*arguments*/) {
  return ChangeCase(ToString(self), [](char32_t c) {
    return c == 0 || IsSpace(c) || std::u32string_view(U"-({[<").find(c) != kNowhere;
  });
}

std::string_view TrimLeft(std::string_view text) {
  return text.substr(Skip(text, 0, true, IsSpace));
}

std::string_view TrimRight(std::string_view text) {
  return text.substr(0, Skip(text, text.size(), false, IsSpace));
}

size_t Search(std::string_view text, std::string_view needle, size_t from) {
  const auto* found = static_cast<const char*>(
      memmem(text.data() + from, text.size() - from, needle.data(), needle.size()));
  Sandbox::ChargeBytes((found == nullptr ? text.size() : found - text.data()) - from);
  return found == nullptr ? kNowhere : found - text.data();
}

int64_t CountChars(std::string_view text) {
  return std::ssize(text) - std::ranges::count_if(text, IsContinuationByte);
}

Value Substring(const MarkedText& text, size_t begin, size_t end) {
  MarkedText part;
  Append(part, text, begin, end - begin);
  return Value::String(std::move(part));
}

Value Join(const Value& separator, const List& items) {
  MarkedText out;
  for (size_t i = 0; i < items.size(); ++i) {
    if (i > 0) Append(out, separator.text());
    Append(out, items[i].text());
  }
  return Value::String(std::move(out));
}

}  // namespace quarot::jinja
