#include "server/cli/fleet_flags.h"

#include "server/cli/command.h"
#include "server/worker/launch.h"

namespace quarot {

void AddFleetFlags(CLI::App& command, FleetFlags& flags, ModelFlags& model) {
  command.add_option("--data-parallel-size", model.replicas, "Replicas with ranks on this host")
      ->check(Between(0, 1024))
      ->capture_default_str();
  command.add_option("--nnodes", model.nodes, "Hosts that each replica's ranks are spread over")
      ->check(Between(1, 1024))
      ->capture_default_str();
  CLI::Option* token =
      command
          .add_option("--token-file", flags.token_file, "Holds the token that workers must bear")
          ->check(CLI::ExistingFile);
  CLI::Option* port =
      command.add_option("--worker-port", flags.worker_port, "Let workers join; off unless given")
          ->check(Between(0, 65535))
          ->needs(token);
  token->needs(port);
  command.add_option("--worker-host", flags.worker_host, "That port's address; by default --host")
      ->needs(port);
  flags.rank_timeout = absl::FromChrono(kDefaultRankTimeout);
  AddSeconds(command, "--rank-timeout", flags.rank_timeout, "For a rank to make progress", 0.1);
  AddTlsFlags(command, "--ssl-", flags.tls, "gRPC clients need a certificate from these");
  command
      .add_option("--ssl-cert-reqs", flags.http_clients,
                  "2: HTTP clients need one too; 1: any that they show is checked")
      ->check(Between(0, 2));
  AddTlsFlags(command, "--worker-ssl-", flags.worker_tls, "Workers need a certificate from these");
}

void CheckFleetFlags(const FleetFlags& flags, const ModelFlags& model) {
  const auto require = [](bool holds, const char* flag, const char* problem) {
    if (!holds) throw CLI::ValidationError(flag, problem);
  };
  require(model.ranks % model.nodes == 0, "--nnodes", "must divide --tensor-parallel-size");
  require(model.nodes == 1 || flags.worker_port, "--nnodes", "above 1 needs --worker-port");
  require(model.replicas > 0 || flags.worker_port, "--data-parallel-size", "0 needs --worker-port");
  require(flags.tls.authorities.empty() || !flags.tls.certificate.empty(), "--ssl-ca-certs",
          "needs --ssl-certfile");
  require(flags.http_clients == ClientCertificate::kIgnored || !flags.tls.authorities.empty(),
          "--ssl-cert-reqs", "needs --ssl-ca-certs");
  require(flags.worker_tls.authorities.empty() || !flags.worker_tls.certificate.empty(),
          "--worker-ssl-ca-certs", "needs --worker-ssl-certfile");
}

absl::StatusOr<std::unique_ptr<Fleet>> StartFleet(const FleetFlags& flags,
                                                  const ModelFlags& model_flags,
                                                  const PreparedModel& model,
                                                  const ReplicaOptions& replica,
                                                  const std::string& host) {
  FleetOptions options{.terms = {model.name, model.scheme, replica, model_flags.nodes},
                       .local_replicas = model_flags.replicas,
                       .threads = model_flags.threads,
                       .rank_timeout = absl::ToChronoMilliseconds(flags.rank_timeout)};
  if (flags.worker_port) {
    ASSIGN_OR_RETURN(
        const Tls tls,
        Tls::Load(flags.worker_tls.certificate.empty() ? flags.tls : flags.worker_tls));
    options.workers = {flags.worker_host.empty() ? host : flags.worker_host, *flags.worker_port,
                       flags.token_file, tls};
  }
  return OpenFleet(std::move(options));
}

}  // namespace quarot
