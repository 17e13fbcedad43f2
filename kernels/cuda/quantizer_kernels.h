#pragma once

// The quantizer's kernels. Each function queues its launches on the GPU's stream, and returns their
// status. Pointers are to device memory. No kernel uses atomics, so every run gives the same bits.

#include "kernels/cuda/launch.h"
#include "kernels/gptq_block.h"
#include "kernels/operands.h"

namespace quarot::cuda {

// A dense row-major matrix.
struct FloatMatrixView {
  float* data;
  int row_count;
  int width;  // a multiple of kBlockColumns
};

// Vectors that each hold `length` elements, where an element is `element_width` adjacent floats.
struct StridedVectors {
  float* data;
  int64_t count;
  int64_t pitch;  // in floats, from one vector to the next
  int length;
  int element_width;  // 1, or a multiple of 16
};

// Multiplies each vector's elements by signs[length], unless that is null, and then the vector by
// F (x) H, or by its inverse. F is factor[order, order], and H the normalized Walsh-Hadamard
// matrix. `factor` is not read if `order` is 1.
cudaError_t RotateVectors(const Gpu& gpu, const StridedVectors& vectors, const float* signs,
                          int order, const float* factor, bool inverse);

// matrix[i][k] *= row_scales[i] * column_scales[k].
cudaError_t ScaleMatrix(const Gpu& gpu, const FloatMatrixView& matrix, const float* row_scales,
                        const float* column_scales);

// For each row's squared values: their sum, their maximum, and how many exceed `outlier_threshold`.
// An output may be null.
cudaError_t ReduceRowSquares(const Gpu& gpu, const FloatMatrixView& matrix, float outlier_threshold,
                             float* sums, float* maxima, int32_t* outlier_counts);

// out[c][k] = the sum of matrix[i][k]^2 / row_sums[i] over the c-th chunk of `chunk_rows` rows.
cudaError_t SumColumnSquares(const Gpu& gpu, const FloatMatrixView& matrix, const float* row_sums,
                             int chunk_rows, float* out);

// SearchWeightScale for each row of weights in `format`, or each group if it has groups.
cudaError_t SearchScales(const Gpu& gpu, const float* weights, const Matrix& format, float* out);

// Rounds to nearest with the scales of `format`. `codes` is row-major: bytes, or halves at 16 bits.
cudaError_t RoundWeights(const Gpu& gpu, const float* weights, const Matrix& format, void* codes);

// In the next two, block i of kBlockColumns columns of `out` comes from block order[i] of the
// input. A null `order` is the identity.
cudaError_t GatherBlocks(const Gpu& gpu, const float* in, const int32_t* order,
                         const FloatMatrixView& out);
cudaError_t Dequantize(const Gpu& gpu, const Activations& in, const int32_t* order,
                       const FloatMatrixView& out);

// out[k][j] = in[j][k] for k <= j if `from_lower`, and otherwise for k >= j. Both are [n, n], and
// they may be the same matrix.
cudaError_t TransposeTriangle(const Gpu& gpu, const float* in, int n, bool from_lower, float* out);

// Adds `share` of the diagonal's mean to the diagonal of matrix[n, n].
cudaError_t Damp(const Gpu& gpu, float* matrix, int n, float share);

// triangle[TriangleRowOffset(j) + k] = factor[j][k] / factor[k][k] for k < j, as halves.
cudaError_t PackTriangle(const Gpu& gpu, const float* factor, int n, uint16_t* triangle);

// factor[j][k] = triangle[TriangleRowOffset(j) + k] for k < j.
cudaError_t UnpackTriangle(const Gpu& gpu, const uint16_t* triangle, int n, float* factor);

cudaError_t RoundBlock(const Gpu& gpu, const GptqBlock& block);

}  // namespace quarot::cuda
