#pragma once

// Include this from source files only. Headers name the type through <nlohmann/json_fwd.hpp>.

#include <nlohmann/json.hpp>
#include <string_view>

#include "engine/base/files.h"

namespace quarot {

// Keeps key order. Its objects search linearly, so read large maps (a vocabulary) some other way.
using Json = nlohmann::ordered_json;

inline constexpr int kMaxJsonDepth = 64;

// Takes time linear in `text`. Errors give the line and column.
absl::StatusOr<Json> ParseJson(std::string_view text, int max_depth = kMaxJsonDepth);

// Errors name the file, and say so if it is a Git LFS pointer.
absl::StatusOr<Json> ReadJsonFile(const Path& path);

// The member `key`, or a null value if there is none or `object` is not an object.
const Json& JsonMember(const Json& object, std::string_view key);

}  // namespace quarot
