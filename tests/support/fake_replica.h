#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <deque>
#include <map>
#include <mutex>
#include <set>
#include <span>

#include "server/worker/replica.h"

namespace quarot {

// A toy language model, whose every output depends on the whole context.
struct ToyModel {
  static constexpr int kVocab = 26;

  static uint64_t Mix(uint64_t state, uint64_t value) {
    state = (state ^ value) * 0x9E3779B97F4A7C15 + 1;
    return state ^ (state >> 29);
  }

  static uint64_t State(std::span<const int32_t> context) {
    uint64_t state = 0;
    for (const int32_t token : context) state = Mix(state, token);
    return state;
  }

  static float Score(uint64_t state) { return -static_cast<float>(state % 9973); }

  // `history` is the sampler's own copy of the context, which only a penalty reads.
  static int32_t Sample(uint64_t state, const Sampling& sampling, std::span<const int32_t> history,
                        int generated) {
    state = Mix(Mix(state, sampling.seed), sampling.choice);
    if (sampling.HasPenalty()) state = Mix(state, State(history));
    auto token = static_cast<int32_t>(state % kVocab);
    // With a top_k it mostly counts up, so that its text can be guessed.
    if (sampling.top_k > 0 && state / kVocab % 8 != 0) token = generated % kVocab;
    while (generated < sampling.min_tokens && std::ranges::count(sampling.held_back, token) > 0) {
      token = (token + 1) % kVocab;
    }
    return token;
  }

  // The answer with no pages, slots or steps.
  static std::vector<int32_t> Answer(std::vector<int32_t> context, const Sampling& sampling,
                                     int length) {
    for (int i = 0; i < length; ++i) {
      context.push_back(Sample(State(context), sampling, context, i));
    }
    return {context.end() - length, context.end()};
  }
};

// Runs ToyModel from pages. Like a key or value, a page's cell depends on its token and on all
// before it, and a token reads every earlier cell through the page table. So a wrong or stale page
// gives a wrong answer.
class FakeReplica : public Replica {
 public:
  FakeReplica(int pages, int slots, int max_step_tokens)
      : cells_(static_cast<size_t>(pages) * kPageTokens, 12345),
        slots_(slots),
        max_step_tokens_(max_step_tokens) {}

  void Submit(Step step) override {
    const std::lock_guard lock(mutex_);
    EXPECT_TRUE(masks_owed_.empty());
    for (const StepSequence& sequence : step.sequences) {
      if (sequence.masked) masks_owed_.insert(sequence.slot);
    }
    steps_.push_back(std::move(step));
    EXPECT_LE(steps_.size(), 2);
  }

  void SubmitMasks(StepMasks step) override {
    const std::lock_guard lock(mutex_);
    EXPECT_FALSE(masks_owed_.empty());
    for (const SlotMask& mask : step.masks) {
      EXPECT_EQ(masks_owed_.erase(mask.slot), 1);
      masks_[{steps_.back().number, mask.slot}] = mask.words.at(0);
    }
    EXPECT_TRUE(masks_owed_.empty());
  }

  absl::StatusOr<StepResult> Receive() override {
    const std::lock_guard lock(mutex_);
    const Step step = std::move(steps_.at(0));
    steps_.pop_front();
    CheckDisjoint(step);
    StepResult result{.number = step.number};
    for (const StepSequence& sequence : step.sequences) {
      const uint32_t mask = sequence.masked ? masks_.at({step.number, sequence.slot}) : ~0U;
      result.sequences.push_back(Run(sequence, mask));
    }
    return result;
  }

  absl::Status Health() const override { return absl::OkStatus(); }
  std::vector<RankInfo> ranks() const override {
    return {{"host", 1, "fake", static_cast<int>(cells_.size() / kPageTokens)}};
  }

  int tokens_run() const { return tokens_run_; }

 private:
  struct Slot {
    SlotBinding binding;
    int32_t last_sampled = -1;
  };

  // No slot twice, and no page that one sequence writes and another names.
  void CheckDisjoint(const Step& step) const {
    std::map<int32_t, int> users;
    std::set<int> slots;
    size_t tokens = 0;
    for (const StepSequence& sequence : step.sequences) {
      EXPECT_TRUE(slots.insert(sequence.slot).second);
      EXPECT_FALSE(sequence.tokens.empty());
      EXPECT_EQ(sequence.pages.size(),
                (sequence.position + sequence.tokens.size() - 1) / kPageTokens + 1);
      tokens += sequence.tokens.size();
      for (const int32_t page : sequence.pages) ++users[page];
    }
    EXPECT_LE(tokens, max_step_tokens_);
    for (const StepSequence& sequence : step.sequences) {
      for (size_t i = sequence.position / kPageTokens; i < sequence.pages.size(); ++i) {
        EXPECT_EQ(users[sequence.pages[i]], 1);
      }
    }
  }

  SequenceResult Run(const StepSequence& sequence, uint32_t mask) {
    Slot& slot = slots_.at(sequence.slot);
    if (sequence.binding) slot = {.binding = *sequence.binding};
    const auto cell = [&](int position) -> uint64_t& {
      return cells_.at(sequence.pages.at(position / kPageTokens) * kPageTokens +
                       position % kPageTokens);
    };

    // Mix(state, cell ^ state) gives the next state only if that cell followed this very prefix.
    uint64_t state = 0;
    int position = 0;
    for (; position < sequence.position; ++position) {
      state = ToyModel::Mix(state, cell(position) ^ state);
    }
    SequenceResult result;
    const int drafts_from = position + static_cast<int>(sequence.tokens.size()) - sequence.drafts;
    std::vector<uint64_t> states;  // before each draft
    for (const int32_t given : sequence.tokens) {
      const int32_t token = given == kLastSampled ? slot.last_sampled : given;
      if (position >= drafts_from) states.push_back(state);
      cell(position++) = state ^ token;
      state = ToyModel::Mix(state, token);
      if (const size_t i = result.targets.size(); i < sequence.targets.size()) {
        result.targets.push_back({sequence.targets[i], ToyModel::Score(state)});
      }
      ++tokens_run_;
    }
    if (sequence.drafts > 0) {
      states.push_back(state);
      for (int i = 0; i <= sequence.drafts; ++i) {
        const ScoredToken drawn{ToyModel::Sample(states[i], slot.binding.sampling, {},
                                                 drafts_from + i - slot.binding.prompt_length),
                                ToyModel::Score(states[i])};
        (i == 0 ? result.sampled.emplace() : result.further.emplace_back()) = drawn;
        if (i < sequence.drafts && drawn.token != sequence.tokens.end()[i - sequence.drafts]) break;
      }
      slot.last_sampled = -1;
    } else if (sequence.sample) {
      SlotBinding& binding = slot.binding;
      slot.last_sampled = ToyModel::Sample(state, binding.sampling, binding.history,
                                           position - binding.prompt_length);
      while ((mask >> slot.last_sampled & 1) == 0) {
        slot.last_sampled = (slot.last_sampled + 1) % ToyModel::kVocab;
      }
      binding.history.push_back(slot.last_sampled);
      result.sampled = ScoredToken{slot.last_sampled, ToyModel::Score(state)};
    }
    return result;
  }

  std::mutex mutex_;
  std::vector<uint64_t> cells_;  // [pages, kPageTokens]
  std::vector<Slot> slots_;
  int max_step_tokens_;
  std::deque<Step> steps_;
  std::set<int> masks_owed_;                            // slots
  std::map<std::pair<uint64_t, int>, uint32_t> masks_;  // by step and slot
  int tokens_run_ = 0;
};

}  // namespace quarot
