#include "server/cli/checkpoint_facts.h"
#include "server/cli/command.h"
#include "server/cli/gguf_models.h"
#include "server/cli/quantizing.h"
#include "server/cli/report.h"

namespace quarot {
namespace {

struct QuantizeFlags {
  std::string model;
  std::string out;
  std::string format;
  std::string method = "auto";
  std::string dataset;
  int64_t fit = 0;
  int group_size = 0;
  int slices = 0;
  int calibration_tokens = 0;
  ModelFlags source;
};

absl::Status RunGguf(const QuantizeFlags& flags, const OpenedModel& model) {
  if (flags.method == "gptq" || !flags.dataset.empty() || flags.fit > 0 ||
      flags.group_size + flags.slices + flags.calibration_tokens > 0) {
    return Invalid("a GGUF is only rounded; drop the flags for GPTQ, groups, fits and slices");
  }
  ASSIGN_OR_RETURN(const GgmlMix* mix, ChooseMix(model.scheme));
  ASSIGN_OR_RETURN(const int64_t bytes, ExportGguf(model, *mix, flags.source.threads, flags.out));
  return Report{
      {{"file", flags.out}, {"scheme", mix->name}, {"bytes", bytes, Report::Style::kSize}}}
      .Publish({});
}

absl::Status Run(const QuantizeFlags& flags) {
  ASSIGN_OR_RETURN(const Hardware hardware, Hardware::Find(flags.source.device, 1, false));
  ASSIGN_OR_RETURN(const OpenedModel model, OpenModel(flags.model, flags.source));
  if (!model.source) {
    return Invalid("%s is a checkpoint already; quantize the original model", model.name);
  }
  const bool ggml = GgmlMix::Find(model.scheme) != nullptr;
  if (flags.format.empty() ? ggml || IsGgufName(flags.out) : flags.format == "gguf") {
    return RunGguf(flags, model);
  }
  if (ggml) return Invalid("%s is one of ggml's schemes; it needs --format gguf", model.scheme);
  ASSIGN_OR_RETURN(QuantizeOptions options, ChooseScheme(model, flags.source, "w4a8kv4", hardware));
  if (flags.method != "auto") options.method = flags.method == "rtn" ? Method::kRtn : Method::kGptq;
  if (flags.group_size > 0) {
    Scheme& scheme = options.scheme;
    if (scheme.weight_bits > kWidestGroupedBits) {
      return Invalid("--group-size is for weights of up to %d bits, not for %s", kWidestGroupedBits,
                     scheme.ToString());
    }
    if (scheme.group_size > 0 && scheme.group_size != flags.group_size) {
      return Invalid("%s and --group-size %d disagree", scheme.ToString(), flags.group_size);
    }
    scheme.group_size = flags.group_size;
  }
  options.scheme.fit_bytes = flags.fit;
  options.slices = flags.slices;
  options.calibration_tokens = flags.calibration_tokens;
  RETURN_IF_ERROR(QuantizeModel(model, options, flags.dataset, kHeldOutTokens, flags.out));
  ASSIGN_OR_RETURN(const Checkpoint checkpoint, Checkpoint::Open(flags.out));
  Report report{{{"checkpoint", flags.out},
                 {"scheme", options.scheme.ToString()},
                 {"method", checkpoint.manifest.method},
                 {"slices", checkpoint.shape.slices},
                 {"bytes", checkpoint.bytes, Report::Style::kSize}}};
  AddQualityFacts(checkpoint, report.facts);
  return report.Publish({});
}

}  // namespace

Action AddQuantizeCommand(CLI::App& command) {
  auto flags = std::make_shared<QuantizeFlags>();
  command
      .add_option("MODEL", flags->model,
                  "A folder, GGUF or org/repo; the default scheme is w4a8kv4")
      ->required();
  command.add_option("-o,--output", flags->out, "The checkpoint folder or GGUF file to make")
      ->type_name("OUT")
      ->required();
  AddSourceFlags(command, flags->source);
  command
      .add_option("--format", flags->format, "By default gguf for a ggml scheme or a .gguf name")
      ->transform(CLI::IsMember({"quarot", "gguf"}, CLI::ignore_case));
  AddQualityFlag(command, flags->source);
  AddSize(command, "--fit", flags->fit,
          "Give each matrix the width that it needs most, to fill this size, such as 20GiB");
  command.add_option("--group-size", flags->group_size, "Columns of weights that share a scale")
      ->check(CLI::IsMember({32, 64, 128, 256}));
  command.add_option("--method", flags->method, "auto is GPTQ below 6 bits, and otherwise RTN")
      ->transform(CLI::IsMember({"auto", "rtn", "gptq"}, CLI::ignore_case))
      ->capture_default_str();
  command.add_option("--dataset", flags->dataset, "Text for GPTQ, in place of the model's own")
      ->check(CLI::ExistingFile);
  command
      .add_option(
          "--calibration-tokens", flags->calibration_tokens,
          "How much text GPTQ uses; by default 4 for each FFN channel, from 16384 to 131072")
      ->check(Between(1, 1 << 24));
  command
      .add_option(
          "--slices", flags->slices,
          "The most ranks it can run on; by default, the largest divisor of the KV heads up to 8")
      ->check(Between(1, 1024));
  return [flags] { return Run(*flags); };
}

}  // namespace quarot
