#pragma once

#include "engine/comm/collective.h"
#include "engine/comm/rendezvous.h"

namespace quarot {

// For the host memory of ranks on several hosts: a plain TCP connection between every two, on ports
// that the kernel picks. Waits for the others. GLOO_SOCKET_IFNAME overrides the interface. The
// process must ignore SIGPIPE.
absl::StatusOr<std::unique_ptr<Collective>> JoinGloo(Rendezvous& rendezvous, int rank, int ranks);

// The name of the network interface on which JoinGloo listens.
absl::StatusOr<std::string> FindGlooInterface(const Rendezvous& rendezvous);

}  // namespace quarot
