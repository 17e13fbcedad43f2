#include "engine/tuning/kernel_benchmarks.h"

#ifdef QUAROT_CUDA

#include <cublas_v2.h>

#include <cmath>

#include "absl/cleanup/cleanup.h"
#include "engine/base/shared_library.h"
#include "engine/checkpoint/hadamard.h"
#include "engine/runtime/pages.h"
#include "engine/tuning/gemm_benchmark.h"
#include "engine/tuning/graph_timer.h"

namespace quarot {
namespace {

// Random words under these are pairs of 16-bit floats below 2, or fp32 values, of either sign.
constexpr uint32_t kSmallPairs = 0xbfffbfff;

// More sequences than this do not decode together.
constexpr int kMaxDecodeBatch = 256;

// Each launch of a graph has its own operands, or for few tokens, shares them.
class LayerBenchmark {
 public:
  LayerBenchmark(CudaDevice& device, const Shape& shape, const Scheme& scheme, double min_seconds)
      : device_(device),
        shape_(shape),
        scheme_(scheme),
        hadamards_(shape),
        min_seconds_(min_seconds) {}

  absl::Status TimeGemm(const char* name, const Matrix& w, std::span<const int> token_counts) {
    const cuda::GemmShape gemm = cuda::GetGemmShape(w);
    const cuda::GemmTable table = device_.gemm_table();
    GemmBenchmark benchmark(device_, gemm, std::ranges::max(token_counts));
    RETURN_IF_ERROR(benchmark.status());
    for (const int token_count : token_counts) {
      const cuda::GemmChoice choice = table.Choose(gemm, token_count);
      timings.push_back({.operation = name,
                         .kernel = choice.kernel->GetName(),
                         .token_count = token_count,
                         .seconds = benchmark.Time(choice, token_count, min_seconds_),
                         .byte_count = static_cast<double>(GetRepackedBytes(w)),
                         .operation_count = 2.0 * token_count * gemm.row_count * gemm.k});
    }
    return StatusOf(device_);
  }

  absl::Status TimeFusedKernels(int token_count) {
    CheckOperands operands(device_);
    const int64_t ffn_width = int64_t{shape_.slices} * shape_.slice_ffn;
    const int64_t width = std::max({ffn_width, int64_t{shape_.hidden},
                                    int64_t{shape_.group} * shape_.KeyWidth(shape_.slices)});
    const FloatTensor x =
        operands.CopyTensor(operands.MakeNormal(token_count * width), true, DataType::kBfloat16);
    float* residual = operands.Copy(operands.MakeNormal(int64_t{token_count} * shape_.hidden));
    const Norm norm = {.width = shape_.hidden,
                       .epsilon = 1e-5F,
                       .gain = operands.Copy(operands.MakeNormal(shape_.hidden)),
                       .basis = operands.Copy(hadamards_.residual.view())};
    const auto allocate_input = [&](Linear linear) {
      const Matrix w = shape_.Dimensions(linear, shape_.slices);
      return operands.AllocateActivations({.bits = scheme_.InputBits(linear),
                                           .integer = true,
                                           .depth = w.depth,
                                           .segments = w.segments},
                                          token_count);
    };
    const Activations normed = allocate_input(kQkv), attended = allocate_input(kOutput),
                      gated = allocate_input(kDown);
    const Rotation cross_heads = operands.Copy(hadamards_.cross_heads.view()),
                   ffn = operands.Copy(hadamards_.ffn.view());
    const LogitRows logits = {
        .data = operands.Copy(operands.MakeNormal(int64_t{kMaxDecodeBatch} * shape_.vocab)),
        .rows = std::min(token_count, kMaxDecodeBatch),
        .width = shape_.vocab,
        .part = shape_.vocab,
        .vocab = shape_.vocab};
    const SamplerState state = {
        .sampled_vocab = shape_.vocab,
        .scratch = operands.arena().Zeros<float>(int64_t{logits.rows} * shape_.vocab)};
    const Draw* draws = operands.Copy(std::vector<Draw>(
        logits.rows, {.temperature = 1, .top_p = 0.9F, .uniform = 0.5, .tentative = true}));
    auto* results = operands.arena().Zeros<DrawResult>(logits.rows);
    RETURN_IF_ERROR(operands.arena().status());

    const auto time = [&](const char* name, int count, int64_t token_bytes,
                          const std::function<void()>& launch) {
      timings.push_back({.operation = name,
                         .token_count = count,
                         .seconds = TimeInGraph(device_, GetCopyCount(device_, count * token_bytes),
                                                min_seconds_, [&](int) { launch(); }),
                         .byte_count = static_cast<double>(count * token_bytes)});
    };
    time("add and norm", token_count, 11 * normed.width(), [&] {
      device_.AddNorm({.bits = kWireBfloatBits, .width = shape_.hidden, .data = x.GetAddress(0)},
                      token_count, residual, norm, normed);
    });
    time("head rotation", token_count, 3 * attended.width(),
         [&] { device_.RotateQuantize(x, token_count, cross_heads, attended); });
    time("FFN rotation", token_count, 3 * gated.width(),
         [&] { device_.RotateQuantize(x, token_count, ffn, gated); });
    if (token_count <= kMaxDecodeBatch) {
      time("top-p sampling", token_count, int64_t{4} * shape_.vocab,
           [&] { device_.Sample(logits, draws, state, results); });
    }
    return StatusOf(device_);
  }

