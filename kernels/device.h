#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "kernels/operands.h"
#include "kernels/sampling.h"

namespace quarot {

constexpr uint32_t RandomWord(uint64_t index) {
  uint64_t x = (index + 1) * 0x9e3779b97f4a7c15;
  x = (x ^ x >> 32) * 0xd6e8feb86659fd93;
  return static_cast<uint32_t>((x ^ x >> 32) * 0xd6e8feb86659fd93 >> 32);
}

// Memory of a device. Null if there was none to be had.
using DeviceMemory = std::shared_ptr<std::byte>;

// Weights in a device's own layout.
struct DeviceWeight {
  Matrix matrix;
  DeviceMemory memory;  // all that `matrix` points to
};

// A Batch with only the sizes of `runs`, and `row_count` rows.
inline Batch MeasureBatch(std::span<const TokenRun> runs, int row_count) {
  Batch batch{.rows = row_count, .run_count = static_cast<int>(runs.size())};
  for (const TokenRun& run : runs) {
    batch.longest_run = std::max(batch.longest_run, run.count);
    batch.longest_context = std::max(batch.longest_context, run.position + run.count);
  }
  return batch;
}

// The operations that a decoder is made of. One thread at a time calls them, and they take effect
// in order, perhaps after they return. Pointers are to the device's memory, unless they are named
// `host`.
//
// A token's result never depends on the other tokens of its batch.
class Device {
 public:
  virtual ~Device() = default;
  virtual std::string name() const = 0;

  // The first thing that went wrong, or an empty string. After it, no result can be trusted.
  virtual std::string failure() const = 0;

  // Whether the tensors between integer linears have 16 bits: fp16 for the output of qkv, and bf16
  // for the others. Logits, and every tensor of a float scheme, are fp32 on any device.
  virtual bool has_16_bit_tensors() const = 0;

  // Zeroed, and aligned to a line.
  virtual DeviceMemory Allocate(int64_t bytes) = 0;

  // Constants. They may be used where they lie, so the original must outlive the result.
  virtual DeviceMemory Place(const void* host, int64_t bytes) = 0;

  // A copy of `w` for products with integer activations, or nothing if the device reads `w` as it
  // is. If `gate_rows` is not 0, runs of that many gate rows and up rows alternate in `w`, and the
  // copy has `fused_swiglu`.
  virtual std::optional<DeviceWeight> RepackWeight(const Matrix& w, int gate_rows) = 0;

  // `host` is free again on return.
  virtual void Upload(const void* host, int64_t bytes, void* out) = 0;

  // `host` is filled by the time that a later mark has been reached.
  virtual void StartDownload(const void* in, int64_t bytes, void* host) = 0;

  // A mark is reached once all that came before it is done, or the device has failed.
  virtual uint64_t Mark() = 0;
  virtual bool Reached(uint64_t mark, bool wait) = 0;

  void Download(const void* in, int64_t bytes, void* host) {
    StartDownload(in, bytes, host);
    Reached(Mark(), true);
  }

  // The rows to give a step, with padding, so that Replay meets few different sizes.
  virtual int GetPaddedRowCount(const Batch& batch) const = 0;

  // Copies `host_runs` to `storage`, which has GetBatchBytes. The caller sets `pages` and `angles`.
  virtual int64_t GetBatchBytes(int max_row_count, const Heads& heads) const = 0;
  virtual Batch PrepareBatch(std::span<const TokenRun> host_runs, int row_count, const Heads& heads,
                             std::byte* storage) = 0;

  // Writes the batch's `angles` to `out`. Those past `frequency_count` are left as they are.
  virtual void ComputeRopeAngles(const Batch& batch, int head_dim, const float* frequencies,
                                 int frequency_count, float* out) = 0;

  // Calls `operations`, or repeats what it did for an earlier batch with the same `rows` and
  // `pages`. So it must depend on nothing else of the step, and transfer nothing.
  virtual void Replay(const Batch& batch, const std::function<void()>& operations) = 0;

  // out[i] = RandomWord(first + i) & mask.
  virtual void FillRandom(uint64_t first, uint32_t mask, int64_t count, uint32_t* out) = 0;

  // out[i] = row indices[i] of `in`. `row_bytes` is a multiple of a line.
  virtual void Gather(const std::byte* in, int64_t row_bytes, const int32_t* indices, int rows,
                      std::byte* out) = 0;

  // out[i] = row tokens[i] of the table. A negative token t stands for last_tokens[-1 - t].
  virtual void Embed(const Matrix& table, const int32_t* tokens, const int32_t* last_tokens,
                     int rows, float* out) = 0;

  // Adds the ranks' partial sums in order and then the residual, stores that as the new residual,
  // normalizes it and quantizes it.
  virtual void AddNorm(const Partials& partials, int rows, float* residual, const Norm& norm,
                       const Activations& out) = 0;

  // out[rows, w.rows] = x w' + bias. With integer `x`, `w` has been through RepackWeight.
  virtual void Linear(const Activations& x, int rows, const Matrix& w, const FloatTensor& out) = 0;

  // Applies RoPE and R3 to the queries and keys in place; only Attend may read the queries then.
  // Stores the values in the cache, and the keys less `key_mean` ([kv_heads, head_dim], or null).
  virtual void AppendKv(const Batch& batch, const Heads& heads, const float* key_mean,
                        const FloatTensor& qkv, const KvCache& cache) = 0;

  // Causal attention, with every key and value read from the cache.
  virtual void Attend(const Batch& batch, const Heads& heads, const FloatTensor& qkv,
                      const KvCache& cache, const FloatTensor& out) = 0;

  // Rotates and quantizes each segment of x[rows, segments, depth], which it may overwrite.
  virtual void RotateQuantize(const FloatTensor& x, int rows, const Rotation& rotation,
                              const Activations& out) = 0;

  // The same for silu(gate) * up, unless that is fused, from x[rows, segments, (gate, up), depth].
  virtual void GateQuantize(float* x, int rows, const Rotation& rotation,
                            const Activations& out) = 0;

  // Writes x[rows, out.width] in the wire format.
  virtual void PackPartials(const FloatTensor& x, int rows, const Partials& out) = 0;

  // Between 4-bit activations and their form on the wire.
  virtual void PackNibbles(const Activations& x, int rows, std::byte* out) = 0;
  virtual void UnpackNibbles(const std::byte* in, int rows, const Activations& out) = 0;

  // Chooses and scores a token for each row of logits. No two draws have the same slot, but for
  // tentative ones.
  virtual void Sample(const LogitRows& logits, const Draw* draws, const SamplerState& state,
                      DrawResult* out) = 0;
};

}  // namespace quarot
