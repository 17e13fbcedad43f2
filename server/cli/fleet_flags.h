#pragma once

// The flags of `serve` that say where its replicas run, and those for TLS.

#include <memory>
#include <optional>
#include <string>

#include "absl/time/time.h"
#include "server/cli/models.h"
#include "server/tls/tls.h"
#include "server/worker/fleet.h"

namespace quarot {

struct FleetFlags {
  std::string worker_host;  // empty: the API's
  std::optional<int> worker_port;
  std::string token_file;
  absl::Duration rank_timeout;
  TlsFiles tls;
  TlsFiles worker_tls;  // empty: `tls`
  ClientCertificate http_clients = ClientCertificate::kIgnored;
};

// Declares those, and --data-parallel-size and --nnodes, which go into `model`.
void AddFleetFlags(CLI::App& command, FleetFlags& flags, ModelFlags& model);

// Throws CLI::ValidationError for flags that do not go together. For the command's final callback.
void CheckFleetFlags(const FleetFlags& flags, const ModelFlags& model);

// Listens for workers if the flags say so, and launches nothing yet. `replica` is `model.replica`
// with its final sizes, and `host` is the API's.
absl::StatusOr<std::unique_ptr<Fleet>> StartFleet(const FleetFlags& flags,
                                                  const ModelFlags& model_flags,
                                                  const PreparedModel& model,
                                                  const ReplicaOptions& replica,
                                                  const std::string& host);

}  // namespace quarot
