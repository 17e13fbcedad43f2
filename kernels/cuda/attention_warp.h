#pragma once

// The arithmetic of one query, which prefill and decode share, so that they give the same bits:
//
//   1. The query is int8. Its products with the key codes are exact (int8 mma).
//   2. Each split of the context is an online softmax over its pages, in order. Weights are fp16,
//      and multiply the value codes in fp32 sums (fp16 mma).
//   3. The splits' results are merged in order, in fp32. The merge is not associative.

#include "kernels/cuda/kv_page.h"

namespace quarot::cuda {

constexpr float kNoScore = -1e30F;

// A query's reference score changes only when a score exceeds it by more than this, which is rare
// after a split's first page. So weights reach 2^8.
constexpr float kMaxExcess = 8;

struct alignas(16) SoftmaxTotals {
  float reference;
  float weight_sum;   // of 2^(score - reference)
  float minimum_sum;  // of those weights times the values' minimums
};

// 8 queries' unnormalized results. Lane 4g + t has query g's dimensions from t * HeadDim / 4.
template <int HeadDim>
struct PartialResult {
  static constexpr int kVectorCount = HeadDim / 16;
  float4 sums[kVectorCount][kWarpSize];
  SoftmaxTotals totals[kWarpSize];
};

// Merges the next split's totals, and returns the factors for MergeSums. A split that the query
// cannot see has the factors 1 and 0, and changes no bit.
QUAROT_DEVICE float2 MergeTotals(SoftmaxTotals& merged, const SoftmaxTotals& split) {
  const float reference = fmaxf(merged.reference, split.reference);
  const float2 factors = {Exp2(merged.reference - reference), Exp2(split.reference - reference)};
  merged = {.reference = reference,
            .weight_sum = fmaf(merged.weight_sum, factors.x, split.weight_sum * factors.y),
            .minimum_sum = fmaf(merged.minimum_sum, factors.x, split.minimum_sum * factors.y)};
  return factors;
}

QUAROT_DEVICE float4 MergeSums(float4 merged, float4 split, float2 factors) {
  const auto merge = [&](float a, float b) { return fmaf(a, factors.x, b * factors.y); };
  return {merge(merged.x, split.x), merge(merged.y, split.y), merge(merged.z, split.z),
          merge(merged.w, split.w)};
}

// Writes Count of a lane's vectors, from vector `first` of the query's output at `start`. A masked
// code is a subnormal half: the code times 2^-24, or times 2^-20 in a high nibble.
template <typename Page, int Count>
QUAROT_DEVICE void StoreOutput(const FloatTensor& out, int64_t start, int first,
                               const float4 (&sums)[Count], const SoftmaxTotals& totals) {
  constexpr float kUnit = 0x1p24F / GetValueScaleMultiplier(Page::kValueBits);
  constexpr float kHighUnit = Page::kValueBits == 4 ? kUnit / 16 : kUnit;
  const float inverse = Reciprocal(totals.weight_sum);
  const auto normalize = [&](float sum, float unit) {
    return fmaf(sum, unit, totals.minimum_sum) * inverse;
  };
  float values[4 * Count];
  QUAROT_UNROLL
  for (int i = 0; i < Count; ++i) {
    values[4 * i] = normalize(sums[i].x, kUnit), values[4 * i + 1] = normalize(sums[i].y, kUnit);
    values[4 * i + 2] = normalize(sums[i].z, kHighUnit),
                   values[4 * i + 3] = normalize(sums[i].w, kHighUnit);
  }
  StoreFloats<4 * Count>(out, start + GetLane() % 4 * (Page::kHeadDim / 4) + 4 * first, values);
}

// One warp's online softmax for Slots groups of 8 queries. Two slots make up the 16 rows of an
// mma, and lane 4g + t has query g of each, and the scores of a page's tokens 8t to 8t + 7.
template <typename Page, int Slots>
class AttentionWarp {
 public:
  static constexpr int kTiles = (Slots + 1) / 2;
  static constexpr int kSteps = Page::kHeadDim / 32;
  using QueryCodes = Words<4>[kTiles][kSteps];  // A operands

  // `query` is as AppendKv leaves it.
  QUAROT_DEVICE void LoadQuery(int slot, const std::byte* query, QueryCodes& codes) {
    const auto words = At<Words<2 * kSteps>>(query + GetLane() % 4 * 8 * kSteps);
    QUAROT_UNROLL
    for (int i = 0; i < 2 * kSteps; ++i)
      codes[slot / 2][i / 2].word[i % 2 * 2 + slot % 2] = words.word[i];
    queries_[slot] = At<QueryScale>(query + Page::kHeadDim);
  }

