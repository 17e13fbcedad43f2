// The quantizer on a GPU or on the emulator, against the CPU's.

#include <gmock/gmock.h>

#include <atomic>

#include "engine/checkpoint/hadamard.h"
#include "engine/quantize/gptq.h"
#include "tests/support/float_matrices.h"
#include "tests/support/ranks.h"

namespace quarot {
namespace {

using testing::FloatNear;
using testing::Pointwise;

constexpr int64_t kGiB = int64_t{1} << 30;

class CudaMatrixOps : public testing::Test {
 protected:
  std::vector<float> MakeNormals(int64_t count) {
    std::vector<float> values(count);
    for (float& value : values) value = normal_(random_);
    return values;
  }

  // Returns the CPU's and the GPU's result of compute(ops, matrix), for the same random matrix.
  template <typename Compute>
  auto ComputeOnBoth(const Matrix& dimensions, const Compute& compute) {
    std::vector<float> values =
        MakeNormals(int64_t{dimensions.rows} * dimensions.segments * dimensions.depth);
    std::fill_n(values.begin(), dimensions.segments * dimensions.depth, 0);  // as in padding
    FloatMatrix on_cpu = UploadMatrix(*cpu_, dimensions, values);
    FloatMatrix on_gpu = UploadMatrix(*gpu_, dimensions, values);
    return std::pair(compute(*cpu_, on_cpu), compute(*gpu_, on_gpu));
  }

  // The relative distance between the two devices' matrices after modify(ops, matrix).
  template <typename Modify>
  double MeasureDifference(const Matrix& dimensions, const Modify& modify) {
    const auto [expected, actual] = ComputeOnBoth(dimensions, [&](MatrixOps& ops, FloatMatrix& m) {
      EXPECT_EQ(modify(ops, m), absl::OkStatus());
      const auto* host = static_cast<const float*>(ops.MapToHost(m.Row(0), 4 * m.size()).value());
      return std::vector(host, host + m.size());
    });
    return Distance(actual, expected);
  }

