#pragma once

// Times each kernel of a model on random operands, inside CUDA graphs.

#ifdef QUAROT_CUDA

#include <span>
#include <string>
#include <vector>

#include "engine/checkpoint/shape.h"
#include "kernels/cuda/cuda_device.h"
#include "kernels/cuda/gpu_query.h"

namespace quarot {

struct KernelTiming {
  std::string operation;
  std::string kernel;  // of a GEMM
  int token_count = 0;
  double seconds = 0;
  double byte_count = 0;       // the least that it reads and writes
  double operation_count = 0;  // on tensor cores; a multiply and an add are two
};

// QueryGpus resets the GPUs, so this calls it only once.
const GpuQuery& GetGpus();

// A large copy's bytes a second, reads and writes together.
absl::StatusOr<double> MeasureCopyBandwidth(CudaDevice& device, double min_seconds);

// The operations a second of a large int8 product in cuBLAS.
absl::StatusOr<double> MeasureCublasInt8Rate(CudaDevice& device, double min_seconds);

// For a lone rank and a scheme with integer linears. Decode attention has `token_count` sequences
// of `context_length`, and prefill attention one of `token_count`.
absl::StatusOr<std::vector<KernelTiming>> TimeKernels(CudaDevice& device, const Shape& shape,
                                                      const Scheme& scheme,
                                                      std::span<const int> token_counts,
                                                      int context_length, double min_seconds);

}  // namespace quarot

#endif