  // The next page that a query sees multiplies its sums by zero.
  QUAROT_DEVICE void StartSplit() {
    QUAROT_UNROLL
    for (int slot = 0; slot < Slots; ++slot) references_[slot] = kNoScore;
  }

  // get_codes(tile, step) returns from QueryCodes. get_last_visible(slot) returns the index in the
  // page of the last token that the lane's query sees; unless `masked`, that is past the page.
  template <typename GetCodes, typename GetLastVisible>
  QUAROT_DEVICE void AddPage(const Page& page, bool masked, GetCodes get_codes,
                             GetLastVisible get_last_visible) {
    float scores[Slots][8];  // without the query's scale
    ComputeScores(page, get_codes, scores);
    QUAROT_UNROLL
    for (int slot = 0; slot < Slots; ++slot)
      masked |= GetExcess(slot, GetMax(scores[slot])) > kMaxExcess;
    if (VoteAny(masked)) MaskAndRescale(get_last_visible, scores);
    AddValues(page, scores);
  }

  // As in PartialResult.
  QUAROT_DEVICE float4 GetSums(int slot, int vector) const {
    const int first = 4 * vector % kColumnTiles, element = slot % 2 * 2 + 4 * vector / kColumnTiles;
    const auto& sums = sums_[slot / 2];
    return {sums[first][element], sums[first + 1][element], sums[first + 2][element],
            sums[first + 3][element]};
  }
  QUAROT_DEVICE SoftmaxTotals GetTotals(int slot) const {
    const float* totals = &sums_[slot / 2][kColumnTiles][slot % 2 * 2];
    return {.reference = references_[slot], .weight_sum = totals[0], .minimum_sum = totals[1]};
  }

 private:
  static constexpr int kColumnTiles = Page::kHeadDim / 8;
  static_assert(Page::kHeadDim * 127 * 255 < 1 << 22, "kIntegerBias must hold a dot product");

  QUAROT_DEVICE static float GetMax(const float (&x)[8]) {
    return fmaxf(fmaxf(fmaxf(x[0], x[1]), fmaxf(x[2], x[3])),
                 fmaxf(fmaxf(x[4], x[5]), fmaxf(x[6], x[7])));
  }

  QUAROT_DEVICE static Words<4> LoadEightHalves(const uint16_t* halves) {
    return At<Words<4>>(halves + GetLane() % 4 * 8);
  }

  QUAROT_DEVICE float GetExcess(int slot, float score) const {
    return fmaf(score, queries_[slot].scale, -references_[slot]);
  }

  // The sums start at the bits of kIntegerBias, so they need no conversion to float.
  template <typename GetCodes>
  QUAROT_DEVICE void ComputeScores(const Page& page, GetCodes get_codes,
                                   float (&scores)[Slots][8]) const {
    Fragment<Page::kKeyWords> keys[4];
    int32_t dots[kTiles][4][4];
    QUAROT_UNROLL
    for (int j = 0; j < 4; ++j) {
      keys[j] = Fragment<Page::kKeyWords>::Load(page.keys[j], GetLane());
      QUAROT_UNROLL
      for (int i = 0; i < 4 * kTiles; ++i) dots[i / 4][j][i % 4] = BitCast<int32_t>(kIntegerBias);
    }
    QUAROT_UNROLL
    for (int step = 0; step < kSteps; ++step) {
      Words<4> codes[kTiles];
      QUAROT_UNROLL
      for (int tile = 0; tile < kTiles; ++tile) codes[tile] = get_codes(tile, step);
      QUAROT_UNROLL
      for (int j = 0; j < 4; ++j) {
        const uint32_t b0 = keys[j].template GetQuad<Page::kKeyBits>(2 * step),
                       b1 = keys[j].template GetQuad<Page::kKeyBits>(2 * step + 1);
        QUAROT_UNROLL
        for (int tile = 0; tile < kTiles; ++tile) MmaS8U8(dots[tile][j], codes[tile].word, b0, b1);
      }
    }
    const Words<4> scales = LoadEightHalves(page.key_ranges.scale),
                   minimums = LoadEightHalves(page.key_ranges.minimum);
    QUAROT_UNROLL
    for (int k = 0; k < 8; ++k) {
      const float scale = UnpackHalf(scales.word[k / 2], k % 2),
                  minimum = UnpackHalf(minimums.word[k / 2], k % 2);
      QUAROT_UNROLL
      for (int slot = 0; slot < Slots; ++slot) {
        const auto dot = BitCast<float>(dots[slot / 2][k / 2][slot % 2 * 2 + k % 2]);
        scores[slot][k] =
            fmaf(dot, scale, fmaf(minimum, queries_[slot].code_sum, scale * -kIntegerBias));
      }
    }
  }

