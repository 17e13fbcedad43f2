#pragma once

#include <algorithm>
#include <numeric>
#include <span>
#include <vector>

#include "kernels/cpu/sampling.h"
#include "kernels/layout.h"

namespace quarot {

// One token's distribution.
class Prediction {
 public:
  void Set(std::span<const float> logits) {
    logits_.assign(logits.begin(), logits.end());
    logits_.resize(RoundUp(logits.size(), 16), kImpossible);
    weights_.resize(logits_.size());
    normalizer_ = LogSumExp(*SupportedKernels().front(), logits_, weights_.data());
    top_ = MostLikely(*SupportedKernels().front(), logits_);
  }

  int32_t top() const { return top_; }
  double Logprob(int32_t token) const { return logits_[token] - normalizer_; }

  double DivergenceTo(const Prediction& other) const {
    constexpr int kLanes = 8;
    double sums[kLanes] = {}, masses[kLanes] = {};
    for (size_t first = 0; first < logits_.size(); first += kLanes) {
      QUAROT_UNROLL
      for (int i = 0; i < kLanes; ++i) {
        const double weight = weights_[first + i];
        sums[i] += weight * (logits_[first + i] - other.logits_[first + i]);
        masses[i] += weight;
      }
    }
    const double sum = std::accumulate(sums, sums + kLanes, 0.0);
    const double mass = std::accumulate(masses, masses + kLanes, 0.0);
    return std::max(0.0, sum / mass - normalizer_ + other.normalizer_);
  }

 private:
  std::vector<float> logits_;
  std::vector<float> weights_;
  double normalizer_ = 0;
  int32_t top_ = 0;
};

}  // namespace quarot
