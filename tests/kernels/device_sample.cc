#include "tests/kernels/devices.h"

namespace quarot {
namespace {

TEST_P(DeviceTest, SamplingMatches) {
  constexpr int kRows = 36, kWidth = 400, kVocab = 391;
  std::vector<float> logits = Normal(kRows * kWidth, 2);
  for (size_t i = 0; i < logits.size(); i += 2) logits[i] = std::round(logits[i]);  // ties
  const std::vector<float> biases = Normal(kRows * kWidth);
  std::vector<uint32_t> counts(kRows * kWidth), masks(2 * CeilDiv(kWidth, 32));
  for (uint32_t& count : counts) count = random_() % 8 == 0 ? random_() % 7 : 0;
  for (uint32_t& word : masks) word = random_() % 3 == 0 ? 0 : random_();
  std::vector<Draw> draws;
  draws.reserve(kRows);
  for (int i = 0; i < kRows; ++i) {
    const auto one_of = [&]<typename T>(std::initializer_list<T> values) {
      return values.begin()[random_() % values.size()];
    };
    draws.push_back({.target = i % 9 == 0 ? i : -1,
                     .alternatives = one_of({-1, 0, 3, 20}),
                     .slot = kRows - 1 - i,
                     .mask = one_of({-1, -1, 1}),
                     .biased = i % 2 == 0,
                     .penalized = i % 3 == 1,
                     .presence_penalty = 0.5,
                     .frequency_penalty = 0.25,
                     .repetition_penalty = 1.5,
                     .temperature = one_of({0.0F, 0.7F, 1.0F, 3.0F}),
                     .min_p = one_of({0.0F, 0.0F, 0.02F}),
                     .top_k = one_of({0, 0, 1, 9, 150, 9000}),
                     .top_p = one_of({1.0F, 1.0F, 0.0F, 0.31F, 0.93F}),
                     .uniform = random_() * 0x1p-32});
  }
  const auto run = [&](Bench& bench) {
    const SamplerState state{380,
                             bench.Zeros<int32_t>(kRows),
                             bench.Copy(counts),
                             bench.Copy(biases),
                             bench.Copy(masks),
                             bench.Zeros<float>(kRows * kWidth)};
    auto* out = bench.Zeros<DrawResult>(kRows);
    bench->Sample({bench.Copy(logits), kRows, kWidth, 144, kVocab}, bench.Copy(draws), state, out);
    return std::tuple(bench.Read(out, kRows), bench.Read(state.last_tokens, kRows),
                      bench.Read(state.counts, kRows * kWidth));
  };
  const auto [outcomes, last_tokens, new_counts] = run(tested_);
  const auto [expected, expected_last_tokens, expected_counts] = run(reference_);
  EXPECT_EQ(last_tokens, expected_last_tokens);
  EXPECT_TRUE(new_counts == expected_counts);
  for (int i = 0; i < kRows; ++i) {
    ASSERT_EQ(outcomes[i].alternatives, expected[i].alternatives);
    for (int j = -1; j < outcomes[i].alternatives; ++j) {
      const auto entry = [&](const DrawResult& outcome) {
        return j < 0 ? outcome.chosen : outcome.top[j];
      };
      EXPECT_EQ(entry(outcomes[i]).token, entry(expected[i]).token) << "row " << i;
      EXPECT_NEAR(entry(outcomes[i]).logprob, entry(expected[i]).logprob, 1e-5) << "row " << i;
    }
  }
}

}  // namespace
}  // namespace quarot
