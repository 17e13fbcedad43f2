#include "engine/runtime/hardware.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "engine/base/host.h"
#include "engine/runtime/rank_weights.h"
#include "kernels/repacked_layout.h"

namespace quarot {
namespace {

// For the kernels' code, graphs and rounded-up allocations.
constexpr int64_t kGpuReserve = int64_t{1} << 30;

// On NVSwitch hosts, NCCL's all-to-all allocates about 384 MiB for each peer (NVIDIA/nccl issue
// 1685). The base is an allowance for its kernels and rings.
constexpr int64_t kNcclBaseBytes = int64_t{640} << 20;
constexpr int64_t kNcclPeerBytes = int64_t{384} << 20;

// The program with its libraries, and the tokenizer's share for each token. Both were measured.
constexpr int64_t kProgramBytes = 30'000'000;
constexpr int64_t kTokenizerBytes = 150;

// A GPU repacks weights for its integer GEMMs. That adds padding and finer group scales, and makes
// a tied LM head a second copy.
int64_t CountGpuWeightBytes(const ModelConfig& config, const Shape& shape, const Scheme& scheme,
                            int ranks) {
  int64_t bytes = shape.WeightBytes(scheme, config.tied, ranks);
  if (!scheme.HasIntegerLinears()) return bytes;
  if (config.tied) bytes += shape.Table().At(scheme.table_bits(), 0).bytes() / ranks;
  for (Linear linear : kLinears) {
    const Matrix w = shape.Dimensions(linear, shape.SlicesOf(0, ranks).count)
                         .At(scheme.weight_bits, scheme.group_size);
    bytes += shape.layers * (GetRepackedBytes(w) - w.bytes());
  }
  return bytes;
}

Footprint OnGpu(const ModelConfig& config, const Shape& shape, const Scheme& scheme,
                const ReplicaOptions& replica, int ranks) {
  const int slices = shape.SlicesOf(0, ranks).count;
  const int64_t row_floats = 5 * shape.hidden + 2 * shape.Dimensions(kQkv, slices).rows +
                             2 * shape.Dimensions(kGateUp, slices).rows +
                             config.context / kPageTokens;
  const int64_t sampler_floats = int64_t{5} * std::max(replica.slots, 64) * shape.vocab;
  return {CountGpuWeightBytes(config, shape, scheme, ranks),
          4 * (replica.max_step_tokens * row_floats + sampler_floats) + kGpuReserve +
              (ranks > 1 ? kNcclBaseBytes + (ranks - 1) * kNcclPeerBytes : 0),
          shape.Cache(scheme, slices).page_bytes};
}

// Only what a full step writes to takes memory here: the residual, the sums, attention's output,
// the widest output and input of a linear, and the logits.
Footprint OnCpu(const ModelConfig& config, const Shape& shape, const Scheme& scheme,
                const ReplicaOptions& replica, int ranks, int replicas) {
  const int64_t ffn = int64_t{shape.slices} * shape.slice_ffn;
  const int64_t row_bytes = 4 * (int64_t{3} * shape.hidden + 2 * ffn) + ffn;
  const int64_t step_bytes =
      replica.max_step_tokens * row_bytes + int64_t{4} * replica.slots * shape.vocab;
  const int64_t weights = shape.WeightBytes(scheme, config.tied);
  const int64_t copies = shape.WeightBytes(scheme, config.tied, ranks) * ranks * replicas;
  return {weights,
          (weights <= kLargestCopiedModel ? copies - weights : 0) + replicas * step_bytes +
              kProgramBytes + kTokenizerBytes * config.vocab,
          replicas * shape.Cache(scheme, shape.slices).page_bytes};
}

}  // namespace

double Hardware::ShareOfWeights(const ModelConfig& config, const Shape& shape,
                                const Scheme& scheme) const {
  const int64_t bytes = gpus > 0 ? CountGpuWeightBytes(config, shape, scheme, ranks)
                                 : shape.WeightBytes(scheme, config.tied);
  return static_cast<double>(bytes) / static_cast<double>(memory);
}

Footprint Hardware::FootprintOf(const ModelConfig& config, const Shape& shape, const Scheme& scheme,
                                const ReplicaOptions& replica) const {
  return gpus > 0 ? OnGpu(config, shape, scheme, replica, ranks)
                  : OnCpu(config, shape, scheme, replica, ranks, replicas);
}

absl::StatusOr<int64_t> Hardware::RoomForPages(const ModelConfig& config, const Shape& shape,
                                               const Scheme& scheme, const ReplicaOptions& replica,
                                               int64_t least_pages) const {
  const Footprint need = FootprintOf(config, shape, scheme, replica);
  if (gpus == 0 || need.With(least_pages) <= memory) return need.PagesWithin(memory);

  std::vector<std::string> options;
  const auto offer = [&](const Scheme& other, const std::string& prefix) {
    for (int count = ranks; count <= shape.slices; ++count) {
      if (OnGpu(config, shape, other, replica, count).With(least_pages) > memory) continue;
      return options.push_back(absl::StrFormat("%s--tensor-parallel-size %d", prefix, count));
    }
  };
  offer(scheme, "");
  if (scheme.weight_bits > 4) offer({true, 4, 8, 4, 4}, "--scheme w4a8kv4 with ");
  options.emplace_back("--device cpu");
  return absl::ResourceExhaustedError(absl::StrFormat(
      "%s is %s too large for the %s free on a GPU: it needs %s for weights, %s for buffers and %s "
      "for %d tokens of KV cache; try %s",
      scheme.ToString(), FormatSize(need.With(least_pages) - memory), FormatSize(memory),
      FormatSize(need.weights), FormatSize(need.buffers), FormatSize(least_pages * need.page),
      least_pages * kPageTokens, absl::StrJoin(options, ", or ")));
}

}  // namespace quarot
