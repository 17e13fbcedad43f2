#pragma once

#ifdef QUAROT_CUDA

#include <vector>

#include "engine/runtime/check_operands.h"
#include "kernels/cuda/cuda_device.h"

namespace quarot {

// One GEMM's random operands on a GPU, with more copies of the weights than the L2 cache holds.
// Its methods replace the device's choice for the shape.
class GemmBenchmark {
 public:
  GemmBenchmark(CudaDevice& device, const cuda::GemmShape& shape, int max_token_count);
  absl::Status status() { return operands_.arena().status(); }

  // The output words in which `choice` differs from the simple GEMM, with 8-bit inputs and, where a
  // kernel has other instructions for them, 4-bit ones.
  int CountDifferences(cuda::GemmChoice choice, int token_count);

  // The seconds of one launch.
  double Time(cuda::GemmChoice choice, int token_count, double min_seconds);

 private:
  struct Input {
    Activations x;
    FloatTensor expected;
  };

  CudaDevice& device_;
  cuda::GemmShape shape_;
  CheckOperands operands_;
  std::vector<Matrix> copies_;
  std::vector<Input> inputs_;
  int64_t row_words_;  // of one token's output
  FloatTensor out_;
  int* difference_count_;
};

}  // namespace quarot

#endif
