#pragma once

#include <memory>
#include <span>
#include <vector>

#include "engine/runtime/decoder.h"

namespace quarot {

// A lone rank's decoder with a cache for one layer, for work that takes a model a layer at a time.
// Hidden states, [rows, hidden], stay on the host. Weights are views of the device's memory.
class LayerDecoder {
 public:
  // `outer` is on the host; it and the device must outlive the result. The options' rotations and
  // layer count are not read.
  static absl::StatusOr<std::unique_ptr<LayerDecoder>> Create(Device& device,
                                                              const OuterWeights& outer,
                                                              Decoder::Options options);

  // The first hidden states, from a table on the host.
  static std::vector<float> Embed(const Matrix& table, std::span<const int32_t> tokens);

  // `out` may be `in`, or null. `runs` and `pages` are as for Decoder::Begin.
  absl::Status Run(const LayerWeights& layer, std::span<const TokenRun> runs,
                   std::span<const int32_t> pages, const float* in, float* out,
                   const Decoder::Observer& observe = nullptr);

  // What the head is given for the last layer's states. It lasts until the next call.
  absl::StatusOr<Activations> HeadInput(const float* states, int rows);

  // [rows, vocab], for the last layer's states.
  absl::StatusOr<std::vector<float>> Logits(const Matrix& head, const float* states, int rows);

  Decoder& decoder() { return *decoder_; }

 private:
  explicit LayerDecoder(Device& device) : device_(device), arena_(device) {}

  Device& device_;
  DeviceArena arena_;
  int64_t vocab_ = 0;
  const float* final_gain_ = nullptr;
  std::unique_ptr<Collective> alone_;
  std::unique_ptr<Decoder> decoder_;
};

}  // namespace quarot
