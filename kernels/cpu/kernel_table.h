#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "kernels/cpu/staged_input.h"
#include "kernels/operands.h"

namespace quarot {

// The most rows that a kernel works on at once.
inline constexpr int kMaxKernelRows = 8;

// Attention is cut into spans at fixed positions, which threads may share out.
inline constexpr int kSpanPages = 32;
inline constexpr int kSpanTokens = kSpanPages * kPageTokens;

// Some tokens of one page of one sequence, under one KV head.
struct HeadTask {
  int first_row;
  int count;
  int position;
  int head;
  const int32_t* pages;

  QUAROT_SHARED int spans() const { return position / kSpanTokens + 1; }
};

// For each query, the weighted values, and then a line with the highest score and the total weight.
constexpr int64_t QueryFloats(const Heads& heads) { return heads.head_dim + kLineBytes / 4; }
constexpr int64_t SpanFloats(const HeadTask& task, const Heads& heads) {
  return QueryFloats(heads) * task.count * heads.group;
}
constexpr int64_t AttentionScratch(const Heads& heads) {
  return kMaxKernelRows *
         (kSpanTokens + 2 * kPageTokens + 2 * RoundUp<int64_t>(heads.head_dim, kChunkColumns));
}

// The single-threaded kernels of one instruction set. `scratch` is aligned to a line.
struct KernelTable {
  const char* name;

  // Fills `out`, for a product with `w`.
  void (*stage)(const Activations& x, const Matrix& w, const StagedInput& out);

  // The columns of Device::Linear's result that come from tiles [first_tile, end_tile).
  void (*integer_linear)(const StagedInput& in, const Matrix& w, int first_tile, int end_tile,
                         float* out);
  void (*float_linear)(const Activations& x, int rows, const Matrix& w, int first_tile,
                       int end_tile, float* out);

  // x = R x, or the inverse. Scratch: 16 * order floats.
  void (*rotate)(const Rotation& rotation, bool inverse, float* x, float* scratch);

  // Fills one segment of the first row of `out`.
  void (*quantize)(const float* x, const Activations& out, int segment);

  // gate = silu(gate) * up.
  void (*gate)(float* gate, const float* up, int count);

  // One row of Device::AddNorm, into the first row of `out`. Scratch: twice the width.
  void (*add_norm)(const Partials& partials, int row, float* residual, const Norm& norm,
                   const Activations& out, float* scratch);

  void (*pack_partials)(const float* x, const Partials& out, int row);

  // Tokens that share a page also share bytes, so they must be in one task. Scratch: 2 * head_dim.
  void (*append_kv)(const HeadTask& task, const Heads& heads, const float* angles,
                    const float* key_mean, float* qkv, const KvCache& cache, float* scratch);

  // The task's attention to one span alone, as SpanFloats values. Scratch: AttentionScratch.
  void (*attend_span)(const HeadTask& task, int span, const Heads& heads, const float* qkv,
                      const KvCache& cache, float* part, float* scratch);

  // Adds a later span's part to the first one's, which may be the same. After the task's last span,
  // writes its rows of `out`.
  void (*merge_span)(const HeadTask& task, int span, const Heads& heads, const float* part,
                     float* first, float* out);

  // For sampling, with `count` a multiple of 16: the largest value; and out = exp((x - shift) *
  // scale), which is 0 where that is negligible, with its sum.
  float (*largest)(const float* x, int count);
  double (*exponentiate)(const float* x, int count, float shift, float scale, float* out);

  // For the quantizer: the scale at which rounding a row of weights loses least.
  float (*search_scale)(const float* w, int count, int bits);

  // For the quantizer: what PutRow takes for w / scale.
  void (*round_weights)(const float* w, int count, int bits, float scale, void* codes);
};

// Those that this processor can run, fastest first.
const std::vector<const KernelTable*>& SupportedKernels();

// Memory that is aligned to a line, and neither cleared nor kept when it grows.
class Scratch {
 public:
  std::byte* AtLeast(int64_t bytes);

 private:
  struct alignas(kLineBytes) Line {
    std::byte bytes[kLineBytes];
  };
  std::unique_ptr<Line[]> lines_;
  int64_t bytes_ = -1;
};

// The calling thread's scratch, good until its next call.
float* ThreadScratch(int64_t floats);

}  // namespace quarot
