#include "engine/quantize/algebra.h"

#ifdef QUAROT_CUDA

#include <cublas_v2.h>
#include <cusolverDn.h>

#include <algorithm>

#include "engine/base/shared_library.h"
#include "kernels/cuda/cuda_device.h"
#include "kernels/cuda/quantizer_kernels.h"

namespace quarot {
namespace {

// Both libraries are column-major, so they see each matrix transposed.
class CudaAlgebra final : public Algebra {
 public:
  CudaAlgebra(MatrixOps& ops, CudaDevice& device) : Algebra(ops), device_(device) {}

  ~CudaAlgebra() override {
    device_.Reached(device_.Mark(), true);
    if (blas_ != nullptr) destroy_blas_(blas_);
    if (solver_params_ != nullptr) destroy_params_(solver_params_);
    if (solver_ != nullptr) destroy_solver_(solver_);
  }

  absl::Status Load() {
    ASSIGN_OR_RETURN(const SharedLibrary blas, SharedLibrary::Open(QUAROT_CUBLAS, "libcublas"));
    ASSIGN_OR_RETURN(const SharedLibrary solver,
                     SharedLibrary::Open(QUAROT_CUSOLVER, "libcusolver"));
    decltype(&cublasCreate_v2) create_blas = nullptr;
    decltype(&cublasSetStream_v2) set_blas_stream = nullptr;
    decltype(&cublasSetMathMode) set_math_mode = nullptr;
    decltype(&cusolverDnCreate) create_solver = nullptr;
    decltype(&cusolverDnSetStream) set_solver_stream = nullptr;
    decltype(&cusolverDnCreateParams) create_params = nullptr;
    RETURN_IF_ERROR(blas.Find("cublasCreate_v2", create_blas));
    RETURN_IF_ERROR(blas.Find("cublasSetStream_v2", set_blas_stream));
    RETURN_IF_ERROR(blas.Find("cublasSetMathMode", set_math_mode));
    RETURN_IF_ERROR(blas.Find("cublasDestroy_v2", destroy_blas_));
    RETURN_IF_ERROR(blas.Find("cublasSgemm_v2", gemm_));
    RETURN_IF_ERROR(solver.Find("cusolverDnCreate", create_solver));
    RETURN_IF_ERROR(solver.Find("cusolverDnSetStream", set_solver_stream));
    RETURN_IF_ERROR(solver.Find("cusolverDnDestroy", destroy_solver_));
    RETURN_IF_ERROR(solver.Find("cusolverDnCreateParams", create_params));
    RETURN_IF_ERROR(solver.Find("cusolverDnDestroyParams", destroy_params_));
    RETURN_IF_ERROR(solver.Find("cusolverDnXpotrf_bufferSize", potrf_buffer_size_));
    RETURN_IF_ERROR(solver.Find("cusolverDnXpotrf", potrf_));
    RETURN_IF_ERROR(Check(create_blas(&blas_), "cublasCreate"));
    RETURN_IF_ERROR(Check(set_blas_stream(blas_, gpu().stream), "cublasSetStream"));
    // TF32 has the 11 significant bits of the stored factor's halves, and fp32's range and sums.
    RETURN_IF_ERROR(Check(set_math_mode(blas_, CUBLAS_TF32_TENSOR_OP_MATH), "cublasSetMathMode"));
    RETURN_IF_ERROR(Check(create_solver(&solver_), "cusolverDnCreate"));
    RETURN_IF_ERROR(Check(set_solver_stream(solver_, gpu().stream), "cusolverDnSetStream"));
    return Check(create_params(&solver_params_), "cusolverDnCreateParams");
  }

  void Split(int items, int /*cpu_size*/, int gpu_size,
             const std::function<void(int, int)>& visit) override {
    for (int first = 0; first < items; first += gpu_size)
      visit(first, std::min(gpu_size, items - first));
  }

  void Multiply(int m, int n, int k, Strided<const float> a, bool transpose_a,
                Strided<const float> b, Strided<float> c, bool add) override {
    const float alpha = 1, beta = add ? 1 : 0;
    Check(gemm_(blas_, CUBLAS_OP_N, transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N, n, m, k, &alpha,
                b.data, b.stride, a.data, a.stride, &beta, c.data, c.stride),
          "cublasSgemm")
        .IgnoreError();
  }

