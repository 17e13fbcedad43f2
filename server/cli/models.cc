#include "server/cli/models.h"

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "engine/base/log.h"
#include "engine/model/hub.h"
#include "engine/model/synthetic.h"
#include "engine/runtime/pages.h"
#include "server/cli/gguf_models.h"
#include "server/cli/quantizing.h"
#include "server/cli/tune_command.h"

namespace quarot {
namespace {

// How its entries in the cache start, such as org-repo.
std::string CacheName(const OpenedModel& model) {
  std::error_code error;
  std::string name =
      Exists(model.name) ? canonical(Path(model.name), error).filename().string() : model.name;
  name.resize(std::min<size_t>(name.size(), 100));
  std::ranges::replace_if(name, [](char c) { return !absl::ascii_isalnum(c) && c != '.'; }, '-');
  return name;
}

ReplicaOptions ApplyDefaultSizes(const RequestedSizes& sizes, const Hardware& hardware) {
  const int default_slots = hardware.gpus > 0 ? 256 : 64;
  return {.slots = sizes.slots > 0 ? sizes.slots : default_slots,
          .max_step_tokens =
              sizes.max_step_tokens > 0 ? sizes.max_step_tokens : hardware.usual_step_tokens()};
}

// Whether the model can run is known before any weight is read.
absl::StatusOr<Checkpoint> CachedCheckpoint(OpenedModel& model, const ModelFlags& flags,
                                            const std::string& default_scheme,
                                            const Hardware& hardware, const RequestedSizes& sizes) {
  ASSIGN_OR_RETURN(const QuantizeOptions options,
                   ChooseScheme(model, flags, default_scheme, hardware));
  ASSIGN_OR_RETURN(Checkpoint planned,
                   Checkpoint::Imagine(model.folder, options.scheme.ToString()));
  RETURN_IF_ERROR(CheckRanks(model.name, planned.shape.slices, flags.ranks));
  const int64_t page_bytes = planned.shape.Cache(options.scheme, planned.shape.slices).page_bytes;
  const int64_t page_count = std::max<int64_t>(
      {1, PagesFor(std::min(sizes.context, planned.config.context)), sizes.kv_bytes / page_bytes});
  RETURN_IF_ERROR(hardware
                      .RoomForPages(planned.config, planned.shape, options.scheme,
                                    ApplyDefaultSizes(sizes, hardware), page_count)
                      .status());
  if (model.synthetic && !flags.quantize_synthetic) return planned;

  if (const GgmlMix* mix = GgmlMix::Find(model.scheme)) {
    RETURN_IF_ERROR(ConvertToMix(model, *mix, flags.threads, CacheName(model)));
  }
  ASSIGN_OR_RETURN(const Manifest manifest, PlanCheckpoint(*model.source, options));
  const Path folder =
      CacheHome() / "quarot" /
      (CacheName(model) + "-" + manifest.scheme.ToString() + "-" + manifest.Recipe());
  if (!Checkpoint::IsIn(folder)) {
    spdlog::info("Preparing {} as {}, once; it is kept in {}", model.name,
                 options.scheme.ToString(), folder.string());
    const absl::Status status = QuantizeModel(model, options, {}, kHeldOutTokensOnTheWay, folder);
    if (!Checkpoint::IsIn(folder)) RETURN_IF_ERROR(status);  // Another process may have made it.
  }
  ASSIGN_OR_RETURN(Checkpoint checkpoint, Checkpoint::Open(folder));
  RETURN_IF_ERROR(checkpoint.manifest.CheckQuality(flags.max_kl));  // `eval` may have made it.
  return checkpoint;
}

}  // namespace

absl::StatusOr<std::string> CanonicalScheme(const std::string& text) {
  if (absl::EqualsIgnoreCase(text, "auto")) return "auto";
  if (const GgmlMix* mix = GgmlMix::Find(text)) return mix->name;
  const absl::StatusOr<Scheme> scheme = Scheme::Parse(text);
  if (scheme.ok()) return scheme->ToString();
  std::string message = absl::StrCat(scheme.status().message(), "; or one of ggml's:");
  for (const GgmlMix& mix : GgmlMix::All()) absl::StrAppend(&message, " ", mix.name);
  return absl::InvalidArgumentError(message);
}

absl::StatusOr<OpenedModel> OpenModel(const std::string& model, const ModelFlags& flags) {
  OpenedModel opened{model};
  if (!flags.scheme.empty()) {
    ASSIGN_OR_RETURN(opened.scheme, CanonicalScheme(flags.scheme));
  }
  if (const size_t colon = model.rfind(':'); colon != std::string::npos && !Exists(model)) {
    opened.name = model.substr(0, colon);
    ASSIGN_OR_RETURN(const std::string suffix, CanonicalScheme(model.substr(colon + 1)));
    if (!opened.scheme.empty() && opened.scheme != suffix) {
      return Invalid("%s and --scheme %s disagree; give one of them", model, flags.scheme);
    }
    opened.scheme = suffix;
  }
  RETURN_IF_ERROR(OpenIfGguf(opened));
  if (!opened.source) {
    ASSIGN_OR_RETURN(opened.folder, LocateModel(opened.name, flags.config_only));
  }
  if (flags.config_only) return opened;
  if (flags.synthetic_weights) {
    opened.synthetic = true;
    opened.gguf_scheme.clear();
    spdlog::warn("The weights of {} are synthetic: its output means nothing", opened.name);
    ASSIGN_OR_RETURN(opened.source, OpenSyntheticModel(opened.folder));
  } else if (!opened.source && !Checkpoint::IsIn(opened.folder)) {
    ASSIGN_OR_RETURN(opened.source, SourceModel::Open(opened.folder));
  }
  return opened;
}

absl::Status CheckAskedScheme(const OpenedModel& model, const Scheme& scheme) {
  if (model.scheme.empty() || model.scheme == "auto" || model.scheme == scheme.ToString()) {
    return absl::OkStatus();
  }
  return Invalid("%s is a %s checkpoint; for %s, start from the original model", model.name,
                 scheme.ToString(), model.scheme);
}

absl::StatusOr<PreparedModel> PrepareModel(const std::string& model, const ModelFlags& flags,
                                           const std::string& default_scheme,
                                           const RequestedSizes& sizes) {
  ASSIGN_OR_RETURN(
      const Hardware hardware,
      Hardware::Find(flags.device, flags.ranks, flags.share_gpus, flags.replicas, flags.nodes));
  ASSIGN_OR_RETURN(OpenedModel opened, OpenModel(model, flags));
  ASSIGN_OR_RETURN(const Checkpoint checkpoint,
                   opened.source ? CachedCheckpoint(opened, flags, default_scheme, hardware, sizes)
                                 : Checkpoint::Open(opened.folder));
  const Scheme& scheme = checkpoint.manifest.scheme;
  if (!opened.source) RETURN_IF_ERROR(CheckAskedScheme(opened, scheme));
  RETURN_IF_ERROR(CheckRanks(opened.name, checkpoint.shape.slices, flags.ranks));
  ASSIGN_OR_RETURN(std::string gemm_selection, SelectKernels(hardware, checkpoint.shape, scheme));
  const bool as_gguf = !opened.gguf_scheme.empty() && scheme == Scheme{};
  const ReplicaOptions sized = ApplyDefaultSizes(sizes, hardware);
  return PreparedModel{
      opened.name,
      scheme.ToString(),
      checkpoint.folder,
      checkpoint.config,
      checkpoint.bytes,
      checkpoint.shape.Cache(scheme, checkpoint.shape.slices).page_bytes,
      {.checkpoint = checkpoint.folder,
       .ranks = flags.ranks,
       .wire_bits = flags.wire_bits,
       .slots = sized.slots,
       .max_step_tokens = sized.max_step_tokens,
       .gpus = hardware.gpus,
       .synthetic_scheme = opened.synthetic && !flags.quantize_synthetic ? scheme.ToString() : "",
       .gemm_selection = std::move(gemm_selection)},
      [=](const ReplicaOptions& replica, int64_t least_pages) {
        return hardware.RoomForPages(checkpoint.config, checkpoint.shape,
                                     checkpoint.manifest.scheme, replica, least_pages);
      },
      as_gguf ? opened.gguf_scheme : scheme.ToString(),
      as_gguf ? opened.gguf_bytes : checkpoint.bytes,
      checkpoint.manifest.quality ? checkpoint.manifest.quality->ToString() : ""};
}

}  // namespace quarot
