#include "server/text/jinja/builtins.h"

#include <array>
#include <ctime>
#include <map>

#include "server/text/jinja/format.h"
#include "server/text/jinja/operators.h"

namespace quarot::jinja {
namespace {

constexpr size_t kMaxRange = 100'000;  // as in Jinja's sandbox

class Namespace : public Object {
 public:
  Value Get(const std::string& name) override {
    const auto found = fields_.find(name);
    return found == fields_.end() ? Value() : found->second;
  }
  void Set(const std::string& name, const Value& value) override {
    Sandbox::Charge(3 + name.size() / 16);
    fields_[name] = value;
  }

 private:
  std::map<std::string, Value> fields_;
};

Value MakeDict(const Arguments& arguments) {
  Entries entries = arguments.positional.empty() ? Entries() : arguments.positional[0].entries();
  for (const auto& [name, value] : arguments.named) {
    Put(entries, Value::String(std::string(name)), value);
  }
  return Value::Dict(std::move(entries));
}

Value MakeNamespace(const Arguments& arguments) {
  auto fields = std::make_unique<Namespace>();
  const Value initial = MakeDict(arguments);
  for (const auto& [name, value] : initial.entries()) fields->Set(name.str(), value);
  return Value::Of(std::move(fields));
}

Value Range(const Arguments& arguments) {
  const size_t count = arguments.positional.size();
  int64_t at = count > 1 ? arguments.Get(0).integer() : 0;
  const int64_t stop = arguments.Get(count > 1 ? 1 : 0).integer();
  const int64_t step = count > 2 ? arguments.Get(2).integer() : 1;
  if (step == 0) throw Error("a range's step is zero");
  List items;
  while (step > 0 ? at < stop : at > stop) {
    if (items.size() == kMaxRange) {
      throw Error("a range is over the limit of " + std::to_string(kMaxRange) + " items");
    }
    items.push_back(Value::Int(at));
    if (__builtin_add_overflow(at, step, &at)) break;
  }
  return Value::Sequence(std::move(items));
}

Value RaiseException(const Arguments& arguments) {
  throw Rejection(ToString(arguments.Get(0, "message")).str());
}

Value StrftimeNow(const Arguments& arguments) {
  const Value format = arguments.Get(0, "format");
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  std::array<char, 256> text{};
  Sandbox::ChargeBytes(text.size());
  const size_t size = std::strftime(text.data(), text.size(), format.str().c_str(), &local);
  return Value::String(std::string(text.data(), size), format.text().AnyMarked());
}

bool Divides(const Value& divisor, const Value& value) {
  return !Arithmetic("%", value, divisor).Truthy();
}

}  // namespace

bool ApplyTest(std::string_view name, const Value& value, const Arguments& arguments) {
  using enum Value::Kind;
  static const std::map<std::string_view, Value::Kind> kKinds = {
      {"undefined", kUndefined}, {"none", kNone},     {"boolean", kBool}, {"integer", kInt},
      {"float", kFloat},         {"string", kString}, {"mapping", kDict}, {"callable", kObject}};
  static const std::map<std::string_view, std::string_view> kComparisons = {
      {"==", "=="},         {"eq", "=="}, {"equalto", "=="}, {"!=", "!="},
      {"ne", "!="},         {"<", "<"},   {"lt", "<"},       {"lessthan", "<"},
      {"<=", "<="},         {"le", "<="}, {">", ">"},        {"gt", ">"},
      {"greaterthan", ">"}, {">=", ">="}, {"ge", ">="},      {"in", "in"}};
  if (name == "defined") return !value.is_undefined();
  if (const auto kind = kKinds.find(name); kind != kKinds.end())
    return value.kind() == kind->second;
  if (name == "true" || name == "false") {
    return value.kind() == kBool && value.Truthy() == (name == "true");
  }
  if (name == "number") return value.is_number();
  if (name == "iterable" || name == "sequence") {
    return value.is_string() || value.is_sequence() || value.is_dict() || value.is_undefined();
  }
  if (name == "even" || name == "odd") return Divides(Value::Int(2), value) == (name == "even");
  const Value other = arguments.Get(0);
  if (name == "divisibleby") return Divides(other, value);
  if (name == "sameas") return value.kind() == other.kind() && Equal(value, other);
  const auto comparison = kComparisons.find(name);
  if (comparison == kComparisons.end()) throw Error("there is no test '" + std::string(name) + "'");
  return Compare(comparison->second, value, other);
}

Value FindGlobal(std::string_view name) {
  if (name == "dict") return MakeFunction(MakeDict);
  if (name == "namespace") return MakeFunction(MakeNamespace);
  if (name == "raise_exception") return MakeFunction(RaiseException);
  if (name == "range") return MakeFunction(Range);
  if (name == "strftime_now") return MakeFunction(StrftimeNow);
  return {};
}

}  // namespace quarot::jinja
