#include "engine/base/json.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"

namespace quarot {
namespace {

// Builds the value from the library's parse events. The library's own builder searches an ordered
// object on every insert, and copies its members whenever it grows.
class Builder final : public Json::json_sax_t {
 public:
  explicit Builder(int max_depth) : max_depth_(max_depth) {}

  bool null() override { return Add(nullptr); }
  bool boolean(bool value) override { return Add(value); }
  bool number_integer(int64_t value) override { return Add(value); }
  bool number_unsigned(uint64_t value) override { return Add(value); }
  bool number_float(double value, const std::string& /*text*/) override { return Add(value); }
  bool string(std::string& value) override { return Add(std::move(value)); }
  bool binary(Json::binary_t& /*value*/) override { return false; }
  bool start_array(size_t /*size*/) override { return Start(); }
  bool start_object(size_t /*size*/) override { return Start(); }

  bool key(std::string& name) override {
    open_.back().keys.push_back(std::move(name));
    return true;
  }

  bool end_array() override { return Add(Finish().values); }

  // A repeated key keeps its first place and takes its last value, as in Python.
  bool end_object() override {
    Container object = Finish();
    Json::object_t members;
    members.reserve(object.keys.size());
    absl::flat_hash_map<std::string_view, Json*> seen(object.keys.size());
    for (size_t i = 0; i < object.keys.size(); ++i) {
      Json*& value = seen[object.keys[i]];
      if (value == nullptr) value = &members.emplace_back(object.keys[i], nullptr).second;
      *value = std::move(object.values[i]);
    }
    return Add(std::move(members));
  }

  // The library's message quotes the input, which may be huge or not UTF-8: keep only the reason.
  bool parse_error(size_t position, const std::string& /*token*/,
                   const Json::exception& exception) override {
    std::string_view message = exception.what();
    message = message.substr(0, message.find("; last read"));
    const size_t dash = message.find(" - ");
    error = dash == std::string_view::npos ? "a number is too large" : message.substr(dash + 3);
    error_position = position;
    return false;
  }

  Json result;
  std::string error;
  size_t error_position = 0;  // counts from 1; 0 if the fault is the depth

 private:
  struct Container {
    std::vector<std::string> keys;
    Json::array_t values;
  };

  bool Start() {
    open_.emplace_back();
    return open_.size() <= max_depth_;
  }

  Container Finish() {
    Container container = std::move(open_.back());
    open_.pop_back();
    return container;
  }

  bool Add(Json value) {
    (open_.empty() ? result : open_.back().values.emplace_back()) = std::move(value);
    return true;
  }

  size_t max_depth_;
  std::vector<Container> open_;
};

absl::Status SyntaxError(std::string_view before, const std::string& reason) {
  const size_t line_start = before.rfind('\n') + 1;
  return Invalid("invalid JSON at line %d, column %d: %s",
                 std::count(before.begin(), before.end(), '\n') + 1, before.size() - line_start + 1,
                 reason);
}

}  // namespace

absl::StatusOr<Json> ParseJson(std::string_view text, int max_depth) {
  // The library takes a NUL for the end of the text.
  if (const size_t nul = text.find('\0'); nul != std::string_view::npos) {
    return SyntaxError(text.substr(0, nul), "a NUL byte; the text must be UTF-8");
  }
  Builder builder(max_depth);
  if (Json::sax_parse(text, &builder)) return std::move(builder.result);
  if (builder.error_position == 0) {
    return Invalid("JSON is nested deeper than the limit of %d levels", max_depth);
  }
  return SyntaxError(text.substr(0, builder.error_position - 1), builder.error);
}

absl::StatusOr<Json> ReadJsonFile(const Path& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
  RETURN_IF_ERROR(RefuseLfsPointer(path, text));
  absl::StatusOr<Json> json = ParseJson(text);
  if (!json.ok()) return Invalid("%s: %s", path.string(), json.status().message());
  return json;
}

const Json& JsonMember(const Json& object, std::string_view key) {
  static const Json kNull;
  const auto member = object.find(key);
  return member == object.end() ? kNull : *member;
}

}  // namespace quarot
