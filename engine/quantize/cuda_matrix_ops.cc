#include "engine/quantize/algebra.h"

#ifdef QUAROT_CUDA

#include "engine/quantize/packed_matrix.h"
#include "kernels/cuda/cuda_device.h"
#include "kernels/cuda/quantizer_kernels.h"

namespace quarot {
namespace {

// Kernels that only read a matrix take the same view as those that write it.
cuda::FloatMatrixView MakeView(const FloatMatrix& matrix) {
  return {const_cast<float*>(matrix.Row(0)), matrix.rows(), matrix.width()};
}

// The temporary device memory of one operation.
class Workspace : public DeviceArena {
 public:
  using DeviceArena::DeviceArena;

  // Null if `host` is empty.
  template <typename T>
  const T* CopyToDevice(std::span<const T> host) {
    return host.empty() ? nullptr : Place(host.data(), std::ssize(host));
  }
};

class CudaMatrixOps final : public MatrixOps {
 public:
  explicit CudaMatrixOps(ThreadPool& pool)
      : MatrixOps(MakeCudaDevice(0), pool), cuda_(static_cast<CudaDevice&>(device())) {}

  absl::StatusOr<std::unique_ptr<Algebra>> LoadAlgebra() override {
    return MakeCudaAlgebra(*this, cuda_);
  }

  absl::Status FillFromHost(FloatMatrix& matrix,
                            const std::function<absl::Status(float*)>& fill) override {
    float* host = ReserveStaging(4 * matrix.size());
    RETURN_IF_ERROR(fill(host));
    cuda_.Upload(host, 4 * matrix.size(), matrix.Row(0));
    return StatusOf(cuda_);
  }

  absl::StatusOr<const void*> MapToHost(const void* data, int64_t byte_count) override {
    float* host = ReserveStaging(byte_count);
    cuda_.Download(data, byte_count, host);
    RETURN_IF_ERROR(StatusOf(cuda_));
    return host;
  }

  absl::Status GatherBlocks(const FloatMatrix& in, std::span<const int32_t> order,
                            FloatMatrix& out) override {
    ASSIGN_OR_RETURN(const int32_t* device_order, UploadOrder(order));
    return Check(cuda::GatherBlocks(gpu(), in.Row(0), device_order, MakeView(out)), "GatherBlocks");
  }

  absl::Status Dequantize(const Activations& in, std::span<const int32_t> order,
                          FloatMatrix& out) override {
    ASSIGN_OR_RETURN(const int32_t* device_order, UploadOrder(order));
    return Check(cuda::Dequantize(gpu(), in, device_order, MakeView(out)), "Dequantize");
  }

  absl::Status RotateRows(FloatMatrix& matrix, const Rotation& rotation,
                          std::span<const float> signs, bool inverse) override {
    return Rotate({matrix.Row(0), matrix.size() / rotation.size, rotation.size,
                   rotation.size / rotation.stride, rotation.stride},
                  rotation, signs, inverse);
  }

  absl::Status RotateColumns(FloatMatrix& matrix, const Rotation& rotation,
                             std::span<const float> signs, int first_row, int row_period) override {
    return Rotate({matrix.Row(first_row), CeilDiv(matrix.rows() - first_row, row_period),
                   int64_t{row_period} * matrix.width(), rotation.size, matrix.width()},
                  rotation, signs, false);
  }

  absl::Status Scale(FloatMatrix& matrix, std::span<const float> row_scales,
                     std::span<const float> column_scales) override {
    Workspace workspace(cuda_);
    const float* rows = workspace.CopyToDevice(row_scales);
    const float* columns = workspace.CopyToDevice(column_scales);
    RETURN_IF_ERROR(workspace.status());
    return Check(cuda::ScaleMatrix(gpu(), MakeView(matrix), rows, columns), "ScaleMatrix");
  }

  absl::StatusOr<RowSquares> ComputeRowSquares(const FloatMatrix& matrix) override {
    Workspace workspace(cuda_);
    auto* sums = workspace.Zeros<float>(matrix.rows());
    auto* maxima = workspace.Zeros<float>(matrix.rows());
    RETURN_IF_ERROR(workspace.status());
    RETURN_IF_ERROR(Check(cuda::ReduceRowSquares(gpu(), MakeView(matrix), 0, sums, maxima, nullptr),
                          "ReduceRowSquares"));
    RowSquares result;
    ASSIGN_OR_RETURN(result.sums, CopyToHost(sums, matrix.rows()));
    ASSIGN_OR_RETURN(result.maxima, CopyToHost(maxima, matrix.rows()));
    return result;
  }

  absl::StatusOr<std::vector<int32_t>> CountOutliers(const FloatMatrix& matrix,
                                                     const RowSquares& /*squares*/,
                                                     float threshold) override {
    Workspace workspace(cuda_);
    auto* counts = workspace.Zeros<int32_t>(matrix.rows());
    RETURN_IF_ERROR(workspace.status());
    RETURN_IF_ERROR(
        Check(cuda::ReduceRowSquares(gpu(), MakeView(matrix), threshold, nullptr, nullptr, counts),
              "ReduceRowSquares"));
    return CopyToHost(counts, matrix.rows());
  }

