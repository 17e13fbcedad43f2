#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "engine/checkpoint/checkpoint.h"
#include "engine/model/source_model.h"
#include "engine/runtime/hardware.h"

namespace quarot {

enum class Method { kAuto, kRtn, kGptq };

struct QuantizeOptions {
  Scheme scheme;
  Method method = Method::kAuto;  // GPTQ below 6 bits, and for a fit
  int slices = 0;                 // 0 for the default
  int threads = 1;

  // For GPTQ. Without a dataset the model writes the text, from ids below `sampled_vocab`.
  int calibration_tokens = 0;  // 0 for an amount that suits the model's width
  std::vector<int32_t> dataset;
  std::optional<int32_t> bos;
  int sampled_vocab = 0;  // 0 for all

  Hardware hardware;  // for one rank

  // If set, judges the finished checkpoint.
  std::function<absl::StatusOr<MeasuredQuality>(const Checkpoint&)> measure;
  double max_kl = kDefaultMaxKl;

  bool UsesGptq() const;
};

// The manifest that Quantize would write.
absl::StatusOr<Manifest> PlanCheckpoint(const SourceModel& source, const QuantizeOptions& options);

// Writes a checkpoint one layer at a time. `out` appears only once it is whole, and must not exist
// before. After a kill or a full disk, the same call carries on and gives the same files.
absl::Status Quantize(const SourceModel& source, const QuantizeOptions& options, const Path& out);

}  // namespace quarot
