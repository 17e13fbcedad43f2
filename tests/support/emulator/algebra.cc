// Stubs of the cuBLAS and cuSOLVER calls of GPTQ, by their definitions. All is column-major.

#include <cublas_v2.h>
#include <cusolverDn.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "tests/support/emulator/emulator.h"

namespace {

namespace emulator = quarot::emulator;

// Truncation is the less accurate of the conversions that tensor cores may use.
float TruncateToTf32(float value) {
  return std::bit_cast<float>(std::bit_cast<uint32_t>(value) & 0xffffe000);
}

void RequireDeviceMatrix(const void* matrix, int64_t row_count, int64_t column_count,
                         int64_t leading_dimension) {
  if (row_count == 0 || column_count == 0) return;
  emulator::RequireDeviceMemory(
      matrix, sizeof(float) * ((column_count - 1) * leading_dimension + row_count));
}

// The real sizes are unspecified. These are not 0, so that a caller has to provide both buffers.
size_t GetPotrfWorkspaceBytes(int64_t n) { return sizeof(float) * (n + 1); }

bool IsValidPotrf(cublasFillMode_t fill_mode, int64_t n, cudaDataType data_type, int64_t lda,
                  cudaDataType compute_type) {
  return fill_mode == CUBLAS_FILL_MODE_LOWER && n >= 0 && lda >= std::max<int64_t>(1, n) &&
         data_type == CUDA_R_32F && compute_type == CUDA_R_32F;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
struct cublasContext {
  cudaStream_t stream = nullptr;
  cublasMath_t math_mode = CUBLAS_DEFAULT_MATH;
};
struct cusolverDnContext {
  cudaStream_t stream = nullptr;
};
struct cusolverDnParams {};

cublasStatus_t cublasCreate_v2(cublasHandle_t* handle) {
  *handle = new cublasContext;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy_v2(cublasHandle_t handle) {
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream_v2(cublasHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
  if (mode != CUBLAS_DEFAULT_MATH && mode != CUBLAS_TF32_TENSOR_OP_MATH) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  handle->math_mode = mode;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSgemm_v2(cublasHandle_t handle, cublasOperation_t a_op, cublasOperation_t b_op,
                              int m, int n, int k, const float* alpha, const float* a, int lda,
                              const float* b, int ldb, const float* beta, float* c, int ldc) {
  const int a_rows = a_op == CUBLAS_OP_N ? m : k, b_rows = b_op == CUBLAS_OP_N ? k : n;
  if (m < 0 || n < 0 || k < 0 || lda < std::max(1, a_rows) || ldb < std::max(1, b_rows) ||
      ldc < std::max(1, m)) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  RequireDeviceMatrix(a, a_rows, a_op == CUBLAS_OP_N ? k : m, lda);
  RequireDeviceMatrix(b, b_rows, b_op == CUBLAS_OP_N ? n : k, ldb);
  RequireDeviceMatrix(c, m, n, ldc);
  const bool tf32 = handle->math_mode == CUBLAS_TF32_TENSOR_OP_MATH;
  const auto addresses = reinterpret_cast<uintptr_t>(a) | reinterpret_cast<uintptr_t>(b) |
                         reinterpret_cast<uintptr_t>(c);
  emulator::Require(
      !tf32 || (addresses % 16 == 0 && (lda | ldb | ldc) % 4 == 0),
      "cuBLAS's fast TF32 kernels need A, B, C and their columns aligned to 16 bytes");
  emulator::Enqueue(handle->stream, [=, product_scale = *alpha, c_scale = *beta] {
    for (int64_t j = 0; j < n; ++j) {
      for (int64_t i = 0; i < m; ++i) {
        float sum = 0;
        for (int64_t p = 0; p < k; ++p) {
          const float x = a[a_op == CUBLAS_OP_N ? i + p * lda : p + i * lda];
          const float y = b[b_op == CUBLAS_OP_N ? p + j * ldb : j + p * ldb];
          sum += tf32 ? TruncateToTf32(x) * TruncateToTf32(y) : x * y;
        }
        c[i + j * ldc] = product_scale * sum + (c_scale == 0 ? 0 : c_scale * c[i + j * ldc]);
      }
    }
  });
  return CUBLAS_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnCreate(cusolverDnHandle_t* handle) {
  *handle = new cusolverDnContext;
  return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnDestroy(cusolverDnHandle_t handle) {
  delete handle;
  return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnSetStream(cusolverDnHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnCreateParams(cusolverDnParams_t* params) {
  *params = new cusolverDnParams;
  return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnDestroyParams(cusolverDnParams_t params) {
  delete params;
  return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnXpotrf_bufferSize(cusolverDnHandle_t /*handle*/,
                                             cusolverDnParams_t /*params*/,
                                             cublasFillMode_t fill_mode, int64_t n,
                                             cudaDataType data_type, const void* /*matrix*/,
                                             int64_t lda, cudaDataType compute_type,
                                             size_t* device_bytes, size_t* host_bytes) {
  if (!IsValidPotrf(fill_mode, n, data_type, lda, compute_type)) {
    return CUSOLVER_STATUS_INVALID_VALUE;
  }
  *device_bytes = *host_bytes = GetPotrfWorkspaceBytes(n);
  return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnXpotrf(cusolverDnHandle_t handle, cusolverDnParams_t /*params*/,
                                  cublasFillMode_t fill_mode, int64_t n, cudaDataType data_type,
                                  void* matrix, int64_t lda, cudaDataType compute_type,
                                  void* device_workspace, size_t device_bytes, void* host_workspace,
                                  size_t host_bytes, int* info) {
  if (!IsValidPotrf(fill_mode, n, data_type, lda, compute_type) ||
      std::min(device_bytes, host_bytes) < GetPotrfWorkspaceBytes(n)) {
    return CUSOLVER_STATUS_INVALID_VALUE;
  }
  RequireDeviceMatrix(matrix, n, n, lda);
  emulator::RequireDeviceMemory(device_workspace, device_bytes);
  emulator::RequireDeviceMemory(info, sizeof *info);
  std::memset(host_workspace, 0xff, host_bytes);
  emulator::Enqueue(handle->stream, [=, a = static_cast<float*>(matrix)] {
    *info = 0;
    for (int64_t j = 0; j < n; ++j) {
      float* column = a + j * lda;
      for (const float* earlier = a; earlier < column; earlier += lda) {
        for (int64_t i = j; i < n; ++i) column[i] -= earlier[i] * earlier[j];
      }
      if (!(column[j] > 0)) {
        *info = static_cast<int>(j + 1);
        return;
      }
      column[j] = std::sqrt(column[j]);
      for (int64_t i = j + 1; i < n; ++i) column[i] /= column[j];
    }
  });
  return CUSOLVER_STATUS_SUCCESS;
}
// NOLINTEND(readability-identifier-naming)
