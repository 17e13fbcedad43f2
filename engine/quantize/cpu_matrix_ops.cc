#include <numeric>

#include "engine/quantize/algebra.h"
#include "engine/quantize/packed_matrix.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/cpu/kernel_table.h"

namespace quarot {
namespace {

constexpr int kRowsPerTask = 32;

// Fills out[width] with the squares of a row, and returns their sum.
float SquareRow(const FloatMatrix& matrix, int64_t row, float* __restrict out) {
  constexpr int kLanes = 16;
  float sums[kLanes] = {};
  for (const float *x = matrix.Row(row), *end = x + matrix.width(); x < end;
       x += kLanes, out += kLanes) {
    QUAROT_UNROLL
    for (int i = 0; i < kLanes; ++i) sums[i] += out[i] = x[i] * x[i];
  }
  return std::accumulate(sums, sums + kLanes, 0.0F);
}

int GetSourceColumn(std::span<const int32_t> order, int block_start) {
  return order.empty() ? block_start : order[block_start / kBlockColumns] * kBlockColumns;
}

class CpuMatrixOps final : public MatrixOps {
 public:
  explicit CpuMatrixOps(ThreadPool& pool) : MatrixOps(MakeCpuDevice(pool), pool) {}

  absl::StatusOr<std::unique_ptr<Algebra>> LoadAlgebra() override { return MakeCpuAlgebra(*this); }

  absl::Status FillFromHost(FloatMatrix& matrix,
                            const std::function<absl::Status(float*)>& fill) override {
    return fill(matrix.Row(0));
  }

  absl::StatusOr<const void*> MapToHost(const void* data, int64_t /*byte_count*/) override {
    return data;
  }

  absl::Status GatherBlocks(const FloatMatrix& in, std::span<const int32_t> order,
                            FloatMatrix& out) override {
    return ForEachRow(out, [&](int row) {
      for (int k = 0; k < out.width(); k += kBlockColumns) {
        std::copy_n(in.Row(row) + GetSourceColumn(order, k), kBlockColumns, out.Row(row) + k);
      }
    });
  }

  absl::Status Dequantize(const Activations& in, std::span<const int32_t> order,
                          FloatMatrix& out) override {
    return ForEachRow(out, [&](int row) {
      const Activations token = in.From(row);
      for (int k = 0; k < out.width(); k += kBlockColumns) {
        const int source = GetSourceColumn(order, k);
        const float scale = token.scales()[source / token.depth].scale;
        std::transform(token.codes(0) + source, token.codes(0) + source + kBlockColumns,
                       out.Row(row) + k,
                       [scale](int8_t code) { return scale * static_cast<float>(code); });
      }
    });
  }

  absl::Status RotateRows(FloatMatrix& matrix, const Rotation& rotation,
                          std::span<const float> signs, bool inverse) override {
    return ForEachRow(matrix, [&](int row) {
      for (int k = 0; k < matrix.width(); k += rotation.size) {
        RotateOnHost(rotation, signs, inverse, matrix.Row(row) + k);
      }
    });
  }

  // A strip of columns at a time.
  absl::Status RotateColumns(FloatMatrix& matrix, const Rotation& rotation,
                             std::span<const float> signs, int first_row, int row_period) override {
    constexpr int kStrip = kBlockColumns;
    const Rotation strided{rotation.size * kStrip, rotation.order, kStrip, rotation.factor};
    ForBlocks(pool(), matrix.width(), 8 * kStrip, [&](int first_column, int column_count) {
      std::vector<float> strip(strided.size);
      for (int top = first_row; top < matrix.rows(); top += row_period) {
        for (int column = first_column; column < first_column + column_count; column += kStrip) {
          for (int i = 0; i < rotation.size; ++i) {
            const float* from = matrix.Row(top + i) + column;
            const float sign = signs.empty() ? 1 : signs[i];
            for (int k = 0; k < kStrip; ++k) strip[i * kStrip + k] = sign * from[k];
          }
          RotateOnHost(strided, {}, false, strip.data());
          for (int i = 0; i < rotation.size; ++i) {
            std::copy_n(&strip[i * kStrip], kStrip, matrix.Row(top + i) + column);
          }
        }
      }
    });
    return absl::OkStatus();
  }

