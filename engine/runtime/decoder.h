#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "engine/checkpoint/shape.h"
#include "engine/checkpoint/weights.h"
#include "engine/comm/exchange.h"
#include "engine/runtime/device_arena.h"

namespace quarot {

// One rank's forward pass. Serving, evaluation and calibration all run it: Begin, and then either
// Forward, or SetHidden with RunLayer or SkipToHead. Weights are views of the device's memory.
class Decoder {
 public:
  struct Options {
    ModelConfig config;
    Shape shape;  // its layers are those that the cache has room for
    Scheme scheme;
    Rotations rotations;
    int max_rows = 0;
    int logit_rows = 0;  // the most in one call of Logits
    int kv_pages = 0;
    int wire_bits = 8;

    // A step of this many rows or more runs as two halves, and each one's exchanges travel while
    // the other computes. 0 is never.
    int overlap_rows = 0;

    // If set, the cache has only this many pages until AllocateCache.
    std::optional<int> initial_kv_pages;
  };

  // Sees what each linear of a layer is about to be given. At kOutput, qkv() holds the keys.
  using Observer = std::function<void(Linear linear, const Activations& input)>;

  static absl::StatusOr<std::unique_ptr<Decoder>> Create(Device& device, Collective& collective,
                                                         Options options);

  // Replaces the cache with an empty one of `page_count` pages, at most Options::kv_pages. The
  // allocation drops the device's graphs, which hold the old address.
  absl::Status AllocateCache(int page_count);
  int64_t page_bytes() const { return cache_.page_bytes; }

  // The part of the head that a rank computes.
  static Matrix HeadPart(const Matrix& head, int rank, int ranks);

  // `pages` holds the runs' page tables, none longer than the context or the cache.
  void Begin(std::span<const TokenRun> runs, std::span<const int32_t> pages);

  // The whole model. `tokens` and `last_tokens` are as for Device::Embed, the first on the host.
  // `carry_on` may be called after each layer, and stops the pass by returning false.
  absl::Status Forward(const OuterWeights& outer, std::span<const LayerWeights> layers,
                       std::span<const int32_t> tokens, const int32_t* last_tokens,
                       const std::function<bool()>& carry_on);

  // For a lone rank, a layer at a time. The residual stream is [rows, hidden].
  void SetHidden(const float* host);
  absl::Status RunLayer(const LayerWeights& weights, const Observer& observe);
  void GetHidden(float* host);
  void SkipToHead(const float* final_gain);

  // After Forward or SkipToHead: the logits of some rows, on every rank, given this rank's
  // HeadPart. They last until the next call.
  absl::StatusOr<LogitRows> Logits(const Matrix& head, std::span<const int32_t> rows);

  const Heads& heads() const { return heads_; }
  const Activations& head_input() const { return head_input_; }
  const float* qkv() const { return wide_; }

 private:
  // Rows of a step that go through the layers together. Its batch counts rows from its first.
  struct Part {
    int first_row;
    Batch batch;
  };

  // The way from the residual stream into a linear: a norm's gain, and where its codes go.
  struct Inlet {
    const float* gain;
    Activations codes;
  };

  Decoder(Device& device, Collective& collective, Options options);
  void CutIntoParts(std::span<const TokenRun> runs);
  absl::Status RunLayers(std::span<const LayerWeights> layers, const Inlet& last,
                         const std::function<bool()>& carry_on, const Observer& observe);
  absl::Status Layer(const LayerWeights& weights, int layer, const Inlet& next,
                     const Observer& observe);
  void Normalize(const Inlet& inlet);
  absl::Status AddNorm(const Part& part, const Inlet& inlet);
  Norm NormOf(const Inlet& inlet) const;
  Activations InputOf(Linear linear, const LayerWeights& weights) const;

  Device& device_;
  Collective& collective_;
  Options options_;
  Heads heads_;
  KvCache cache_;
  DeviceMemory cache_memory_;
  Batch batch_;  // the whole step, for its sizes
  std::vector<Part> parts_;
  Activations head_input_;
  std::optional<RankExchange> exchange_;
  std::vector<float> host_angles_;
  std::vector<TokenRun> host_runs_;

  DeviceArena arena_;
  TokenRun* runs_ = nullptr;
  int32_t* indices_ = nullptr;  // tokens, then the rows that need logits
  int32_t* page_tables_ = nullptr;
  float* angles_ = nullptr;
  float* residual_ = nullptr;
  std::byte* normed_ = nullptr;   // the input of qkv, gate_up or the head
  std::byte* rotated_ = nullptr;  // the input of o or down

  // The parts take turns with these three.
  float* wide_ = nullptr;  // the result of qkv or gate_up
  float* attended_ = nullptr;
  float* sums_ = nullptr;  // the result of o or down

  std::byte* chosen_ = nullptr;
  float* logits_ = nullptr;
};

}  // namespace quarot
