#pragma once

#include <optional>
#include <span>
#include <vector>

#include "engine/runtime/device_arena.h"
#include "engine/runtime/step.h"

namespace quarot {

// The slots' sampling state. It lives on the device, so that a step can be queued before the
// tokens of the one before are known.
class Sampler {
 public:
  struct Sizes {
    int slots;
    int width;  // the padded vocabulary
    int sampled_vocab;
    int max_rows;  // in one call of Sample
  };

  // Usable only if the arena's status stays OK.
  Sampler(Device& device, DeviceArena& arena, Sizes sizes);

  void Bind(int slot, const SlotBinding& binding);
  bool IsBound(int slot) const { return slots_[slot].has_value(); }
  bool HasDrawn(int slot) const { return IsBound(slot) && slots_[slot]->has_drawn; }

  // How to draw the token at `position`, under the slot's mask if `masked`.
  Draw NextDraw(int slot, int position, bool masked);

  // How to score a given token.
  Draw Scoring(int slot, int32_t target) const;

  void SetMask(const SlotMask& mask);

  // `host` is filled as Device::StartDownload says.
  void Sample(const LogitRows& logits, std::span<const Draw> draws, DrawResult* host);

  const int32_t* last_tokens() const { return state_.last_tokens; }

 private:
  struct Slot {
    Sampling sampling;
    int hold_until = 0;               // the position from which `held_back` may be drawn
    std::optional<bool> biases_hold;  // whether the device's biases hold those tokens back
    bool has_drawn = false;
  };

  Device& device_;
  int64_t width_;
  float* biases_;
  uint32_t* masks_;
  Draw* draws_;
  DrawResult* outcomes_;
  SamplerState state_;
  std::vector<std::optional<Slot>> slots_;
};

}  // namespace quarot
