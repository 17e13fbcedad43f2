#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "engine/quantize/float_matrix.h"
#include "engine/quantize/stage_timer.h"

namespace quarot {

class Algebra;
class PackedMatrix;

// Of each row's squared values.
struct RowSquares {
  std::vector<float> sums, maxima;
};

// The quantizer's passes over fp32 matrices in a device's memory. They need no library. Spans,
// vectors and a rotation's factor are on the host, and other pointers are to the device's memory.
class MatrixOps {
 public:
  virtual ~MatrixOps() = default;

  Device& device() { return *device_; }
  ThreadPool& pool() { return pool_; }
  StageTimer& timer() { return timer_; }

  // Opens this device's libraries for GPTQ. The result must not outlive this.
  virtual absl::StatusOr<std::unique_ptr<Algebra>> LoadAlgebra() = 0;

  // The CPU gives these two the memory itself. A GPU has one staging buffer on the host, so the
  // mapped bytes last only until the next call of a method. `fill` must write every float.
  virtual absl::Status FillFromHost(FloatMatrix& matrix,
                                    const std::function<absl::Status(float* host)>& fill) = 0;
  virtual absl::StatusOr<const void*> MapToHost(const void* data, int64_t byte_count) = 0;

  // Block i of kBlockColumns columns of `out` is block order[i] of `in`. An empty `order` copies.
  // `out` has the dimensions of `in`.
  virtual absl::Status GatherBlocks(const FloatMatrix& in, std::span<const int32_t> order,
                                    FloatMatrix& out) = 0;

  // The same from integer activations, for the rows of `out`.
  virtual absl::Status Dequantize(const Activations& in, std::span<const int32_t> order,
                                  FloatMatrix& out) = 0;

  // Multiplies each run of rotation.size values in a row by `signs`, unless that is empty, and then
  // by the rotation or its inverse. With signs, rotation.stride is 1.
  virtual absl::Status RotateRows(FloatMatrix& matrix, const Rotation& rotation,
                                  std::span<const float> signs, bool inverse) = 0;

  // The same down each column, for the rotation.size rows from `first_row`, and again every
  // `row_period` rows. rotation.stride is 1.
  virtual absl::Status RotateColumns(FloatMatrix& matrix, const Rotation& rotation,
                                     std::span<const float> signs, int first_row,
                                     int row_period) = 0;

  // matrix[i][k] *= row_scales[i] * column_scales[k].
  virtual absl::Status Scale(FloatMatrix& matrix, std::span<const float> row_scales,
                             std::span<const float> column_scales) = 0;

  virtual absl::StatusOr<RowSquares> ComputeRowSquares(const FloatMatrix& matrix) = 0;

  // For each row, the number of values whose square exceeds `threshold`.
  virtual absl::StatusOr<std::vector<int32_t>> CountOutliers(const FloatMatrix& matrix,
                                                             const RowSquares& squares,
                                                             float threshold) = 0;

  // [chunks, width]: the sums of each column's squares over each chunk of `chunk_rows` rows, where
  // every row is first scaled to a norm of 1.
  virtual absl::StatusOr<std::vector<float>> SumColumnSquares(const FloatMatrix& matrix,
                                                              int chunk_rows) = 0;

  // The scale with the least squared rounding error for each row; or, if `format` has groups, for
  // each of [rows, segments, groups].
  virtual absl::StatusOr<std::vector<float>> SearchScales(const FloatMatrix& matrix,
                                                          const Matrix& format) = 0;

  // Sets the codes of `packed`, which has its scales.
  virtual absl::Status RoundWeights(const FloatMatrix& matrix, PackedMatrix& packed) = 0;

 protected:
  MatrixOps(std::unique_ptr<Device> device, ThreadPool& pool)
      : device_(std::move(device)), pool_(pool), timer_(*device_) {}

 private:
  std::unique_ptr<Device> device_;
  ThreadPool& pool_;
  StageTimer timer_;
};

// `pool` must outlive the result of either.
std::unique_ptr<MatrixOps> MakeCpuMatrixOps(ThreadPool& pool);

// On the first GPU.
absl::StatusOr<std::unique_ptr<MatrixOps>> MakeCudaMatrixOps(ThreadPool& pool);

// One vector of MatrixOps::RotateRows, in the host's memory.
void RotateOnHost(const Rotation& rotation, std::span<const float> signs, bool inverse, float* x);

}  // namespace quarot
