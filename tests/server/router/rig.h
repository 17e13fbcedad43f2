#pragma once

#include <gmock/gmock.h>

#include <random>

#include "server/router/dispatcher.h"
#include "tests/support/fake_replica.h"

namespace quarot {

inline std::vector<int32_t> Prompt(int length, uint32_t seed = 0) {
  std::mt19937 random(seed);
  std::vector<int32_t> tokens(length);
  for (int32_t& token : tokens) token = static_cast<int32_t>(random() % ToyModel::kVocab);
  return tokens;
}

inline int CountTokens(const Step& step) {
  size_t token_count = 0;
  for (const StepSequence& sequence : step.sequences) token_count += sequence.tokens.size();
  return static_cast<int>(token_count);
}

// A dispatcher, its schedulers and fake replicas. It checks every token and score against the toy
// model.
struct Rig {
  struct Tracked {
    SequenceSpec spec;
    std::vector<int32_t> expected;
    size_t received = 0;
    int cached_tokens = 0;
    bool open = true;
  };

  explicit Rig(const SchedulerOptions& sizes = {100, 8, 512}, int count = 1)
      : options(sizes), dispatcher({}), replicas(count) {
    for (int index = 0; index < count; ++index) Restart(index);
  }

  void Restart(int index) {
    if (replicas[index]) dispatcher.RemoveReplica(index);
    dispatcher.AddReplica(index, options);
    replicas[index].emplace(options.kv_pages, options.slots, options.max_step_tokens);
  }

  SequenceId Add(const SequenceSpec& spec, int tenant = 0) {
    // Masks allow one token at a time, of an answer that the model would not give.
    all.push_back({spec, spec.masked
                             ? Prompt(spec.max_tokens, all.size())
                             : ToyModel::Answer(spec.prompt, spec.sampling, spec.max_tokens)});
    dispatcher.Add(all.size() - 1, tenant, spec);
    return all.size() - 1;
  }

  void Cancel(SequenceId id) {
    dispatcher.Remove(id);
    all[id].open = false;
  }

  // A step of each replica, in 0.1 s. False when there is nothing to do.
  bool Turn() {
    dispatcher.SetTime(now += std::chrono::milliseconds(100));
    bool busy = false;
    for (int index = 0; index < std::ssize(replicas); ++index) {
      dispatcher.Dispatch();
      while (std::optional<Step> step = dispatcher.Plan(index)) {
        steps.push_back(*step);
        replicas[index]->Submit(*std::move(step));
        SendMasks(index);
      }
      if (dispatcher.scheduler(index).steps_in_flight() == 0) continue;
      busy = true;
      const auto updates = dispatcher.Complete(index, replicas[index]->Receive().value()).value();
      for (const SequenceUpdate& update : updates) Check(update, all[update.id]);
      SendMasks(index);
    }
    return busy || std::ranges::any_of(all, &Tracked::open);
  }

  void SendMasks(int index) {
    StepMasks step;
    for (const auto& [slot, id] : dispatcher.TakeMasksWanted(index)) {
      step.masks.push_back({slot, {id ? 1U << all[*id].expected.at(all[*id].received) : ~0U}});
    }
    if (!step.masks.empty()) replicas[index]->SubmitMasks(std::move(step));
  }

  static void Check(const SequenceUpdate& update, Tracked& tracked) {
    ASSERT_TRUE(tracked.open);
    const std::span<const int32_t> prompt = tracked.spec.prompt;
    const bool scores = tracked.spec.score_prompt && tracked.received == 0;
    ASSERT_EQ(update.prompt_scores.size(), scores ? prompt.size() - 1 : 0);
    for (size_t i = 0; i < update.prompt_scores.size(); ++i) {
      ASSERT_EQ(update.prompt_scores[i].token, prompt[i + 1]);
      ASSERT_EQ(update.prompt_scores[i].logprob,
                ToyModel::Score(ToyModel::State(prompt.first(i + 1))));
    }
    if (update.token) {
      ASSERT_EQ(update.token->token, tracked.expected.at(tracked.received++));
    }
    ASSERT_EQ(update.last, tracked.received == tracked.expected.size());
    ASSERT_LT(update.cached_tokens, prompt.size());
    tracked.cached_tokens = update.cached_tokens;
    tracked.open = !update.last;
  }

  void Finish() {
    for (int turns = 0; Turn(); ++turns) ASSERT_LT(turns, 100000) << "livelock";
    for (int index = 0; index < std::ssize(replicas); ++index) {
      EXPECT_EQ(dispatcher.scheduler(index).pool().used(), 0);
    }
    for (const TenantQueue& tenant : dispatcher.queue().tenants()) {
      EXPECT_EQ(tenant.account.running + tenant.account.pages, 0);
    }
    EXPECT_EQ(dispatcher.queue().waiting(), 0);
  }

  int CachedTokens(const SequenceSpec& spec, int tenant = 0) {
    const SequenceId id = Add(spec, tenant);
    Finish();
    return all[id].cached_tokens;
  }

  std::optional<int> ReplicaOf(SequenceId id) const { return dispatcher.Find(id)->replica; }
  const TenantAccount& Account(int id) const { return dispatcher.queue().tenants()[id].account; }

  SchedulerOptions options;
  Dispatcher dispatcher;
  std::vector<std::optional<FakeReplica>> replicas;
  SteadyTime now;
  std::vector<Tracked> all;
  std::vector<Step> steps;
};

}  // namespace quarot
