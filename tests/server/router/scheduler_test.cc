#include "tests/server/router/rig.h"

namespace quarot {
namespace {

TEST(Scheduler, AnswersDoNotDependOnBatchingCachePreemptionOrReplay) {
  int64_t preemptions = 0;
  int64_t cached_tokens = 0;
  for (uint32_t seed = 0; seed < 600 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto upto = [&](size_t high) { return static_cast<int>(random() % (high + 1)); };
    Rig rig({1 + upto(15), 1 + upto(7), 1 + upto(150), 1 + upto(60), {}, /*on_gpu=*/seed >= 400},
            1 + upto(1) * upto(2));
    rig.dispatcher.SetShare(1, {.weight = 3, .max_running = 1 + upto(4)});
    rig.dispatcher.SetShare(2, {.max_kv_share = 0.1 * (1 + upto(8))});
    const int last_tenant = upto(3);
    const int room = rig.options.kv_pages * kPageTokens;
    for (int turn = 0; turn < 300; ++turn) {
      if (upto(11) == 0) {
        SequenceSpec spec{.prompt = Prompt(1 + upto(std::min(room - 1, 130)), upto(2)),
                          .sampling = {.presence_penalty = static_cast<float>(upto(1)),
                                       .choice = upto(1),
                                       .min_tokens = upto(40),
                                       .held_back = {1, 2, 3}},
                          .score_prompt = upto(3) == 0,
                          .masked = upto(2) == 0,
                          .priority = upto(2) - 1};
        spec.max_tokens = upto(std::min<size_t>(room - spec.prompt.size(), upto(4) ? 120 : 1));
        for (int copies = 1 + upto(1); copies > 0; --copies) rig.Add(spec, upto(last_tenant));
      }
      if (!rig.all.empty() && upto(20) == 0) rig.Cancel(upto(rig.all.size() - 1));
      if (upto(80) == 0) rig.Restart(upto(rig.replicas.size() - 1));
      rig.Turn();
    }
    rig.Finish();
    preemptions += rig.dispatcher.preemptions(0);
    for (const Rig::Tracked& tracked : rig.all) cached_tokens += tracked.cached_tokens;
  }
  EXPECT_GT(preemptions, 400);
  EXPECT_GT(cached_tokens, 20000);
}

TEST(Scheduler, PlansAheadButNeverPastMaxTokens) {
  Rig rig;
  rig.Add({.prompt = Prompt(5), .max_tokens = 3});
  rig.Turn();
  ASSERT_EQ(rig.steps.size(), 2);
  EXPECT_THAT(rig.steps[1].sequences[0].tokens, testing::ElementsAre(kLastSampled));
  rig.Finish();
  EXPECT_EQ(rig.steps.size(), 3);
}

TEST(Scheduler, QueuesAStepBehindAPrefillOnlyOnAGpu) {
  for (const bool on_gpu : {false, true}) {
    Rig rig({.kv_pages = 100, .slots = 8, .max_step_tokens = 512, .on_gpu = on_gpu});
    rig.Add({.prompt = Prompt(2000), .max_tokens = 3});
    rig.Turn();
    EXPECT_EQ(rig.steps.size(), on_gpu ? 2 : 1);
    rig.Finish();
  }
}

TEST(Scheduler, FillsAGpuStepThatDecodesToExactlyMaxStepTokens) {
  Rig rig({.kv_pages = 200, .slots = 8, .max_step_tokens = 512, .on_gpu = true});
  for (int seed = 0; seed < 3; ++seed) rig.Add({.prompt = Prompt(5, seed), .max_tokens = 100});
  rig.Turn();
  rig.steps.clear();
  for (int seed = 3; seed < 6; ++seed) rig.Add({.prompt = Prompt(700, seed), .max_tokens = 100});
  for (int turn = 0; turn < 4; ++turn) rig.Turn();
  ASSERT_EQ(rig.steps.size(), 4);
  for (const Step& step : rig.steps) EXPECT_EQ(CountTokens(step), 512);
  rig.Finish();
}

TEST(Scheduler, CachesFullPagesOfPromptsAndAnswers) {
  Rig rig;
  std::vector<int32_t> prompt = Prompt(64);
  EXPECT_EQ(rig.CachedTokens({.prompt = prompt, .max_tokens = 40}), 0);
  EXPECT_EQ(rig.CachedTokens({.prompt = prompt, .max_tokens = 1}), 32);
  prompt.insert(prompt.end(), rig.all[0].expected.begin(), rig.all[0].expected.end());
  EXPECT_EQ(rig.CachedTokens({.prompt = prompt, .max_tokens = 1}), 96);
  EXPECT_EQ(rig.CachedTokens({.prompt = prompt, .max_tokens = 1, .score_prompt = true}), 0);
  EXPECT_EQ(rig.CachedTokens({.prompt = prompt, .max_tokens = 1, .cache_salt = "other"}), 0);
}

TEST(Scheduler, EvictsTheLeastRecentPrefixFromItsEnd) {
  Rig rig({5, 1, 512});
  for (const int seed : {1, 2, 1}) rig.CachedTokens({.prompt = Prompt(65, seed)});
  rig.CachedTokens({.prompt = Prompt(33, 3)});
  EXPECT_EQ(rig.CachedTokens({.prompt = Prompt(65, 1)}), 64);
  EXPECT_EQ(rig.CachedTokens({.prompt = Prompt(65, 2)}), 32);
}

TEST(Scheduler, IdenticalPromptsThatArriveTogetherPrefillOnce) {
  for (const int step_tokens : {50, 512}) {
    Rig rig({100, 8, step_tokens});
    for (int choice = 0; choice < 8; ++choice) {
      rig.Add({.prompt = Prompt(200), .sampling = {.choice = choice}, .max_tokens = 1});
    }
    rig.Finish();
    EXPECT_EQ(rig.replicas[0]->tokens_run(), 192 + 8 * 8);
  }
}

TEST(Scheduler, ALongPromptHoldsUpNeitherDecodesNorShortPrompts) {
  Rig rig;
  rig.Add({.prompt = Prompt(1), .max_tokens = 100});
  rig.Turn();
  const SequenceId long_one = rig.Add({.prompt = Prompt(2000, 1), .max_tokens = 1});
  const SequenceId short_one = rig.Add({.prompt = Prompt(50, 2), .max_tokens = 1});
  for (int turn = 0; turn < 3; ++turn) rig.Turn();
  EXPECT_FALSE(rig.all[short_one].open);
  EXPECT_TRUE(rig.all[long_one].open);
  rig.Finish();
  EXPECT_EQ(rig.steps.size(), 100);
  for (const Step& step : rig.steps) {
    for (const StepSequence& sequence : step.sequences) EXPECT_LE(sequence.tokens.size(), 128);
  }
}

TEST(Scheduler, LowerPriorityValuesStartFirst) {
  Rig rig({100, 1, 512});
  rig.Add({.prompt = Prompt(5), .max_tokens = 9});
  const SequenceId urgent = rig.Add({.prompt = Prompt(5), .max_tokens = 9, .priority = -1});
  rig.Turn();
  EXPECT_FALSE(rig.ReplicaOf(0));
  EXPECT_TRUE(rig.ReplicaOf(urgent));
}

TEST(Scheduler, ReusesFreedPagesBeforeNewOnes) {
  Rig rig;
  for (int seed = 0; seed < 5; ++seed) rig.CachedTokens({.prompt = Prompt(20, seed)});
  for (const Step& step : rig.steps) EXPECT_THAT(step.sequences[0].pages, testing::ElementsAre(0));
}

TEST(Scheduler, RefusesAResultThatDoesNotMatchItsStep) {
  TenantAccount account;
  Sequence sequence(0, {.prompt = {1}, .max_tokens = 1}, account, 0);
  Scheduler scheduler({1, 1, 8});
  scheduler.Add(sequence, {});
  ASSERT_TRUE(scheduler.Plan());
  const SequenceResult sampled{.sampled = ScoredToken{}};
  EXPECT_FALSE(scheduler.Complete({0, {}}).ok());
  EXPECT_FALSE(scheduler.Complete({0, {SequenceResult{}}}).ok());
  EXPECT_FALSE(scheduler.Complete({1, {sampled}}).ok());
  EXPECT_TRUE(scheduler.Complete({0, {sampled}}).ok());
}

}  // namespace
}  // namespace quarot
