#include "engine/tuning/kernel_selection.h"

#ifdef QUAROT_CUDA

#include <xxhash.h>

#include <set>

#include "absl/strings/numbers.h"
#include "engine/base/child_process.h"
#include "engine/base/host.h"
#include "engine/base/json.h"
#include "engine/base/log.h"
#include "engine/runtime/decoder.h"
#include "engine/runtime/gemm_selection.h"
#include "engine/runtime/hardware.h"
#include "engine/runtime/self_check.h"
#include "kernels/cuda/gpu_query.h"

namespace quarot {
namespace {

// One candidate takes milliseconds. Creating a context or a shape's operands can take seconds.
constexpr std::chrono::seconds kKernelTimeout{15};
constexpr std::chrono::seconds kSetupTimeout{180};

Json ListMissingShapes(const Json& selection, std::span<const cuda::GemmShape> shapes) {
  Json missing = Json::array();
  for (const cuda::GemmShape& shape : shapes) {
    const Json encoded = EncodeGemmShape(shape);
    const auto matches = [&](const Json& entry) { return entry.at("shape") == encoded; };
    if (std::ranges::none_of(selection.at("shapes"), matches)) missing.push_back(encoded);
  }
  return missing;
}

// Adds the child's results to `selection`. On an error, `running` is the kernel at fault, or null.
absl::Status RunTuner(const Json& shapes, int max_token_count, Json& selection, Json& running) {
  const Json job = {{"rejected", selection.at("rejected")},
                    {"shapes", shapes},
                    {"max_token_count", max_token_count}};
  ASSIGN_OR_RETURN(const std::unique_ptr<ChildProcess> child,
                   ChildProcess::Start({"tune", job.dump()}));
  for (size_t finished_count = 0; finished_count < shapes.size();) {
    ASSIGN_OR_RETURN(const std::string line,
                     child->ReadLine(running.is_null() ? kSetupTimeout : kKernelTimeout));
    const Json message =
        Json::parse(line, nullptr, /*allow_exceptions=*/false);  // A library may print too.
    if (message.contains("error"))
      return absl::InternalError(message.at("error").get<std::string>());
    if (message.contains("running")) running = message.at("running");
    if (!message.contains("choices")) continue;
    selection["shapes"].push_back(message);
    ++finished_count;
  }
  return absl::OkStatus();
}

}  // namespace

std::vector<cuda::GemmShape> ListGemmShapes(const Shape& shape, const Scheme& scheme,
                                            int rank_count) {
  if (!scheme.HasIntegerLinears()) return {};
  std::set<cuda::GemmShape> shapes;
  for (int rank = 0; rank < rank_count; ++rank) {
    for (int bits : ListWeightWidths(scheme, false)) {
      for (Linear linear : kLinears) {
        Matrix w = shape.Dimensions(linear, shape.SlicesOf(rank, rank_count).count)
                       .At(bits, scheme.group_size);
        w.fused_swiglu = linear == kGateUp;
        shapes.insert(cuda::GetGemmShape(w));
      }
    }
    const int head_rows = Decoder::CountHeadRows(shape.vocab, rank, rank_count);
    for (int bits : ListWeightWidths(scheme, true)) {
      if (head_rows > 0) shapes.insert({.bits = bits, .row_count = head_rows, .k = shape.hidden});
    }
  }
  return {shapes.begin(), shapes.end()};
}

absl::StatusOr<int> GetMaxTunedTokenCount() {
  const std::string text = Environment("QUAROT_TUNE_MAX_TOKENS", "2048");
  int count = 0;
  if (absl::SimpleAtoi(text, &count) && count >= 0 && count <= 2048) return count;
  return Invalid(
      "QUAROT_TUNE_MAX_TOKENS is '%s'; give a number of tokens up to 2048, or 0 for no tuning",
      text);
}

absl::StatusOr<std::string> SelectGemmKernels(const std::string& previous,
                                              std::span<const cuda::GemmShape> shapes,
                                              int max_token_count) {
  Json selection = previous.empty() ? Json{{"rejected", Json::object()}, {"shapes", Json::array()}}
                                    : Json::parse(previous);
  while (true) {
    const Json missing = ListMissingShapes(selection, shapes);
    if (missing.empty()) return selection.dump();
    spdlog::info("Checking and timing the GEMM kernels for {} shapes on this GPU", missing.size());
    Json running;
    const absl::Status status = RunTuner(missing, max_token_count, selection, running);
    if (status.ok()) continue;
    if (running.is_null())
      return absl::Status(status.code(), absl::StrFormat("kernel selection: %s", status.message()));
    spdlog::warn("Leaving out the GEMM kernel {}: {}", running.get<std::string>(),
                 std::string(status.message()));
    selection["rejected"][running.get<std::string>()] = std::string(status.message());
    selection["shapes"].clear();  // They may have chosen it.
  }
}

absl::StatusOr<std::string> LoadOrSelectGemmKernels(const std::string& build_id,
                                                    std::span<const cuda::GemmShape> shapes) {
  ASSIGN_OR_RETURN(const int max_token_count, GetMaxTunedTokenCount());
  if (max_token_count == 0 || shapes.empty()) return "";
  const std::string cache_key = absl::StrFormat("%s, CUDA %d, %s", DeviceKind({.gpus = 1}),
                                                QueryCudaDriver().driver_version, build_id);
  const Path path =
      CacheHome() / "quarot" / "kernels" /
      absl::StrFormat("%016x.json",
                      XXH3_64bits_withSeed(cache_key.data(), cache_key.size(), max_token_count));
  std::string cached = ReadFile(path).value_or("");
  cuda::GemmTable every_kernel({.capability = 90});
  if (const absl::Status status = ApplyGemmSelection(cached, every_kernel); !status.ok()) {
    spdlog::warn("Ignoring {}: {}", path.string(), std::string(status.message()));
    cached.clear();
  }
  if (!cached.empty()) {
    const Json rejected = Json::parse(cached).at("rejected");
    for (const auto& [name, reason] : rejected.items())
      spdlog::warn("Leaving out the GEMM kernel {}: {}; delete {} to check it again", name,
                   reason.dump(), path.string());
  }
  ASSIGN_OR_RETURN(std::string selection, SelectGemmKernels(cached, shapes, max_token_count));
  if (selection == cached) return selection;
  absl::Status status = CreateFolder(path.parent_path());
  if (status.ok()) status = WriteFileAtomically(path, selection);
  if (!status.ok())
    spdlog::warn("The kernel selection is not cached: {}", std::string(status.message()));
  return selection;
}

}  // namespace quarot

#endif
