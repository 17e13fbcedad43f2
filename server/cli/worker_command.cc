#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <memory>

#include "absl/strings/numbers.h"
#include "server/cli/command.h"
#include "server/cli/models.h"
#include "server/worker/rank_process.h"
#include "server/worker/worker.h"

namespace quarot {
namespace {

struct WorkerFlags {
  std::string model;
  ModelFlags model_flags;
  WorkerOptions options;
};

std::string AddressProblem(const std::string& address) {
  const size_t colon = address.rfind(':');
  int port = 0;
  const bool valid =
      colon != std::string::npos && colon > 0 && address.find('/') == std::string::npos &&
      absl::SimpleAtoi(address.substr(colon + 1), &port) && port > 0 && port <= 65535;
  return valid ? "" : "'" + address + "' is not HOST:PORT";
}

absl::StatusOr<Terms> Prepare(const WorkerFlags& flags, Terms terms) {
  ReplicaOptions& replica = terms.replica;
  ModelFlags model_flags = flags.model_flags;
  model_flags.ranks = replica.ranks;
  model_flags.nodes = terms.nodes;
  model_flags.synthetic_weights = !replica.synthetic_scheme.empty();
  ASSIGN_OR_RETURN(
      const PreparedModel model,
      PrepareModel(flags.model.empty() ? terms.model : flags.model, model_flags, terms.scheme,
                   {.slots = replica.slots, .max_step_tokens = replica.max_step_tokens}));
  terms.scheme = model.scheme;
  replica.checkpoint = model.replica.checkpoint;
  replica.gpus = model.replica.gpus;
  RETURN_IF_ERROR(model.room_for_pages(replica, replica.min_kv_pages).status());
  return terms;
}

}  // namespace

Action AddWorkerCommand(CLI::App& command) {
  auto flags = std::make_shared<WorkerFlags>();
  WorkerOptions& options = flags->options;
  command.add_option("model", flags->model, "This host's copy; by default the coordinator's MODEL");
  command.add_option("--coordinator", options.coordinator, "Its address and --worker-port")
      ->type_name("HOST:PORT")
      ->check(AddressProblem)
      ->required();
  command.add_option("--token-file", options.token_file, "Holds the coordinator's token")
      ->check(CLI::ExistingFile)
      ->required();
  AddModelFlags(command, flags->model_flags);
  for (const char* name : {"--scheme", "--synthetic-weights", "--tensor-parallel-size", "--wire"}) {
    command.remove_option(command.get_option(name));  // the coordinator decides these
  }
  command.add_option("--group", options.group, "Only workers of one group make a replica together");
  command.add_option("--node-rank", options.node_rank, "Orders the workers of a replica")
      ->check(Between(0, 1 << 20));
  AddTlsFlags(command, "--ssl-", options.tls, "Use TLS, and trust these authorities");
  return [flags] {
    // The coordinator moves the streams when this process has gone, and its ranks then exit.
    for (const int signal : {SIGTERM, SIGINT}) std::signal(signal, [](int) { _exit(0); });
    WorkerOptions options = flags->options;
    options.threads = flags->model_flags.threads;
    options.prepare = std::bind_front(Prepare, *flags);
    return RunWorker(options);
  };
}

Action AddRankCommand(CLI::App& command) {
  auto rank = std::make_shared<int>();
  command.group("");  // hides it
  command.add_option("rank", *rank)->required();
  return [rank] {
    prctl(PR_SET_NAME, "quarot");  // started through /proc/self/exe, it would be listed as "exe"
    return RunRank(*rank, Runner::Create);
  };
}

}  // namespace quarot
