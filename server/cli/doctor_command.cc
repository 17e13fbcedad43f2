#include <sys/utsname.h>

#include "engine/base/host.h"
#include "engine/runtime/backend.h"
#include "engine/runtime/self_check.h"
#include "server/cli/command.h"
#include "server/cli/doctor_gpu.h"
#include "server/cli/models.h"
#include "server/worker/identity.h"

namespace quarot {
namespace {

struct DoctorFlags {
  std::string model;
  std::string scheme = "w4a8kv4";
  std::string output;
  DoctorOptions options;
};

absl::StatusOr<ModelConfig> ReadConfig(const std::string& model) {
  if (model.empty()) {
    return ModelConfig{.layers = 80,
                       .hidden = 8192,
                       .ffn = 28672,
                       .heads = 64,
                       .kv_heads = 8,
                       .head_dim = 128,
                       .vocab = 32000};
  }
  ModelFlags flags;
  flags.config_only = true;
  ASSIGN_OR_RETURN(const OpenedModel opened, OpenModel(model, flags));
  return ReadModelConfig(opened.folder);
}

absl::Status Diagnose(const DoctorOptions& options, DoctorResults& results) {
  ThreadPool pool(UsableCores());
  ASSIGN_OR_RETURN(const Backend cpu, Backend::Open({}, pool));
  results.report.facts.push_back({"cpu", cpu.device->name()});
  ASSIGN_OR_RETURN(const bool has_gpu, ReportGpus(results));
  if (has_gpu) return DiagnoseGpus(options, results);
  results.checks = RunKernelChecks(*cpu.device, options.shape, options.scheme, 8);
  return absl::OkStatus();
}

// The report is published whatever fails, with all that was learned by then.
absl::Status Run(DoctorFlags flags) {
  DoctorOptions& options = flags.options;
  ASSIGN_OR_RETURN(options.scheme, Scheme::Parse(flags.scheme));
  if (!options.scheme.HasIntegerLinears())
    return Invalid("--scheme %s: give one with integer weights and activations", flags.scheme);
  ASSIGN_OR_RETURN(const ModelConfig config, ReadConfig(flags.model));
  ASSIGN_OR_RETURN(options.shape, Shape::Of(config, 0));
  utsname system{};
  uname(&system);
  DoctorResults results;
  results.report.facts = {
      {"quarot", BuildId()},
      {"system", absl::StrFormat("%s %s %s", system.sysname, system.release, system.machine)},
      {"memory", UsableMemory(), Report::Style::kSize},
      {"shapes", flags.model.empty() ? "Llama-2-70B" : flags.model},
      {"scheme", options.scheme.ToString()}};
  absl::Status status = Diagnose(options, results);

  Report::Table table{"checks"};
  for (const KernelCheck& check : results.checks) {
    table.rows.push_back({{"check", check.name},
                          {"passed", check.passed()},
                          {"metric", check.metric},
                          {"value", check.error},
                          {"limit", check.limit}});
    if (!check.passed()) status.Update(absl::InternalError("a check failed: " + check.name));
  }
  if (!table.rows.empty()) results.report.tables.push_back(std::move(table));
  status.Update(results.report.Publish(flags.output));
  return status;
}

}  // namespace

Action AddDoctorCommand(CLI::App& command) {
  auto flags = std::make_shared<DoctorFlags>();
  command.add_option("MODEL", flags->model,
                     "Whose shapes to use; Llama-2-70B's by default. Only config.json is read");
  command.add_option("--scheme", flags->scheme, "The widths to check and time")
      ->capture_default_str();
  command.add_option("--tokens", flags->options.token_counts, "Tokens in a step")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(Between(1, 8192))
      ->capture_default_str();
  command.add_option("--depth", flags->options.context_length, "The context of decode attention")
      ->check(Between(1, 1 << 17))
      ->capture_default_str();
  command.add_option("--seconds", flags->options.min_seconds, "The least duration of each timing")
      ->check(Within(0, 60))
      ->capture_default_str();
  AddReportFlag(command, flags->output);
  return [flags] { return Run(*flags); };
}

}  // namespace quarot