  // Each of `sequence_count` sequences computes its last `query_count` tokens.
  absl::Status TimeAttention(int sequence_count, int query_count, int context_length) {
    CheckOperands operands(device_);
    const int token_count = sequence_count * query_count, page_count = PagesFor(context_length),
              d = shape_.head_dim;
    const Heads heads = {.kv_heads = shape_.slices * shape_.slice_kv_heads,
                         .group = shape_.group,
                         .head_dim = d,
                         .score_scale = 1 / std::sqrt(static_cast<float>(d)),
                         .rotation = operands.Copy(hadamards_.head.view())};
    KvCache cache = shape_.Cache(scheme_, shape_.slices);
    const int64_t layer_bytes = cache.head_bytes() * heads.kv_heads,
                  kv_bytes = layer_bytes * page_count * sequence_count;
    const int layer_count = GetCopyCount(device_, kv_bytes * query_count);
    cache.page_bytes = layer_count * layer_bytes;
    std::byte* const first_layer = operands.arena().Zeros<std::byte>(layer_count * kv_bytes);
    const int32_t* pages = operands.Copy(ConsecutivePages(0, page_count * sequence_count));
    const float* frequencies = operands.Copy(operands.MakeNormal(d / 2));
    const int max_rows = std::max(token_count, context_length);
    auto* storage = operands.arena().Zeros<std::byte>(device_.GetBatchBytes(max_rows, heads));
    auto* angles = operands.arena().Zeros<float>(int64_t{max_rows} * d);
    const FloatTensor qkv(operands.MakeRandomBytes(2 * heads.QkvAt(max_rows, 0, 0), kSmallPairs),
                          DataType::kFloat16);
    const FloatTensor out(operands.arena().Zeros<uint16_t>(heads.OutputAt(token_count, 0, 0)),
                          DataType::kBfloat16);
    RETURN_IF_ERROR(operands.arena().status());

    Batch batch;
    const auto prepare = [&](std::span<const TokenRun> runs) {
      batch = device_.PrepareBatch(runs, runs.back().first_row + runs.back().count, heads, storage);
      device_.ComputeRopeAngles(batch, d, frequencies, d / 2, angles);
      batch.pages = pages;
      batch.angles = angles;
    };
    const auto append = [&](int layer) {
      cache.data = first_layer + layer * layer_bytes;
      device_.AppendKv(batch, heads, nullptr, qkv, cache);
    };
    // AppendKv overwrites its input.
    const auto append_new_values = [&](int layer) {
      device_.FillRandom(uint64_t{1} << 40, kSmallPairs, heads.QkvAt(batch.rows, 0, 0) / 2,
                         static_cast<uint32_t*>(qkv.data));
      append(layer);
    };
    std::vector<TokenRun> runs;
    for (int i = 0; i < sequence_count; ++i) {
      prepare({{{.count = context_length, .page_table = i * page_count}}});
      for (int layer = 0; layer < layer_count; ++layer) append_new_values(layer);
      runs.push_back({.first_row = i * query_count,
                      .count = query_count,
                      .position = context_length - query_count,
                      .page_table = i * page_count});
    }
    prepare(runs);
    append_new_values(0);
    const double attention_seconds =
        TimeInGraph(device_, layer_count, min_seconds_, [&](int layer) {
          cache.data = first_layer + layer * layer_bytes;
          device_.Attend(batch, heads, qkv, cache, out);
        });
    timings.push_back(
        {.operation = query_count == 1
                          ? absl::StrFormat("decode attention, context %d", context_length)
                          : "prefill attention",
         .token_count = token_count,
         .seconds = attention_seconds,
         .byte_count = static_cast<double>(kv_bytes),
         .operation_count =
             4.0 * heads.OutputAt(token_count, 0, 0) * (context_length - (query_count - 1) / 2.0)});
    timings.push_back({.operation = "RoPE and KV append",
                       .token_count = token_count,
                       .seconds = TimeInGraph(device_, layer_count, min_seconds_, append),
                       .byte_count = 3.0 * heads.QkvAt(token_count, 0, 0)});
    return StatusOf(device_);
  }

  std::vector<KernelTiming> timings;

