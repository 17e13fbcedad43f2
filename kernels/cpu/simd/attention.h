#pragma once

// Attention as two rounds of tile products, straight on the cache's codes. The query is rounded to
// 8 bits, and each page's probabilities, with the values' scales folded in, to 7. A query's
// arithmetic is the same whichever others it is grouped with.

#include "kernels/cpu/kernel_table.h"
#include "kernels/cpu/simd/rounding.h"
#include "kernels/cpu/simd/spill.h"

namespace quarot {

// Pages lie far apart, so the processor cannot guess the next. They are asked for this far ahead.
constexpr int kPagesAhead = 4;

// Values are weighed in stages, so that one page's long chain of operations overlaps the next's.
constexpr int kStagePages = 8;

// From one query's scores to the next one's. It is no multiple of the first cache's period.
constexpr int64_t kScoreStride = kSpanTokens + 2 * kPageTokens;

// A few queries under one KV head, in order of position, and the pages of a span that they can see.
struct QueryGroup {
  KvCache cache;  // from that head on
  const int32_t* pages;
  int page_count;
  float score_scale;  // to powers of two
  const float* query[kIntegerRows];
  int position[kIntegerRows];  // from the span's start
  float* part;                 // [rows, QueryFloats]
  int64_t part_stride;
  float* scores;  // [rows, kScoreStride]
  float* work;
  bool first;  // whether the pages have yet to come from memory

