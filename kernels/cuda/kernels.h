#pragma once

// The GPU's side of each Device operation, but for the GEMMs. Each queues its kernels on the
// stream, and returns the launch's status.

#include "kernels/cuda/gpu.h"
#include "kernels/operands.h"
#include "kernels/sampling.h"

namespace quarot::cuda {

cudaError_t FillRandom(const Gpu& gpu, uint64_t first, uint32_t mask, int64_t count, uint32_t* out);
cudaError_t Gather(const Gpu& gpu, const std::byte* in, int64_t row_bytes, const int32_t* indices,
                   int row_count, std::byte* out);
cudaError_t Embed(const Gpu& gpu, const Matrix& table, const int32_t* tokens,
                  const int32_t* last_tokens, int token_count, float* out);
cudaError_t ComputeRopeAngles(const Gpu& gpu, const Batch& batch, int head_dim,
                              const float* frequencies, int frequency_count, float* out);
cudaError_t PackPartials(const Gpu& gpu, const FloatTensor& x, int token_count,
                         const Partials& out);
cudaError_t PackNibbles(const Gpu& gpu, const Activations& x, int token_count, std::byte* out);
cudaError_t UnpackNibbles(const Gpu& gpu, const std::byte* in, int token_count,
                          const Activations& out);

// Adds the number of words in which `a` and `b` differ to `count`.
cudaError_t CountDifferences(const Gpu& gpu, const uint32_t* a, const uint32_t* b,
                             int64_t word_count, int* count);

// A CTA holds a token in registers.
inline constexpr int kMaxNormWidth = 16384;
cudaError_t AddNorm(const Gpu& gpu, const Partials& partials, int token_count, float* residual,
                    const Norm& norm, const Activations& out);

// From bf16 to integer activations.
cudaError_t RotateQuantize(const Gpu& gpu, const FloatTensor& x, int token_count,
                           const Rotation& rotation, const Activations& out);

// To float activations. If `gated`, `x` is as for Device::GateQuantize.
cudaError_t RotateFloats(const Gpu& gpu, const float* x, int token_count, bool gated,
                         const Rotation& rotation, const Activations& out);

// The first two call the Simple ones for the caches that have no HeadPage.
inline constexpr int64_t kAttentionWorkspaceBytes = int64_t{37} << 20;  // zeroed once
cudaError_t AppendKv(const Gpu& gpu, const Batch& batch, const Heads& heads, const float* key_mean,
                     const FloatTensor& qkv, const KvCache& cache);
cudaError_t Attend(const Gpu& gpu, const Batch& batch, const Heads& heads, const FloatTensor& qkv,
                   const KvCache& cache, std::byte* workspace, const FloatTensor& out);
cudaError_t AppendKvSimple(const Gpu& gpu, const Batch& batch, const Heads& heads,
                           const float* key_mean, const FloatTensor& qkv, const KvCache& cache);
cudaError_t AttendSimple(const Gpu& gpu, const Batch& batch, const Heads& heads,
                         const FloatTensor& qkv, const KvCache& cache, const FloatTensor& out);

cudaError_t Sample(const Gpu& gpu, const LogitRows& logits, const Draw* draws,
                   const SamplerState& state, DrawResult* out);

}  // namespace quarot::cuda