  // Changes no bit of a query that sees the whole page and keeps its reference.
  template <typename GetLastVisible>
  QUAROT_DEVICE void MaskAndRescale(GetLastVisible get_last_visible, float (&scores)[Slots][8]) {
    QUAROT_UNROLL
    for (int slot = 0; slot < Slots; ++slot) {
      const int last_visible = get_last_visible(slot) - GetLane() % 4 * 8;
      QUAROT_UNROLL
      for (int k = 0; k < 8; ++k) {
        if (k > last_visible) scores[slot][k] = -INFINITY;
      }
      const float highest = WarpReduce<4>(GetMax(scores[slot]), MaxOp()),
                  previous = references_[slot];
      if (GetExcess(slot, highest) > kMaxExcess) references_[slot] = highest * queries_[slot].scale;
      const float factor = Exp2(previous - references_[slot]);
      QUAROT_UNROLL
      for (int i = 0; i < 2 * (kColumnTiles + 1); ++i)
        sums_[slot / 2][i / 2][slot % 2 * 2 + i % 2] *= factor;
    }
  }

  // Two tokens' codes of the lane's dimension j, as subnormal halves.
  QUAROT_DEVICE static uint32_t GetValuePair(const Fragment<Page::kValueWords>& values, int j) {
    if constexpr (Page::kValueBits == 4) {
      return values.words[j / 4] >> j % 2 * 8 & 0x000f000fU << j / 2 % 2 * 4;
    } else {
      return PermuteBytes(values.template GetQuad<Page::kValueBits>(j / 2), 0,
                          j % 2 == 0 ? 0x4240 : 0x4341);
    }
  }

  // One more column tile gives the totals: its even columns are ones, and its odd ones minimums.
  QUAROT_DEVICE void AddValues(const Page& page, const float (&scores)[Slots][8]) {
    constexpr uint32_t kOnes = 0x3c003c00;
    const Words<4> scales = LoadEightHalves(page.value_ranges.scale);
    Words<4> columns = LoadEightHalves(page.value_ranges.minimum);
    if (GetLane() / 4 % 2 == 0) columns = {kOnes, kOnes, kOnes, kOnes};
    QUAROT_UNROLL
    for (int step = 0; step < 2; ++step) {
      uint32_t weights[kTiles][4] = {}, scaled[kTiles][4] = {};
      QUAROT_UNROLL
      for (int i = 0; i < 2 * Slots; ++i) {
        const int slot = i / 2, pair = 2 * step + i % 2, index = i % 2 * 2 + slot % 2;
        weights[slot / 2][index] = PackHalves(Exp2(GetExcess(slot, scores[slot][2 * pair])),
                                              Exp2(GetExcess(slot, scores[slot][2 * pair + 1])));
        scaled[slot / 2][index] = MultiplyHalves(weights[slot / 2][index], scales.word[pair]);
      }
      QUAROT_UNROLL
      for (int tile = 0; tile < kTiles; ++tile)
        MmaF16(sums_[tile][kColumnTiles], weights[tile], columns.word[2 * step],
               columns.word[2 * step + 1]);
      const auto first = Fragment<Page::kValueWords>::Load(page.values[2 * step], GetLane());
      const auto second = Fragment<Page::kValueWords>::Load(page.values[2 * step + 1], GetLane());
      QUAROT_UNROLL
      for (int j = 0; j < kColumnTiles; ++j) {
        const uint32_t b0 = GetValuePair(first, j), b1 = GetValuePair(second, j);
        QUAROT_UNROLL
        for (int tile = 0; tile < kTiles; ++tile) MmaF16(sums_[tile][j], scaled[tile], b0, b1);
      }
    }
  }

  QueryScale queries_[Slots];
  float references_[Slots];
  float sums_[kTiles][kColumnTiles + 1][4] = {};
};

template <int ThreadCount, typename Page>
QUAROT_DEVICE void CopyPage(Page& shared, const Page& global, int thread) {
  constexpr int kChunkCount = sizeof(Page) / 16;
  QUAROT_UNROLL
  for (int first = 0; first < kChunkCount; first += ThreadCount) {
    if (first + ThreadCount <= kChunkCount || first + thread < kChunkCount)
      CpAsync(reinterpret_cast<uint4*>(&shared) + thread + first,
              reinterpret_cast<const uint4*>(&global) + thread + first);
  }
}

}  // namespace quarot::cuda