  std::mt19937 random_;
  std::normal_distribution<float> normal_;
  ThreadPool pool_{1};
  std::unique_ptr<MatrixOps> cpu_ = MakeCpuMatrixOps(pool_);
  std::unique_ptr<MatrixOps> gpu_ = MakeCudaMatrixOps(pool_).value();
};

// Llama-2-70B's four rotations, Paley and Hartley factors, and every radix.
TEST_F(CudaMatrixOps, RotatesRowsInFp32) {
  for (const auto& [count, stride] :
       {std::pair{8192, 1}, {128, 1}, {8, 128}, {3584, 1}, {64, 1}, {576, 1}, {3, 64}, {1, 32}}) {
    const Hadamard hadamard(count, stride);
    const std::vector<float> signs = MakeNormals(stride == 1 ? count : 0);
    for (bool inverse : {false, true}) {
      const auto rotate = [&](MatrixOps& ops, FloatMatrix& matrix) {
        return ops.RotateRows(matrix, hadamard.view(), signs, inverse);
      };
      EXPECT_LT(MeasureDifference({.rows = 3, .depth = count * stride, .segments = 2}, rotate),
                1e-6)
          << count << " x " << stride << ", inverse " << inverse;
    }
  }
}

TEST_F(CudaMatrixOps, RotatesColumnsInFp32) {
  for (const auto& [count, first_row, period_count] :
       {std::tuple{512, 0, 1}, {320, 0, 1}, {64, 128, 3}, {96, 192, 2}}) {
    const Hadamard hadamard(count, 1);
    const std::vector<float> signs = MakeNormals(count);
    const int period = first_row + count;
    const auto rotate = [&](MatrixOps& ops, FloatMatrix& matrix) {
      return ops.RotateColumns(matrix, hadamard.view(), signs, first_row, period);
    };
    EXPECT_LT(MeasureDifference({.rows = period * period_count, .depth = 96}, rotate), 1e-6)
        << count;
  }
}

TEST_F(CudaMatrixOps, ScalesExactly) {
  const std::vector<float> row_scales = MakeNormals(48), column_scales = MakeNormals(160);
  const auto scale = [&](MatrixOps& ops, FloatMatrix& matrix) {
    return ops.Scale(matrix, row_scales, column_scales);
  };
  EXPECT_EQ(MeasureDifference({.rows = 48, .depth = 160}, scale), 0);
}

TEST_F(CudaMatrixOps, StatisticsMatchTheCpus) {
  const auto [expected, actual] =
      ComputeOnBoth({.rows = 50, .depth = 160}, [](MatrixOps& ops, const FloatMatrix& matrix) {
        const RowSquares squares = ops.ComputeRowSquares(matrix).value();
        return std::tuple(squares, ops.CountOutliers(matrix, squares, 4).value(),
                          ops.SumColumnSquares(matrix, 4).value());
      });
  EXPECT_THAT(std::get<0>(actual).sums, Pointwise(FloatNear(1e-3), std::get<0>(expected).sums));
  EXPECT_EQ(std::get<0>(actual).maxima, std::get<0>(expected).maxima);
  EXPECT_EQ(std::get<1>(actual), std::get<1>(expected));
  EXPECT_THAT(std::get<2>(actual), Pointwise(FloatNear(1e-6), std::get<2>(expected)));
}

// A segment of 160 columns ends in a short group.
TEST_F(CudaMatrixOps, RoundsToNearestLikeTheCpu) {
  for (Grid grid : {Grid{2}, {3, 32}, {4}, {4, 64}, {5, 128}, {6}, {8}, {kFloatBits}}) {
    const auto [expected, actual] = ComputeOnBoth(
        {.rows = 48, .depth = 160, .segments = 2}, [&](MatrixOps& ops, const FloatMatrix& matrix) {
          return DequantizeWeights(RoundToNearest(matrix, grid, ops).value().view());
        });
    EXPECT_LT(Distance(actual, expected), 1e-6) << grid.bits << " bits, groups of " << grid.group;
  }
}

// 2,112 columns take two of the Hessian's products, and nine of GPTQ's panels.
TEST_F(CudaMatrixOps, GptqMatchesTheCpusWithinTf32) {
  constexpr int kWidth = 2112, kTokenCount = 96;
  constexpr float kStep = 0.15F;
  const std::vector<float> inputs =
      MakeCorrelatedInputs(kTokenCount * kWidth, kStep, [&] { return normal_(random_); });
  const auto compute = [&](MatrixOps& ops, const FloatMatrix& matrix) {
    const std::unique_ptr<Algebra> algebra = ops.LoadAlgebra().value();
    Hessian hessian(kWidth, *algebra);
    AddInputs(hessian, ops.device(), std::span(inputs).first(32 * kWidth), kWidth, kStep);
    AddInputs(hessian, ops.device(), std::span(inputs).subspan(32 * kWidth), kWidth, kStep);
    const Feedback feedback = hessian.Factor("test").value();
    std::vector<float> triangle;
    for (uint16_t half : feedback.triangle) triangle.push_back(HalfToFloat(half));

    const std::vector<float> rounded =
        DequantizeWeights(RoundWithGptq(matrix, {4, 64}, feedback, *algebra).value().view());
    const auto* weights =
        static_cast<const float*>(ops.MapToHost(matrix.Row(0), 4 * matrix.size()).value());
    double squared_error = 0;
    for (int64_t first = 0; first < matrix.size(); first += kWidth) {
      for (const float* x = inputs.data(); x < inputs.data() + inputs.size(); x += kWidth) {
        double error = 0;
        for (int k = 0; k < kWidth; ++k) error += x[k] * (rounded[first + k] - weights[first + k]);
        squared_error += error * error;
      }
    }
    return std::tuple(feedback.order, triangle, squared_error);
  };
  const auto [expected, actual] =
      ComputeOnBoth({.rows = 80, .depth = kWidth / 2, .segments = 2}, compute);
  ASSERT_EQ(std::get<0>(actual).size(), kWidth / kBlockColumns);
  EXPECT_EQ(std::get<0>(actual), std::get<0>(expected));
  EXPECT_LT(Distance(std::get<1>(actual), std::get<1>(expected)), 0.01);
  EXPECT_NEAR(std::get<2>(actual) / std::get<2>(expected), 1, 0.1);
}

TEST_F(CudaMatrixOps, ASingularHessianGivesNoFeedback) {
  const std::unique_ptr<Algebra> algebra = gpu_->LoadAlgebra().value();
  Hessian hessian(64, *algebra);
  AddInputs(hessian, gpu_->device(), std::vector<float>(64), 64, 1);
  EXPECT_TRUE(hessian.Factor("test").value().order.empty());
}

TEST_F(CudaMatrixOps, AHessianTooLargeForTheGpuIsAnError) {
  const std::unique_ptr<Algebra> algebra = gpu_->LoadAlgebra().value();
  constexpr int kWidth = 1 << 20;
  Hessian hessian(kWidth, *algebra);
  AddInputs(hessian, gpu_->device(), std::vector<float>(kWidth), kWidth, 1);
  EXPECT_TRUE(absl::IsResourceExhausted(hessian.Factor("test").status()));
}

// Counts how often the first layer's `down` is read.
struct CountingSource : SourceModel {
  explicit CountingSource(const SourceModel& real) : real(real) {}
  const Path& folder() const override { return real.folder(); }
  const ModelConfig& config() const override { return real.config(); }
  std::string fingerprint() const override { return real.fingerprint(); }
  absl::Status ReadRows(Weight weight, int layer, int64_t first, int64_t count,
                        float* out) const override {
    if (weight == Weight::kDown && layer == 0 && first == 0) ++read_count;
    return real.ReadRows(weight, layer, first, count, out);
  }

