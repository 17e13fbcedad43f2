#pragma once

// Narrow sums are quick only while they need no widening. Their worst case would allow eight steps
// on 4-bit weights, and none on 8 bits. But rotated activations are far from the worst case, so the
// sums run longer, and the few codes with which one could overflow are multiplied apart.

#include "kernels/cpu/simd/tile.h"
#include "kernels/cpu/staged_input.h"

namespace quarot {

// The quads that a sum takes between widenings. In SmolLM2, about one code in 100 is then
// spilled at 8 bits, and fewer at other widths.
constexpr int SpillingSteps(int bits) {
  return !kNarrowDot || bits <= 4 ? kChunkColumns / 4 : bits < 8 ? 8 : 1;
}

// What the codes of one sign may come to, in each half of a sum.
constexpr int NarrowLimit(int bits) { return INT16_MAX / ((1 << bits) - 1); }

// Sums each run of `Lanes` lanes, and keeps the top bit of each half that is then past the limit.
template <int Bits, int Lanes>
QUAROT_INLINE Words Excess(Ints sums) {
  if constexpr (Lanes == 1) {
    return (Words(sums) + (INT16_MAX - NarrowLimit(Bits)) * 0x10001U) & 0x80008000U;
  } else {
    return Excess<Bits, Lanes / 2>(sums + Ints(Partner<Lanes / 2>(Floats(sums))));
  }
}

// Moves codes from a row's chunk at `column` to `spills`, until no weights of `Bits` bits can
// overflow a sum. Returns their end.
template <int Bits>
static Spill* SpillChunk(int8_t* codes, int row, int column, Spill* spills) {
  if constexpr (!kNarrowDot) return spills;
  constexpr int kSteps = SpillingSteps(Bits);
  constexpr int kVectors = kSteps > kLanes ? kSteps / kLanes : 1;
  uint32_t excess[kChunkColumns / 4];
  for (int quad = 0; quad < kChunkColumns / 4; quad += kLanes * kVectors) {
    using Bytes = uint8_t __attribute__((vector_size(sizeof(Ints))));
    Ints up = {}, down = {};
    QUAROT_UNROLL
    for (int i = 0; i < kVectors; ++i) {
      const auto x = LoadAs<Bytes>(codes + int64_t{4} * (quad + kLanes * i));
      up = DotStep(up, Ints(x) & Ints(x < 128), Ints{} + 0x01010101);
      down = DotStep(down, Ints(-x) & Ints(x > 127), Ints{} + 0x01010101);
    }
    const Words over = Excess<Bits, kSteps / kVectors>(up) | Excess<Bits, kSteps / kVectors>(down);
    std::memcpy(excess + quad, &over, sizeof over);
  }
  for (int quad = 0; quad < kChunkColumns / 4; quad += kSteps) {
    if (excess[quad] == 0) continue;
    int sums[2][2] = {};  // by half and sign
    for (int at = quad; at < quad + kSteps; ++at) {
      uint32_t spilled = 0;
      QUAROT_UNROLL
      for (int i = 0; i < 4; ++i) {
        const int8_t code = codes[4 * at + i];
        int& sum = sums[i / 2][code < 0 ? 1 : 0];
        const int moves = sum + __builtin_abs(code) > NarrowLimit(Bits) ? -1 : 0;
        sum += __builtin_abs(code) & ~moves;
        spilled |= (code & moves & 0xffU) << 8 * i;
      }
      if (spilled == 0) continue;
      const uint32_t kept = LoadAs<uint32_t>(codes + int64_t{4} * at) ^ spilled;
      std::memcpy(codes + int64_t{4} * at, &kept, sizeof kept);
      *spills++ = {static_cast<uint32_t>(row), static_cast<uint32_t>(column / 4 + at),
                   static_cast<int32_t>(spilled)};
    }
  }
  return spills;
}

// One part of a tile's unsigned codes, times a spill.
template <int Bits>
QUAROT_INLINE Ints SpillProduct(const std::byte* tile, const Spill& spill, int64_t part) {
  // At 8 bits, the quads run on from block to block.
  const uint32_t block = Bits == 8 ? 0 : spill.quad / 8;
  const Ints w = LoadQuad<Bits>(tile + block * TileBytes(Bits, kBlockColumns),
                                static_cast<int>(spill.quad - 8 * block), part);
  return Widen(DotStep(Ints{}, w, Ints{} + spill.codes));
}

}  // namespace quarot
