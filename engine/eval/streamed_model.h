#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "engine/eval/layer_reader.h"
#include "engine/eval/script.h"
#include "engine/runtime/layer_decoder.h"

namespace quarot {

// A model that runs scripts while it holds only its tables and one layer. Its logits have the same
// bits as those of a replica of one rank. One thread at a time may use it.
class StreamedModel {
 public:
  // The last layer's output at a script's scored rows, [rows, hidden]: far smaller than their
  // logits, and only the head away from them.
  using States = std::vector<float>;

  // It runs on the first GPU, or else on `pool`, which must outlive it.
  static absl::StatusOr<std::unique_ptr<StreamedModel>> Create(std::unique_ptr<LayerReader> weights,
                                                               bool gpu, ThreadPool& pool);

  // Hands each script's states to `take`, in order. The weights are read once for as many scripts
  // as have room for their rows in `memory` bytes.
  absl::Status Run(std::span<const Script> scripts, int64_t memory,
                   const std::function<absl::Status(size_t script, States states)>& take);

  // Answers the steps of scripts that have been run, in their order. `states_of` is asked for each
  // script's states as they are needed. The model must outlive the result.
  RunStep Replay(std::function<absl::StatusOr<States>(size_t script)> states_of);

  const std::string& identity() const { return weights_->identity; }

 private:
  StreamedModel(std::unique_ptr<LayerReader> weights, std::unique_ptr<Device> device);

  absl::Status RunLayer(const LayerWeights& layer, const Script& script, float* hidden);
  void KeepScoredRows(const Script& script, States& hidden) const;

  std::unique_ptr<LayerReader> weights_;
  const int width_;
  std::unique_ptr<Device> device_;
  DeviceArena arena_;
  Matrix head_;
  std::unique_ptr<LayerDecoder> decoder_;
};

}  // namespace quarot