  absl::StatusOr<std::vector<float>> SumColumnSquares(const FloatMatrix& matrix,
                                                      int chunk_rows) override {
    const int64_t sum_count = CeilDiv(matrix.rows(), chunk_rows) * matrix.width();
    Workspace workspace(cuda_);
    auto* row_sums = workspace.Zeros<float>(matrix.rows());
    auto* sums = workspace.Zeros<float>(sum_count);
    RETURN_IF_ERROR(workspace.status());
    RETURN_IF_ERROR(
        Check(cuda::ReduceRowSquares(gpu(), MakeView(matrix), 0, row_sums, nullptr, nullptr),
              "ReduceRowSquares"));
    RETURN_IF_ERROR(
        Check(cuda::SumColumnSquares(gpu(), MakeView(matrix), row_sums, chunk_rows, sums),
              "SumColumnSquares"));
    return CopyToHost(sums, sum_count);
  }

  absl::StatusOr<std::vector<float>> SearchScales(const FloatMatrix& matrix,
                                                  const Matrix& format) override {
    const int64_t scale_count = matrix.rows() * CountScalesPerRow(format);
    Workspace workspace(cuda_);
    auto* scales = workspace.Zeros<float>(scale_count);
    RETURN_IF_ERROR(workspace.status());
    RETURN_IF_ERROR(
        Check(cuda::SearchScales(gpu(), matrix.Row(0), format, scales), "SearchScales"));
    return CopyToHost(scales, scale_count);
  }

  // The host packs the codes into the checkpoint's layout.
  absl::Status RoundWeights(const FloatMatrix& matrix, PackedMatrix& packed) override {
    Matrix format = packed.view();
    const int64_t row_bytes = matrix.width() * GetBytesPerCode(format.bits);
    Workspace workspace(cuda_);
    format.scales = workspace.Place(format.scales, format.rows);
    format.group_scales = workspace.Place(format.group_scales, format.group_bytes());
    auto* codes = workspace.Zeros<std::byte>(matrix.rows() * row_bytes);
    RETURN_IF_ERROR(workspace.status());
    RETURN_IF_ERROR(Check(cuda::RoundWeights(gpu(), matrix.Row(0), format, codes), "RoundWeights"));
    ASSIGN_OR_RETURN(const void* host, MapToHost(codes, matrix.rows() * row_bytes));
    ForBlocks(pool(), matrix.rows(), kTileRows, [&](int first, int count) {
      for (int row = first; row < first + count; ++row) {
        packed.SetRow(row, static_cast<const std::byte*>(host) + row * row_bytes);
      }
    });
    return absl::OkStatus();
  }

 private:
  const cuda::Gpu& gpu() const { return cuda_.gpu(); }

  absl::Status Check(cudaError_t error, const char* kernel_name) {
    cuda_.Check(error, kernel_name);
    return StatusOf(cuda_);
  }

  float* ReserveStaging(int64_t byte_count) {
    if (byte_count > 4 * std::ssize(staging_)) {
      staging_ = LargeVector<float>();  // frees the old memory first
      staging_.resize(CeilDiv(byte_count, 4));
    }
    return staging_.data();
  }

  template <typename T>
  absl::StatusOr<std::vector<T>> CopyToHost(const T* data, int64_t count) {
    std::vector<T> host(count);
    cuda_.Download(data, count * static_cast<int64_t>(sizeof(T)), host.data());
    RETURN_IF_ERROR(StatusOf(cuda_));
    return host;
  }

  // Every calibration window brings an order, so its buffer is kept. Null if `order` is empty.
  absl::StatusOr<const int32_t*> UploadOrder(std::span<const int32_t> order) {
    if (order.empty()) return nullptr;
    if (order.size() > order_capacity_) {
      order_buffer_ = order_arena_.Zeros<int32_t>(std::ssize(order));
      RETURN_IF_ERROR(order_arena_.status());
      order_capacity_ = order.size();
    }
    cuda_.Upload(order.data(), 4 * std::ssize(order), order_buffer_);
    return order_buffer_;
  }

  absl::Status Rotate(const cuda::StridedVectors& vectors, const Rotation& rotation,
                      std::span<const float> signs, bool inverse) {
    Workspace workspace(cuda_);
    const float* device_signs = workspace.CopyToDevice(signs);
    const float* factor = workspace.Place(rotation.factor, rotation.order * rotation.order);
    RETURN_IF_ERROR(workspace.status());
    return Check(cuda::RotateVectors(gpu(), vectors, device_signs, rotation.order, factor, inverse),
                 "RotateVectors");
  }

  CudaDevice& cuda_;
  LargeVector<float> staging_;
  DeviceArena order_arena_{cuda_};
  int32_t* order_buffer_ = nullptr;
  size_t order_capacity_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<MatrixOps>> MakeCudaMatrixOps(ThreadPool& pool) {
  auto ops = std::make_unique<CudaMatrixOps>(pool);
  RETURN_IF_ERROR(StatusOf(ops->device()));
  return ops;
}

}  // namespace quarot

#else

absl::StatusOr<std::unique_ptr<quarot::MatrixOps>> quarot::MakeCudaMatrixOps(ThreadPool& /*pool*/) {
  return Invalid("this quarot was built without CUDA");
}

#endif
