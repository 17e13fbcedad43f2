#pragma once

// The packed layout of weights and of cached keys and values.
//
// A tile is 16 rows, stored as blocks of 32 columns. A block of b-bit codes is b lines of 64 bytes.
// A line gives each row 4 bytes, which belong to 4 adjacent columns, a quad:
//
//   8 bits  line q is quad q.
//   4 bits  line j has quad 2j in its low nibbles and quad 2j + 1 in its high ones.
//   2 bits  line j has quads 4j to 4j + 3, the first lowest.
//   3, 5    the low bits as at 2 or 4. Bit q of the last line's bytes is the top bit of quad q.
//   6 bits  lines 3j to 3j + 2 have quads 4j to 4j + 2 in their low 6 bits. Their top 2 bits, the
//           first line's lowest, make up quad 4j + 3.
//
// Codes are unsigned. At 16 bits a block is instead IEEE halves, as [32 columns][16 rows].

#include <cstddef>
#include <cstdint>
#include <cstring>

// Marks a function that is also compiled for GPUs, and for each of the CPU's instruction sets.
#ifdef __CUDACC__
#define QUAROT_SHARED __host__ __device__ __forceinline__
#define QUAROT_UNROLL _Pragma("unroll")
#define QUAROT_NO_UNROLL _Pragma("unroll 1")
#else
#define QUAROT_SHARED [[gnu::always_inline]] inline
#define QUAROT_UNROLL _Pragma("GCC unroll 32")
#define QUAROT_NO_UNROLL
#endif

namespace quarot {

inline constexpr int kTileRows = 16;
inline constexpr int kBlockColumns = 32;
inline constexpr int kLineBytes = 64;

// As a width: not quantized.
inline constexpr int kFloatBits = 16;

constexpr int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }

template <typename T>
constexpr T RoundUp(T value, int64_t multiple) {
  return static_cast<T>(CeilDiv(value, multiple) * multiple);
}

constexpr int64_t TileBytes(int bits, int64_t columns) { return columns * kTileRows * bits / 8; }

// A code stands for the level code * CodeStep - CodeOffset. Below 4 bits the levels are the odd
// numbers, since so few cannot spare one for a lopsided grid.
constexpr int CodeStep(int bits) { return bits < 4 ? 2 : 1; }
constexpr int CodeOffset(int bits) {
  return bits == kFloatBits ? 0 : bits < 4 ? (1 << bits) - 1 : 1 << (bits - 1);
}

// The widest weights that may have group scales, and the largest of those: a level times its
// group's scale fits a signed byte.
inline constexpr int kWidestGroupedBits = 5;
constexpr int TopGroupScale(int bits) { return 128 / CodeOffset(bits); }

// The widths of integer weights.
inline constexpr int kWeightWidths[] = {2, 3, 4, 5, 6, 8};

template <typename To, typename From>
QUAROT_SHARED To BitCast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

QUAROT_SHARED float HalfToFloat(uint16_t half) {
  const float magnitude = BitCast<float>((half & 0x7fffU) << 13) * 0x1p112F;
  return (half & 0x8000) != 0 ? -magnitude : magnitude;
}

// Rounds to nearest. The result is always finite.
QUAROT_SHARED uint16_t FloatToHalf(float value) {
  const uint32_t sign = BitCast<uint32_t>(value) >> 16 & 0x8000;
  float magnitude = BitCast<float>(BitCast<uint32_t>(value) & 0x7fffffff);
  magnitude = magnitude < 65504 ? magnitude : 65504;
  if (magnitude < 0x1p-14F) {
    // Adding one half leaves the subnormal's bits, rounded, at the bottom of the mantissa.
    return sign | (BitCast<uint32_t>(magnitude + 0.5F) & 0x7ff);
  }
  const uint32_t rebased = BitCast<uint32_t>(magnitude) - (112U << 23);
  return sign | (rebased + 0xfff + (rebased >> 13 & 1)) >> 13;
}

// `width` bits of a code, from bit `from`, are stored in line `line` at bit `to`.
struct Field {
  int line, from, to, width;
};

// A field's mask in each byte of a word, from bit 0.
constexpr uint32_t FieldMask(Field field) { return 0x01010101U * ((1U << field.width) - 1); }

template <typename Visit>
QUAROT_SHARED void ForEachField(int bits, int quad, Visit visit) {
  if (bits == 8) {
    visit(Field{quad, 0, 0, 8});
  } else if (bits < 6) {
    visit(bits < 4 ? Field{quad / 4, 0, quad % 4 * 2, 2} : Field{quad / 2, 0, quad % 2 * 4, 4});
    if (bits % 2 == 1) visit(Field{bits - 1, bits - 1, quad, 1});
  } else if (quad % 4 < 3) {
    visit(Field{quad / 4 * 3 + quad % 4, 0, 0, 6});
  } else {
    for (int i = 0; i < 3; ++i) visit(Field{quad / 4 * 3 + i, 2 * i, 6, 2});
  }
}

constexpr int64_t HalfIndex(int row, int column) { return int64_t{column} * kTileRows + row; }

// The code, or the half's value.
QUAROT_SHARED float CodeAt(int bits, const std::byte* tile, int row, int column) {
  if (bits == kFloatBits) {
    return HalfToFloat(reinterpret_cast<const uint16_t*>(tile)[HalfIndex(row, column)]);
  }
  const std::byte* block = tile + TileBytes(bits, column - column % kBlockColumns);
  int code = 0;
  ForEachField(bits, column % kBlockColumns / 4, [&](Field f) {
    const int byte = static_cast<int>(block[f.line * kLineBytes + 4 * row + column % 4]);
    code |= (byte >> f.to & ((1 << f.width) - 1)) << f.from;
  });
  return static_cast<float>(code);
}

// `codes` are bytes, or halves at 16 bits.
void PutRow(int bits, std::byte* tile, int row, int columns, const void* codes);

// Writes one column of `rows` rows, in consecutive tiles of one block each.
void PutColumn(int bits, std::byte* tiles, int column, int rows, const void* codes);

}  // namespace quarot
