
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "engine/base/host.h"
#include "engine/base/log.h"
#include "engine/eval/reference.h"
#include "server/cli/command.h"
#include "server/cli/eval_report.h"
#include "server/cli/step_runner.h"

namespace quarot {
namespace {

struct EvalFlags {
  std::vector<std::string> models;
  std::string reference;
  EvalInputs::Flags inputs;
  std::optional<double> min_recovery;
  std::string output;
  ModelFlags model;

  ModelFlags ForReference() const {
    ModelFlags alone = model;
    alone.scheme.clear();
    alone.ranks = 1;
    return alone;
  }
};

// A float model is read where it lies, with no copy made.
absl::StatusOr<std::unique_ptr<LayerReader>> OpenReference(const EvalFlags& flags,
                                                           const OpenedModel& opened,
                                                           ThreadPool& pool) {
  if (opened.source && (opened.scheme.empty() || opened.scheme == "float")) {
    return LayerReader::Open(*opened.source, pool);
  }
  ASSIGN_OR_RETURN(const PreparedModel prepared,
                   PrepareModel(flags.reference, flags.ForReference(), "float"));
  ASSIGN_OR_RETURN(const Checkpoint checkpoint, Checkpoint::Open(prepared.folder));
  return LayerReader::Open(checkpoint);
}

// The replica lives only as long as this call.
absl::Status Measure(const EvalInputs& inputs, const RunStep& reference, int threads,
                     Comparison::Entry& entry) {
  ASSIGN_OR_RETURN(const RunStep model, LaunchForSteps(entry.model.replica, threads));
  if (inputs.windows) {
    ASSIGN_OR_RETURN(entry.quality, MeasureQuality(*inputs.windows, model, reference));
  }
  for (const EvalInputs::Task& task : inputs.tasks) {
    ASSIGN_OR_RETURN(const std::vector<float> logprobs, task.exam.Logprobs(model));
    entry.marks.push_back(task.exam.Mark(logprobs));
  }
  return absl::OkStatus();
}

// `reference_model` may be null.
absl::Status Compare(const EvalFlags& flags, const EvalInputs& inputs,
                     const OpenedModel* reference_model, Comparison& comparison) {
  ThreadPool pool(flags.model.threads);
  std::optional<Reference> reference;
  RunStep replay;
  if (reference_model != nullptr) {
    const bool gpu = comparison.entries[0].model.replica.gpus > 0;
    ASSIGN_OR_RETURN(auto weights, OpenReference(flags, *reference_model, pool));
    ASSIGN_OR_RETURN(auto model, StreamedModel::Create(std::move(weights), gpu, pool));
    const char* folder = gpu ? QUAROT_VERSION "-cuda" : QUAROT_VERSION "-cpu";
    reference.emplace(std::move(model), CacheHome() / "quarot" / "references" / folder,
                      UsableMemory() / 16);
    if (inputs.windows) {
      ASSIGN_OR_RETURN(replay, reference->Replay(inputs.windows->Scripts()));
    }
    for (const EvalInputs::Task& task : inputs.tasks) {
      ASSIGN_OR_RETURN(const auto logprobs, reference->Logprobs(task.exam.scripts()));
      comparison.reference_marks.push_back(task.exam.Mark(logprobs));
    }
  }
  for (Comparison::Entry& entry : comparison.entries) {
    spdlog::info("Measuring {}", entry.name);
    RETURN_IF_ERROR(Measure(inputs, RunStep(replay), flags.model.threads, entry));
  }
  return absl::OkStatus();
}

absl::Status CheckGate(const Comparison& comparison, double least_percent) {
  std::vector<std::string> missed;
  for (const Comparison::Entry& entry : comparison.entries) {
    const std::optional<Estimate> recovery = comparison.Recovery(entry);
    if (!recovery) return Invalid("the reference got no question right, so there is no recovery");
    if (100 * recovery->value >= least_percent) continue;
    missed.push_back(absl::StrFormat("%s recovers %.2f%%", entry.name, 100 * recovery->value));
  }
  if (missed.empty()) return absl::OkStatus();
  return GateMissed(absl::StrFormat("%s, and --min-recovery is %g%%", absl::StrJoin(missed, ", "),
                                    least_percent));
}

// The inputs are checked before any model is quantized, and all models before any is run.
absl::Status Run(const EvalFlags& flags) {
  std::vector<OpenedModel> opened;  // then the reference
  for (const std::string& name : flags.models) {
    ASSIGN_OR_RETURN(opened.emplace_back(), OpenModel(name, flags.model));
    opened.back().source.reset();  // Many would use up the file descriptors.
  }
  if (!flags.reference.empty()) {
    ASSIGN_OR_RETURN(opened.emplace_back(), OpenModel(flags.reference, flags.ForReference()));
  }
  ASSIGN_OR_RETURN(const EvalInputs inputs, EvalInputs::Read(flags.inputs, opened));

  Comparison comparison{.reference = flags.reference};
  for (const std::string& name : flags.models) {
    ASSIGN_OR_RETURN(PreparedModel model,
                     PrepareModel(name, flags.model, "float",
                                  {.slots = kScriptPages, .max_step_tokens = kScriptStepTokens}));
    model.replica.kv_pages = kScriptPages;
    RETURN_IF_ERROR(model.room_for_pages(model.replica, kScriptPages).status());
    comparison.entries.push_back({name, std::move(model)});
  }
  RETURN_IF_ERROR(
      Compare(flags, inputs, flags.reference.empty() ? nullptr : &opened.back(), comparison));
  RETURN_IF_ERROR(comparison.ToReport(flags.inputs, inputs).Publish(flags.output));
  return flags.min_recovery ? CheckGate(comparison, *flags.min_recovery) : absl::OkStatus();
}

double ParsePercent(const std::string& text) {
  double percent = 0;
  if (absl::SimpleAtod(absl::StripSuffix(text, "%"), &percent) && percent >= 0 && percent < 1e6) {
    return percent;
  }
  throw CLI::ValidationError("--min-recovery", "'" + text + "' is not a percentage, such as 99");
}

}  // namespace

Action AddEvalCommand(CLI::App& command) {
  auto flags = std::make_shared<EvalFlags>();
  EvalInputs::Flags& inputs = flags->inputs;
  command.add_option("MODEL", flags->models, "Each as stored, or as MODEL:SCHEME")->required();
  CLI::Option* reference =
      command.add_option("--reference", flags->reference, "Compare with this, usually in float")
          ->type_name("MODEL");
  command.add_option("--dataset", inputs.dataset, "The text to score")->check(CLI::ExistingFile);
  command.add_option("--protocol", inputs.protocol, "How the text is cut and scored")
      ->transform(CLI::IsMember({"paper", "llama.cpp"}, CLI::ignore_case))
      ->capture_default_str();
  command.add_option("--chunks", inputs.chunks, "Score only this many windows")
      ->check(Between(1, 1 << 30));
  CLI::Option* tasks =
      command
          .add_option("--tasks", inputs.tasks, "Multiple-choice questions, such as PIQA and ARC")
          ->check(CLI::ExistingFile);
  command
      .add_option("--questions", inputs.questions, "Ask only a sample of this many of each task")
      ->check(Between(1, 1 << 30))
      ->needs(tasks);
  command.add_option("--seed", inputs.seed, "Picks that sample")
      ->check(Between(0, 1 << 30))
      ->capture_default_str();
  command
      .add_option_function<std::string>(
          "--min-recovery",
          [flags](const std::string& text) { flags->min_recovery = ParsePercent(text); },
          "Exit 3 if a model keeps less of the reference's score")
      ->type_name("PERCENT")
      ->needs(reference);
  flags->model.quantize_synthetic = true;
  AddModelFlags(command, flags->model);
  AddReportFlag(command, flags->output);
  command.callback([&inputs] {
    if (inputs.dataset.empty() && inputs.tasks.empty()) {
      throw CLI::RequiredError("--dataset or --tasks");
    }
  });
  return [flags] { return Run(*flags); };
}

}  // namespace quarot
