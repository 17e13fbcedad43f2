#include <gtest/gtest.h>

#include <cmath>
#include <numeric>
#include <random>

#include "engine/checkpoint/hadamard.h"
#include "engine/quantize/gptq.h"
#include "tests/support/float_matrices.h"

namespace quarot {
namespace {

TEST(Hadamard, EveryFactorIsOrthogonalAndFlat) {
  for (int count = 32; count <= 6400; count += 32) {
    const Hadamard hadamard(count, 1);
    const Rotation r = hadamard.view();
    ASSERT_EQ(count / r.order % 16, 0);
    for (int i = 0; i < r.order; ++i) {
      const float* row = r.factor + i * r.order;
      for (int j = 0; j < r.order; ++j) {
        ASSERT_NEAR(std::inner_product(row, row + r.order, r.factor + j * r.order, 0.0), i == j,
                    1e-5)
            << count;
        ASSERT_LE(row[j] * row[j] * r.order, r.order % 2 == 0 ? 1.0001 : 2.0001) << count;
      }
    }
  }
}

TEST(Hadamard, RealWidthsGetTrueHadamardFactors) {
  for (auto [count, order] : {std::pair{8192, 1},
                              {3584, 28},
                              {576, 36},
                              {960, 60},
                              {5120, 20},
                              {1408, 44},
                              {1728, 108},
                              {4736, 148}}) {
    EXPECT_EQ(Hadamard(count, 1).view().order, order);
  }
}

constexpr int kWidth = 320, kOutputs = 16, kSamples = 600;
constexpr float kInputStep = 0.125F;

class Gptq : public testing::Test {
 protected:
  Gptq() {
    std::mt19937 random;
    std::normal_distribution<float> normal;
    for (int i = 0; i < kOutputs * kWidth; ++i) weights_.push_back(normal(random));
    inputs_ = MakeCorrelatedInputs(kSamples * kWidth, kInputStep, [&] { return normal(random); });
  }

  static std::vector<float> Values(const PackedMatrix& packed) {
    return DequantizeWeights(packed.view());
  }

  FloatMatrix UploadWeights() {
    return UploadMatrix(*ops_, {.rows = kOutputs, .depth = kWidth / 2, .segments = 2}, weights_);
  }

  PackedMatrix Round(std::span<const float> inputs, Algebra& algebra, Grid grid = {4},
                     float input_step = kInputStep) {
    Hessian hessian(kWidth, algebra);
    AddInputs(hessian, ops_->device(), inputs.first(100 * kWidth), kWidth, input_step);
    AddInputs(hessian, ops_->device(), inputs.subspan(100 * kWidth), kWidth, input_step);
    feedback_ = hessian.Factor("test").value();
    return RoundWithGptq(UploadWeights(), grid, feedback_, algebra).value();
  }
  PackedMatrix Round(const std::vector<float>& inputs) { return Round(inputs, *algebra_); }

  std::vector<float> ComputeRtnValues(Grid grid) {
    return Values(RoundToNearest(UploadWeights(), grid, *ops_).value());
  }

  double OutputError(const std::vector<float>& rounded) const {
    double error = 0;
    for (int i = 0; i < kSamples * kOutputs; ++i) {
      const float* x = &inputs_[i / kOutputs * kWidth];
      const int first = i % kOutputs * kWidth;
      error += std::pow(std::inner_product(x, x + kWidth, &rounded[first], 0.0) -
                            std::inner_product(x, x + kWidth, &weights_[first], 0.0),
                        2);
    }
    return error;
  }

