#include "tests/server/router/rig.h"

namespace quarot {
namespace {

SchedulerOptions Speculating(int pages, int slots, int step_tokens, double overhead = 2.5) {
  return {
      .kv_pages = pages, .slots = slots, .max_step_tokens = step_tokens, .speculation = {overhead}};
}

SchedulerOptions MakeGpuOptions(double stall_cost) {
  return {.kv_pages = 3000,
          .slots = 256,
          .max_step_tokens = 2048,
          .speculation = {.step_overhead = 256, .stall_cost = stall_cost, .max_step_tokens = 128},
          .on_gpu = true};
}

SequenceSpec Guessable(int seed, int tokens) {
  return {Prompt(20, seed), {.top_k = 1, .seed = static_cast<uint64_t>(seed)}, tokens};
}

double DraftsForEachDecode(const Rig& rig) {
  double drafts = 0, decodes = 0;
  for (const Step& step : rig.steps) {
    for (const StepSequence& s : step.sequences) drafts += s.drafts;
    decodes += static_cast<double>(step.sequences.size());
  }
  return drafts / decodes;
}

TEST(Speculation, GuessableTextTakesFewerSteps) {
  Rig rig(Speculating(100, 8, 512));
  rig.Add(Guessable(1, 1000));
  rig.Finish();
  EXPECT_LT(rig.steps.size(), 650);
}

TEST(Speculation, RandomTextIsHardlyDrafted) {
  Rig rig(Speculating(100, 8, 512));
  rig.Add({Prompt(500), {}, 1000});
  rig.Finish();
  EXPECT_LT(DraftsForEachDecode(rig), 0.03);
}

TEST(Speculation, DraftsShortenAsTheBatchGrows) {
  double fewer = INFINITY;
  for (int batch : {1, 8, 64}) {
    Rig rig(Speculating(1000, 64, 512));
    for (int i = 0; i < batch; ++i) rig.Add(Guessable(i, 300));
    rig.Finish();
    const double drafts = DraftsForEachDecode(rig);
    EXPECT_LT(drafts, 0.6 * std::exchange(fewer, drafts)) << batch;
  }
}

TEST(Speculation, DraftsStayWithinTheTokenLimit) {
  for (const int batch : {1, 48, 184}) {
    Rig rig(MakeGpuOptions(22));
    for (int i = 0; i < batch; ++i) rig.Add(Guessable(i, 200));
    rig.Finish();
    for (const Step& step : rig.steps) {
      if (std::ranges::none_of(step.sequences, &StepSequence::drafts)) continue;
      EXPECT_LE(CountTokens(step), 128) << batch;
    }
    EXPECT_EQ(DraftsForEachDecode(rig) > 0.1, batch < 128) << batch;
  }
}

TEST(Speculation, OnePredictableSequenceDoesNotStallABatch) {
  const auto count_stalls = [](double stall_cost) {
    Rig rig(MakeGpuOptions(stall_cost));
    rig.Add(Guessable(0, 300));
    for (int i = 1; i < 100; ++i) {
      rig.Add({Prompt(20, i), {.presence_penalty = 1}, 300});  // never drafted
    }
    rig.Finish();
    return std::ranges::count_if(rig.steps, [](const Step& step) {
      return std::ranges::any_of(step.sequences, &StepSequence::drafts);
    });
  };
  EXPECT_GT(count_stalls(0), 50);
  EXPECT_EQ(count_stalls(22), 0);
}

// The rig checks every token against plain decoding, and that no page is lost.
TEST(Speculation, ChangesNoAnswerUnderPreemptionCancelsAndRestarts) {
  for (int seed = 0; seed < 60; ++seed) {
    std::mt19937 random(seed);
    const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
    Rig rig(Speculating(8 + below(20), 1 + below(6), 8 + below(60), 64));
    for (int turn = 0; turn < 300; ++turn) {
      if (below(8) == 0) {
        SequenceSpec spec = Guessable(below(3), below(150));
        if (below(2) == 0) {  // It may find the pages of an earlier answer.
          const std::vector<int32_t> answer = ToyModel::Answer(spec.prompt, spec.sampling, 70);
          spec.prompt.insert(spec.prompt.end(), answer.begin(), answer.end());
        }
        spec.masked = below(8) == 0;
        spec.sampling.presence_penalty = below(8) == 0 ? 1 : 0;
        spec.sampling.min_tokens = below(60);
        spec.sampling.held_back = {below(ToyModel::kVocab)};
        rig.Add(spec);
      }
      if (below(40) == 0 && !rig.all.empty()) rig.Cancel(below(static_cast<int>(rig.all.size())));
      if (below(100) == 0) rig.Restart(0);
      rig.Turn();
    }
    rig.Finish();
    ASSERT_GT(DraftsForEachDecode(rig), 0) << seed;
  }
}

TEST(Guesser, ADraftModelGetsFewerGuessesWhileItIsWrongButIsTriedAgain) {
  const SpeculationOptions options{4, 0.1};
  const std::vector<int32_t> tokens = {1, 2, 3};
  const auto drafted = [&](bool right) {
    Guesser guesser;
    int total = 0;
    for (int step = 0; step < 300; ++step) {
      StepYield yield{1, 5};
      const auto count = static_cast<int>(guesser.Guess(tokens, 0, 99, options, yield).size());
      guesser.Learn(right ? count : 0);
      total += step >= 100 ? count : 0;
    }
    return total;
  };
  EXPECT_GT(drafted(true), 200 * 10);
  EXPECT_THAT(drafted(false), testing::AllOf(testing::Gt(0), testing::Lt(100)));
}

}  // namespace
}  // namespace quarot
