#include "server/text/jinja/operators.h"

#include <algorithm>
#include <cmath>

#include "server/text/jinja/format.h"
#include "server/text/jinja/strings.h"
#include "server/text/utf8.h"

namespace quarot::jinja {
namespace {

int64_t Multiply(int64_t a, int64_t b) {
  if (__builtin_mul_overflow(a, b, &a)) throw Error("an integer overflowed");
  return a;
}

int64_t IntegerArithmetic(std::string_view op, int64_t a, int64_t b) {
  if (op == "*") return Multiply(a, b);
  int64_t result = 1;
  if (op == "+" || op == "-") {
    if (op == "+" ? __builtin_add_overflow(a, b, &result) : __builtin_sub_overflow(a, b, &result)) {
      throw Error("an integer overflowed");
    }
    return result;
  }
  if (op == "**") {
    Sandbox::Charge(b);
    for (int64_t i = 0; i < b; ++i) result = Multiply(result, a);
    return result;
  }
  if (b == -1) return op == "%" ? 0 : Multiply(a, b);
  const bool round_down = a % b != 0 && (a < 0) != (b < 0);
  return op == "%" ? a % b + (round_down ? b : 0) : a / b - (round_down ? 1 : 0);
}

double FloatArithmetic(std::string_view op, double a, double b) {
  if (op == "+") return a + b;
  if (op == "-") return a - b;
  if (op == "*") return a * b;
  if (op == "/") return a / b;
  if (op == "**") return std::pow(a, b);
  double rest = std::fmod(a, b);
  if (rest != 0 && (rest < 0) != (b < 0)) rest += b;
  return op == "%" ? rest : std::round((a - rest) / b);
}

Value Concatenate(const Value& a, const Value& b) {
  if (a.is_string()) {
    MarkedText text;
    Append(text, a.text());
    Append(text, b.text());
    return Value::String(std::move(text));
  }
  List items = a.items();
  items.insert(items.end(), b.items().begin(), b.items().end());
  return Value::Sequence(std::move(items), a.kind());
}

Value Repeat(const Value& value, int64_t times) {
  times = std::max<int64_t>(times, 0);
  Sandbox::Charge(times);
  if (value.is_string()) {
    MarkedText text;
    for (int64_t i = 0; i < times; ++i) Append(text, value.text());
    return Value::String(std::move(text));
  }
  Sandbox::Charge(times * value.items().size());
  List items;
  for (int64_t i = 0; i < times; ++i) {
    items.insert(items.end(), value.items().begin(), value.items().end());
  }
  return Value::Sequence(std::move(items), value.kind());
}

bool Contains(const Value& container, const Value& item) {
  if (container.is_string()) return Search(container.str(), item.str(), 0) != std::string::npos;
  if (container.is_dict()) return container.Find(item) != nullptr;
  const Value all = Iterate(container);
  return std::ranges::any_of(all.items(), [&](const Value& other) { return Equal(item, other); });
}

// Where each character starts, and then the end.
std::vector<uint32_t> CharOffsets(const std::string& text) {
  Sandbox::Charge(text.size() / 8);
  std::vector<uint32_t> offsets;
  for (uint32_t at = 0; at <= text.size(); ++at) {
    if (!IsContinuationByte(text[at])) offsets.push_back(at);
  }
  return offsets;
}

Value FindMethod(const Value& value, const std::string& name) {
  if (value.is_string()) {
    const Filter method = FindStringMethod(name);
    if (method == nullptr) return {};
    return MakeFunction([=](const Arguments& arguments) { return method(value, arguments); });
  }
  if (!value.is_dict()) return {};
  if (name == "items") {
    return MakeFunction([=](const Arguments&) { return Value::Sequence(Pairs(value)); });
  }
  if (name == "keys") return MakeFunction([=](const Arguments&) { return Iterate(value); });
  if (name == "values") {
    return MakeFunction([=](const Arguments&) {
      List items;
      for (const auto& entry : value.entries()) items.push_back(entry.second);
      return Value::Sequence(std::move(items));
    });
  }
  if (name != "get") return {};
  return MakeFunction([=](const Arguments& arguments) {
    if (const Value* found = value.Find(arguments.Get(0))) return *found;
    return arguments.positional.size() > 1 ? arguments.positional[1] : Value::None();
  });
}

}  // namespace

Value Arithmetic(std::string_view op, const Value& a, const Value& b) {
  if (op == "~") return Concatenate(ToString(a), ToString(b));
  if (a.is_string() || a.is_sequence()) {
    if (op == "+") return Concatenate(a, b);
    if (op == "*") return Repeat(a, b.integer());
    if (op == "%") return PercentFormat(a, b.kind() == Value::Kind::kTuple ? b.items() : List{b});
  }
  if (op == "*" && (b.is_string() || b.is_sequence())) return Repeat(b, a.integer());
  if ((op[0] == '/' || op == "%") && b.number() == 0) throw Error("division by zero");
  if (a.is_integral() && b.is_integral() && op != "/" && (op != "**" || b.integer() >= 0)) {
    return Value::Int(IntegerArithmetic(op, a.integer(), b.integer()));
  }
  return Value::Float(FloatArithmetic(op, a.number(), b.number()));
}

bool Compare(std::string_view op, const Value& a, const Value& b) {
  if (op == "==") return Equal(a, b);
  if (op == "!=") return !Equal(a, b);
  if (op.ends_with("in")) return Contains(b, a) == (op == "in");
  return (op[0] == '<' ? Less(a, b) : Less(b, a)) || (op.size() == 2 && Equal(a, b));
}

Value GetItem(const Value& value, const Value& key) {
  if (value.is_undefined()) throw value.Mismatch("a value with items");
  if (const Value* found = value.is_dict() ? value.Find(key) : nullptr) return *found;
  if (key.is_integral() && (value.is_sequence() || value.is_string())) {
    const int64_t size = Length(value);
    const int64_t at = key.integer() < 0 ? key.integer() + size : key.integer();
    if (at < 0 || at >= size) return {};
    if (value.is_sequence()) return value.items()[at];
    return Slice(value, Value::Int(at), Value::Int(at + 1), Value::None());
  }
  if (!key.is_string()) return {};
  if (value.kind() == Value::Kind::kObject) return value.object().Get(key.str());
  return FindMethod(value, key.str());
}

Value GetAttribute(const Value& value, const Value& name) {
  Value method = FindMethod(value, name.str());
  return method.is_undefined() ? GetItem(value, name) : method;
}

Value Slice(const Value& value, const Value& start, const Value& stop, const Value& step) {
  const int64_t size = value.is_string() ? Length(value) : std::ssize(value.items());
  const int64_t stride = step.is_none() ? 1 : std::clamp(step.integer(), -size - 1, size + 1);
  if (stride == 0) throw Error("a slice's step is zero");
  const int64_t low = stride > 0 ? 0 : -1;
  const int64_t high = size + low;
  const auto resolve = [&](const Value& bound, int64_t missing) {
    if (bound.is_none()) return missing;
    return std::clamp(bound.integer() + (bound.integer() < 0 ? size : 0), low, high);
  };
  const int64_t first = resolve(start, stride > 0 ? low : high);
  const int64_t end = resolve(stop, stride > 0 ? high : low);
  const auto inside = [&](int64_t at) { return stride > 0 ? at < end : at > end; };
  if (value.is_sequence()) {
    List items;
    for (int64_t at = first; inside(at); at += stride) items.push_back(value.items()[at]);
    return Value::Sequence(std::move(items), value.kind());
  }
  const MarkedText& source = value.text();
  const std::vector<uint32_t> offsets = CharOffsets(source.str());
  const int64_t run = stride == 1 ? end - first : 1;
  MarkedText text;
  for (int64_t at = first; inside(at); at += stride * run) {
    Append(text, source, offsets[at], offsets[at + run] - offsets[at]);
  }
  return Value::String(std::move(text));
}

Value Iterate(const Value& value) {
  if (value.is_sequence()) return value;
  List items;
  if (value.is_dict()) {
    for (const auto& entry : value.entries()) items.push_back(entry.first);
  } else if (value.is_string()) {
    const MarkedText& text = value.text();
    const std::vector<uint32_t> offsets = CharOffsets(text.str());
    for (size_t i = 1; i < offsets.size(); ++i) {
      items.push_back(Substring(text, offsets[i - 1], offsets[i]));
    }
  } else if (!value.is_undefined()) {
    throw value.Mismatch("something to iterate over");
  }
  return Value::Sequence(std::move(items));
}

List Pairs(const Value& dict) {
  List pairs;
  for (const auto& [key, item] : dict.entries()) {
    pairs.push_back(Value::Sequence({key, item}, Value::Kind::kTuple));
  }
  return pairs;
}

void Put(Entries& entries, const Value& key, const Value& value) {
  for (auto& entry : entries) {
    if (!Equal(entry.first, key)) continue;
    entry.second = value;
    return;
  }
  entries.emplace_back(key, value);
}

int64_t Length(const Value& value) {
  if (value.is_string()) return CountChars(value.str());
  if (value.is_dict()) return std::ssize(value.entries());
  return value.is_undefined() ? 0 : std::ssize(value.items());
}

}  // namespace quarot::jinja
