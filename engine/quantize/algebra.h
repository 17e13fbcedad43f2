#pragma once

#include <functional>
#include <memory>
#include <span>

#include "engine/quantize/matrix_ops.h"
#include "kernels/gptq_block.h"

namespace quarot {

class CudaDevice;

// A row-major matrix in a device's memory.
template <typename T>
struct Strided {
  T* data;
  int stride;
};

// The dense algebra of GPTQ, on a device's memory and in order with its operations.
class Algebra {
 public:
  explicit Algebra(MatrixOps& ops) : ops_(ops) {}
  virtual ~Algebra() = default;
  MatrixOps& ops() { return ops_; }

  // Covers `items` with calls of visit(first, count), each of about the CPU's or the GPU's size. On
  // the CPU they run at once, and may use Multiply and RoundBlock.
  virtual void Split(int items, int cpu_size, int gpu_size,
                     const std::function<void(int first, int count)>& visit) = 0;

  // c[m, n] = a b, plus c if `add`. `a` is [m, k], or [k, m] if transposed; k is not 0. A GPU
  // rounds the entries of a and b to TF32.
  virtual void Multiply(int m, int n, int k, Strided<const float> a, bool transpose_a,
                        Strided<const float> b, Strided<float> c, bool add) = 0;

  // Sets the lower triangle of out[n, n] to L, where L L' is h plus `damping` times its mean
  // diagonal entry on the diagonal. Reads only h's lower triangle. False if there is no such L.
  virtual absl::StatusOr<bool> Cholesky(int n, const float* h, float damping, float* out) = 0;

  // From L, in factor[n, n], to Feedback::triangle on the host.
  virtual absl::Status PackTriangle(int n, const float* factor, std::span<uint16_t> triangle) = 0;

  // From Feedback::triangle on the host to the same entries of factor[n, n].
  virtual absl::Status UnpackTriangle(int n, std::span<const uint16_t> triangle, float* factor) = 0;

  virtual void RoundBlock(const GptqBlock& block) = 0;

 private:
  MatrixOps& ops_;
};

// For MatrixOps::LoadAlgebra: on OpenBLAS, and on cuBLAS and cuSOLVER. `device` is that of `ops`.
absl::StatusOr<std::unique_ptr<Algebra>> MakeCpuAlgebra(MatrixOps& ops);
absl::StatusOr<std::unique_ptr<Algebra>> MakeCudaAlgebra(MatrixOps& ops, CudaDevice& device);

}  // namespace quarot