  QUAROT_SHARED float& highest(int64_t r) const { return part[r * part_stride + cache.head_dim]; }
  QUAROT_SHARED float& total(int64_t r) const { return (&highest(r))[1]; }
};

// Of the pages' keys and then their values, number `index`, or the last.
QUAROT_INLINE const std::byte* CodesOf(const QueryGroup& g, int index) {
  if (index < g.page_count) return g.cache.Keys(g.pages[index], 0);
  return g.cache.Values(g.pages[Least(index - g.page_count, g.page_count - 1)], 0);
}

QUAROT_INLINE void PrefetchRanges(const QueryGroup& g, int index) {
  if (index < g.page_count) Prefetch(g.cache.KeyRanges(g.pages[index], 0), 2 * sizeof(PageRanges));
}

template <int Rows>
struct RoundedQueries {
  int8_t* codes;  // [Rows, stride]
  int64_t stride;
  Spill* spills[Rows + 1];  // where each row's begin
  float scale[Rows], code_sum[Rows];
};

template <int Bits, int Rows>
QUAROT_INLINE RoundedQueries<Rows> RoundQueries(const QueryGroup& g) {
  const int d = g.cache.head_dim;
  const int64_t stride = RoundUp(d, kChunkColumns);
  RoundedQueries<Rows> q = {reinterpret_cast<int8_t*>(g.work),
                            stride,
                            {reinterpret_cast<Spill*>(g.work + Rows * stride)}};
  for (int r = 0; r < Rows; ++r) {
    SegmentScale rounded = {1, 0};
    if constexpr (Bits == kFloatBits) {
      std::memcpy(g.work + r * stride, g.query[r], sizeof(float) * d);
    } else {
      int8_t* codes = q.codes + r * stride;
      std::memset(codes + (stride - kChunkColumns), 0, kChunkColumns);
      rounded = RoundToBytes(g.query[r], d, 8, codes);
      q.spills[r + 1] = q.spills[r];
      for (int column = 0; column < d; column += kChunkColumns) {
        q.spills[r + 1] = SpillChunk<Bits>(codes + column, r, column, q.spills[r + 1]);
      }
    }
    q.scale[r] = rounded.scale * g.score_scale;
    q.code_sum[r] = static_cast<float>(rounded.code_sum) * q.scale[r];
  }
  return q;
}

// The scores of the keys of one tile, from token `first` of page number `index`.
template <int Bits, int Rows>
QUAROT_INLINE void ScoreTile(const QueryGroup& g, const RoundedQueries<Rows>& q, int index,
                             int first, Floats (&scores)[Rows][kParts]) {
  const int d = g.cache.head_dim;
  const int page = g.pages[index];
  const std::byte* tile = g.cache.Keys(page, 0) + first / kTileRows * TileBytes(Bits, d);
  const int64_t ahead = CodesOf(g, index + kPagesAhead) - g.cache.Keys(page, 0);
  if constexpr (Bits == kFloatBits) {
    DotTile<Bits>(tile, d, g.work, q.stride, Lookahead{tile + ahead, kLineBytes}, scores);
    ForSums<Rows>([&](int64_t r, int64_t p) QUAROT_LAMBDA { scores[r][p] *= g.score_scale; });
  } else {
    Ints sums[Rows][kParts] = {};
    const auto add_chunk = [&](int column) QUAROT_LAMBDA {
      DotTile<Bits, SpillingSteps(Bits)>(tile + TileBytes(Bits, column),
                                         Least(d - column, kChunkColumns), q.codes + column,
                                         q.stride, sums, PrefetchAt<Bits>(ahead));
    };
    add_chunk(0);
    for (int column = kChunkColumns; column < d; column += kChunkColumns) add_chunk(column);
    if (kNarrowDot && q.spills[0] != q.spills[Rows]) {
      QUAROT_UNROLL
      for (int r = 0; r < Rows; ++r) {
        for (const Spill* spill = q.spills[r]; spill < q.spills[r + 1]; ++spill) {
          QUAROT_UNROLL
          for (int p = 0; p < kParts; ++p) sums[r][p] += SpillProduct<Bits>(tile, *spill, p);
        }
      }
    }
    const PageRanges& ranges = *g.cache.KeyRanges(page, 0);
    ForSums<Rows>([&](int64_t r, int64_t p) QUAROT_LAMBDA {
      const int64_t token = first + p * kLanes;
      scores[r][p] = MulAdd(ToFloats(sums[r][p]) * q.scale[r], LoadHalves(ranges.scale + token),
                            LoadHalves(ranges.minimum + token) * q.code_sum[r]);
    });
  }
}

template <int Bits, int Rows>
static void ScoreKeys(const QueryGroup& group) {
  constexpr float kMasked = -1e30F;
  const QueryGroup g = group;
  for (int index = 0; g.first && index < Least(kPagesAhead, 2 * g.page_count); ++index) {
    Prefetch(CodesOf(g, index), index < g.page_count ? g.cache.key_bytes() : g.cache.value_bytes());
    PrefetchRanges(g, index);
  }
  const RoundedQueries<Rows> q = RoundQueries<Bits, Rows>(g);
  Floats highest[Rows];
  for (Floats& value : highest) value = Splat(kMasked);
  for (int index = 0; index < g.page_count; ++index) {
    PrefetchRanges(g, index + kPagesAhead);
    for (int first = 0; first < kPageTokens; first += kTileRows) {
      const int start = index * kPageTokens + first;
      Floats scores[Rows][kParts] = {};
      ScoreTile<Bits>(g, q, index, first, scores);
      if ((index + 1) * kPageTokens > g.position[0]) {
        ForSums<Rows>([&](int64_t r, int64_t p) QUAROT_LAMBDA {
          const Ints positions = LaneNumbers() + (start + static_cast<int>(p) * kLanes);
          scores[r][p] = positions > g.position[r] ? Splat(kMasked) : scores[r][p];
        });
      }
      ForSums<Rows>([&](int64_t r, int64_t p) QUAROT_LAMBDA {
        highest[r] = Max(scores[r][p], highest[r]);
        Store(scores[r][p], g.scores + r * kScoreStride + start + p * kLanes);
      });
    }
  }
  for (int r = 0; r < Rows; ++r) g.highest(r) = MaxOfLanes(highest[r]);
}

// What the products take a code's distance from. Only that distance meets the rounded
// probabilities, so that the rounding errors cancel.
constexpr float MiddleCode(int bits) {
  return bits == 8 ? 128 : static_cast<float>((1 << bits) - 1) / 2;
}

// The values' scales, and the values of their middle codes, for a few pages.
struct ValueRanges {
  Floats scale[kStagePages * kBlockVectors], middle[kStagePages * kBlockVectors];
};

// Turns a query's scores into probabilities times their values' scales. `level` gets the part of
// the result that is the same in every dimension.
template <int Bits>
QUAROT_INLINE void Weigh(float* scores, int64_t vectors, float highest, const ValueRanges& ranges,
                         Floats& total, Floats& level) {
#pragma GCC unroll 2
  for (int64_t i = 0; i < vectors; ++i, scores += kLanes) {
    const Floats weight = Exp2<Bits != kFloatBits>(Load(scores) - highest);
    total += weight;
    if constexpr (Bits != kFloatBits) level = MulAdd(weight, ranges.middle[i], level);
    Store(Bits == kFloatBits ? weight : weight * ranges.scale[i], scores);
  }
}

// Rounds what Weigh left for one page, and returns the step. `rounded_total` gets their sum.
QUAROT_INLINE float RoundPage(const float* weights, int8_t* codes, Floats& rounded_total) {
  Floats largest = Splat(0x1p-100F);
  QUAROT_UNROLL
  for (int i = 0; i < kPageTokens; i += kLanes) largest = Max(Load(weights + i), largest);
  const float step = MaxOfLanes(largest) * (1.0F / 127);
  const float inverse = 1 / step;
  Ints rounded[kBlockVectors], sum = {};
  QUAROT_UNROLL
  for (int64_t i = 0; i < kBlockVectors; ++i) {
    sum += rounded[i] = Round(Load(weights + i * kLanes) * inverse);
  }
  StoreBlock(rounded, codes);
  rounded_total = MulAdd(ToFloats(sum), Splat(step), rounded_total);
  return step;
}

// Adds a page's values to the queries' parts.
template <int Bits, int Rows>
QUAROT_INLINE void AddValues(const QueryGroup& g, int index, const int8_t* codes,
                             const float* steps) {
  const std::byte* tile = g.cache.Values(g.pages[index], 0);
  const int64_t ahead = CodesOf(g, g.page_count + index + kPagesAhead) - tile;
  for (int first = 0; first < g.cache.head_dim;
       first += kTileRows, tile += TileBytes(Bits, kPageTokens)) {
    Floats dots[Rows][kParts] = {};
    Ints sums[Rows][kParts] = {};
    if constexpr (Bits == kFloatBits) {
      DotTile<Bits>(tile, kPageTokens, g.scores + int64_t{index} * kPageTokens, kScoreStride,
                    Lookahead{tile + ahead, kLineBytes}, dots);
    } else {
      // Probabilities may all be at their top, so narrow sums allow for the worst case.
      constexpr int kSteps = !kNarrowDot ? 8 : Bits == 8 ? 1 : 128 >> Bits;
      asm("" : "+r"(codes));  // Or the compiler keeps every quad of them, on the stack.
      DotTile<Bits, kSteps, Bits == 8>(tile, kPageTokens, codes, kPageTokens, sums,
                                       PrefetchAt<Bits>(ahead));
    }
    ForSums<Rows>([&](int64_t r, int64_t p) QUAROT_LAMBDA {
      float* at = g.part + r * g.part_stride + first + p * kLanes;
      Store(Bits == kFloatBits ? Load(at) + dots[r][p]
                               : MulAdd(ToFloats(sums[r][p]), Splat(steps[r]), Load(at)),
            at);
    });
  }
}

template <int Bits, int Rows>
static void WeighValues(const QueryGroup& group) {
  const QueryGroup g = group;
  const int d = g.cache.head_dim;
  Floats totals[Rows] = {}, levels[Rows] = {}, rounded_totals[Rows] = {};
  for (int r = 0; r < Rows; ++r) std::memset(g.part + r * g.part_stride, 0, sizeof(float) * d);
  for (int first = 0; first < g.page_count; first += kStagePages) {
    const int count = Least(kStagePages, g.page_count - first);
    alignas(kLineBytes) int8_t codes[kStagePages][Rows * kPageTokens];
    float steps[kStagePages][Rows];
    ValueRanges ranges;
    for (int i = 0; Bits != kFloatBits && i < count; ++i) {
      const PageRanges& page = *g.cache.ValueRanges(g.pages[first + i], 0);
      QUAROT_UNROLL
      for (int64_t v = 0, at = int64_t{i} * kBlockVectors; v < kBlockVectors; ++v, ++at) {
        ranges.scale[at] = LoadHalves(page.scale + v * kLanes);
        ranges.middle[at] = MulAdd(ranges.scale[at], Splat(MiddleCode(Bits)),
                                   LoadHalves(page.minimum + v * kLanes));
      }
    }
    for (int64_t r = 0; r < Rows; ++r) {
      float* scores = g.scores + r * kScoreStride + int64_t{first} * kPageTokens;
      Floats total = totals[r], level = levels[r], rounded_total = rounded_totals[r];
      Weigh<Bits>(scores, int64_t{count} * kBlockVectors, g.highest(r), ranges, total, level);
      for (int64_t i = 0; Bits != kFloatBits && i < count; ++i) {
        steps[i][r] =
            RoundPage(scores + i * kPageTokens, &codes[i][r * kPageTokens], rounded_total);
      }
      totals[r] = total, levels[r] = level, rounded_totals[r] = rounded_total;
    }
    for (int i = 0; i < count; ++i) AddValues<Bits, Rows>(g, first + i, codes[i], steps[i]);
  }
  for (int r = 0; r < Rows; ++r) {
    g.total(r) = SumOfLanes(totals[r]);
    if constexpr (Bits < 8) levels[r] -= rounded_totals[r] * MiddleCode(Bits);
    const float level = SumOfLanes(levels[r]);
    float* values = g.part + r * g.part_stride;
    for (int i = 0; i < d; i += kLanes) Store(Load(values + i) + level, values + i);
  }
}

static void AttendSpan(const HeadTask& task, int span, const Heads& heads, const float* qkv,
                       const KvCache& cache, float* part, float* scratch) {
  const int start = span * kSpanTokens;
  QueryGroup g = {cache, task.pages + int64_t{span} * kSpanPages,
                  Least(kSpanPages, (task.position - start) / kPageTokens + 1),
                  heads.score_scale * kLog2E};
  g.cache.data = cache.Keys(0, task.head);
  g.part_stride = QueryFloats(heads);
  g.scores = scratch;
  g.work = scratch + kIntegerRows * kScoreStride;
  ForRowGroups<kIntegerRows>(task.count * heads.group, [&]<int Rows>(Constant<Rows>, int first) {
    for (int r = 0; r < Rows; ++r) {
      const int token = (first + r) / heads.group;
      g.query[r] = qkv + heads.QkvAt(task.first_row + token, task.head, (first + r) % heads.group);
      g.position[r] = task.position + token - start;
    }
    g.first = first == 0;
    g.part = part + first * g.part_stride;
    WithBits(cache.key_bits, [&]<int Bits>(Constant<Bits>) { ScoreKeys<Bits, Rows>(g); });
    WithBits(cache.value_bits, [&]<int Bits>(Constant<Bits>) { WeighValues<Bits, Rows>(g); });
  });
}

static void MergeSpan(const HeadTask& task, int span, const Heads& heads, const float* part,
                      float* first, float* out) {
  const int d = heads.head_dim;
  for (int query = 0; query < task.count * heads.group;
       ++query, part += QueryFloats(heads), first += QueryFloats(heads)) {
    if (span > 0) {
      const Floats highest = Max(Splat(first[d]), Splat(part[d]));
      const Floats old = Exp2(first[d] - highest), added = Exp2(part[d] - highest);
      for (int i = 0; i < d; i += kLanes) {
        Store(MulAdd(Load(part + i), added, Load(first + i) * old), first + i);
      }
      first[d] = highest[0];
      first[d + 1] = first[d + 1] * old[0] + part[d + 1] * added[0];
    }
    if (span + 1 < task.spans()) continue;
    const float inverse = 1 / first[d + 1];
    float* row =
        out + heads.OutputAt(task.first_row + query / heads.group, task.head, query % heads.group);
    for (int i = 0; i < d; i += kLanes) Store(Load(first + i) * inverse, row + i);
  }
}

}  // namespace quarot
