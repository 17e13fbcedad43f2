#pragma once

// Linears on integer inputs. A piece of a tile meets all the rows while it is in the first cache,
// and their int32 sums wait in memory for the next piece.

#include "kernels/cpu/kernel_table.h"
#include "kernels/cpu/simd/stage.h"

namespace quarot {

// Tiles that take turns, from far apart. The processor prefetches for each, and so reads faster.
constexpr int kStreams = 2;
constexpr int64_t kPrefetchBytes = 2048;

// Some columns of one tile.
struct Piece {
  const std::byte* codes;
  int depth;
  int step_shift;   // CodeStep is 1 << this
  const int8_t* x;  // [rows][kChunkColumns]
  Ints* unpacked;   // room for the codes, in the layout of 8 bits
  Ints* sums;       // [rows][kParts]; without groups, of codes and not yet of levels

  const uint8_t* group_scales;  // [kTileRows], or null
  const int32_t* offsets;       // [rows], with groups

  // Only a segment's last piece has facts. It leaves the sums at 0, and their value in the totals.
  const RowFacts* facts;
  bool has_totals;
  Floats* totals;  // [rows][kParts], over the segments so far

  // Only the last segment has these.
  float* out;
  int64_t out_width;
  const float* scales;
  const float* bias;  // or null
};

template <int Rows>
QUAROT_INLINE void FinishSegment(const Piece& piece, int64_t first,
                                 const Ints (&sums)[Rows][kParts]) {
  const RowFacts* facts = piece.facts + first;
  const int shift = piece.group_scales == nullptr ? piece.step_shift : 0;
  Floats* totals = piece.totals + first * kParts;
  Floats values[Rows][kParts];
  ForSums<Rows>([&](int64_t r, int64_t p) QUAROT_LAMBDA {
    values[r][p] = ToFloats(Ints(Words(sums[r][p]) << shift) - facts[r].offset) * facts[r].scale;
  });
  if (piece.has_totals) {
    ForSums<Rows>([&](int64_t r, int64_t p)
                      QUAROT_LAMBDA { values[r][p] += totals[r * kParts + p]; });
  }
  if (piece.out == nullptr) {
    ForSums<Rows>([&](int64_t r, int64_t p)
                      QUAROT_LAMBDA { totals[r * kParts + p] = values[r][p]; });
    return;
  }
  const int64_t width = piece.out_width;
  float* out = piece.out + first * width;
  const float* scales = piece.scales;
  Floats bias[kParts] = {};
  if (piece.bias != nullptr) std::memcpy(bias, piece.bias, sizeof bias);
  ForSums<Rows>([&](int64_t r, int64_t p) QUAROT_LAMBDA {
    Store(values[r][p] * Load(scales + p * kLanes) + bias[p], out + r * width + p * kLanes);
  });
}

// Rows [first, end), `Rows` at a time. `Leading` rows read the weights from memory, and if they are
// as many as fit, leave them unpacked for the others.
template <int Bits, int Steps, int Rows, bool Leading>
[[gnu::noinline]] static void AddPiece(const Piece& piece, int64_t first, int64_t end) {
  for (; first < end; first += Rows) {
    if (piece.facts != nullptr && piece.out != nullptr) {
      QUAROT_UNROLL
      for (int r = 0; r < Rows; ++r)
        __builtin_prefetch(piece.out + (first + r) * piece.out_width, 1);
    }
    Ints* unpacked = piece.unpacked;
    const auto see = [&](const std::byte* block, int quad, const Ints* codes) QUAROT_LAMBDA {
      if (Leading) PrefetchAt<Bits>(kPrefetchBytes)(block, quad, codes);
      if constexpr (Leading && Bits < 8 && Rows == kIntegerRows) {
        QUAROT_UNROLL
        for (int p = 0; p < kParts; ++p) *unpacked++ = codes[p];
      }
    };
    Ints dots[Rows][kParts] = {};
    DotTile<Bits, Steps>(piece.codes, piece.depth, piece.x + first * kChunkColumns, kChunkColumns,
                         dots, see);
    if (Steps > 1 && piece.group_scales != nullptr) {
      ForSums<Rows>([&](int64_t r, int64_t p) QUAROT_LAMBDA {
        dots[r][p] = (Ints(Words(dots[r][p]) << piece.step_shift) - piece.offsets[first + r]) *
                     LoadBytes(piece.group_scales + p * kLanes);
      });
    }
    Ints* sums = piece.sums + first * kParts;
    ForSums<Rows>([&](int64_t r, int64_t p) QUAROT_LAMBDA { dots[r][p] += sums[r * kParts + p]; });
    if (piece.facts == nullptr) {
      ForSums<Rows>([&](int64_t r, int64_t p) QUAROT_LAMBDA { sums[r * kParts + p] = dots[r][p]; });
    } else {
      ForSums<Rows>([&](int64_t r, int64_t p) QUAROT_LAMBDA { sums[r * kParts + p] = Ints{}; });
      FinishSegment(piece, first, dots);
    }
  }
}

template <int Bits>
QUAROT_INLINE void AddPiece(Piece& piece, int rows) {
  constexpr int kSteps = SpillingSteps(Bits);
  if (rows <= kIntegerRows) {
    return ForRowGroups<kIntegerRows>(rows, [&]<int Rows>(Constant<Rows>, int first) {
      AddPiece<Bits, kSteps, Rows, true>(piece, first, first + Rows);
    });
  }
  AddPiece<Bits, kSteps, kIntegerRows, true>(piece, 0, kIntegerRows);
  if (Bits < 8) piece.codes = reinterpret_cast<const std::byte*>(piece.unpacked);
  const int whole = rows - rows % kIntegerRows;
  AddPiece<8, kSteps, kIntegerRows, false>(piece, kIntegerRows, whole);
  const auto add_rest = [&]<int Rows>(Constant<Rows>, int first) {
    AddPiece<8, kSteps, Rows, false>(piece, first, first + Rows);
  };
  ForRowGroups<kIntegerRows - 1>(rows, add_rest, whole);
}

template <int Bits>
static void AddSpills(const StagedInput& in, const Matrix& w, int segment, int tile, Ints* sums) {
  const std::byte* codes = w.Tile(segment, tile);
  const bool grouped = Bits <= kWidestGroupedBits && w.group != 0;
  for (const Spill *next = in.spills(), *end = next + in.spill_count(); next < end; ++next) {
    Ints* own = sums + int64_t{next->row} * kParts;
    Ints products[kParts];
    QUAROT_UNROLL
    for (int64_t p = 0; p < kParts; ++p) {
      products[p] = SpillProduct<Bits>(codes, *next, p);
      if (!grouped) continue;
      const int64_t group = w.GroupsAt(segment, tile, static_cast<int>(4 * next->quad));
      products[p] *= LoadBytes(w.group_scales + group + p * kLanes) * CodeStep(Bits);
    }
    QUAROT_UNROLL
    for (int p = 0; p < kParts; ++p) own[p] += products[p];
  }
}

template <int Bits>
static void IntegerTiles(const StagedInput& staged, const Matrix& w, int first_tile, int tiles,
                         float* out) {
  const int each = (tiles + kStreams - 1) / kStreams;
  const int64_t vectors = int64_t{staged.rows} * kParts;
  const int64_t kept = w.segments > 1 ? vectors : 0;
  auto* sums = reinterpret_cast<Ints*>(ThreadScratch((kStreams * vectors + tiles * kept) * kLanes));
  auto* totals = reinterpret_cast<Floats*>(sums + kStreams * vectors);
  std::memset(sums, 0, sizeof(Ints) * kStreams * vectors);
  Ints unpacked[kChunkColumns / 4 * kParts];
  Piece piece = {.step_shift = CodeStep(Bits) / 2, .unpacked = unpacked, .out_width = w.rows};
  for (int segment = 0; segment < w.segments; ++segment) {
    const StagedInput in = staged.From(segment);
    piece.has_totals = segment > 0;
    for (int first = 0; first < each; ++first) {
      for (int column = 0; column < w.depth; column += piece.depth) {
        piece.depth = PieceEnd(w, column) - column;
        piece.x = in.Codes(column);
        piece.facts = column + piece.depth == w.depth ? in.facts() : nullptr;
        piece.sums = sums;
        for (int i = first; i < tiles; i += each, piece.sums += vectors) {
          const int tile = first_tile + i;
          const int64_t output = int64_t{tile} * kTileRows;
          piece.codes = w.Tile(segment, tile) + TileBytes(Bits, column);
          if (w.group != 0) {
            piece.group_scales = w.group_scales + w.GroupsAt(segment, tile, column);
            piece.offsets = in.Offsets(column);
          }
          if (piece.facts != nullptr) {
            if (kNarrowDot) AddSpills<Bits>(in, w, segment, tile, piece.sums);
            piece.totals = totals + i * kept;
            piece.out = segment + 1 == w.segments ? out + output : nullptr;
            piece.scales = w.scales + output;
            piece.bias = w.bias == nullptr ? nullptr : w.bias + output;
            Prefetch(piece.scales + kTileRows, 1);
          }
          AddPiece<Bits>(piece, in.rows);
        }
      }
    }
  }
}

static void IntegerLinear(const StagedInput& in, const Matrix& w, int first_tile, int end_tile,
                          float* out) {
  WithCodeBits(w.bits, [&]<int Bits>(Constant<Bits>) {
    IntegerTiles<Bits>(in, w, first_tile, end_tile - first_tile, out);
  });
}

}  // namespace quarot
