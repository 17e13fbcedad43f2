#include "engine/model/fingerprint.h"

#include <xxhash.h>

#include "engine/model/source_model.h"

namespace quarot {

absl::StatusOr<std::string> Fingerprint(const Path& folder, const std::string& weights) {
  uint64_t hash = XXH3_64bits(weights.data(), weights.size());
  for (const char* name : kDescriptionFiles) {
    std::string contents;
    if (Exists(folder / name)) {
      ASSIGN_OR_RETURN(contents, ReadFile(folder / name));
    }
    hash = XXH3_64bits_withSeed(contents.data(), contents.size(), hash);
  }
  return absl::StrFormat("%016x", hash);
}

}  // namespace quarot