  const SourceModel& real;
  mutable std::atomic<int> read_count = 0;
};

class CudaQuantize : public testing::Test {
 protected:
  // A `gpu_bytes` of 0 is the CPU.
  Path MakeCheckpoint(QuantizeOptions options, int64_t gpu_bytes) {
    Path out = model_.folder() / absl::StrFormat("checkpoint-%d", gpu_bytes);
    options.hardware = {.gpus = gpu_bytes > 0 ? 1 : 0, .memory = gpu_bytes};
    source_.read_count = 0;
    EXPECT_EQ(Quantize(source_, options, out), absl::OkStatus());
    return out;
  }

  static std::vector<float> ComputeLogits(const Path& checkpoint) {
    return Ranks(checkpoint, 1, 8).Logits(kLength, 0);
  }
  double MeasureError(const Path& checkpoint) {
    return Distance(ComputeLogits(checkpoint), float_logits_);
  }

  static std::string ReadLastLayer(const Path& checkpoint) {
    return ReadFile(checkpoint / LayerShardName(2)).value();
  }

  static QuantizeOptions MakeGptqOptions() {
    QuantizeOptions options{.scheme = {true, 4, 16, 16, 16}, .calibration_tokens = 128};
    for (int i = 0; i < 128; ++i) options.dataset.push_back(i * 37 % kVocab);
    return options;
  }

  const RandomModel model_;
  CountingSource source_{model_.source()};
  const std::vector<float> float_logits_ = ComputeLogits(model_.Checkpoint("float"));
};

TEST_F(CudaQuantize, RotationKeepsTheModelsOutput) {
  EXPECT_LT(MeasureError(MakeCheckpoint({.scheme = {true, 16, 16, 16, 16}}, kGiB)), 2e-3);
}

TEST_F(CudaQuantize, RtnIsAsGoodAsTheCpusAndFallsBackOnASmallGpu) {
  const QuantizeOptions options{.scheme = {true, 8, 8, 8, 8}};
  const Path cpu = MakeCheckpoint(options, 0), gpu = MakeCheckpoint(options, kGiB);
  EXPECT_NEAR(MeasureError(gpu) / MeasureError(cpu), 1, 0.1);
  EXPECT_FALSE(ReadLastLayer(gpu) == ReadLastLayer(cpu));  // the order of the sums differs
  EXPECT_TRUE(ReadLastLayer(MakeCheckpoint(options, 1 << 20)) == ReadLastLayer(cpu));
}

TEST_F(CudaQuantize, GptqIsAsGoodAsTheCpus) {
  const double gpu_error = MeasureError(MakeCheckpoint(MakeGptqOptions(), kGiB));
  EXPECT_NEAR(gpu_error / MeasureError(MakeCheckpoint(MakeGptqOptions(), 0)), 1, 0.1);
  EXPECT_LT(gpu_error, 0.8 * MeasureError(model_.Checkpoint("w4a16kv16")));
}

TEST_F(CudaQuantize, TheLayerCacheSavesReadsAndChangesNoBit) {
  const Path cached = MakeCheckpoint(MakeGptqOptions(), kGiB);
  EXPECT_EQ(source_.read_count, 1);
  const Path uncached = MakeCheckpoint(MakeGptqOptions(), 1 << 20);
  EXPECT_EQ(source_.read_count, 3);
  EXPECT_TRUE(ReadLastLayer(cached) == ReadLastLayer(uncached));
}

}  // namespace
}  // namespace quarot
