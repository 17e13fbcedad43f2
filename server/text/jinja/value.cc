#include "server/text/jinja/value.h"

#include <algorithm>
#include <array>
#include <unordered_map>

namespace quarot::jinja {
namespace {

constexpr size_t kLargestUnindexedDict = 8;

class Function : public Object {
 public:
  explicit Function(std::function<Value(const Arguments&)> body) : body_(std::move(body)) {}
  Value Call(const Arguments& arguments) override { return body_(arguments); }

 private:
  std::function<Value(const Arguments&)> body_;
};

}  // namespace

struct Value::DictData {
  Entries entries;
  std::unordered_map<std::string_view, const Value*> by_string;  // empty for a small dict
  int tag;
};

Value Value::Undefined(const char* name) {
  Value value;
  value.name_ = name;
  return value;
}

Value Value::None() { return Value(Kind::kNone); }

Value Value::Bool(bool value) {
  Value result = Int(value ? 1 : 0);
  result.kind_ = Kind::kBool;
  return result;
}

Value Value::Int(int64_t value) {
  Value result(Kind::kInt);
  result.integer_ = value;
  return result;
}

Value Value::Float(double value) {
  Value result(Kind::kFloat);
  result.float_ = value;
  return result;
}

Value Value::String(MarkedText text) {
  Sandbox::Charge(3);
  Value value(Kind::kString);
  value.data_ = std::make_shared<MarkedText>(std::move(text));
  return value;
}

Value Value::String(std::string text, bool marked) {
  Sandbox::ChargeBytes(text.size());
  return String(MarkedText(std::move(text), marked));
}

void Value::Contain(const Value& child) {
  depth_ = std::max(depth_, child.depth_ + 1);
  if (depth_ > kMaxDepth) throw Error("a value is nested too deeply");
}

Value Value::Sequence(List items, Kind kind) {
  Sandbox::Charge(2 + items.size());
  Value value(kind);
  for (const Value& item : items) value.Contain(item);
  value.data_ = std::make_shared<List>(std::move(items));
  return value;
}

Value Value::Dict(Entries entries, int tag) {
  Sandbox::Charge(4 + 3 * entries.size());
  auto data = std::make_shared<DictData>(DictData{std::move(entries), {}, tag});
  Value value(Kind::kDict);
  for (const auto& [key, item] : data->entries) {
    value.Contain(key);
    value.Contain(item);
    if (data->entries.size() > kLargestUnindexedDict && key.is_string()) {
      data->by_string[key.str()] = &item;
    }
  }
  value.data_ = std::move(data);
  return value;
}

Value Value::Of(std::unique_ptr<Object> object) {
  Value value(Kind::kObject);
  value.object_ = Sandbox::Adopt(std::move(object));
  return value;
}

int64_t Value::integer() const {
  if (!is_integral()) throw Mismatch("an integer");
  return integer_;
}

double Value::number() const {
  if (!is_number()) throw Mismatch("a number");
  return is_integral() ? static_cast<double>(integer_) : float_;
}

const MarkedText& Value::text() const {
  if (!is_string()) throw Mismatch("a string");
  const auto& text = *static_cast<const MarkedText*>(data_.get());
  Sandbox::Charge(text.size() / 64);
  return text;
}

const List& Value::items() const {
  if (!is_sequence()) throw Mismatch("a list");
  return *static_cast<const List*>(data_.get());
}

const Entries& Value::entries() const {
  if (!is_dict()) throw Mismatch("a dict");
  return static_cast<const DictData*>(data_.get())->entries;
}

Object& Value::object() const {
  if (kind_ != Kind::kObject) throw Mismatch("a function or a namespace");
  return *object_;
}

bool Value::Truthy() const {
  if (is_number()) return number() != 0;
  if (is_string()) return !static_cast<const MarkedText*>(data_.get())->empty();
  if (is_sequence()) return !items().empty();
  if (is_dict()) return !entries().empty();
  return kind_ == Kind::kObject;
}

const Value* Value::Find(const Value& key) const {
  const Entries& all = entries();
  const auto& index = static_cast<const DictData*>(data_.get())->by_string;
  if (!index.empty() && key.is_string()) {
    const auto found = index.find(key.str());
    return found == index.end() ? nullptr : found->second;
  }
  for (const auto& [candidate, item] : all) {
    if (Equal(candidate, key)) return &item;
  }
  return nullptr;
}

int Value::tag() const {
  return is_dict() ? static_cast<const DictData*>(data_.get())->tag : kUntagged;
}

const char* Value::TypeName() const {
  constexpr std::array kNames = {"undefined", "none",   "a boolean", "an integer", "a float",
                                 "a string",  "a list", "a tuple",   "a dict",     "an object"};
  return kNames[static_cast<size_t>(kind_)];
}

Error Value::Mismatch(std::string_view wanted) const {
  if (is_undefined() && name_ != nullptr) return Error("'" + std::string(name_) + "' is undefined");
  return Error("expected " + std::string(wanted) + ", not " + TypeName());
}

Value Arguments::Get(size_t position, std::string_view name) const {
  if (position < positional.size()) return positional[position];
  Sandbox::Charge(named.size());
  for (const auto& [candidate, value] : named) {
    if (candidate == name) return value;
  }
  return {};
}

Value Object::Get(const std::string& /*name*/) { return {}; }

void Object::Set(const std::string& /*name*/, const Value& /*value*/) {
  throw Error("only a namespace has attributes to set");
}

Value Object::Call(const Arguments& /*arguments*/) { throw Error("this is not a function"); }

Value MakeFunction(std::function<Value(const Arguments&)> body) {
  return Value::Of(std::make_unique<Function>(std::move(body)));
}

bool Equal(const Value& a, const Value& b) {
  Sandbox::Charge(1);
  if (a.is_integral() && b.is_integral()) return a.integer() == b.integer();
  if (a.is_number() && b.is_number()) return a.number() == b.number();
  if (a.kind() != b.kind()) return false;
  if (a.is_string()) return a.str() == b.str();
  if (a.is_sequence()) return std::ranges::equal(a.items(), b.items(), Equal);
  if (a.is_dict()) {
    return a.entries().size() == b.entries().size() &&
           std::ranges::all_of(a.entries(), [&](const auto& entry) {
             const Value* other = b.Find(entry.first);
             return other != nullptr && Equal(entry.second, *other);
           });
  }
  return a.kind() != Value::Kind::kObject || &a.object() == &b.object();
}

bool Less(const Value& a, const Value& b) {
  Sandbox::Charge(1);
  if (a.is_integral() && b.is_integral()) return a.integer() < b.integer();
  if (a.is_string()) return a.str() < b.str();
  if (!a.is_sequence()) return a.number() < b.number();
  const auto [left, right] = std::ranges::mismatch(a.items(), b.items(), Equal);
  return right != b.items().end() && (left == a.items().end() || Less(*left, *right));
}

}  // namespace quarot::jinja
