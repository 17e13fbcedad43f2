#pragma once

#include <array>
#include <string>
#include <string_view>

#include "engine/base/status.h"
#include "kernels/layout.h"

namespace quarot {

// A decoder layer's linears, in the order they run.
enum Linear { kQkv, kOutput, kGateUp, kDown };
inline constexpr std::array kLinears = {kQkv, kOutput, kGateUp, kDown};
inline constexpr std::array kLinearNames = {"qkv", "o", "gate_up", "down"};

// Slices divide the inputs of these two, and the outputs of the others.
constexpr bool WritesResidual(Linear linear) { return linear == kOutput || linear == kDown; }

// The widths of a model's numbers. The default is `float`, the original model.
struct Scheme {
  bool rotated = false;
  int weight_bits = kFloatBits;
  int activation_bits = kFloatBits;
  int key_bits = kFloatBits;
  int value_bits = kFloatBits;
  bool wide_down = false;  // whether the input of `down` has 8 bits, where others have fewer
  int group_size = 0;      // columns of weights with a scale of their own, or 0

  // If not 0, each matrix has a width of its own in place of weight_bits, such that the tensor
  // files take at most this much. It is no part of the name.
  int64_t fit_bytes = 0;

  // Such as "float", "w4a8kv4" or "w3g128a4d8k8v4", in any letter case.
  static absl::StatusOr<Scheme> Parse(std::string_view text);
  std::string ToString() const;

  int InputBits(Linear linear) const { return wide_down && linear == kDown ? 8 : activation_bits; }

  bool HasIntegerLinears() const {
    return weight_bits != kFloatBits && activation_bits != kFloatBits;
  }

  // Of the embedding and the head, but for a fit.
  int table_bits() const { return weight_bits == kFloatBits ? kFloatBits : 8; }

  bool operator==(const Scheme&) const = default;
};

}  // namespace quarot
