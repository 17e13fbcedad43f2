#include "engine/plan/plan.h"

#include <algorithm>
#include <functional>

#include "engine/quantize/key_bias.h"
#include "engine/runtime/pages.h"

namespace quarot {
namespace {

constexpr int64_t kDriverPercent = 3;

// A guess at llama.cpp's buffers on each device.
constexpr int64_t kGgmlReserve = int64_t{1} << 30;

// Below this gain in size, mixed widths are not worth measuring every linear for.
constexpr double kLeastFitGain = 1.03;

int64_t Pages(const Planner& planner) {
  return int64_t{PagesFor(planner.context)} * planner.concurrency;
}

std::span<const Hardware> UsableCounts(const Planner& planner) {
  const auto slices = static_cast<size_t>(planner.shape.slices);
  return std::span(planner.machine).first(std::min(planner.machine.size(), slices));
}

Footprint FootprintOn(const Planner& planner, const Hardware& hardware, const Scheme& scheme) {
  return hardware.FootprintOf(
      planner.config, planner.shape, scheme,
      {.slots = planner.concurrency, .max_step_tokens = hardware.usual_step_tokens()});
}

}  // namespace

PlanOption Planner::Weigh(const Scheme& scheme) const {
  const int64_t pages = Pages(*this);
  const auto spare = [&](const Hardware& hardware) {
    return hardware.memory - FootprintOn(*this, hardware, scheme).With(pages);
  };
  PlanOption option{scheme};
  const std::span<const Hardware> counts = UsableCounts(*this);
  for (const Hardware& hardware : counts) {
    if (spare(hardware) >= 0) option.rank_counts.push_back(hardware.ranks);
  }
  const Hardware& chosen = option.fits() ? counts[option.rank_counts[0] - 1]
                                         : *std::ranges::max_element(counts, {}, spare);
  const Footprint footprint = FootprintOn(*this, chosen, scheme);
  option.ranks = chosen.ranks;
  option.weight_bytes = shape.WeightBytes(scheme, config.tied);
  option.kv_bytes = pages * shape.Cache(scheme, shape.slices).page_bytes;
  option.memory_bytes = footprint.With(pages);
  option.kv_tokens = footprint.PagesWithin(chosen.memory) * kPageTokens;
  // A step reads its part of the head, and next to nothing of the embedding.
  const int64_t embedding = shape.WeightBytes(scheme, false) - shape.WeightBytes(scheme, true);
  option.step_bytes = shape.WeightBytes(scheme, false, chosen.ranks) - embedding;
  return option;
}

GgmlOption Planner::Weigh(const GgmlMix& mix) const {
  GgmlOption option{mix.Bytes(config), int64_t{4} * config.layers * config.kv_heads *
                                           config.head_dim * context * concurrency};
  int64_t room = 0;
  // Each count's memory is that of the GPU that it adds.
  for (const Hardware& hardware : machine) {
    room += std::max<int64_t>(0, hardware.memory - (hardware.gpus > 0 ? kGgmlReserve : 0));
  }
  option.fits = option.weight_bytes + option.kv_bytes <= room;
  return option;
}

const PlanOption* Planner::Recommend(std::span<const PlanOption> options) const {
  const auto found = std::ranges::find_if(options, [&](const PlanOption& option) {
    return option.fits() && (options.size() == 1 || !RisksKeyBias(config, option.scheme));
  });
  return found == options.end() ? nullptr : &*found;
}

std::optional<FitOption> Planner::Fill(const Scheme& scheme) const {
  Scheme widest = scheme;
  widest.weight_bits = 8;
  const auto most = static_cast<double>(shape.WeightBytes(widest, config.tied));
  const auto plain = static_cast<double>(shape.WeightBytes(scheme, config.tied));
  std::optional<FitOption> best;
  for (const Hardware& hardware : UsableCounts(*this)) {
    // The fullest rank keeps its share of the weights as they grow.
    const Footprint footprint = FootprintOn(*this, hardware, scheme);
    const int64_t spare = hardware.memory - footprint.With(Pages(*this));
    const double growth = 1 + static_cast<double>(spare) / static_cast<double>(footprint.weights);
    const double bytes = std::min(growth * plain, most);
    if (bytes < kLeastFitGain * plain) continue;
    const FitOption option{static_cast<int64_t>(bytes), hardware.ranks};
    if (!best || option.bytes > best->bytes) best = option;
  }
  return best;
}

std::vector<Hardware> MachineOfGpus(std::vector<int64_t> sizes) {
  std::ranges::sort(sizes, std::greater());
  std::vector<Hardware> machine;
  for (const int64_t size : sizes) {
    const int count = static_cast<int>(machine.size()) + 1;
    machine.push_back({count, count, size / 100 * (100 - kDriverPercent)});
  }
  return machine;
}

}  // namespace quarot
