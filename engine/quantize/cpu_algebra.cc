#include <cblas.h>

#include "engine/base/shared_library.h"
#include "engine/quantize/algebra.h"

namespace quarot {
namespace {

// Products run on the calling thread, so that the work is split the same way on every machine.
class CpuAlgebra final : public Algebra {
 public:
  explicit CpuAlgebra(MatrixOps& ops) : Algebra(ops), pool_(ops.pool()) {}

  absl::Status Load() {
    ASSIGN_OR_RETURN(const SharedLibrary library,
                     SharedLibrary::Open("libopenblas.so.0", "libopenblas0"));
    RETURN_IF_ERROR(library.Find("cblas_sgemm", gemm_));
    RETURN_IF_ERROR(library.Find("spotrf_", potrf_));
    RETURN_IF_ERROR(library.Find("openblas_set_num_threads", set_threads_));
    set_threads_(1);
    return absl::OkStatus();
  }

  void Split(int items, int cpu_size, int /*gpu_size*/,
             const std::function<void(int, int)>& visit) override {
    ForBlocks(pool_, items, cpu_size, visit);
  }

  void Multiply(int m, int n, int k, Strided<const float> a, bool transpose_a,
                Strided<const float> b, Strided<float> c, bool add) override {
    gemm_(CblasRowMajor, transpose_a ? CblasTrans : CblasNoTrans, CblasNoTrans, m, n, k, 1, a.data,
          a.stride, b.data, b.stride, add ? 1 : 0, c.data, c.stride);
  }

  absl::StatusOr<bool> Cholesky(int n, const float* h, float damping, float* out) override {
    double trace = 0;
    for (int64_t i = 0; i < n; ++i) trace += h[i * n + i];
    for (int64_t i = 0; i < n; ++i) {
      std::copy_n(h + i * n, i + 1, out + i * n);
      out[i * n + i] += static_cast<float>(damping * trace / n);
    }
    int info = 0;
    set_threads_(pool_.threads());
    potrf_("U", &n, out, &n, &info, 1);  // LAPACK is column-major
    set_threads_(1);
    return info == 0;
  }

  absl::Status PackTriangle(int n, const float* factor, std::span<uint16_t> triangle) override {
    std::vector<float> inverses(n);
    for (int64_t k = 0; k < n; ++k) inverses[k] = 1 / factor[k * (n + 1)];
    pool_.For(n, [&](int64_t j) {
      uint16_t* out = triangle.data() + TriangleRowOffset(j);
      for (int64_t k = 0; k < j; ++k) out[k] = FloatToHalf(factor[j * n + k] * inverses[k]);
    });
    return absl::OkStatus();
  }

  absl::Status UnpackTriangle(int n, std::span<const uint16_t> triangle, float* factor) override {
    pool_.For(n, [&](int64_t j) {
      std::ranges::transform(triangle.subspan(TriangleRowOffset(j), j), factor + j * n,
                             [](uint16_t half) { return HalfToFloat(half); });
    });
    return absl::OkStatus();
  }

  void RoundBlock(const GptqBlock& block) override {
    for (int row = 0; row < block.rows; ++row) RoundBlockRow(block, row);
  }

 private:
  ThreadPool& pool_;
  decltype(&cblas_sgemm) gemm_ = nullptr;
  void (*potrf_)(const char*, const int*, float*, const int*, int*, size_t) = nullptr;
  decltype(&openblas_set_num_threads) set_threads_ = nullptr;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Algebra>> MakeCpuAlgebra(MatrixOps& ops) {
  auto algebra = std::make_unique<CpuAlgebra>(ops);
  RETURN_IF_ERROR(algebra->Load());
  return algebra;
}

}  // namespace quarot
