#pragma once

#include <map>
#include <string>

#include "engine/base/files.h"

namespace quarot {

inline constexpr const char* kSingleWeightFile = "model.safetensors";
inline constexpr const char* kWeightIndexFile = "model.safetensors.index.json";

// For each tensor in the folder's index, the name of its file, which is directly in the folder.
absl::StatusOr<std::map<std::string, std::string>> ReadWeightIndex(const Path& folder);

// The error for a model that has neither of the two files above.
absl::Status NoSafetensors(const std::string& model);

}  // namespace quarot
