#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>
#include <optional>
#include <set>

#include "server/text/jinja/builtins.h"
#include "server/text/jinja/format.h"
#include "server/text/jinja/operators.h"
#include "server/text/jinja/strings.h"

namespace quarot::jinja {
namespace {

using Self = const Value&;
using Args = const Arguments&;

Value CallMethod(std::string_view name, Self self, Args arguments = {}) {
  return FindStringMethod(name)(ToString(self), arguments);
}

Value Or(const Value& argument, const Value& otherwise) {
  return argument.is_undefined() ? otherwise : argument;
}

// A copy of what a loop over `value` visits.
List Items(Self value) {
  List items = Iterate(value).items();
  Sandbox::Charge(items.size());
  return items;
}

Arguments After(size_t count, Args arguments) {
  Arguments rest = arguments;
  rest.positional.erase(
      rest.positional.begin(),
      rest.positional.begin() + std::min<ptrdiff_t>(count, std::ssize(rest.positional)));
  return rest;
}

// Follows a path such as "function.name" or "0"; no path gives the item itself.
Value Follow(Value item, const Value& path) {
  if (path.is_undefined() || path.is_none()) return item;
  if (!path.is_string()) return GetItem(item, path);
  if (path.str().find_first_of(".0123456789") == std::string::npos) return GetItem(item, path);
  for (const Value& part : Items(CallMethod("split", path, {{Value::String(".")}}))) {
    item =
        GetItem(item, CallMethod("isdigit", part).Truthy() ? ApplyFilter("int", part, {}) : part);
  }
  return item;
}

// What the sorting filters compare. Their `case_sensitive` parameter is at `position`, and
// `attribute` follows it.
Value SortKey(const Value& item, Args arguments, size_t position) {
  const Value key = Follow(item, arguments.Get(position + 1, "attribute"));
  const bool exact = !key.is_string() || arguments.Get(position, "case_sensitive").Truthy();
  return exact ? key : CallMethod("lower", key);
}

Value Sort(Self self, Args arguments) {
  Entries keyed;
  for (const Value& item : Items(self)) keyed.emplace_back(SortKey(item, arguments, 1), item);
  const bool reverse = arguments.Get(0, "reverse").Truthy();
  std::stable_sort(keyed.begin(), keyed.end(), [&](const auto& a, const auto& b) {
    return reverse ? Less(b.first, a.first) : Less(a.first, b.first);
  });
  List items;
  for (const auto& entry : keyed) items.push_back(entry.second);
  return Value::Sequence(std::move(items));
}

Value DictSort(Self self, Args arguments) {
  const bool by_value = Equal(arguments.Get(1, "by"), Value::String("value"));
  return Sort(Value::Sequence(Pairs(self)),
              {{arguments.Get(2, "reverse"), arguments.Get(0, "case_sensitive"),
                Value::Int(by_value ? 1 : 0)}});
}

template <bool kLargest>
Value Extreme(Self self, Args arguments) {
  const Value sorted = Sort(self, {{Value::Bool(kLargest), arguments.Get(0, "case_sensitive"),
                                    arguments.Get(1, "attribute")}});
  return GetItem(sorted, Value::Int(0));
}

Value Unique(Self self, Args arguments) {
  std::set<std::string> seen;
  List items;
  for (const Value& item : Items(self)) {
    const Value key = ToString(Value::Sequence({SortKey(item, arguments, 0)}));
    if (seen.insert(key.str()).second) items.push_back(item);
  }
  return Value::Sequence(std::move(items));
}

template <bool kKeep, bool kAttribute>
Value Select(Self self, Args arguments) {
  const Value test = arguments.Get(kAttribute ? 1 : 0);
  const Arguments rest = After(kAttribute ? 2 : 1, arguments);
  List items;
  for (const Value& item : self.Truthy() ? Items(self) : List()) {
    const Value subject = kAttribute ? Follow(item, arguments.Get(0)) : item;
    const bool passed =
        test.is_undefined() ? subject.Truthy() : ApplyTest(test.str(), subject, rest);
    if (passed == kKeep) items.push_back(item);
  }
  return Value::Sequence(std::move(items));
}

Value Map(Self self, Args arguments) {
  thread_local int depth = 0;  // map('map', 'map', ...) recurses without the interpreter.
  const Nesting nesting(depth, Value::kMaxDepth);
  const Arguments rest = After(1, arguments);
  List items = self.Truthy() ? Items(self) : List();
  for (Value& item : items) {
    item = arguments.positional.empty()
               ? Or(Follow(item, arguments.Get(0, "attribute")), arguments.Get(0, "default"))
               : ApplyFilter(arguments.positional[0].str(), item, rest);
  }
  return Value::Sequence(std::move(items));
}

Value JoinFilter(Self self, Args arguments) {
  List items = Items(self);
  for (Value& item : items) item = ToString(Follow(item, arguments.Get(1, "attribute")));
  return Join(ToString(arguments.Get(0, "d")), items);
}

Value Sum(Self self, Args arguments) {
  Value total = Or(arguments.Get(1, "start"), Value::Int(0));
  for (const Value& item : Items(self)) {
    total = Arithmetic("+", total, Follow(item, arguments.Get(0, "attribute")));
  }
  return total;
}

Value Default(Self self, Args arguments) {
  const bool missing = arguments.Get(1, "boolean").Truthy() ? !self.Truthy() : self.is_undefined();
  return missing ? Or(arguments.Get(0, "default_value"), Value::String("")) : self;
}

Value Indent(Self self, Args arguments) {
  Value margin = Or(arguments.Get(0, "width"), Value::Int(4));
  if (!margin.is_string()) margin = Arithmetic("*", Value::String(" "), margin);
  const Value newline = Value::String("\n");
  List lines = Items(CallMethod("splitlines", Arithmetic("+", self, newline)));
  for (size_t i = 0; i < lines.size(); ++i) {
    if (i == 0 ? arguments.Get(1, "first").Truthy()
               : lines[i].Truthy() || arguments.Get(2, "blank").Truthy()) {
      lines[i] = Arithmetic("+", margin, lines[i]);
    }
  }
  return Join(newline, lines);
}

Value Escape(Self self, Args /*arguments*/) {
  Value text = self;
  for (const std::string rule : {"&&amp;", "<&lt;", ">&gt;", "\"&#34;", "'&#39;"}) {
    text = CallMethod("replace", text,
                      {{Value::String(rule.substr(0, 1)), Value::String(rule.substr(1))}});
  }
  return text;
}

// All of `self` as a number of this type, if it spells one.
template <typename Number>
std::optional<Number> Parse(Self self) {
  if (self.is_undefined()) throw self.Mismatch("a number");
  if (!self.is_string()) return std::nullopt;
  Sandbox::ChargeBytes(self.str().size());
  std::string_view text = TrimLeft(TrimRight(self.str()));
  if (text.starts_with('+')) text.remove_prefix(1);
  Number number{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || end != text.end()) return std::nullopt;
  return number;
}

Value ToFloat(Self self, Args arguments) {
  const auto number = self.is_number() ? self.number() : Parse<double>(self);
  return number ? Value::Float(*number) : Or(arguments.Get(0, "default"), Value::Float(0));
}

Value ToInt(Self self, Args arguments) {
  if (!arguments.Get(1, "base").is_undefined()) throw Error("int's base is not supported");
  if (const auto exact = self.is_integral() ? self.integer() : Parse<int64_t>(self)) {
    return Value::Int(*exact);
  }
  const double number = ToFloat(self, {{Value::Float(NAN)}}).number();
  if (std::isnan(number)) return Or(arguments.Get(0, "default"), Value::Int(0));
  if (std::abs(number) >= 0x1p63) throw Error("an integer overflowed");
  return Value::Int(static_cast<int64_t>(number));
}

Value Abs(Self self, Args /*arguments*/) {
  return Arithmetic("*", self, Value::Int(self.number() < 0 ? -1 : 1));
}

Value Reverse(Self self, Args /*arguments*/) {
  return Slice(self.is_string() ? self : Iterate(self), Value::None(), Value::None(),
               Value::Int(-1));
}

Value ReplaceFilter(Self self, Args a) {
  return CallMethod("replace", self,
                    {{ToString(a.Get(0, "old")), ToString(a.Get(1, "new")), a.Get(2, "count")}});
}

}  // namespace

Value ApplyFilter(std::string_view name, const Value& value, const Arguments& arguments) {
  static const std::map<std::string_view, Filter> kFilters = {
      {"abs", Abs},
      {"capitalize", [](Self s, Args) { return CallMethod("capitalize", s); }},
      {"count", [](Self s, Args) { return Value::Int(Length(s)); }},
      {"d", Default},
      {"default", Default},
      {"dictsort", DictSort},
      {"e", Escape},
      {"escape", Escape},
      {"first", [](Self s, Args) { return GetItem(Iterate(s), Value::Int(0)); }},
      {"float", ToFloat},
      {"format", [](Self s, Args a) { return PercentFormat(ToString(s), a.positional); }},
      {"indent", Indent},
      {"int", ToInt},
      {"items", [](Self s, Args) { return Value::Sequence(s.is_undefined() ? List() : Pairs(s)); }},
      {"join", JoinFilter},
      {"last", [](Self s, Args) { return GetItem(Iterate(s), Value::Int(-1)); }},
      {"length", [](Self s, Args) { return Value::Int(Length(s)); }},
      {"list", [](Self s, Args) { return Value::Sequence(Items(s)); }},
      {"lower", [](Self s, Args) { return CallMethod("lower", s); }},
      {"map", Map},
      {"max", Extreme<true>},
      {"min", Extreme<false>},
      {"reject", Select<false, false>},
      {"rejectattr", Select<false, true>},
      {"replace", ReplaceFilter},
      {"reverse", Reverse},
      {"safe", [](Self s, Args) { return ToString(s); }},
      {"select", Select<true, false>},
      {"selectattr", Select<true, true>},
      {"sort", Sort},
      {"string", [](Self s, Args) { return ToString(s); }},
      {"sum", Sum},
      {"title", TitleFilter},
      {"tojson", ToJson},
      {"trim", [](Self s, Args a) { return CallMethod("strip", s, a); }},
      {"unique", Unique},
      {"upper", [](Self s, Args) { return CallMethod("upper", s); }},
  };
  const auto found = kFilters.find(name);
  if (found == kFilters.end()) throw Error("there is no filter '" + std::string(name) + "'");
  Sandbox::Charge(1 + arguments.positional.size() + arguments.named.size());
  return found->second(value, arguments);
}

}  // namespace quarot::jinja
