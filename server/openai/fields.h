#pragma once

#include <cstddef>
#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

#include "engine/base/status.h"

namespace quarot {

// Reads the optional fields of a request's JSON object. A field that is null counts as absent, and
// so does one of the wrong type, after it has been recorded. Check status() once all are read.
class Fields {
 public:
  using Value = nlohmann::ordered_json;

  // `object` must outlive this. `path` goes before each name in errors, as in "messages[0].".
  explicit Fields(const Value& object, std::string path = "");

  const Value* Find(const char* name) const;

  std::optional<bool> Bool(const char* name);
  std::optional<int> Int(const char* name);
  std::optional<int64_t> Int64(const char* name);
  std::optional<float> Float(const char* name);
  const std::string* String(const char* name);
  const Value* Array(const char* name);
  const Value* Object(const char* name);

  // `list`, which is all or part of the field `name`.
  std::vector<int32_t> TokenIds(const char* name, const Value& list);

  // Only the first failure is kept. `problem` follows the name, as in "must be a string".
  void Fail(const std::string& name, const std::string& problem);
  void Fail(const absl::Status& status) { status_.Update(status); }

  const absl::Status& status() const { return status_; }

 private:
  // The field, if `is_type` holds of it.
  const Value* Typed(const char* name, bool (*is_type)(const Value&), const char* type);

  const Value& object_;
  std::string path_;
  absl::Status status_;
};

}  // namespace quarot
