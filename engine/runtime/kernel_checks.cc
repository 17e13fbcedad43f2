#include "engine/runtime/kernel_checks.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>

#include "engine/runtime/check_operands.h"
#include "engine/runtime/pages.h"
#include "kernels/reference/reference_device.h"

namespace quarot {
namespace {

using Floats = std::vector<float>;

double ComputeRelativeError(const Floats& actual, const Floats& expected) {
  double error = 0, norm = 0;
  for (const auto [a, e] : std::views::zip(actual, expected)) {
    error += std::pow(a - e, 2);
    norm += std::pow(e, 2);
  }
  return std::sqrt(error / norm);
}

KernelCheck CompareExactly(std::string name, const Floats& actual, const Floats& expected) {
  const auto differs = [](const auto& pair) { return std::get<0>(pair) != std::get<1>(pair); };
  return {.name = std::move(name),
          .metric = "differing values",
          .error = static_cast<double>(
              std::ranges::count_if(std::views::zip(actual, expected), differs))};
}

KernelCheck CompareClosely(std::string name, const Floats& actual, const Floats& expected,
                           double limit) {
  return {.name = std::move(name),
          .metric = "relative error",
          .error = ComputeRelativeError(actual, expected),
          .limit = limit};
}

// run(operands, bits, integer) returns dequantized activations.
template <typename Run>
KernelCheck CompareQuantized(std::string name, Device& device, int bits, bool integer, Run run) {
  const std::unique_ptr<Device> reference = MakeReferenceDevice();
  const Floats actual = run(CheckOperands(device), bits, integer);
  const Floats exact = run(CheckOperands(*reference), kFloatBits, false);
  if (bits == kFloatBits) return CompareClosely(std::move(name), actual, exact, 1e-5);
  const Floats quantized = run(CheckOperands(*reference), bits, integer);
  // At 8 bits a GPU has one scale for all of a token's segments.
  return {.name = std::move(name),
          .metric = "error over the reference's",
          .error = ComputeRelativeError(actual, exact) / ComputeRelativeError(quantized, exact),
          .limit = bits == 8 ? 1.5 : 1.1};
}

}  // namespace

KernelCheck CheckGemm(Device& device, Matrix w, int gate_rows, int input_bits, int token_count,
                      DataType output_type) {
  const bool integer = input_bits != kFloatBits && w.bits != kFloatBits;
  bool fused = false;
  const auto run = [&](CheckOperands operands) {
    const Matrix placed = operands.arena().PrepareWeight(
        [&] { return operands.MakeRandomMatrix(w); }, {.activation_bits = input_bits}, gate_rows);
    fused = fused || placed.fused_swiglu;
    const int64_t count = int64_t{token_count} * w.rows / (placed.fused_swiglu ? 2 : 1);
    const FloatTensor out = operands.CopyTensor(Floats(count, 1), integer, output_type);
    const Activations x = operands.MakeRandomActivations(
        {.bits = input_bits, .integer = integer, .depth = w.depth, .segments = w.segments},
        token_count);
    operands.device().Linear(x, token_count, placed, out);
    return std::pair(operands.ReadTensor(out, count), out.type);
  };
  const auto [actual, type] = run(CheckOperands(device));
  Floats expected = run(CheckOperands(*MakeReferenceDevice())).first;
  std::string name = absl::StrFormat("GEMM w%d%sa%d, %d x %d x %d", w.bits,
                                     w.group == 0 ? "" : absl::StrFormat("g%d", w.group),
                                     input_bits, token_count, w.rows, w.segments * w.depth);
  if (!integer) return CompareClosely(name, actual, expected, 1e-5);
  if (!fused) {
    for (float& value : expected) value = RoundToType(value, type);
    return CompareExactly(name, actual, expected);
  }
  Floats gated(actual.size());
  for (size_t i = 0; i < gated.size(); ++i) {
    const float* gate = &expected[i / gate_rows * 2 * gate_rows + i % gate_rows];
    gated[i] = *gate / (1 + std::exp(-*gate)) * gate[gate_rows];
  }
  return CompareClosely(name + " with SwiGLU", actual, gated, 0x1p-8);
}

KernelCheck CheckEmbedding(Device& device, int bits, int width) {
  const auto run = [&](CheckOperands operands) {
    const Matrix table = operands.MakeRandomMatrix({.bits = bits, .rows = 32, .depth = width});
    auto* rows = operands.arena().Zeros<float>(3 * width);
    auto* gathered = operands.arena().Zeros<float>(3 * width);
    operands.device().Embed(table, operands.Copy<int32_t>({31, 0, -2}),
                            operands.Copy<int32_t>({5, 17}), 3, rows);
    operands.device().Gather(reinterpret_cast<std::byte*>(rows), 4 * width,
                             operands.Copy<int32_t>({2, 0, 1}), 3,
                             reinterpret_cast<std::byte*>(gathered));
    return operands.Read(gathered, 3 * width);
  };
  return CompareExactly(absl::StrFormat("embedding w%d, width %d", bits, width),
                        run(CheckOperands(device)), run(CheckOperands(*MakeReferenceDevice())));
}

KernelCheck CheckAddNorm(Device& device, int width, const Rotation& basis, int rank_count,
                         int wire_bits, int bits, bool integer) {
  // The reference's rotation takes time quadratic in the width.
  const int token_count = std::max(1, 2048 / width);
  const int64_t count = int64_t{token_count} * width;
  std::vector<Floats> residuals;
  const auto run = [&](CheckOperands operands, int output_bits, bool integer_output) {
    const FloatTensor sums =
        operands.CopyTensor(operands.MakeNormal(rank_count * count), integer, DataType::kBfloat16);
    Partials partials = {.bits = 8 * static_cast<int>(sums.value_bytes()),
                         .width = width,
                         .ranks = rank_count,
                         .data = sums.GetAddress(0)};
    if (rank_count > 1) {
      partials.bits = wire_bits;
      partials.rank_bytes = token_count * partials.row_bytes();
      partials.data = operands.arena().Zeros<std::byte>(rank_count * partials.rank_bytes);
      operands.device().PackPartials(sums, rank_count * token_count, partials);
    }
    float* residual = operands.Copy(operands.MakeNormal(count));
    const Norm norm = {.width = width,
                       .epsilon = 1e-2F,
                       .gain = operands.Copy(operands.MakeNormal(width)),
                       .basis = operands.Copy(basis)};
    const Activations out = operands.AllocateActivations(
        {.bits = output_bits, .integer = integer_output, .depth = width}, token_count);
    operands.device().AddNorm(partials, token_count, residual, norm, out);
    if (integer_output && output_bits == 4) {
      auto* wire = operands.arena().Zeros<std::byte>(token_count * out.nibble_row_bytes());
      operands.device().PackNibbles(out, token_count, wire);
      operands.device().FillRandom(0, ~0U, token_count * out.row_bytes() / 4,
                                   reinterpret_cast<uint32_t*>(out.data));
      operands.device().UnpackNibbles(wire, token_count, out);
    }
    residuals.push_back(operands.Read(residual, count));
    return operands.Dequantize(out, token_count);
  };
  const std::string name =
      absl::StrFormat("add and norm a%d, width %d%s", bits, width,
                      rank_count > 1 ? absl::StrFormat(", %d-bit wire", wire_bits) : "");
  const KernelCheck output = CompareQuantized(name, device, bits, integer, run);
  const KernelCheck residual = CompareExactly(name + ", residual", residuals[0], residuals[1]);
  return residual.passed() ? output : residual;
}

KernelCheck CheckRotateQuantize(Device& device, const Rotation& rotation, int width,
                                int segment_count, int bits, bool integer) {
  const int token_count = std::max(1, 4096 / (width * segment_count));
  const auto run = [&](CheckOperands operands, int output_bits, bool integer_output) {
    const FloatTensor x =
        operands.CopyTensor(operands.MakeNormal(int64_t{token_count} * segment_count * width),
                            integer, DataType::kBfloat16);
    const Activations out = operands.AllocateActivations(
        {.bits = output_bits, .integer = integer_output, .depth = width, .segments = segment_count},
        token_count);
    operands.device().RotateQuantize(x, token_count, operands.Copy(rotation), out);
    return operands.Dequantize(out, token_count);
  };
  return CompareQuantized(absl::StrFormat("rotation a%d, %d x %d, order %d, stride %d", bits,
                                          segment_count, width, rotation.order, rotation.stride),
                          device, bits, integer, run);
}

KernelCheck CheckAttention(Device& device, Heads heads, KvCache cache, bool integer,
                           int context_length, int query_count) {
  const int first_query = context_length - query_count, d = heads.head_dim;
  cache.page_bytes = heads.kv_heads * cache.head_bytes();
  const auto run = [&](CheckOperands operands, int chunk_size) {
    Device& own = operands.device();
    Heads own_heads = heads;
    own_heads.rotation = operands.Copy(heads.rotation);
    std::vector<int32_t> table = ConsecutivePages(0, PagesFor(context_length));
    std::ranges::reverse(table);
    const int32_t* pages = operands.Copy(table);
    // The pages have been used before.
    cache.data = operands.Copy(std::vector(table.size() * cache.page_bytes, std::byte{0x5b}));
    const float* frequencies = operands.Copy(operands.MakeNormal(d / 2));
    const float* key_mean = operands.Copy(operands.MakeNormal(heads.kv_heads * d));
    const FloatTensor qkv = operands.CopyTensor(
        operands.MakeNormal(heads.QkvAt(context_length, 0, 0)), integer, DataType::kFloat16);
    const FloatTensor out = operands.CopyTensor(Floats(heads.OutputAt(query_count, 0, 0)), integer,
                                                DataType::kBfloat16);
    auto* storage = operands.arena().Zeros<std::byte>(own.GetBatchBytes(context_length, heads));
    auto* angles = operands.arena().Zeros<float>(int64_t{context_length} * d);
    for (TokenRun chunk; chunk.position < context_length; chunk.position += chunk.count) {
      chunk.count = chunk.position < first_query
                        ? first_query
                        : std::min(chunk_size, context_length - chunk.position);
      Batch batch = own.PrepareBatch({&chunk, 1}, chunk.count, heads, storage);
      own.ComputeRopeAngles(batch, d, frequencies, d / 2, angles);
      batch.pages = pages;
      batch.angles = angles;
      const FloatTensor rows(qkv.GetAddress(heads.QkvAt(chunk.position, 0, 0)), qkv.type);
      own.AppendKv(batch, own_heads, key_mean, rows, cache);
      if (chunk.position < first_query) continue;
      own.Attend(batch, own_heads, rows, cache,
                 {out.GetAddress(heads.OutputAt(chunk.position - first_query, 0, 0)), out.type});
    }
    return operands.ReadTensor(out, heads.OutputAt(query_count, 0, 0));
  };
  const std::string name = absl::StrFormat("attention k%dv%d, head size %d, group %d",
                                           cache.key_bits, cache.value_bits, d, heads.group);
  const Floats prefill = run(CheckOperands(device), query_count);
  KernelCheck decode =
      CompareExactly(name + ", decode against prefill", run(CheckOperands(device), 6), prefill);
  if (!decode.passed()) return decode;
  // Queries may be rounded to 8 bits, and a rare code of the cache to the other side of a tie.
  const bool all_float = !integer && cache.key_bits == kFloatBits && cache.value_bits == kFloatBits;
  return CompareClosely(name, prefill, run(CheckOperands(*MakeReferenceDevice()), query_count),
                        all_float ? 1e-3 : 0.025);
}

KernelCheck CheckSampling(Device& device, int vocab_size) {
  const int width = RoundUp(vocab_size, kTileRows);
  const std::vector<Draw> draws = {
      {.alternatives = 3},
      {.slot = 1, .temperature = 1, .uniform = 0.37},
      {.slot = 2, .temperature = 0.7F, .top_k = 40, .uniform = 0.81},
      {.slot = 3, .temperature = 1, .min_p = 0.01F, .top_p = 0.6F, .uniform = 0.55}};
  const auto row_count = static_cast<int>(draws.size());
  const auto run = [&](CheckOperands operands) {
    const LogitRows logits = {.data = operands.Copy(operands.MakeNormal(row_count * width)),
                              .rows = row_count,
                              .width = width,
                              .part = width,
                              .vocab = vocab_size};
    const SamplerState state = {.sampled_vocab = vocab_size,
                                .last_tokens = operands.arena().Zeros<int32_t>(row_count),
                                .scratch = operands.arena().Zeros<float>(row_count * width)};
    auto* results = operands.arena().Zeros<DrawResult>(row_count);
    operands.device().Sample(logits, operands.Copy(draws), state, results);
    Floats tokens;
    for (const DrawResult& result : operands.Read(results, row_count)) {
      tokens.push_back(static_cast<float>(result.chosen.token));
      tokens.push_back(static_cast<float>(result.alternatives > 0 ? result.top[2].token : 0));
    }
    return tokens;
  };
  return CompareExactly(absl::StrFormat("sampling, %d tokens", vocab_size),
                        run(CheckOperands(device)), run(CheckOperands(*MakeReferenceDevice())));
}

}  // namespace quarot
