// The CPU's sampler skips blocks and sorts only near a cut, which a short row does not exercise.

#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "kernels/cpu/sampling.h"
#include "kernels/reference/reference_device.h"

namespace quarot {
namespace {

// Three ranks' pieces, and neither they nor the vocabulary end with a block.
constexpr int kWidth = 9008, kPart = 3024, kVocab = 9001, kSampledVocab = 8990;

TEST(WideSampling, MatchesTheReferenceOnFlatPeakedAndTiedRows) {
  std::mt19937 random;
  const auto one_of = [&]<typename T>(std::initializer_list<T> values) {
    return values.begin()[random() % values.size()];
  };
  for (int trial = 0; trial < 300; ++trial) {
    const float spread = one_of({0.0F, 0.05F, 1.0F, 4.0F, 30.0F});
    const bool ties = random() % 3 == 0;
    std::vector<float> logits(kWidth), biases(kWidth);
    std::vector<uint32_t> counts(kWidth), mask(CeilDiv(kWidth, 32));
    for (float& logit : logits) {
      logit = spread * std::normal_distribution<float>()(random);
      if (ties) logit = std::round(logit);
    }
    if (trial % 7 == 0) logits[kSampledVocab - 1 + trial % 2] = 200;
    for (int i = 0; i < 40; ++i) {
      biases[random() % kWidth] = 3;
      counts[random() % kWidth] = random() % 7;
      mask[random() % mask.size()] = random();
    }
    const Draw draw{.alternatives = one_of({-1, 0, 1, 20}),
                    .mask = one_of({-1, -1, -1, 0}),
                    .biased = random() % 4 == 0,
                    .penalized = random() % 4 == 0,
                    .presence_penalty = -2,
                    .repetition_penalty = 1.5,
                    .temperature = one_of({0.0F, 0.3F, 1.0F, 1.0F}),
                    .min_p = one_of({0.0F, 0.0F, 0.0F, 0.003F}),
                    .top_k = one_of({0, 0, 0, 1, 41, 71, 2999, 100'000}),
                    .top_p = one_of({1.0F, 1.0F, 0.0F, 0.31F, 0.93F, 0.999F}),
                    .uniform = random() * 0x1p-32,
                    .tentative = true};
    const LogitRows rows{logits.data(), 1, kWidth, kPart, kVocab};
    const SamplerState state{kSampledVocab, nullptr, counts.data(), biases.data(), mask.data()};
    const DrawResult expected = ReferenceSample(rows, 0, draw, state);
    for (const KernelTable* kernels : SupportedKernels()) {
      const DrawResult own = SampleRow(*kernels, rows, 0, draw, state);
      ASSERT_EQ(own.chosen.token, expected.chosen.token) << "trial " << trial;
      ASSERT_NEAR(own.chosen.logprob, expected.chosen.logprob, 1e-4) << "trial " << trial;
      ASSERT_EQ(own.alternatives, expected.alternatives) << "trial " << trial;
      for (int i = 0; i < own.alternatives; ++i) {
        ASSERT_EQ(own.top[i].token, expected.top[i].token) << "trial " << trial;
      }
    }
  }
}

TEST(WideSampling, ARowThatOverflowedStillGivesAToken) {
  for (const float broken : {NAN, INFINITY}) {
    for (const int every : {1, 128, 1000}) {
      std::vector<float> logits(kWidth);
      for (int i = 0; i < kWidth; i += every) logits[i] = broken;
      for (Draw draw : {Draw{}, Draw{.temperature = 1}, Draw{.temperature = 1, .top_k = 5},
                        Draw{.temperature = 1, .top_p = 0.5}}) {
        draw.alternatives = 20;
        draw.tentative = true;
        const DrawResult own =
            SampleRow(*SupportedKernels().front(), {logits.data(), 1, kWidth, kPart, kVocab}, 0,
                      draw, {kSampledVocab});
        EXPECT_GE(own.chosen.token, 0);
        EXPECT_LT(own.chosen.token, kSampledVocab);
      }
    }
  }
}

}  // namespace
}  // namespace quarot