  // The row-major lower triangle is cuSOLVER's upper one. That fill mode is the slower of the two,
  // so the triangle is transposed before and after.
  absl::StatusOr<bool> Cholesky(int n, const float* h, float damping, float* out) override {
    size_t device_bytes = 0, host_bytes = 0;
    RETURN_IF_ERROR(
        Check(potrf_buffer_size_(solver_, solver_params_, CUBLAS_FILL_MODE_LOWER, n, CUDA_R_32F,
                                 out, n, CUDA_R_32F, &device_bytes, &host_bytes),
              "cusolverDnXpotrf_bufferSize"));
    std::vector<std::byte> host_workspace(host_bytes);
    DeviceArena arena(device_);
    auto* device_workspace = arena.Zeros<std::byte>(static_cast<int64_t>(device_bytes));
    auto* device_info = arena.Zeros<int>(1);
    RETURN_IF_ERROR(arena.status());
    device_.Check(cuda::TransposeTriangle(gpu(), h, n, true, out), "TransposeTriangle");
    device_.Check(cuda::Damp(gpu(), out, n, damping), "Damp");
    RETURN_IF_ERROR(Check(
        potrf_(solver_, solver_params_, CUBLAS_FILL_MODE_LOWER, n, CUDA_R_32F, out, n, CUDA_R_32F,
               device_workspace, device_bytes, host_workspace.data(), host_bytes, device_info),
        "cusolverDnXpotrf"));
    device_.Check(cuda::TransposeTriangle(gpu(), out, n, false, out), "TransposeTriangle");
    int info = 0;
    device_.Download(device_info, sizeof info, &info);
    RETURN_IF_ERROR(StatusOf(device_));
    return info == 0;
  }

  absl::Status PackTriangle(int n, const float* factor, std::span<uint16_t> triangle) override {
    DeviceArena arena(device_);
    auto* halves = arena.Zeros<uint16_t>(std::ssize(triangle));
    RETURN_IF_ERROR(arena.status());
    device_.Check(cuda::PackTriangle(gpu(), factor, n, halves), "PackTriangle");
    device_.Download(halves, 2 * std::ssize(triangle), triangle.data());
    return StatusOf(device_);
  }

  absl::Status UnpackTriangle(int n, std::span<const uint16_t> triangle, float* factor) override {
    DeviceArena arena(device_);
    const uint16_t* halves = arena.Place(triangle.data(), std::ssize(triangle));
    RETURN_IF_ERROR(arena.status());
    device_.Check(cuda::UnpackTriangle(gpu(), halves, n, factor), "UnpackTriangle");
    return StatusOf(device_);
  }

  void RoundBlock(const GptqBlock& block) override {
    device_.Check(cuda::RoundBlock(gpu(), block), "RoundBlock");
  }

 private:
  const cuda::Gpu& gpu() const { return device_.gpu(); }

  // Makes a library's error the device's failure. In both libraries, success is 0.
  absl::Status Check(int library_status, const char* function_name) {
    if (library_status != 0) {
      device_.Check(
          cudaErrorUnknown,
          absl::StrFormat("%s returned status %d", function_name, library_status).c_str());
    }
    return StatusOf(device_);
  }

  CudaDevice& device_;
  cublasHandle_t blas_ = nullptr;
  cusolverDnHandle_t solver_ = nullptr;
  cusolverDnParams_t solver_params_ = nullptr;
  decltype(&cublasDestroy_v2) destroy_blas_ = nullptr;
  decltype(&cublasSgemm_v2) gemm_ = nullptr;
  decltype(&cusolverDnDestroy) destroy_solver_ = nullptr;
  decltype(&cusolverDnDestroyParams) destroy_params_ = nullptr;
  decltype(&cusolverDnXpotrf_bufferSize) potrf_buffer_size_ = nullptr;
  decltype(&cusolverDnXpotrf) potrf_ = nullptr;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Algebra>> MakeCudaAlgebra(MatrixOps& ops, CudaDevice& device) {
  auto algebra = std::make_unique<CudaAlgebra>(ops, device);
  RETURN_IF_ERROR(algebra->Load());
  return algebra;
}

}  // namespace quarot

#endif
