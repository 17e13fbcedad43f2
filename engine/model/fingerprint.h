#pragma once

#include <string>

#include "engine/base/files.h"

namespace quarot {

// 16 hex digits from the contents of the folder's description files and from `weights`, any text
// that identifies its weights.
absl::StatusOr<std::string> Fingerprint(const Path& folder, const std::string& weights);

}  // namespace quarot