  ThreadPool pool_{2};
  std::unique_ptr<MatrixOps> ops_ = MakeCpuMatrixOps(pool_);
  std::unique_ptr<Algebra> algebra_ = ops_->LoadAlgebra().value();
  std::vector<float> weights_;
  std::vector<float> inputs_;
  Feedback feedback_;
};

// The textbook form: keep the inverse Hessian, and eliminate one column after another.
TEST_F(Gptq, EqualsOptimalBrainQuantizationAndBeatsRounding) {
  const PackedMatrix packed = Round(inputs_);
  const auto column = [&](int k) { return feedback_.order[k / 32] * 32 + k % 32; };
  std::vector<std::vector<double>> h(kWidth, std::vector<double>(kWidth));
  double trace = 0;
  for (int i = 0; i < kWidth; ++i) {
    for (const float* x = inputs_.data(); x < inputs_.data() + inputs_.size(); x += kWidth) {
      for (int j = 0; j < kWidth; ++j) h[i][j] += x[column(i)] * x[column(j)];
    }
    trace += h[i][i];
  }
  for (int i = 0; i < kWidth; ++i) h[i][i] += (0.01 + 0.1 * kWidth / kSamples) * trace / kWidth;
  for (int k = 0; k < kWidth; ++k) {  // Gauss-Jordan, in place
    const double pivot = std::exchange(h[k][k], 1);
    for (double& entry : h[k]) entry /= pivot;
    for (int i = 0; i < kWidth; ++i) {
      const double factor = i == k ? 0 : std::exchange(h[i][k], 0);
      for (int j = 0; j < kWidth; ++j) h[i][j] -= factor * h[k][j];
    }
  }

  const std::vector<float> actual = Values(packed);
  std::vector<double> w(weights_.begin(), weights_.end());
  int differences = 0;
  for (int k = kWidth - 1; k >= 0; --k) {
    for (int row = 0; row < kOutputs; ++row) {
      const double scale = packed.view().scales[row], got = actual[row * kWidth + column(k)];
      const double aim = w[row * kWidth + column(k)];
      differences += std::fabs(std::clamp(aim / scale, -8.0, 7.0) - got / scale) > 0.502;
      for (int j = 0; j < k; ++j) w[row * kWidth + column(j)] -= (aim - got) * h[k][j] / h[k][k];
    }
    for (int i = 0; i < k; ++i) {
      for (int j = 0; j < k; ++j) h[i][j] -= h[i][k] * h[k][j] / h[k][k];
    }
  }
  EXPECT_EQ(differences, 0);
  EXPECT_LT(OutputError(actual), 0.5 * OutputError(ComputeRtnValues({4})));
}

TEST_F(Gptq, EachBitAndGroupsLowerTheError) {
  for (size_t i = 0; i < weights_.size(); ++i) weights_[i] *= i / 32 % 2 ? 1 : 0.3F;
  double narrower = INFINITY;
  for (int bits : kWeightWidths) {
    const double error = OutputError(Values(Round(inputs_, *algebra_, {bits})));
    EXPECT_LT(error, 0.5 * std::exchange(narrower, error)) << bits;
    EXPECT_LT(error, 0.7 * OutputError(ComputeRtnValues({bits}))) << bits;
    if (bits > kWidestGroupedBits) continue;
    EXPECT_LT(OutputError(Values(Round(inputs_, *algebra_, {bits, 32}))), 0.8 * error) << bits;
    EXPECT_LT(OutputError(ComputeRtnValues({bits, 32})),
              0.8 * OutputError(ComputeRtnValues({bits})));
  }
}

TEST_F(Gptq, TheLargestInputsAreRoundedFirst) {
  for (size_t i = 0; i < inputs_.size(); ++i) inputs_[i] *= i % kWidth / 32 == 3 ? 2 : 1;
  Round(inputs_);
  EXPECT_EQ(feedback_.order.back(), 3);
}

TEST_F(Gptq, AUselessHessianGivesPlainRounding) {
  for (float input : {0.0F, 1e30F}) {  // The square of the second overflows.
    EXPECT_EQ(Values(Round(std::vector(inputs_.size(), input), *algebra_, {4}, 1e30F)),
              ComputeRtnValues({4}));
  }
}

// Fails as often as it is told to, after spoiling the matrix as LAPACK would.
struct FailingAlgebra : Algebra {
  FailingAlgebra(Algebra& real, int failures)
      : Algebra(real.ops()), real(real), failures(failures) {}
  void Split(int items, int cpu_size, int gpu_size,
             const std::function<void(int, int)>& visit) override {
    real.Split(items, cpu_size, gpu_size, visit);
  }
  void Multiply(int m, int n, int k, Strided<const float> a, bool transpose_a,
                Strided<const float> b, Strided<float> c, bool add) override {
    real.Multiply(m, n, k, a, transpose_a, b, c, add);
  }
  absl::StatusOr<bool> Cholesky(int n, const float* h, float damping, float* out) override {
    return real.Cholesky(n, h, damping, out).value() && --failures < 0;
  }
  absl::Status PackTriangle(int n, const float* factor, std::span<uint16_t> triangle) override {
    return real.PackTriangle(n, factor, triangle);
  }
  absl::Status UnpackTriangle(int n, std::span<const uint16_t> triangle, float* factor) override {
    return real.UnpackTriangle(n, triangle, factor);
  }
  void RoundBlock(const GptqBlock& block) override { real.RoundBlock(block); }

  Algebra& real;
  int failures;
};

TEST_F(Gptq, AFailedFactorizationGetsMoreDampingAndThenRounding) {
  std::vector<double> errors;
  for (int failures = 0; failures <= 3; ++failures) {
    FailingAlgebra algebra(*algebra_, failures);
    errors.push_back(OutputError(Values(Round(inputs_, algebra))));
  }
  EXPECT_LT(errors[1], errors[2]);
  EXPECT_LT(errors[2], errors[3]);
  EXPECT_EQ(errors[3], OutputError(ComputeRtnValues({4})));
}

}  // namespace
}  // namespace quarot
