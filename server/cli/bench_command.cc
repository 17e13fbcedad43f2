#include "engine/base/host.h"
#include "engine/eval/speed.h"
#include "server/cli/command.h"
#include "server/cli/models.h"
#include "server/cli/report.h"
#include "server/cli/step_runner.h"

namespace quarot {
namespace {

struct BenchFlags {
  std::string name;
  std::vector<int> prompts = {512};
  std::vector<int> generates = {128};
  std::vector<int> batches = {1};
  std::vector<int> depths = {0};
  int repetitions = 3;
  std::string output;
  ModelFlags model;
};

std::vector<Workload> Combinations(const BenchFlags& flags) {
  std::vector<Workload> workloads;
  for (int prompt : flags.prompts) {
    for (int generate : flags.generates) {
      for (int batch : flags.batches) {
        for (int depth : flags.depths) {
          if (prompt + generate > 0) workloads.push_back({prompt, generate, batch, depth});
        }
      }
    }
  }
  return workloads;
}

absl::Status Run(const BenchFlags& flags) {
  const std::vector<Workload> workloads = Combinations(flags);
  if (workloads.empty()) return Invalid("--prompt and --generate are both 0");
  ASSIGN_OR_RETURN(PreparedModel model, PrepareModel(flags.name, flags.model, "auto"));
  ReplicaOptions& replica = model.replica;
  const int step_tokens = replica.max_step_tokens;
  for (const Workload& workload : workloads) {
    if (workload.length() > model.config.context) {
      return Invalid("--depth, --prompt and --generate come to %d tokens, and the context is %d",
                     workload.length(), model.config.context);
    }
    replica.kv_pages = std::max(replica.kv_pages, workload.pages());
    replica.slots = std::max(replica.slots, workload.batch);
    replica.max_step_tokens = std::max(replica.max_step_tokens, workload.batch);
  }
  ASSIGN_OR_RETURN(const int64_t room, model.room_for_pages(replica, replica.kv_pages));
  if (room < replica.kv_pages) {
    return Invalid("the KV cache would take %s, and the weights leave %s; lower --batch or --depth",
                   FormatSize(replica.kv_pages * model.page_bytes),
                   FormatSize(room * model.page_bytes));
  }
  ASSIGN_OR_RETURN(const StepQueue queue, LaunchStepQueue(replica, flags.model.threads));

  Report report{{{"model", model.name},
                 {"scheme", model.scheme},
                 {"weights", flags.model.synthetic_weights ? "synthetic" : "as stored"},
                 {"device", replica.gpus > 0 ? "cuda" : "cpu"},
                 {"ranks", replica.ranks},
                 {"threads", flags.model.threads}},
                {{"results"}}};
  for (const Workload& w : workloads) {
    ASSIGN_OR_RETURN(const Speed speed,
                     MeasureSpeed(queue, w, model.config.vocab, step_tokens, flags.repetitions));
    report.tables[0].rows.push_back(
        {{"prompt", w.prompt},
         {"generate", w.generate},
         {"batch", w.batch},
         {"depth", w.depth},
         {"prefill_tokens_per_s", Report::Optional(speed.prefill_tokens_per_s),
          Report::Style::kTenths},
         {"decode_tokens_per_s", Report::Optional(speed.decode_tokens_per_s),
          Report::Style::kTenths}});
  }
  return report.Publish(flags.output);
}

}  // namespace

Action AddBenchCommand(CLI::App& command) {
  auto flags = std::make_shared<BenchFlags>();
  const auto add_list = [&](const char* name, std::vector<int>& values, const char* help, int least,
                            int most) {
    command.add_option(name, values, help)
        ->delimiter(',')
        ->allow_extra_args(false)
        ->check(Between(least, most))
        ->capture_default_str();
  };
  command.add_option("MODEL", flags->name, "A model, or MODEL:SCHEME")->required();
  add_list("--prompt", flags->prompts, "Prompt tokens for each sequence", 0, 1 << 22);
  add_list("--generate", flags->generates, "Output tokens for each sequence", 0, 1 << 22);
  add_list("--batch", flags->batches, "Sequences at once", 1, 4096);
  add_list("--depth", flags->depths, "Tokens in each sequence's cache beforehand", 0, 1 << 22);
  command.add_option("--repetitions", flags->repetitions, "Runs to take the median of")
      ->check(Between(1, 1000))
      ->capture_default_str();
  AddModelFlags(command, flags->model);
  AddReportFlag(command, flags->output);
  return [flags] { return Run(*flags); };
}

}  // namespace quarot
