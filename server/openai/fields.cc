#include "server/openai/fields.h"

#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>
#include <utility>

#include "server/openai/errors.h"

namespace quarot {
namespace {

using Value = Fields::Value;

// As in JSON Schema, 5.0 is an integer.
template <typename T>
bool IsInteger(const Value& value) {
  if (value.is_number_unsigned()) return std::in_range<T>(value.get<uint64_t>());
  if (value.is_number_integer()) return std::in_range<T>(value.get<int64_t>());
  if (!value.is_number_float()) return false;
  const auto number = value.get<double>();
  return number == std::floor(number) && std::abs(number) < std::ldexp(1, sizeof(T) * 8 - 1);
}

bool IsFloat(const Value& value) {
  return value.is_number() && std::abs(value.get<double>()) <= std::numeric_limits<float>::max();
}

template <typename T>
std::optional<T> As(const Value* value) {
  return value ? std::optional(value->get<T>()) : std::nullopt;
}

}  // namespace

Fields::Fields(const Value& object, std::string path) : object_(object), path_(std::move(path)) {}

const Value* Fields::Find(const char* name) const {
  const auto found = object_.find(std::string_view(name));
  return found == object_.end() || found->is_null() ? nullptr : &*found;
}

const Value* Fields::Typed(const char* name, bool (*is_type)(const Value&), const char* type) {
  const Value* value = Find(name);
  if (!value || is_type(*value)) return value;
  Fail(name, std::string("must be ") + type);
  return nullptr;
}

std::optional<bool> Fields::Bool(const char* name) {
  const auto is_bool = [](const Value& value) { return value.is_boolean(); };
  return As<bool>(Typed(name, is_bool, "true or false"));
}

std::optional<int> Fields::Int(const char* name) {
  return As<int>(Typed(name, IsInteger<int>, "a 32-bit integer"));
}

std::optional<int64_t> Fields::Int64(const char* name) {
  return As<int64_t>(Typed(name, IsInteger<int64_t>, "a 64-bit integer"));
}

std::optional<float> Fields::Float(const char* name) {
  return As<float>(Typed(name, IsFloat, "a number within the range of a 32-bit float"));
}

const std::string* Fields::String(const char* name) {
  const auto is_string = [](const Value& value) { return value.is_string(); };
  const Value* value = Typed(name, is_string, "a string");
  return value ? value->get_ptr<const std::string*>() : nullptr;
}

const Value* Fields::Array(const char* name) {
  const auto is_array = [](const Value& value) { return value.is_array(); };
  return Typed(name, is_array, "a list");
}

const Value* Fields::Object(const char* name) {
  const auto is_object = [](const Value& value) { return value.is_object(); };
  return Typed(name, is_object, "an object");
}

std::vector<int32_t> Fields::TokenIds(const char* name, const Value& list) {
  std::vector<int32_t> ids;
  ids.reserve(list.size());
  for (const Value& id : list) {
    if (!IsInteger<int32_t>(id)) {
      Fail(name, absl::StrFormat("has something other than a token id at index %d", ids.size()));
      return {};
    }
    ids.push_back(id.get<int32_t>());
  }
  return ids;
}

void Fields::Fail(const std::string& name, const std::string& problem) {
  Fail(BadField(path_ + name, problem));
}

}  // namespace quarot