  absl::Status Scale(FloatMatrix& matrix, std::span<const float> row_scales,
                     std::span<const float> column_scales) override {
    return ForEachRow(matrix, [&](int row) {
      float* w = matrix.Row(row);
      const float scale = row_scales[row];
      for (size_t k = 0; k < column_scales.size(); ++k) w[k] *= scale * column_scales[k];
    });
  }

  absl::StatusOr<RowSquares> ComputeRowSquares(const FloatMatrix& matrix) override {
    RowSquares result{std::vector<float>(matrix.rows()), std::vector<float>(matrix.rows())};
    RETURN_IF_ERROR(ForEachRow(matrix, [&](int row) {
      float* squares = ThreadScratch(matrix.width());
      result.sums[row] = SquareRow(matrix, row, squares);
      result.maxima[row] = kernels_.largest(squares, matrix.width());
    }));
    return result;
  }

  absl::StatusOr<std::vector<int32_t>> CountOutliers(const FloatMatrix& matrix,
                                                     const RowSquares& squares,
                                                     float threshold) override {
    std::vector<int32_t> counts(matrix.rows());
    RETURN_IF_ERROR(ForEachRow(matrix, [&](int row) {
      if (squares.maxima[row] <= threshold) return;
      counts[row] =
          std::accumulate(matrix.Row(row), matrix.Row(row + 1), 0,
                          [threshold](int sum, float x) { return sum + (x * x > threshold); });
    }));
    return counts;
  }

  absl::StatusOr<std::vector<float>> SumColumnSquares(const FloatMatrix& matrix,
                                                      int chunk_rows) override {
    const int64_t width = matrix.width();
    std::vector<float> sums(CeilDiv(matrix.rows(), chunk_rows) * width);
    ForBlocks(pool(), matrix.rows(), chunk_rows, [&](int first, int count) {
      float* squares = ThreadScratch(width);
      float* sum = &sums[first / chunk_rows * width];
      for (int row = first; row < first + count; ++row) {
        const float inverse = InverseOrZero(SquareRow(matrix, row, squares));
        for (int64_t k = 0; k < width; ++k) sum[k] += squares[k] * inverse;
      }
    });
    return sums;
  }

  absl::StatusOr<std::vector<float>> SearchScales(const FloatMatrix& matrix,
                                                  const Matrix& format) override {
    const int64_t scales_per_row = CountScalesPerRow(format);
    std::vector<float> scales(matrix.rows() * scales_per_row);
    RETURN_IF_ERROR(ForEachRow(matrix, [&](int row) {
      float* out = &scales[row * scales_per_row];
      ForEachGroup(format, [&](int column, int count) {
        *out++ = kernels_.search_scale(matrix.Row(row) + column, count, format.bits);
      });
    }));
    return scales;
  }

  absl::Status RoundWeights(const FloatMatrix& matrix, PackedMatrix& packed) override {
    const Matrix format = packed.view();
    return ForEachRow(matrix, [&](int row) {
      auto* codes = reinterpret_cast<std::byte*>(ThreadScratch(matrix.width()));
      ForEachGroup(format, [&](int column, int count) {
        kernels_.round_weights(matrix.Row(row) + column, count, format.bits,
                               packed.ScaleAt(row, column),
                               codes + column * GetBytesPerCode(format.bits));
      });
      packed.SetRow(row, codes);
    });
  }

 private:
  template <typename Visit>
  absl::Status ForEachRow(const FloatMatrix& matrix, const Visit& visit) {
    ForBlocks(pool(), matrix.rows(), kRowsPerTask, [&](int first, int count) {
      for (int row = first; row < first + count; ++row) visit(row);
    });
    return absl::OkStatus();
  }

  const KernelTable& kernels_ = *SupportedKernels().front();
};

}  // namespace

void RotateOnHost(const Rotation& rotation, std::span<const float> signs, bool inverse, float* x) {
  for (size_t i = 0; i < signs.size(); ++i) x[i] *= signs[i];
  SupportedKernels().front()->rotate(rotation, inverse, x, ThreadScratch(16 * rotation.order));
}

std::unique_ptr<MatrixOps> MakeCpuMatrixOps(ThreadPool& pool) {
  return std::make_unique<CpuMatrixOps>(pool);
}

}  // namespace quarot
