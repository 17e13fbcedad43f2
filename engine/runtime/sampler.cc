#include "engine/runtime/sampler.h"

#include <xxhash.h>

namespace quarot {
namespace {

constexpr float kGreedyBelow = 1e-5F;

// Not quite impossible: where a mask allows only held-back tokens, the mask wins.
constexpr float kHeldBack = kImpossible / 4;

// In [0, 1).
double Uniform(uint64_t seed, int choice, int position) {
  const int32_t key[] = {choice, position};
  return static_cast<double>(XXH3_64bits_withSeed(key, sizeof key, seed) >> 11) * 0x1p-53;
}

}  // namespace

Sampler::Sampler(Device& device, DeviceArena& arena, Sizes sizes)
    : device_(device),
      width_(sizes.width),
      biases_(arena.Zeros<float>(sizes.slots * width_)),
      masks_(arena.Zeros<uint32_t>(sizes.slots * CeilDiv(width_, 32))),
      draws_(arena.Zeros<Draw>(sizes.max_rows)),
      outcomes_(arena.Zeros<DrawResult>(sizes.max_rows)),
      state_{sizes.sampled_vocab,
             arena.Zeros<int32_t>(sizes.slots),
             arena.Zeros<uint32_t>(sizes.slots * width_),
             biases_,
             masks_,
             arena.Zeros<float>(sizes.max_rows * width_)},
      slots_(sizes.slots) {}

void Sampler::Bind(int slot, const SlotBinding& binding) {
  slots_[slot] = {binding.sampling, binding.prompt_length + binding.sampling.min_tokens};
  if (!binding.sampling.HasPenalty()) return;
  std::vector<uint32_t> counts(width_);
  for (int i = 0; i < std::ssize(binding.history); ++i) {
    uint32_t& count = counts[binding.history[i]];
    count = i < binding.prompt_length ? kInPrompt : count + kOnceInOutput;
  }
  device_.Upload(counts.data(), 4 * width_, state_.counts + slot * width_);
}

Draw Sampler::NextDraw(int slot, int position, bool masked) {
  Slot& own = *slots_[slot];
  const Sampling& s = own.sampling;
  const bool hold = position < own.hold_until && !s.held_back.empty();
  const bool biased = hold || !s.logit_bias.empty();
  if (biased && std::exchange(own.biases_hold, hold) != hold) {
    std::vector<float> biases(width_);
    for (const LogitBias& entry : s.logit_bias) biases[entry.token] += entry.bias;
    for (size_t i = 0; hold && i < s.held_back.size(); ++i) biases[s.held_back[i]] = kHeldBack;
    device_.Upload(biases.data(), 4 * width_, biases_ + slot * width_);
  }
  own.has_drawn = true;
  return {.alternatives = s.top_logprobs.value_or(-1),
          .slot = slot,
          .mask = masked ? slot : -1,
          .biased = biased,
          .penalized = s.HasPenalty(),
          .presence_penalty = s.presence_penalty,
          .frequency_penalty = s.frequency_penalty,
          .repetition_penalty = s.repetition_penalty,
          .temperature = s.temperature < kGreedyBelow ? 0 : s.temperature,
          .min_p = s.min_p,
          .top_k = s.top_k,
          .top_p = s.top_p,
          .uniform = Uniform(s.seed, s.choice, position)};
}

Draw Sampler::Scoring(int slot, int32_t target) const {
  return {target, IsBound(slot) ? slots_[slot]->sampling.top_logprobs.value_or(0) : 0};
}

void Sampler::SetMask(const SlotMask& mask) {
  std::vector<uint32_t> words = mask.words;
  words.resize(CeilDiv(width_, 32));
  device_.Upload(words.data(), 4 * std::ssize(words), masks_ + mask.slot * words.size());
}

void Sampler::Sample(const LogitRows& logits, std::span<const Draw> draws, DrawResult* host) {
  device_.Upload(draws.data(), std::ssize(std::as_bytes(draws)), draws_);
  device_.Sample(logits, draws_, state_, outcomes_);
  device_.StartDownload(outcomes_, std::ssize(draws) * int64_t{sizeof(DrawResult)}, host);
}

}  // namespace quarot
