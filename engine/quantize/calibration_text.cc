#include "engine/quantize/calibration_text.h"

#include <random>

#include "engine/base/host.h"
#include "engine/base/progress.h"
#include "engine/quantize/calibration.h"
#include "engine/quantize/staging.h"
#include "engine/runtime/pages.h"
#include "engine/runtime/runner.h"

namespace quarot {
namespace {

std::vector<int32_t> SpreadWindows(const QuantizeOptions& options, int64_t windows, int window) {
  const int64_t available = std::ssize(options.dataset) / window;
  std::vector<int32_t> tokens;
  for (int64_t i = 0; i < windows; ++i) {
    const auto start = options.dataset.begin() + i * available / windows * window;
    tokens.insert(tokens.end(), start, start + window);
    if (options.bos) tokens[i * window] = *options.bos;
  }
  return tokens;
}

absl::StatusOr<std::vector<int32_t>> SampleText(const Checkpoint& checkpoint, int windows,
                                                const QuantizeOptions& options) {
  const int window = CalibrationWindow(checkpoint.config);
  const int pages = PagesFor(window);
  const std::optional<int32_t> bos = options.bos;
  const int vocab = checkpoint.config.vocab;
  const int sampled_vocab =
      options.sampled_vocab > 0 ? std::min(options.sampled_vocab, vocab) : vocab;

  // A CPU gains nothing from a batch above 32.
  const Hardware& hardware = options.hardware;
  const int most = std::min(windows, hardware.gpus > 0 ? 256 : 32);
  ReplicaOptions replica{.checkpoint = checkpoint.folder,
                         .slots = most,
                         .max_step_tokens = most,
                         .sampled_vocab = sampled_vocab,
                         .gpus = hardware.gpus};
  ASSIGN_OR_RETURN(const int64_t room,
                   hardware.RoomForPages(checkpoint.config, checkpoint.shape,
                                         checkpoint.manifest.scheme, replica, pages));
  const auto batch = static_cast<int>(std::clamp<int64_t>(room / 2 / pages, 1, most));
  replica.kv_pages = batch * pages;
  ASSIGN_OR_RETURN(const std::unique_ptr<Runner> runner,
                   Runner::Create({.replica = replica, .threads = options.threads}));

  std::vector<int32_t> text(static_cast<size_t>(windows) * window);
  const int given = std::min(window, bos ? 2 : 1);
  std::mt19937 random;
  for (size_t start = 0; start < text.size(); start += window) {
    text[start] = bos.value_or(0);
    text[start + given - 1] = static_cast<int32_t>(random() % sampled_vocab);
  }
  Progress progress("Writing calibration text", int64_t{windows} * (window - 1), "tokens");
  for (int first = 0; first < windows; first += batch) {
    const int count = std::min(batch, windows - first);
    for (int position = 0; position + 1 < window; ++position) {
      const auto token = [&](int slot) { return &text[int64_t{first + slot} * window + position]; };
      Step step;
      for (int slot = 0; slot < count; ++slot) {
        StepSequence& s =
            step.sequences.emplace_back(StepSequence{.slot = slot,
                                                     .position = position,
                                                     .tokens = {*token(slot)},
                                                     .pages = ConsecutivePages(slot * pages, pages),
                                                     .sample = position + 1 >= given});
        if (position == 0) s.binding = {.sampling = {.choice = first + slot}};
      }
      ASSIGN_OR_RETURN(const StepResult result, runner->Run(step));
      for (int slot = 0; slot < count; ++slot) {
        if (const auto& sampled = result.sequences[slot].sampled) token(slot)[1] = sampled->token;
      }
      progress.Advance(count);
    }
  }
  return text;
}

// A copy of the model that needs no calibration, as wide as fits in memory.
absl::StatusOr<Checkpoint> MakeWriter(const SourceModel& source, const QuantizeOptions& options,
                                      const Path& folder) {
  ASSIGN_OR_RETURN(const Shape shape, Shape::Of(source.config(), options.slices));
  for (int bits : {8, 6, 4}) {
    const QuantizeOptions copy{.scheme = {true, bits, 8, 8, 8},
                               .method = Method::kRtn,
                               .slices = shape.slices,
                               .threads = options.threads,
                               .hardware = options.hardware};
    if (options.hardware.ShareOfWeights(source.config(), shape, copy.scheme) > 0.75) continue;
    if (!Checkpoint::IsIn(folder)) RETURN_IF_ERROR(Quantize(source, copy, folder));
    return Checkpoint::Open(folder);
  }
  return Invalid(
      "the model cannot write its own calibration text in %s of memory; give some with --dataset",
      FormatSize(options.hardware.memory));
}

}  // namespace

absl::StatusOr<std::vector<int32_t>> CalibrationText(const SourceModel& source,
                                                     const QuantizeOptions& options,
                                                     const Manifest& manifest,
                                                     const Path& scratch) {
  const int window = CalibrationWindow(source.config());
  const int windows = manifest.calibration_tokens / window;
  if (!options.dataset.empty()) return SpreadWindows(options, windows, window);
  return Remembered<int32_t>(scratch / "tokens", [&]() -> absl::StatusOr<std::vector<int32_t>> {
    ASSIGN_OR_RETURN(const Checkpoint writer, MakeWriter(source, options, scratch / "writer"));
    ASSIGN_OR_RETURN(std::vector<int32_t> tokens, SampleText(writer, windows, options));
    std::error_code ignored;
    remove_all(writer.folder, ignored);
    return tokens;
  });
}

}  // namespace quarot
