// The input is a safetensors file or, if it starts with '{', the header of one.

#include "engine/model/safetensors.h"
#include "tests/fuzz/support.h"

namespace quarot::fuzz {

void TestInput(std::string_view input) {
  std::string bytes(input);
  if (input.starts_with('{')) {
    const uint64_t size = input.size();
    bytes.insert(0, reinterpret_cast<const char*>(&size), sizeof size).append(256, '\0');
  }
  const auto file = SafetensorsFile::Open(FolderWith({{"weights", bytes}}) / "weights");
  if (!Accepted(file.status())) return;

  // AddressSanitizer does not watch mapped files.
  const std::span<const std::byte> whole = file->file.bytes();
  for (const auto& [name, tensor] : file->tensors) {
    const size_t offset = tensor.bytes.data() - whole.data();
    Require(offset <= whole.size() && tensor.bytes.size() <= whole.size() - offset,
            "a tensor lies inside its file");
    long double values = 1;
    for (const int64_t size : tensor.shape) values = size == 0 ? 0 : values * size;
    Require(tensor.dtype != "F32" || values * 4 == tensor.bytes.size(), "a shape fits its bytes");
  }
}

}  // namespace quarot::fuzz
