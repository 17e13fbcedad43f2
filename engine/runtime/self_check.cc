#include "engine/runtime/self_check.h"

#include <cmath>

#include "engine/checkpoint/hadamard.h"
#include "engine/runtime/device_arena.h"

namespace quarot {

std::vector<int> ListWeightWidths(const Scheme& scheme, bool is_table) {
  if (scheme.fit_bytes > 0) return {std::begin(kWeightWidths), std::end(kWeightWidths)};
  return {is_table ? scheme.table_bits() : scheme.weight_bits};
}

std::vector<KernelCheck> RunKernelChecks(Device& device, const Shape& shape, const Scheme& scheme,
                                         int wire_bits) {
  constexpr int kTokenCount = 3, kRowCount = 2 * kTileRows;
  const bool integer = scheme.HasIntegerLinears();
  std::vector<KernelCheck> checks;
  for (int bits : ListWeightWidths(scheme, false)) {
    for (Linear linear : kLinears) {
      Matrix w = shape.Dimensions(linear, shape.slices).At(bits, scheme.group_size);
      w.rows = kRowCount;
      checks.push_back(CheckGemm(device, w, linear == kGateUp ? kTileRows : 0,
                                 scheme.InputBits(linear), kTokenCount,
                                 linear == kQkv ? DataType::kFloat16 : DataType::kBfloat16));
    }
  }
  for (int bits : ListWeightWidths(scheme, true)) {
    checks.push_back(CheckEmbedding(device, bits, shape.hidden));
    checks.push_back(CheckGemm(device, {.bits = bits, .rows = kRowCount, .depth = shape.hidden}, 0,
                               integer ? 8 : kFloatBits, kTokenCount, DataType::kFloat32));
  }

  const Hadamards hadamards(shape);
  const auto get_view = [&](const Hadamard& hadamard) {
    return scheme.rotated ? hadamard.view() : Rotation();
  };
  checks.push_back(CheckAddNorm(device, shape.hidden, get_view(hadamards.residual),
                                wire_bits == 0 ? 1 : 2, wire_bits, scheme.activation_bits,
                                integer));
  for (Linear linear : {kOutput, kDown}) {
    checks.push_back(CheckRotateQuantize(
        device, get_view(linear == kOutput ? hadamards.cross_heads : hadamards.ffn),
        shape.Dimensions(linear, 1).depth, std::min(shape.slices, 2), scheme.InputBits(linear),
        integer));
  }
  const Heads heads = {.kv_heads = 1,
                       .group = shape.group,
                       .head_dim = shape.head_dim,
                       .score_scale = 1 / std::sqrt(static_cast<float>(shape.head_dim)),
                       .rotation = get_view(hadamards.head)};
  // The queries cross from a context that one CTA takes to one that several share.
  checks.push_back(CheckAttention(device, heads, shape.Cache(scheme, 1), integer, 520, 18));
  checks.push_back(CheckSampling(device, std::min(shape.vocab, 8192)));
  return checks;
}

absl::Status CheckAgainstReference(Device& device, const Shape& shape, const Scheme& scheme,
                                   int wire_bits) {
  const std::vector<KernelCheck> checks = RunKernelChecks(device, shape, scheme, wire_bits);
  RETURN_IF_ERROR(StatusOf(device));
  for (const KernelCheck& check : checks) {
    if (check.passed()) continue;
    return absl::InternalError(
        absl::StrFormat("%s fails its start-up check: %s: %s %.3g exceeds %.3g; use --device cpu, "
                        "and report this with the output of `quarot doctor`",
                        device.name(), check.name, check.metric, check.error, check.limit));
  }
  return absl::OkStatus();
}

}  // namespace quarot
