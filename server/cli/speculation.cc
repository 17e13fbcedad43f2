#include "server/cli/speculation.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "engine/base/log.h"

namespace quarot {
namespace {

// A step reads all the weights, whatever its size. That takes a CPU about as long as multiplying
// them with this many tokens.
constexpr double kCpuStepOverhead = 3.5;

// These come from an H100's data sheet, and are not measured. A step is memory-bound up to about
// 120 tokens, so a draft is nearly free within the GEMM's first tile of 128, and never pays beyond.
constexpr double kGpuStepOverhead = 256;
constexpr int kGpuTokenTile = 128;
constexpr double kGpuBytesPerSecond = 3e12;

// From a step's result to the next step's first kernel. A small model's step takes about as long.
constexpr double kGpuStallSeconds = 1e-3;

SpeculationOptions MakeGpuCostModel(int64_t rank_weight_bytes) {
  const double step_seconds =
      std::max(static_cast<double>(rank_weight_bytes) / kGpuBytesPerSecond, kGpuStallSeconds);
  return {.step_overhead = kGpuStepOverhead,
          .stall_cost = kGpuStepOverhead * kGpuStallSeconds / step_seconds,
          .max_step_tokens = kGpuTokenTile};
}

}  // namespace

bool NamesDraftModel(const std::string& choice) {
  return !absl::EqualsIgnoreCase(choice, "auto") && !absl::EqualsIgnoreCase(choice, "off");
}

absl::StatusOr<SpeculationOptions> ChooseSpeculation(const std::string& choice,
                                                     const ModelFlags& flags,
                                                     PreparedModel& model) {
  if (absl::EqualsIgnoreCase(choice, "off")) return SpeculationOptions{};
  const bool gpu = model.replica.gpus > 0;
  SpeculationOptions options = gpu ? MakeGpuCostModel(model.weight_bytes / model.replica.ranks)
                                   : SpeculationOptions{.step_overhead = kCpuStepOverhead};
  if (!NamesDraftModel(choice)) return options;

  ASSIGN_OR_RETURN(
      const PreparedModel draft,
      PrepareModel(choice, {.threads = flags.threads, .device = gpu ? "cuda" : "cpu"}, "auto"));
  if (draft.config.vocab != model.config.vocab) {
    return Invalid("%s cannot draft for %s: it has %d tokens in its vocabulary, not %d", draft.name,
                   model.name, draft.config.vocab, model.config.vocab);
  }
  if (draft.config.context < model.config.context) {
    spdlog::warn("The context is at most that of the draft model, {} tokens", draft.config.context);
    model.config.context = draft.config.context;
  }
  // Every rank holds a whole copy.
  const int64_t ranks = model.replica.ranks;
  options.draft_share =
      static_cast<double>(ranks * draft.weight_bytes) / static_cast<double>(model.weight_bytes);
  model.replica.draft_checkpoint = draft.folder;
  const int64_t own_page = model.page_bytes, weights = ranks * draft.weight_bytes;
  const int64_t both_pages = model.page_bytes += ranks * draft.page_bytes;
  model.room_for_pages = [=, alone = model.room_for_pages](
                             const ReplicaOptions& replica,
                             int64_t least_pages) -> absl::StatusOr<int64_t> {
    ASSIGN_OR_RETURN(const int64_t pages,
                     alone(replica, CeilDiv(least_pages * both_pages + weights, own_page)));
    return std::max<int64_t>(0, pages * own_page - weights) / both_pages;
  };
  spdlog::info("{} drafts, as {}", draft.name, draft.scheme);
  return options;
}

}  // namespace quarot
