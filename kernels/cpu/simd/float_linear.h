#pragma once

// Linears on float inputs, which sum in the order of the columns.

#include "kernels/cpu/simd/tile.h"
#include "kernels/operands.h"

namespace quarot {

// One tile of the output, for rows [first, first + Rows) of `rows`. Meanwhile these rows fetch
// their share of the next tile, so that memory is busy all the time.
template <int Bits, int Rows>
static void FloatTile(const Activations& x, int first, int rows, const Matrix& w, int tile,
                      float* out) {
  const int64_t tile_bytes = TileBytes(Bits, w.depth);
  const int64_t step = (kLineBytes * Rows + rows - 1) / rows;
  const int64_t lead = tile_bytes + tile_bytes / kLineBytes * (kLineBytes * first / rows);
  const Activations in = x.From(first);
  const bool grouped = Bits <= kWidestGroupedBits && w.group != 0;
  const int span = grouped ? w.group : w.depth;
  Floats total[Rows][kParts] = {};
  for (int segment = 0; segment < w.segments; ++segment) {
    const std::byte* codes = w.Tile(segment, tile);
    Floats sums[Rows][kParts] = {};
    for (int column = 0; column < w.depth; column += span) {
      const Lookahead ahead{codes + lead + TileBytes(Bits, column) / kLineBytes * step, step};
      Floats dots[Rows][kParts] = {};
      DotTile<Bits>(codes + TileBytes(Bits, column), Least(span, w.depth - column),
                    in.floats(segment) + column, in.row_bytes() / 4, ahead, dots);
      ForSums<Rows>([&](int64_t r, int64_t p) QUAROT_LAMBDA {
        if (grouped) {
          dots[r][p] *= ToFloats(
              LoadBytes(w.group_scales + (w.GroupsAt(segment, tile, column) + p * kLanes)));
        }
        sums[r][p] += dots[r][p];
      });
    }
    ForSums<Rows>([&](int64_t r, int64_t p) QUAROT_LAMBDA { total[r][p] += sums[r][p]; });
  }
  QUAROT_UNROLL
  for (int p = 0; p < kParts; ++p) {
    const int column = tile * kTileRows + p * kLanes;
    const Floats bias = w.bias != nullptr ? Load(w.bias + column) : Floats{};
    QUAROT_UNROLL
    for (int r = 0; r < Rows; ++r) {
      Store(total[r][p] * Load(w.scales + column) + bias,
            out + int64_t{first + r} * w.rows + column);
    }
  }
}

static void FloatLinear(const Activations& x, int rows, const Matrix& w, int first_tile,
                        int end_tile, float* out) {
  const auto run_tiles = [&]<int Bits>(Constant<Bits>) {
    for (int tile = first_tile; tile < end_tile; ++tile) {
      const auto run = [&]<int Rows>(Constant<Rows>, int first) {
        FloatTile<Bits, Rows>(x, first, rows, w, tile, out);
      };
      if constexpr (Bits == kFloatBits) {
        ForRowGroups<kFloatRows>(rows, run);
      } else {
        // Codes meet float inputs only in studies of accuracy, which are not worth more code.
        int first = 0;
        for (; first + 4 <= rows; first += 4) run(Constant<4>(), first);
        for (; first < rows; ++first) run(Constant<1>(), first);
      }
    }
  };
  if (w.bits == kFloatBits) return run_tiles(Constant<kFloatBits>());
  WithCodeBits(w.bits, run_tiles);
}

}  // namespace quarot