 private:
  CudaDevice& device_;
  const Shape& shape_;
  const Scheme& scheme_;
  Hadamards hadamards_;
  double min_seconds_;
};

}  // namespace

const GpuQuery& GetGpus() {
  static const GpuQuery query = QueryGpus();
  return query;
}

absl::StatusOr<double> MeasureCopyBandwidth(CudaDevice& device, double min_seconds) {
  const int64_t bytes = int64_t{device.gpu().sm_count} << 22;
  CheckOperands operands(device);
  std::byte* source = operands.MakeRandomBytes(2 * bytes, ~0U);
  RETURN_IF_ERROR(operands.arena().status());
  const double seconds = TimeInGraph(device, 1, min_seconds, [&](int) {
    device.Check(cudaMemcpyAsync(source + bytes, source, bytes, cudaMemcpyDeviceToDevice,
                                 device.gpu().stream),
                 "copying");
  });
  RETURN_IF_ERROR(StatusOf(device));
  return 2.0 * bytes / seconds;
}

absl::StatusOr<double> MeasureCublasInt8Rate(CudaDevice& device, double min_seconds) {
  using GemmEx = cublasStatus_t (*)(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int,
                                    int, const void*, const void*, cudaDataType, int, const void*,
                                    cudaDataType, int, const void*, void*, cudaDataType, int,
                                    cublasComputeType_t, cublasGemmAlgo_t);
  ASSIGN_OR_RETURN(const SharedLibrary library, SharedLibrary::Open(QUAROT_CUBLAS, "libcublas"));
  decltype(&cublasCreate_v2) create = nullptr;
  decltype(&cublasDestroy_v2) destroy = nullptr;
  decltype(&cublasSetStream_v2) set_stream = nullptr;
  GemmEx gemm = nullptr;
  RETURN_IF_ERROR(library.Find("cublasCreate_v2", create));
  RETURN_IF_ERROR(library.Find("cublasDestroy_v2", destroy));
  RETURN_IF_ERROR(library.Find("cublasSetStream_v2", set_stream));
  RETURN_IF_ERROR(library.Find("cublasGemmEx", gemm));

  const int n = 64 * device.gpu().sm_count;  // whole waves of tiles
  CheckOperands operands(device);
  const Activations x =
      operands.MakeRandomActivations({.bits = 8, .integer = true, .depth = n}, 2 * n);
  auto* out = operands.arena().Zeros<int32_t>(int64_t{n} * n);
  RETURN_IF_ERROR(operands.arena().status());
  cublasHandle_t handle = nullptr;
  cublasStatus_t status = create(&handle);
  if (status != CUBLAS_STATUS_SUCCESS)
    return absl::InternalError(absl::StrFormat("cublasCreate gave status %d", status));
  const absl::Cleanup destroy_handle = [&] { destroy(handle); };
  status = set_stream(handle, device.gpu().stream);
  const int32_t one = 1, zero = 0;
  const auto stride = static_cast<int>(x.row_bytes());
  const double seconds = TimeInGraph(device, 1, min_seconds, [&](int) {
    if (status != CUBLAS_STATUS_SUCCESS) return;
    status = gemm(handle, CUBLAS_OP_T, CUBLAS_OP_N, n, n, n, &one, x.data, CUDA_R_8I, stride,
                  x.From(n).data, CUDA_R_8I, stride, &zero, out, CUDA_R_32I, n, CUBLAS_COMPUTE_32I,
                  CUBLAS_GEMM_DEFAULT);
  });
  if (status != CUBLAS_STATUS_SUCCESS)
    return absl::InternalError(absl::StrFormat("cublasGemmEx gave status %d", status));
  RETURN_IF_ERROR(StatusOf(device));
  return 2.0 * n * n * n / seconds;
}

absl::StatusOr<std::vector<KernelTiming>> TimeKernels(CudaDevice& device, const Shape& shape,
                                                      const Scheme& scheme,
                                                      std::span<const int> token_counts,
                                                      int context_length, double min_seconds) {
  LayerBenchmark benchmark(device, shape, scheme, min_seconds);
  for (Linear linear : kLinears) {
    Matrix w = shape.Dimensions(linear, shape.slices).At(scheme.weight_bits, scheme.group_size);
    w.fused_swiglu = linear == kGateUp;
    RETURN_IF_ERROR(benchmark.TimeGemm(kLinearNames[linear], w, token_counts));
  }
  for (const int token_count : token_counts) {
    RETURN_IF_ERROR(benchmark.TimeFusedKernels(token_count));
    RETURN_IF_ERROR(token_count <= kMaxDecodeBatch
                        ? benchmark.TimeAttention(token_count, 1, context_length)
                        : benchmark.TimeAttention(1, token_count, token_count));
  }
  std::ranges::stable_sort(benchmark.timings, {}, &KernelTiming::token_count);
  return std::move(benchmark.timings);
}

}  // namespace quarot

#endif
