#include "engine/model/stored_tensor.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

namespace quarot {
namespace {

// A block stays in cache between the read and the conversion. Its fixed length, and conversions
// with no branches, let the compiler vectorize the loop.
constexpr int64_t kBlock = 1 << 13;
constexpr uint32_t kF32Exponent = 0x7f800000;

// Right for every finite value. Subnormal halves go through a subtraction of normal floats, which
// is exact and, unlike arithmetic on subnormal floats, fast.
float FromF16(uint32_t half) {
  constexpr uint32_t kRebias = (127 - 15) << 23;
  constexpr uint32_t kSmallestNormal = kRebias + (1 << 23);
  const uint32_t subnormal = -static_cast<uint32_t>((half & 0x7c00) == 0);
  const uint32_t bits = ((half & 0x7fff) << 13) + kRebias + (subnormal & (1 << 23));
  const float size = std::bit_cast<float>(bits) - std::bit_cast<float>(subnormal & kSmallestNormal);
  return std::bit_cast<float>(std::bit_cast<uint32_t>(size) | (half & 0x8000) << 16);
}

// `kExponent` is the type's exponent field, which is all ones in a NaN or an infinity.
template <typename Bits, uint32_t kExponent, typename Convert>
absl::Status ReadAs(const StoredTensor& tensor, int64_t first, int64_t count, float* out,
                    Convert convert) {
  std::array<Bits, kBlock> stored{};
  std::array<float, kBlock> converted;
  for (int64_t done = 0; done < count; done += kBlock) {
    const int64_t size = std::min(kBlock, count - done);
    RETURN_IF_ERROR(tensor.file->ReadAt(tensor.offset + (first + done) * int64_t{sizeof(Bits)},
                                        std::as_writable_bytes(std::span(stored).first(size))));
    uint32_t not_finite = 0;
    for (int64_t i = 0; i < kBlock; ++i) {
      not_finite |= static_cast<uint32_t>((stored[i] & kExponent) == kExponent);
      converted[i] = convert(stored[i]);
    }
    if (not_finite != 0) {
      return Invalid("%s holds a NaN or an infinity; the model is damaged", tensor.label);
    }
    std::memcpy(out + done, converted.data(), size * sizeof(float));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status StoredTensor::Read(int64_t first, int64_t count, float* out) const {
  if (type == Type::kF16) {
    return ReadAs<uint16_t, 0x7c00>(*this, first, count, out,
                                    [](uint32_t bits) { return FromF16(bits); });
  }
  if (type == Type::kBf16) {
    return ReadAs<uint16_t, (kF32Exponent >> 16)>(
        *this, first, count, out, [](uint32_t bits) { return std::bit_cast<float>(bits << 16); });
  }
  return ReadAs<uint32_t, kF32Exponent>(*this, first, count, out,
                                        [](uint32_t bits) { return std::bit_cast<float>(bits); });
}

}  // namespace quarot
