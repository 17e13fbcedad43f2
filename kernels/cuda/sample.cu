// Sampling and logprobs. A CTA has one row. Nothing is sorted: each cut-off is found by
// bisection, on sums of integers, which no order can change.

#include "kernels/cuda/common.h"
#include "kernels/cuda/kernels.h"

namespace quarot::cuda {
namespace {

// Orders tokens by value, and equal values by lower id. Always above 0.
QUAROT_DEVICE uint64_t MakeSortKey(float value, int token) {
  const auto bits = BitCast<uint32_t>(value);
  return uint64_t{bits >> 31 != 0 ? ~bits : bits | 0x80000000} << 32 |
         ~static_cast<uint32_t>(token);
}

QUAROT_DEVICE int GetToken(uint64_t key) { return static_cast<int>(~static_cast<uint32_t>(key)); }

// A weight of at most 1, in fixed point.
QUAROT_DEVICE uint64_t ToFixedPoint(float weight) {
  return static_cast<uint64_t>(weight * 0x1p40F);
}

class Row {
 public:
  QUAROT_DEVICE Row(float* values, int count) : values_(values), count_(count) {}

  template <typename Value>
  QUAROT_DEVICE void Fill(Value value) {
    SyncBlock();
    for (int i = GetThread(); i < count_; i += GetThreadCount()) values_[i] = value(i);
    SyncBlock();
  }

  // Combines term(value, key) over the tokens from `begin` to `end`.
  template <typename Term, typename Combine>
  QUAROT_DEVICE uint64_t Reduce(Term term, Combine combine, int begin = 0,
                                int end = INT32_MAX) const {
    uint64_t result = 0;
    for (int i = begin + GetThread(); i < count_ && i < end; i += GetThreadCount())
      result = combine(result, term(values_[i], MakeSortKey(values_[i], i)));
    return BlockReduce(result, combine);
  }

  QUAROT_DEVICE uint64_t FindMaxKeyBelow(uint64_t limit) const {
    return Reduce([&](float, uint64_t key) { return key < limit ? key : 0; }, MaxOp());
  }

  // Among weights: the highest key such that amount(weight), over it and all above, reaches
  // `threshold`. Bits that every key shares are skipped.
  template <typename Amount>
  QUAROT_DEVICE uint64_t FindCutoff(uint64_t threshold, Amount amount) const {
    uint64_t cut = uint64_t{1} << 63;
    for (int bit = 61; bit >= 0; --bit) {
      // The low bits only order the tokens whose weight is that of the cut.
      const auto ties = [&](float, uint64_t key) { return uint64_t{key >> 32 == cut >> 32}; };
      if (bit == 31 && Reduce(ties, SumOp()) == 1) break;
      const uint64_t trial = cut | uint64_t{1} << bit;
      const bool shared = bit < 32 && (count_ - 1) >> bit == 0;
      if (shared || Reduce([&](float w, uint64_t key) { return key >= trial ? amount(w) : 0; },
                           SumOp()) >= threshold)
        cut = trial;
    }
    return cut;
  }

  // The mass of the tokens from `begin` to `end` whose keys are at least `cut`.
  QUAROT_DEVICE uint64_t SumMass(uint64_t cut, int begin = 0, int end = INT32_MAX) const {
    return Reduce([&](float w, uint64_t key) { return key >= cut ? ToFixedPoint(w) : 0; }, SumOp(),
                  begin, end);
  }

  QUAROT_DEVICE int Draw(const quarot::Draw& draw) {
    const int best = GetToken(FindMaxKeyBelow(UINT64_MAX));
    if (draw.temperature == 0) return best;
    const float highest = values_[best];
    Fill([&](int i) {
      const float weight =
          values_[i] == highest ? 1 : Exp2((values_[i] - highest) * (kLog2E / draw.temperature));
      return weight >= draw.min_p ? weight : 0;
    });
    uint64_t cut = 0;
    if (draw.top_k > 0 && draw.top_k < count_)
      cut = FindCutoff(draw.top_k, [](float) { return uint64_t{1}; });
    if (draw.top_p < 1) {
      const auto threshold =
          static_cast<uint64_t>(double{draw.top_p} * static_cast<double>(SumMass(cut)));
      cut = FindCutoff(threshold + 1, [](float weight) { return ToFixedPoint(weight); });
    }
    const uint64_t mass = SumMass(cut);
    auto target = static_cast<uint64_t>(draw.uniform * static_cast<double>(mass - 1));
    int token = 0;
    for (int step = 1 << 30; step > 0; step /= 2) {
      if (step >= count_ - token) continue;
      const uint64_t skipped = SumMass(cut, token, token + step);
      if (skipped <= target) token += step, target -= skipped;
    }
    return token;
  }

  QUAROT_DEVICE void Score(int token, int alternatives, DrawResult& out) const {
    uint64_t key = FindMaxKeyBelow(UINT64_MAX);
    const float highest = values_[GetToken(key)];
    const uint64_t mass = Reduce(
        [&](float x, uint64_t) { return ToFixedPoint(Exp2((x - highest) * kLog2E)); }, SumOp());
    const double normalizer = double{highest} + logf(static_cast<float>(mass) * 0x1p-40F);
    const int count = alternatives < count_ ? alternatives : count_;
    if (GetThread() == 0) out = {{token, FiniteLogprob(values_[token] - normalizer)}, count};
    for (int i = 0; i < count; ++i, key = FindMaxKeyBelow(key)) {
      if (GetThread() == 0)
        out.top[i] = {GetToken(key), FiniteLogprob(values_[GetToken(key)] - normalizer)};
    }
  }

 private:
  float* values_;
  int count_;
};

__global__ void __launch_bounds__(1024, 1)
    SampleKernel(LogitRows logits, const Draw* draws, SamplerState state, bool in_shared_memory,
                 DrawResult* out) {
  StartKernel();
  const int index = static_cast<int>(blockIdx.x);
  const Draw draw = draws[index];
  Row row(in_shared_memory ? reinterpret_cast<float*>(GetSharedMemory() + kReduceBytes)
                           : state.scratch + int64_t{index} * logits.width,
          logits.vocab);
  int token = draw.target;
  if (token < 0) {
    row.Fill([&](int i) {
      if (!Allows(draw, state, logits.width, i)) return float{kImpossible};
      return AdjustLogit(logits.At(index, i), draw, state, int64_t{draw.slot} * logits.width + i);
    });
    token = row.Draw(draw);
    if (GetThread() == 0) RecordDraw(draw, state, logits.width, token);
  }
  if (draw.alternatives < 0) {
    if (GetThread() == 0) out[index] = {{token}};
    return;
  }
  row.Fill([&](int i) { return logits.At(index, i); });
  row.Score(token, draw.alternatives, out[index]);
}

}  // namespace

cudaError_t Sample(const Gpu& gpu, const LogitRows& logits, const Draw* draws,
                   const SamplerState& state, DrawResult* out) {
  const int64_t shared_bytes = kReduceBytes + int64_t{4} * logits.vocab;
  const bool fits = shared_bytes <= gpu.max_shared_bytes;
  return LaunchKernel(gpu, SampleKernel,
                      {.grid = logits.rows,
                       .thread_count = logits.vocab > 4096 ? 1024 : 64,
                       .shared_bytes = fits ? shared_bytes : kReduceBytes},
                      logits, draws, state, fits, out);
}

}  // namespace quarot::cuda
