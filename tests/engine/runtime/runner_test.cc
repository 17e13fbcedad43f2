#include "engine/runtime/runner.h"

#include <gmock/gmock.h>

#include "tests/support/ranks.h"

namespace quarot {
namespace {

TEST(Runner, LogitsDoNotDependOnBatchChunksOrThreads) {
  const RandomModel model;
  for (const char* scheme : {"float", "w8a8kv8", "w4a4kv4", "w6a6k8v6", "w4a16kv16"}) {
    const Path checkpoint = model.Checkpoint(scheme);
    for (auto [ranks, wire] : {std::pair{1, 8}, {2, 4}, {3, 8}, {5, 32}}) {
      SCOPED_TRACE(testing::Message() << scheme << " on " << ranks);
      const std::vector<float> whole = Ranks(checkpoint, ranks, wire).Logits(kLength, 0);
      Ranks threaded(checkpoint, ranks, wire, 2);
      EXPECT_EQ(threaded.Logits(30, 2), whole);
      EXPECT_EQ(threaded.Logits(4, 0), whole);  // the exchange's route for few tokens
    }
  }
}

TEST(Runner, RotationAndRanksKeepTheModel) {
  const RandomModel model;
  const std::vector<float> original = Ranks(model.Checkpoint("float"), 1, 8).Logits(kLength, 0);
  const Path rotated = model.Checkpoint("w16a16kv16");
  for (int ranks = 1; ranks <= 5; ++ranks) {
    EXPECT_LT(Distance(Ranks(rotated, ranks, 32).Logits(kLength, 0), original), 0.003) << ranks;
  }
  const double int8 = Distance(Ranks(rotated, 3, 8).Logits(kLength, 0), original);
  const double int4 = Distance(Ranks(rotated, 3, 4).Logits(kLength, 0), original);
  EXPECT_LT(int8, 0.02);
  EXPECT_THAT(int4 / int8, testing::AllOf(testing::Gt(8), testing::Lt(30)));
}

TEST(Runner, ErrorFallsWithEachWidth) {
  const RandomModel model;
  const std::vector<float> original = Ranks(model.Checkpoint("float"), 1, 8).Logits(kLength, 0);
  for (const char* pattern : {"w%a16kv16", "w16a%kv16", "w16a16kv%", "w%a%kv%"}) {
    double limit = 0.6;
    for (char bits : {'4', '6', '8'}) {
      std::string scheme = pattern;
      std::ranges::replace(scheme, '%', bits);
      const double distance =
          Distance(Ranks(model.Checkpoint(scheme), 1, 8).Logits(kLength, 0), original);
      EXPECT_LT(distance, limit) << scheme;
      limit = distance * 0.6;
    }
  }
}

TEST(Runner, TheLastSampledTokenFeedsTheNextStepOnEveryRank) {
  const RandomModel model;
  Ranks ranks(model.Checkpoint("w8a8kv8"), 3, 8);
  StepSequence s{0, SlotBinding{{.seed = 5, .top_logprobs = 2}, 2}, 0, {7, 8}, {0}, true};
  const ScoredToken first = *ranks.Run({1, {s}}).sequences[0].sampled;
  const ScoredToken second =
      *ranks.Run({2, {{0, std::nullopt, 2, {kLastSampled}, {0}, true}}}).sequences[0].sampled;

  s.tokens.push_back(first.token);
  s.targets = {8, first.token};
  const SequenceResult replayed = ranks.Run({3, {s}}).sequences[0];
  EXPECT_EQ(replayed.targets[1].logprob, first.logprob);
  EXPECT_EQ(replayed.sampled->token, second.token);
  EXPECT_EQ(replayed.sampled->logprob, second.logprob);
}

TEST(Runner, AMaskedStepWaitsForItsMasks) {
  const RandomModel model;
  Ranks ranks(model.Checkpoint("w8a8kv8"), 1, 8);
  Runner& runner = ranks[0];
  const Step step{1,
                  {{.slot = 2,
                    .binding = SlotBinding(),
                    .tokens = {7},
                    .pages = {0},
                    .sample = true,
                    .masked = true}}};
  ASSERT_TRUE(runner.Submit(step).ok());
  EXPECT_FALSE(runner.Ready());
  EXPECT_FALSE(runner.Submit(step).ok());
  EXPECT_FALSE(runner.SubmitMasks({{{1, {1}}}}).ok());
  ASSERT_TRUE(runner.SubmitMasks({{{2, {0, 1U << 5}}}}).ok());
  EXPECT_EQ(runner.Collect()->sequences[0].sampled->token, 37);
}

TEST(Runner, RefusesMalformedStepsAndCarriesOn) {
  const RandomModel model;
  Ranks ranks(model.Checkpoint("w8a8kv8"), 1, 8);
  const StepSequence good{.tokens = {1}, .pages = {0}, .logit_rows = 1};
  const std::vector<std::function<void(StepSequence&)>> faults = {
      [](auto& s) { s.slot = 3; },
      [](auto& s) { s.tokens = {}; },
      [](auto& s) { s.tokens = {kVocab}; },
      [](auto& s) { s.tokens = {kLastSampled}; },
      [](auto& s) { s.position = 32; },
      [](auto& s) { s.position = -1; },
      [](auto& s) { s.pages = {9}; },
      [](auto& s) { s.sample = true; },
      [](auto& s) { s.targets = {-1}; },
      [](auto& s) { s.logit_rows = 2; },
      [](auto& s) { s.binding = {.sampling = {.logit_bias = {{kVocab, 1}}}}; },
      [](auto& s) {
        s = {.tokens = std::vector(3 * kLength + 1, 1), .pages = ConsecutivePages(0, 9)};
      }};
  for (const auto& spoil : faults) {
    StepSequence bad = good;
    spoil(bad);
    EXPECT_TRUE(absl::IsInvalidArgument(ranks[0].Run({1, {bad}}).status()))
        << &spoil - faults.data();
  }
  EXPECT_FALSE(ranks[0].Run({1, {good, good}}).ok());
  EXPECT_EQ(ranks.Run({1, {good}}).sequences[0].logits.size(), kVocab);
}

TEST(Runner, AbortFreesARankThatWaitsForAnother) {
  const RandomModel model;
  Ranks ranks(model.Checkpoint("w8a8kv8"), 2, 8);
  auto waiting = std::async(std::launch::async, [&] {
    return ranks[0].Run({1, {{.tokens = {1}, .pages = {0}}}}).status();
  });
  ranks[1].Abort();
  EXPECT_TRUE(absl::IsAborted(waiting.get()));
}

}  // namespace
}  // namespace quarot
