#pragma once

// The product of one packed tile with a few rows: the inner loop of linears and of attention.

#include "kernels/cpu/simd/vector.h"
#include "kernels/layout.h"

namespace quarot {

// Vectors across a tile's rows.
constexpr int kParts = kTileRows / kLanes;

// Calls visit(row, part) for each vector of sums.
template <int Rows, typename Visit>
QUAROT_INLINE void ForSums(const Visit& visit) {
  QUAROT_UNROLL
  for (int64_t i = 0; i < int64_t{Rows} * kParts; ++i) visit(i / kParts, i % kParts);
}

// Memory to ask for while a tile is worked on: `step` bytes further for each of its lines.
struct Lookahead {
  const std::byte* next;
  int64_t step;
};

template <int Bits>
QUAROT_INLINE void PrefetchBlock(Lookahead& ahead) {
  QUAROT_UNROLL
  for (int line = 0; line < Bits; ++line) {
    __builtin_prefetch(ahead.next, 0, 2);
    ahead.next += ahead.step;
  }
}

template <int Bits>
QUAROT_INLINE Ints LoadQuad(const std::byte* block, int quad, int64_t part) {
  Words codes = {};
  ForEachField(Bits, quad, [&](Field f) QUAROT_LAMBDA {
    const auto line = LoadAs<Words>(block + int64_t{f.line} * kLineBytes + part * 4 * kLanes);
    codes |= (f.to > f.from ? line >> (f.to - f.from) : line << (f.from - f.to)) & FieldMask(f)
                                                                                       << f.from;
  });
  return Ints(codes);
}

// For DotTile: asks for the memory that lies `distance` bytes past each line of the tile.
template <int Bits>
QUAROT_INLINE auto PrefetchAt(int64_t distance) {
  return [distance](const std::byte* block, int64_t quad, const Ints* /*codes*/) QUAROT_LAMBDA {
    if (quad < Bits) Prefetch(block + distance + quad * kLineBytes, 1);
  };
}

// sums[r] += the tile's unsigned codes times row r of x. Partial sums are widened after `Steps`
// quads, or only at the end if that is more than a block has. If `Centred`, x is not negative, and
// 8-bit codes count from 128: then no step can overflow.
// `see` is shown each quad: its block, its number there, and its codes.
template <int Bits, int Steps, bool Centred = false, int Rows, typename See>
QUAROT_INLINE void DotTile(const std::byte* tile, int depth, const int8_t* x, int64_t stride,
                           Ints (&sums)[Rows][kParts], const See& see) {
  Ints partial[Rows][kParts] = {};
  for (const int8_t* end = x + depth; x < end;
       x += kBlockColumns, tile += TileBytes(Bits, kBlockColumns)) {
    QUAROT_UNROLL
    for (int quad = 0; quad < 8; ++quad) {
      Ints w[kParts];
      QUAROT_UNROLL
      for (int p = 0; p < kParts; ++p) w[p] = LoadQuad<Bits>(tile, quad, p);
      see(tile, quad, w);
      QUAROT_UNROLL
      for (int i = 0; i < Rows * kParts; ++i) {
        const int r = i / kParts, p = i % kParts;
        const Ints four = Ints{} + LoadAs<int32_t>(x + r * stride + int64_t{4} * quad);
        partial[r][p] = Centred ? DotStep(partial[r][p], four, Ints(Words(w[p]) ^ 0x80808080U))
                                : DotStep(partial[r][p], w[p], four);
        if ((quad + 1) % Steps != 0) continue;
        sums[r][p] += Widen(partial[r][p]);
        if constexpr (Steps == 1) Settle(sums[r][p]);
        partial[r][p] = Ints{};
      }
    }
  }
  if constexpr (Steps > 8) {
    ForSums<Rows>([&](int64_t r, int64_t p) QUAROT_LAMBDA { sums[r][p] += Widen(partial[r][p]); });
  }
}

// sums[r] += the tile's halves, or its levels, times row r of x.
template <int Bits, int Rows>
QUAROT_INLINE void DotTile(const std::byte* tile, int depth, const float* x, int64_t stride,
                           Lookahead ahead, Floats (&sums)[Rows][kParts]) {
  for (int k = 0; k < depth; k += kBlockColumns, tile += TileBytes(Bits, kBlockColumns)) {
    PrefetchBlock<Bits>(ahead);
    for (int quad = 0; quad < 8; ++quad) {
      QUAROT_UNROLL
      for (int i = 0; i < 4; ++i) {
        const int column = 4 * quad + i;
        Floats w[kParts];
        QUAROT_UNROLL
        for (int p = 0; p < kParts; ++p) {
          if constexpr (Bits == kFloatBits) {
            w[p] = LoadHalves(tile + int64_t{2} * (column * kTileRows + p * kLanes));
          } else {
            const Ints codes = LoadQuad<Bits>(tile, quad, p) >> (8 * i) & 0xff;
            w[p] = ToFloats(codes * CodeStep(Bits) - CodeOffset(Bits));
          }
        }
        QUAROT_UNROLL
        for (int r = 0; r < Rows; ++r) {
          const Floats value = Splat(x[r * stride + k + column]);
          QUAROT_UNROLL
          for (int p = 0; p < kParts; ++p) sums[r][p] = MulAdd(w[p], value, sums[r][p]);
        }
      }
    }
  }
}

}  // namespace quarot
