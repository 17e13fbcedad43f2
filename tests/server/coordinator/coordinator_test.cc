#include "server/coordinator/coordinator.h"

#include <cmath>

#include "tests/server/coordinator/fixture.h"

namespace quarot {
namespace {

using namespace std::chrono_literals;
using testing::AllOf;
using testing::HasSubstr;
using testing::StartsWith;

TEST_F(CoordinatorTest, AnswersEachChoiceOfEachPromptToTheEndOfTheContext) {
  Start();
  const Reply& reply = Answered({.prompts = {{1}, kPrompt}, .choices = 3});
  for (int choice = 0; choice < 3; ++choice) {
    EXPECT_EQ(reply.text[choice].size(), 199);
    EXPECT_EQ(reply.text[3 + choice], Expected(160, {.choice = choice}));
    EXPECT_EQ(reply.last[3 + choice].finish, FinishReason::kLength);
  }
  EXPECT_GT(coordinator->Snapshot().replicas[0].preemptions, 0);
  EXPECT_THAT(Answered({.max_tokens = 2}).last[0].usage, testing::FieldsAre(40, 32, 2));
}

TEST_F(CoordinatorTest, Stops) {
  const std::string whole = Expected(100);
  const int32_t end = whole[9] - 'a';
  const size_t end_at = whole.find(whole[9]);
  options.end_tokens = {end};
  Start();

  const Reply& ended = Answered({});
  EXPECT_EQ(ended.text[0], whole.substr(0, end_at));
  EXPECT_EQ(ended.last[0].finish, FinishReason::kStop);
  EXPECT_EQ(ended.last[0].usage.completion_tokens, end_at + 1);
  EXPECT_EQ(Answered({.max_tokens = 100, .ignore_eos = true}).text[0], whole);
  EXPECT_EQ(Answered({.stop_token_ids = {end}, .ignore_eos = true}).text[0], ended.text[0]);
  EXPECT_GE(Answered({.sampling = {.min_tokens = 50}}).text[0].size(), 50);

  const std::string stop = whole.substr(20, 5);
  const Reply& cut = Answered({.stop = {stop}, .ignore_eos = true});
  EXPECT_EQ(cut.text[0], whole.substr(0, 20));
  EXPECT_EQ(cut.last[0].finish, FinishReason::kStop);
  EXPECT_EQ(Answered({.max_tokens = 23, .stop = {stop}, .ignore_eos = true}).text[0],
            whole.substr(0, 23));
}

TEST_F(CoordinatorTest, ScoresAPromptWithNoAnswer) {
  Start();
  const GenerationEvent event =
      Answered({.sampling = {.top_logprobs = 0}, .max_tokens = 0, .score_prompt = true}).last[0];
  EXPECT_EQ(event.prompt_scores.size(), kPrompt.size() - 1);
  EXPECT_FALSE(event.token);
  EXPECT_EQ(event.finish, FinishReason::kLength);
}

TEST_F(CoordinatorTest, RefusesBadValuesByName) {
  Start();
  GenerationRequest no_way_on{.sampling = {.min_tokens = 1}};
  for (int id = 0; id < ToyModel::kVocab; ++id) no_way_on.stop_token_ids.push_back(id);
  const std::pair<const char*, GenerationRequest> cases[] = {
      {"prompt", {.prompts = {kPrompt, {}}}},
      {"prompt", {.prompts = {{kLastSampled}}}},
      {"prompt", {.prompts = {{ToyModel::kVocab}}}},
      {"prompt", {.prompts = std::vector(9, kPrompt), .choices = 128}},
      {"n", {.choices = 0}},
      {"max_tokens", {.max_tokens = -1}},
      {"min_tokens", {.sampling = {.min_tokens = 3}, .max_tokens = 2}},
      {"min_tokens", no_way_on},
      {"temperature", {.sampling = {.temperature = NAN}}},
      {"top_p", {.sampling = {.top_p = 1.5}}},
      {"repetition_penalty", {.sampling = {.repetition_penalty = 0}}},
      {"logit_bias", {.sampling = {.logit_bias = {{99, 1}}}}},
      {"logit_bias", {.sampling = {.logit_bias = {{1, INFINITY}}}}},
      {"top_logprobs", {.sampling = {.top_logprobs = 21}}},
      {"stop", {.stop = {std::string(kMaxStopBytes + 1, 'a')}}},
      {"stop_token_ids", {.stop_token_ids = {-1}}}};
  for (const auto& [field, request] : cases) {
    EXPECT_THAT(Ask(request).Wait().ToString(),
                StartsWith(absl::StrFormat("INVALID_ARGUMENT: %s ", field)));
  }
  EXPECT_TRUE(absl::IsOutOfRange(Ask({.max_tokens = INT32_MAX}).Wait()));
}

TEST_F(CoordinatorTest, RefusesWhatCanNeverFitThePool) {
  options.replica.kv_pages = 2;
  Start();
  EXPECT_EQ(Answered({}).text[0], Expected(24));
  EXPECT_THAT(Ask({.max_tokens = 25}).Wait().ToString(),
              AllOf(HasSubstr("maximum context length is 64"), HasSubstr("needs 65")));
}

TEST_F(CoordinatorTest, TheQueueIsBoundedAndCancellingMakesRoom) {
  options.max_queued = 3;
  Reply& endless = StartBusy();
  auto place = coordinator->Reserve(anyone).value();
  EXPECT_TRUE(absl::IsUnavailable(Ask({.choices = 3}).Wait()));
  Reply& queued = Ask({.choices = 2, .max_tokens = 5});
  EXPECT_TRUE(absl::IsUnavailable(coordinator->Reserve(anyone).status()));
  Reply& cancelled = Ask({}, std::move(place));
  ASSERT_TRUE(cancelled.ticket);
  cancelled.ticket.reset();
  endless.ticket.reset();
  EXPECT_EQ(queued.Wait(), absl::OkStatus());
  WaitUntil([&] { return coordinator->Snapshot().replicas[0].kv_pages_used == 0; });
  Answered({.choices = 3, .max_tokens = 1});
  EXPECT_EQ(cancelled.text[0], "");
}

TEST_F(CoordinatorTest, OnlyAQueuedRequestTimesOut) {
  options.queue_timeout = 500ms;
  StartBusy();
  EXPECT_THAT(Ask({}).Wait().ToString(), StartsWith("UNAVAILABLE: the request waited 0.5 s"));
  EXPECT_EQ(coordinator->Snapshot().running, 1);
}

TEST_F(CoordinatorTest, StreamsContinueOverManyFaults) {
  faults.steps_before_death = 7;
  Start();
  const Sampling sampling{.presence_penalty = 1};
  EXPECT_EQ(Answered({.sampling = sampling, .max_tokens = 50}).text[0], Expected(50, sampling));
  EXPECT_EQ(coordinator->Snapshot().replicas[0].rebuilds, 7);
}

TEST_F(CoordinatorTest, ARequestFailsAfterTwoFruitlessReplays) {
  faults.steps_before_death = 0;
  Start();
  EXPECT_THAT(Ask({}).Wait().ToString(), AllOf(StartsWith("INTERNAL"), HasSubstr("rank 1 died")));
  faults.steps_before_death = -1;
  EXPECT_EQ(Answered({.max_tokens = 5}).text[0], Expected(5));
  EXPECT_EQ(faults.launches, 4);
}

TEST_F(CoordinatorTest, AnIdleReplicaIsRebuiltAndUnhealthyMeanwhile) {
  options.rebuild_pause = 200ms;
  Start();
  faults.launches_fail = true;
  faults.dead = true;
  WaitUntil([&] { return faults.launches > 1 && !coordinator->Health().ok(); });
  EXPECT_EQ(coordinator->Snapshot().replicas[0].state, "rebuilding");
  Reply& reply = Ask({.max_tokens = 5});
  faults.launches_fail = false;
  EXPECT_EQ(reply.Wait(), absl::OkStatus());
  EXPECT_EQ(coordinator->Health(), absl::OkStatus());
}

TEST_F(CoordinatorTest, FiveFailedRebuildsAreFatal) {
  Reply& endless = StartBusy();
  faults.launches_fail = true;
  faults.dead = true;
  const absl::Status error = fatal.get_future().get();
  EXPECT_THAT(error.ToString(), AllOf(HasSubstr("rank 1 died"), HasSubstr("rank 0: no shard")));
  EXPECT_EQ(endless.Wait(), error);
  EXPECT_EQ(faults.launches, 6);
  EXPECT_TRUE(absl::IsUnavailable(Ask({}).Wait()));
}

TEST_F(CoordinatorTest, DrainingLetsOpenRequestsFinish) {
  Start();
  Reply& reply = Ask({});
  std::promise<void> drained;
  coordinator->Drain(1h, [&] { drained.set_value(); });
  EXPECT_FALSE(coordinator->Health().ok());
  EXPECT_TRUE(absl::IsUnavailable(Ask({}).Wait()));
  drained.get_future().get();
  EXPECT_EQ(reply.Wait(), absl::OkStatus());
}

TEST_F(CoordinatorTest, DrainingHasADeadline) {
  Reply& endless = StartBusy();
  coordinator->Drain(10ms, [] {});
  EXPECT_TRUE(absl::IsUnavailable(endless.Wait()));
}

TEST_F(CoordinatorTest, DestructionEndsOpenRequests) {
  Reply& endless = StartBusy();
  coordinator.reset();
  EXPECT_TRUE(absl::IsUnavailable(endless.Wait()));
}

}  // namespace
}  // namespace quarot
