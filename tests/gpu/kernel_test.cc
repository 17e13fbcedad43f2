// Each CUDA kernel against the scalar reference, on a GPU or on the emulator.

#include <gmock/gmock.h>

#include <algorithm>

#include "engine/checkpoint/hadamard.h"
#include "engine/runtime/check_operands.h"
#include "engine/runtime/kernel_checks.h"
#include "kernels/cuda/cuda_device.h"
#include "kernels/cuda/work_lists.h"
#include "tests/kernels/devices.h"

namespace quarot {
namespace {

using enum DataType;
using enum cuda::GemmSchedule;

// Widths, and columns in a group.
constexpr std::pair<int, int> kFormats[] = {{2, 0},   {2, 64}, {3, 0},   {3, 32}, {4, 0},
                                            {4, 128}, {5, 0},  {5, 256}, {6, 0},  {8, 0}};

void ExpectPassed(const KernelCheck& check) {
  EXPECT_TRUE(check.passed()) << check.name << ": " << check.metric << " " << check.error
                              << " exceeds " << check.limit;
}

// Calls check(kernel) with the device set to run each kernel for `w` in turn.
template <typename Check>
void ForEachKernel(Device& device, const Matrix& w, cuda::GemmSchedule schedule, Check check) {
  cuda::GemmTable& table = static_cast<CudaDevice&>(device).gemm_table();
  const std::vector<const cuda::GemmKernel*> kernels = table.ListCandidates(cuda::GetGemmShape(w));
  ASSERT_FALSE(kernels.empty());
  for (const cuda::GemmKernel* kernel : kernels) {
    SCOPED_TRACE(testing::Message()
                 << kernel->GetName() << ", schedule " << std::to_underlying(schedule));
    table.SetChoice(cuda::GetGemmShape(w), 1, {.kernel = kernel, .schedule = schedule});
    check(*kernel);
  }
}

// Partial tiles in every dimension, and segments that end inside a K step.
TEST_P(DeviceTest, EveryGemmKernelIsExact) {
  for (const auto& [bits, group] : kFormats) {
    const Matrix w = Matrix{.rows = 144, .depth = 160, .segments = 3}.At(bits, group);
    ForEachKernel(*tested_, w, kStreamK, [&](const cuda::GemmKernel& kernel) {
      ExpectPassed(CheckGemm(*tested_, w, 0, 8, kernel.tile_tokens - 3, kFloat32));
    });
  }
}

// More tiles than CTAs on the emulator, and more K steps than the ring has stages.
TEST_P(DeviceTest, EveryGemmScheduleIsExact) {
  for (const cuda::GemmSchedule schedule : {kDataParallel, kStreamK, kSplitK}) {
    const Matrix tall = {.bits = 4, .rows = 656, .depth = 512},
                 wide = {.bits = 4, .rows = 16, .depth = 3104};
    ForEachKernel(*tested_, tall, schedule, [&](const cuda::GemmKernel&) {
      ExpectPassed(CheckGemm(*tested_, tall, 0, 4, 2, kFloat16));
    });
    ForEachKernel(*tested_, wide, schedule, [&](const cuda::GemmKernel& kernel) {
      ExpectPassed(CheckGemm(*tested_, wide, 0, 8,
                             schedule == kStreamK ? 2 * kernel.tile_tokens + 1 : 1, kBfloat16));
    });
  }
}

TEST_P(DeviceTest, SwiGluEpilogueMatches) {
  const Matrix w = {.bits = 4, .rows = 384, .depth = 192, .fused_swiglu = true};
  ForEachKernel(*tested_, w, kStreamK, [&](const cuda::GemmKernel&) {
    ExpectPassed(CheckGemm(*tested_, {.bits = 4, .rows = 384, .depth = 192}, 64, 8, 11, kBfloat16));
  });
}

TEST_P(DeviceTest, TheLargestSumFitsAnInt32) {
  constexpr int kK = kMaxGemmK / kBlockColumns * kBlockColumns;
  for (const int bits : {4, 8}) {
    Matrix w = {.bits = bits, .rows = 16, .depth = kK};
    w.codes = tested_.Zeros<std::byte>(w.code_bytes());  // the lowest level
    w.scales = tested_.Copy(std::vector<float>(16, 1));
    Activations x = {.bits = 8, .integer = true, .depth = kK};
    std::vector<std::byte> row(x.row_bytes(), std::byte{0x80});
    x.data = row.data();
    x.scales()[0].scale = 1;
    x.data = tested_.Copy(row);
    auto* out = tested_.Zeros<float>(16);
    const DeviceWeight repacked = *tested_->RepackWeight(w, 0);
    tested_->Linear(x, 1, repacked.matrix, out);
    EXPECT_THAT(tested_.Read(out, 16), testing::Each(128.0F * CodeOffset(bits) * kK));
  }
}

TEST_P(DeviceTest, FloatGemmMatches) {
  for (const auto& [bits, input_bits] : {std::pair{16, 16}, {16, 4}, {3, 16}, {4, 16}, {8, 16}}) {
    ExpectPassed(CheckGemm(*tested_,
                           Matrix{.rows = 80, .depth = 96, .segments = 2}.At(bits, bits % 2 * 64),
                           0, input_bits, 67, kFloat32));
  }
}

TEST_P(DeviceTest, EmbeddingMatches) {
  for (const int bits : {3, 5, 8, 16}) ExpectPassed(CheckEmbedding(*tested_, bits, 320));
}

// The second row does not fit in shared memory.
TEST_P(DeviceTest, SamplingMatchesOnWideRows) {
  for (const int vocab_size : {5000, 60001}) ExpectPassed(CheckSampling(*tested_, vocab_size));
}

TEST_P(DeviceTest, AddNormMatches) {
  for (const int width : {64, 192, 512, 576, 960, 2048, 3072}) {
    const Hadamard basis(width, 1, /*quick=*/true);
    ExpectPassed(CheckAddNorm(*tested_, width, basis.view(), 1, 0, 8, true));
    ExpectPassed(CheckAddNorm(*tested_, width, basis.view(), 0, 0, 16, false));
  }
  ExpectPassed(CheckAddNorm(*tested_, 8192, Hadamard(8192, 1).view(), 1, 0, 16, false));
  for (const int wire_bits : {4, 8, 32}) {
    ExpectPassed(CheckAddNorm(*tested_, 192, Hadamard(192, 1).view(), 3, wire_bits, 4, true));
    ExpectPassed(CheckAddNorm(*tested_, 576, {}, 2, wire_bits, 6, false));
  }
}

// The FFN slices and query heads of real models, and more items than a CTA has warps.
TEST_P(DeviceTest, RotationsMatch) {
  struct Case {
    int count, stride, segment_count;
  };
  for (const Case c : {Case{3584, 1, 2},
                       {1792, 1, 3},
                       {1408, 1, 1},
                       {1728, 1, 3},
                       {448, 1, 2},
                       {64, 1, 5},
                       {512, 1, 19},
                       {8, 128, 8},
                       {3, 64, 3},
                       {1, 64, 2},
                       {7, 96, 2},
                       {20, 32, 1},
                       {2, 256, 2}}) {
    const Hadamard hadamard(c.count, c.stride);
    for (const auto& [bits, integer] :
         {std::pair{8, true}, {c.segment_count % 2 == 0 ? 6 : 4, true}, {16, false}, {4, false}})
      ExpectPassed(CheckRotateQuantize(*tested_, hadamard.view(), c.count * c.stride,
                                       c.segment_count, bits, integer));
  }
  ExpectPassed(CheckRotateQuantize(*tested_, {}, 96, 2, 16, false));
}

TEST_P(DeviceTest, AttentionMatchesAndIgnoresChunking) {
  struct Case {
    int key_bits, value_bits, head_dim, group, context_length, query_count;
    bool integer = true;
  };
  for (const Case c : {Case{4, 4, 128, 8, 150, 37},
                       {4, 4, 64, 3, 1100, 19},
                       {8, 8, 128, 1, 140, 140},
                       {8, 8, 64, 17, 45, 20},
                       {8, 4, 128, 2, 70, 18},
                       {8, 4, 64, 1, 530, 20, false},
                       {6, 6, 128, 5, 66, 30},
                       {6, 6, 64, 4, 33, 33},
                       {6, 6, 96, 2, 40, 20},
                       {16, 16, 32, 7, 40, 20, false},
                       {16, 8, 32, 1, 70, 20},
                       {4, 16, 256, 1, 40, 20}}) {
    const Hadamard rotation(c.head_dim, 1);
    const Heads heads = {.kv_heads = 2,
                         .group = c.group,
                         .head_dim = c.head_dim,
                         .score_scale = 1 / std::sqrt(static_cast<float>(c.head_dim)),
                         .rotation = rotation.view()};
    ExpectPassed(
        CheckAttention(*tested_, heads,
                       {.key_bits = c.key_bits, .value_bits = c.value_bits, .head_dim = c.head_dim},
                       c.integer, c.context_length, c.query_count));
  }
}

// Scores so far apart that the reference score changes inside splits.
TEST_P(DeviceTest, SharpAttentionGivesTheSameBitsInPrefillAndDecode) {
  const KernelCheck check =
      CheckAttention(*tested_, {.kv_heads = 1, .group = 4, .head_dim = 64, .score_scale = 2},
                     {.key_bits = 8, .value_bits = 8, .head_dim = 64}, true, 600, 40);
  EXPECT_EQ(check.metric, "relative error");
  EXPECT_LT(check.error, 0.12);  // Rounding the query moves a score by about a tenth.
}

TEST(WorkLists, CoverEverySplitOnceWithinTheirStorage) {
  std::mt19937 random;
  for (int trial = 0; trial < 300; ++trial) {
    const Heads heads = {.kv_heads = 1 + static_cast<int>(random() % 32),
                         .group = 1 + static_cast<int>(random() % 17)};
    const int sm_count = 1 + random() % 200, max_run = trial % 2 == 0 ? cuda::kMaxDecodeRun : 300;
    std::vector<TokenRun> runs(1 + random() % 20);
    int row_count = 0;
    for (TokenRun& run : runs) {
      run = {.first_row = row_count,
             .count = 1 + static_cast<int>(random() % max_run),
             .position = static_cast<int>(random() % (1 << random() % 18))};
      row_count += run.count;
    }
    Batch batch = MeasureBatch(runs, row_count + random() % 8);
    const std::vector<std::byte> lists = cuda::MakeWorkLists(runs, heads, sm_count, batch);
    ASSERT_LE(std::ssize(lists), cuda::GetWorkListBytes(batch.rows, heads, sm_count));
    batch.work_lists = lists.data();

    std::vector<int> split_counts(batch.rows), query_counts(batch.rows);
    for (const cuda::DecodeItem& item :
         std::span(cuda::GetDecodeItems(batch), batch.decode_item_count)) {
      split_counts[item.row] += item.end_split - item.first_split;
      if (item.piece_count > 1) {
        ASSERT_LE((item.first_partial + cuda::CountSplits(item.position)) *
                      cuda::GetDecodeHeadCount(heads),
                  cuda::kMaxPartialResults);
      }
    }
    for (const cuda::PrefillItem& item :
         std::span(cuda::GetPrefillItems(batch), batch.prefill_item_count)) {
      for (int query = item.first_query;
           query < std::min(item.first_query + cuda::kPrefillQueries, item.run.count * heads.group);
           ++query)
        ++query_counts[item.run.first_row + query / heads.group];
    }
    for (const TokenRun& run : runs) {
      const bool decodes = run.count <= cuda::kMaxDecodeRun;
      for (int i = 0; i < run.count; ++i) {
        ASSERT_EQ(split_counts[run.first_row + i],
                  decodes ? cuda::CountSplits(run.position + i) : 0);
        ASSERT_EQ(query_counts[run.first_row + i], decodes ? 0 : heads.group);
      }
    }
  }
}

}  // namespace
}  // namespace quarot
