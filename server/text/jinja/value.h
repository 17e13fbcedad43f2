#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "server/text/jinja/sandbox.h"

namespace quarot::jinja {

class Value;
using List = std::vector<Value>;
using Entries = std::vector<std::pair<Value, Value>>;

// A Python value. Strings, lists and dicts are immutable, as in transformers' sandbox, so copies
// share them. An accessor throws Error on a value of another kind.
class Value {
 public:
  enum class Kind {
    kUndefined,
    kNone,
    kBool,
    kInt,
    kFloat,
    kString,
    kList,
    kTuple,
    kDict,
    kObject
  };
  static constexpr int kMaxDepth = 200;
  static constexpr int kUntagged = -1;

  Value() = default;                         // undefined
  static Value Undefined(const char* name);  // `name` is for messages, and must outlive the value
  static Value None();
  static Value Bool(bool value);
  static Value Int(int64_t value);
  static Value Float(double value);
  static Value String(MarkedText text);  // valid UTF-8
  static Value String(std::string text, bool marked = false);
  static Value Sequence(List items, Kind kind = Kind::kList);
  // The keys must differ. An error met while a tagged dict is in use reports its tag.
  static Value Dict(Entries entries, int tag = kUntagged);
  static Value Of(std::unique_ptr<Object> object);

  Kind kind() const { return kind_; }
  bool is_undefined() const { return kind_ == Kind::kUndefined; }
  bool is_none() const { return kind_ == Kind::kNone; }
  bool is_integral() const { return kind_ == Kind::kBool || kind_ == Kind::kInt; }
  bool is_number() const { return is_integral() || kind_ == Kind::kFloat; }
  bool is_string() const { return kind_ == Kind::kString; }
  bool is_sequence() const { return kind_ == Kind::kList || kind_ == Kind::kTuple; }
  bool is_dict() const { return kind_ == Kind::kDict; }

  int64_t integer() const;
  double number() const;
  const MarkedText& text() const;  // charges for a quick scan of it
  const std::string& str() const { return text().str(); }
  const List& items() const;
  const Entries& entries() const;
  Object& object() const;

  bool Truthy() const;
  const Value* Find(const Value& key) const;  // in a dict; null if missing
  int tag() const;

  // "expected `wanted`, not a list", or "'x' is undefined".
  Error Mismatch(std::string_view wanted) const;
  const char* TypeName() const;

 private:
  struct DictData;
  explicit Value(Kind kind) : kind_(kind) {}
  void Contain(const Value& child);

  Kind kind_ = Kind::kUndefined;
  int depth_ = 0;  // of nested containers, which bounds every recursion over a value
  union {
    const char* name_ = nullptr;
    int64_t integer_;
    double float_;
    Object* object_;
  };
  std::shared_ptr<const void> data_;
};

struct Arguments {
  // The parameter at `position` or of this name; undefined if the caller left it out.
  Value Get(size_t position, std::string_view name = {}) const;

  List positional;
  std::vector<std::pair<std::string_view, Value>> named;
};

// A value with identity: a namespace, a loop, a function.
class Object {
 public:
  virtual ~Object() = default;
  virtual Value Get(const std::string& name);
  virtual void Set(const std::string& name, const Value& value);
  virtual Value Call(const Arguments& arguments);
};

Value MakeFunction(std::function<Value(const Arguments&)> body);

// Python's == and <.
bool Equal(const Value& a, const Value& b);
bool Less(const Value& a, const Value& b);

}  // namespace quarot::jinja
