#pragma once

#include <cstdint>
#include <string>

#include "engine/base/files.h"

namespace quarot {

// A float tensor in a file, which must outlive it.
struct StoredTensor {
  enum class Type { kF32, kF16, kBf16 };

  // Converts `count` values from `first` into `out`. A NaN or infinity is an error.
  absl::Status Read(int64_t first, int64_t count, float* out) const;

  std::string label;  // the file and the tensor's name, for errors
  const File* file = nullptr;
  int64_t offset = 0;
  Type type = Type::kF32;
};

}  // namespace quarot
