#pragma once

#include <chrono>
#include <memory>

#include "engine/runtime/runner.h"
#include "server/worker/replica.h"

namespace quarot {

// A replica of one rank, which runs on a thread of this process.
std::unique_ptr<Replica> StartLocalReplica(std::unique_ptr<Runner> runner,
                                           std::chrono::milliseconds rank_timeout);

}  // namespace quarot
