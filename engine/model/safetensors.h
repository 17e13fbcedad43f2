#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "engine/base/files.h"

namespace quarot {

struct TensorView {
  std::string dtype;  // as the format spells it: "F32", "F16", "BF16", "U8"...
  std::vector<int64_t> shape;
  std::span<const std::byte> bytes;
};

using TensorMap = std::map<std::string, TensorView>;
using TensorMetadata = std::map<std::string, std::string>;

// A mapped safetensors file. Its views live as long as it does, also across a move.
struct SafetensorsFile {
  // Checks each tensor's shape against its bytes and the file's size. Names a cut file or a Git
  // LFS pointer as such.
  static absl::StatusOr<SafetensorsFile> Open(const Path& path);

  MappedFile file;
  TensorMap tensors;
  TensorMetadata metadata;
};

// Writes atomically. The data starts on a multiple of 64 bytes, and so does each tensor whose size
// is one.
absl::Status WriteSafetensors(const Path& path, const TensorMap& tensors,
                              const TensorMetadata& metadata);

}  // namespace quarot
