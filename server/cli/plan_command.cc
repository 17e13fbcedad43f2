
#include <limits>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "engine/base/log.h"
#include "engine/checkpoint/checkpoint.h"
#include "engine/plan/expected_quality.h"
#include "server/cli/command.h"
#include "server/cli/models.h"
#include "server/cli/plan_report.h"

namespace quarot {
namespace {

constexpr int kUsualContext = 4096;
constexpr size_t kMostGpus = 1024;
constexpr int64_t kSmallestGpu = 1'000'000;
constexpr int64_t kLargestGpu = int64_t{1} << 50;

struct PlanFlags {
  std::string model;
  ModelFlags model_flags;
  std::vector<int64_t> gpus;
  int64_t ram = 0;
  int64_t bandwidth = 0;
  int context = 0;
  int concurrency = 1;
  std::string output;
};

// Such as "48GiB,2x24GiB".
std::vector<int64_t> ParseGpus(const std::string& list) {
  std::vector<int64_t> gpus;
  for (const absl::string_view item : absl::StrSplit(list, ',')) {
    const std::vector<std::string> parts =
        absl::StrSplit(item, absl::MaxSplits(absl::ByAnyChar("xX"), 1));
    size_t count = 1;
    if ((parts.size() == 2 && !absl::SimpleAtoi(parts[0], &count)) || count == 0 ||
        count > kMostGpus - gpus.size()) {
      throw CLI::ValidationError("--vram", "give 1 to 1024 GPUs, as in 48GiB,2x24GiB");
    }
    const int64_t size = SizeFlag("--vram", parts.back());
    if (size < kSmallestGpu || size > kLargestGpu) {
      throw CLI::ValidationError("--vram", "a GPU has from 1MB to 1024TiB; give a unit");
    }
    gpus.insert(gpus.end(), count, size);
  }
  return gpus;
}

absl::StatusOr<std::vector<Hardware>> FindMachine(const PlanFlags& flags) {
  if (!flags.gpus.empty()) return MachineOfGpus(flags.gpus);
  if (flags.ram > 0) return std::vector<Hardware>{{.memory = flags.ram}};
  absl::StatusOr<Hardware> found = Hardware::Find("auto", 1, false);
  if (!found.ok()) {
    spdlog::warn("Planning for the CPU: {}", std::string(found.status().message()));
    found = Hardware::Find("cpu", 1, false);
  }
  ASSIGN_OR_RETURN(const Hardware first, found);
  std::vector<Hardware> machine = {first};
  while (first.gpus > 0) {
    const absl::StatusOr<Hardware> next = Hardware::Find("cuda", machine.back().ranks + 1, false);
    if (!next.ok()) break;
    machine.push_back(*next);
  }
  return machine;
}

// The scheme that was asked for, or else all that are worth weighing.
absl::Status ListSchemes(const std::string& asked, PlanRequest& request) {
  if (const GgmlMix* mix = GgmlMix::Find(asked)) {
    request.mixes = {*mix};
  } else if (!asked.empty() && asked != "auto") {
    ASSIGN_OR_RETURN(request.schemes.emplace_back(), Scheme::Parse(asked));
  } else {
    for (const ExpectedQuality& ranked : RankedSchemes()) {
      ASSIGN_OR_RETURN(request.schemes.emplace_back(), Scheme::Parse(ranked.scheme));
    }
    std::ranges::copy_if(GgmlMix::All(), std::back_inserter(request.mixes), &GgmlMix::quantized);
  }
  return absl::OkStatus();
}

absl::Status Run(const PlanFlags& flags) {
  ASSIGN_OR_RETURN(const OpenedModel model, OpenModel(flags.model, flags.model_flags));
  PlanRequest request{.model = model.name,
                      .checkpoint = Checkpoint::IsIn(model.folder),
                      .gpus = flags.gpus,
                      .bandwidth = flags.bandwidth};
  ASSIGN_OR_RETURN(const Checkpoint checkpoint, request.checkpoint
                                                    ? Checkpoint::Open(model.folder)
                                                    : Checkpoint::Imagine(model.folder, "float"));
  if (request.checkpoint) {
    RETURN_IF_ERROR(CheckAskedScheme(model, checkpoint.manifest.scheme));
    request.schemes = {checkpoint.manifest.scheme};
  } else {
    RETURN_IF_ERROR(ListSchemes(model.scheme, request));
  }

  const int longest = checkpoint.config.context;
  if (flags.context > longest) {
    return Invalid("--context %d is over the model's context of %d", flags.context, longest);
  }
  ASSIGN_OR_RETURN(std::vector<Hardware> machine, FindMachine(flags));
  const Planner planner{checkpoint.config, checkpoint.shape, std::move(machine),
                        flags.context > 0 ? flags.context : std::min(longest, kUsualContext),
                        flags.concurrency};
  if (int64_t{planner.context} * planner.concurrency > std::numeric_limits<int>::max()) {
    return Invalid("a KV cache holds fewer than 2^31 tokens: lower --context or --concurrency");
  }
  return PlanReport(planner, request).Publish(flags.output);
}

}  // namespace

Action AddPlanCommand(CLI::App& command) {
  auto flags = std::make_shared<PlanFlags>();
  flags->model_flags.config_only = true;
  command
      .add_option("MODEL", flags->model, "A folder or org/repo, of which only config.json is read")
      ->required();
  AddSchemeFlag(command, flags->model_flags);
  CLI::Option* vram =
      command
          .add_option_function<std::string>(
              "--vram", [flags](const std::string& list) { flags->gpus = ParseGpus(list); },
              "The GPUs, such as 80GiB, 48GiB,24GiB or 2x24GiB; by default, this machine")
          ->type_name("SIZE,...");
  AddSize(command, "--ram", flags->ram, "Plan for a CPU with this much memory")->excludes(vram);
  command
      .add_option("--context", flags->context, "Tokens in a sequence: 4096, or the model's most")
      ->check(Between(1, 1 << 30));
  command.add_option("--concurrency", flags->concurrency, "Sequences of that length at once")
      ->check(Between(1, 1 << 12))
      ->capture_default_str();
  AddSize(command, "--bandwidth", flags->bandwidth,
          "Read from a device's memory in a second: 1TB for a GPU, 50GB for a CPU");
  AddReportFlag(command, flags->output);
  return [flags] { return Run(*flags); };
}

}  // namespace quarot
