#include "engine/runtime/sampler.h"

#include <gmock/gmock.h>

#include <cmath>

#include "kernels/cpu/cpu_device.h"

namespace quarot {
namespace {

using testing::DoubleNear;
using testing::Pointwise;

std::vector<float> LogitsOf(const std::vector<double>& probabilities) {
  std::vector<float> logits(RoundUp(probabilities.size(), 16), kImpossible);
  for (size_t i = 0; i < probabilities.size(); ++i) logits[i] = std::log(probabilities[i]) + 7;
  return logits;
}

// One slot, on the CPU.
class OneSlot {
 public:
  OneSlot(const SlotBinding& binding, int sampled_vocab)
      : device_(MakeCpuDevice(pool_)),
        arena_(*device_),
        sampler_(*device_, arena_, {1, RoundUp(sampled_vocab, 16), sampled_vocab, 1}) {
    sampler_.Bind(0, binding);
  }

  DrawResult Sample(const std::vector<float>& logits, int position,
                    std::optional<uint32_t> mask = {}) {
    const auto width = static_cast<int>(logits.size());
    const Draw draw = sampler_.NextDraw(0, position, mask.has_value());
    if (mask) sampler_.SetMask({0, {*mask}});
    DrawResult outcome;
    sampler_.Sample({logits.data(), 1, width, width, width}, {&draw, 1}, &outcome);
    return outcome;
  }

 private:
  ThreadPool pool_{1};
  std::unique_ptr<Device> device_;
  DeviceArena arena_;
  Sampler sampler_;
};

std::vector<double> Frequencies(const Sampling& sampling, int sampled_vocab = 4) {
  constexpr int kDraws = 20000;
  const std::vector<float> logits = LogitsOf({0.1, 0.4, 0.2, 0.3});
  OneSlot sampler({sampling}, sampled_vocab);
  std::vector<double> frequencies(4);
  for (int i = 0; i < kDraws; ++i)
    frequencies.at(sampler.Sample(logits, i).chosen.token) += 1.0 / kDraws;
  return frequencies;
}

auto About(const std::vector<double>& expected) { return Pointwise(DoubleNear(0.012), expected); }

TEST(Sampler, DrawsFromTheStatedDistribution) {
  EXPECT_THAT(Frequencies({}), About({0.1, 0.4, 0.2, 0.3}));
  EXPECT_THAT(Frequencies({.temperature = 0}), About({0, 1, 0, 0}));
  EXPECT_THAT(Frequencies({.temperature = 1e-40F}), About({0, 1, 0, 0}));
  EXPECT_THAT(Frequencies({.temperature = 0.5}), About({1 / 30., 16 / 30., 4 / 30., 9 / 30.}));
  EXPECT_THAT(Frequencies({.top_p = 0.75}), About({0, 4 / 9., 2 / 9., 3 / 9.}));
  EXPECT_THAT(Frequencies({.top_p = 0}), About({0, 1, 0, 0}));
  EXPECT_THAT(Frequencies({.min_p = 0.6}), About({0, 4 / 7., 0, 3 / 7.}));
  EXPECT_THAT(Frequencies({.min_p = 1}), About({0, 1, 0, 0}));
  EXPECT_THAT(Frequencies({.top_k = 2}), About({0, 4 / 7., 0, 3 / 7.}));
  EXPECT_THAT(Frequencies({.top_p = 0.5, .top_k = 2}), About({0, 1, 0, 0}));
  EXPECT_THAT(Frequencies({.top_k = 1 << 30}), About({0.1, 0.4, 0.2, 0.3}));
  EXPECT_THAT(Frequencies({.logit_bias = {{1, -100}}}), About({1 / 6., 0, 2 / 6., 3 / 6.}));
  EXPECT_THAT(Frequencies({.min_tokens = 10000, .held_back = {0, 1, 2}}),
              About({0.05, 0.2, 0.1, 0.65}));
  EXPECT_THAT(Frequencies({}, 2), About({0.2, 0.8, 0, 0}));
}

TEST(Sampler, AWideNucleusIsKeptWhole) {
  const std::vector<float> logits = LogitsOf(std::vector(2000, 1 / 2000.));
  OneSlot sampler({{.top_p = 0.5}}, 2000);
  int highest = 0;
  for (int i = 0; i < 1000; ++i)
    highest = std::max(highest, sampler.Sample(logits, i).chosen.token);
  EXPECT_THAT(highest, testing::AllOf(testing::Gt(980), testing::Lt(1000)));
}

TEST(Sampler, PenaltiesCountTheOutputAndRepetitionAlsoThePrompt) {
  std::vector<float> logits(16, kImpossible);
  std::ranges::copy(std::array{4.0F, 3.0F, 2.5F}, logits.begin());
  const auto draws = [&](Sampling sampling) {
    sampling.temperature = 0;
    OneSlot sampler({sampling, 1, {0}}, 3);
    std::vector<int> tokens;
    for (int position = 1; position <= 4; ++position)
      tokens.push_back(sampler.Sample(logits, position).chosen.token);
    return tokens;
  };
  EXPECT_EQ(draws({.presence_penalty = 2}), (std::vector{0, 1, 2, 0}));
  EXPECT_EQ(draws({.frequency_penalty = 0.6}), (std::vector{0, 0, 1, 0}));
  EXPECT_EQ(draws({.repetition_penalty = 2}), (std::vector{1, 2, 0, 0}));
}

TEST(Sampler, LogprobsIgnoreTheSampling) {
  OneSlot sampler({{.temperature = 0.3, .logit_bias = {{0, 100}}, .top_logprobs = 2}}, 4);
  const DrawResult scored = sampler.Sample(LogitsOf({0.1, 0.4, 0.2, 0.3}), 0);
  EXPECT_EQ(scored.chosen.token, 0);
  EXPECT_NEAR(scored.chosen.logprob, std::log(0.1), 1e-5);
  ASSERT_EQ(scored.alternatives, 2);
  EXPECT_EQ(scored.top[1].token, 3);
  EXPECT_NEAR(scored.top[1].logprob, std::log(0.3), 1e-5);
}

TEST(Sampler, AMaskWinsOverBiasesAndHeldBackTokens) {
  const std::vector<float> logits = LogitsOf({0.1, 0.4, 0.2, 0.3});
  OneSlot sampler({{.temperature = 0, .logit_bias = {{1, 100}}, .min_tokens = 9, .held_back = {2}}},
                  4);
  EXPECT_EQ(sampler.Sample(logits, 0, 0b0101).chosen.token, 0);
  EXPECT_EQ(sampler.Sample(logits, 1, 0b0100).chosen.token, 2);
  EXPECT_EQ(sampler.Sample(logits, 2).chosen.token, 1);
}

}  // namespace
}  // namespace quarot
