#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "engine/runtime/runner_options.h"
#include "server/coordinator/request.h"
#include "server/scheduler/guesser.h"
#include "server/worker/fleet.h"

namespace quarot {

class Metrics;
class TenantTable;
class Tokenizer;
class UsageLog;

// What it points to must outlive the coordinator.
struct CoordinatorOptions {
  // The sizes of the fleet's replicas: slots, max_step_tokens, and the upper bound of kv_pages. A
  // replica reports its own page count when it is ready, which must hold `context` or equal the
  // bound.
  ReplicaOptions replica;
  SpeculationOptions speculation;
  Fleet* fleet = nullptr;  // the coordinator stops it

  // Called once, on the coordinator's thread, when no replica is ready and none of this host's can
  // be rebuilt. Every request has been failed by then.
  std::function<void(absl::Status)> on_fatal;

  TenantTable* tenants = nullptr;
  UsageLog* usage_log = nullptr;  // may be null
  bool log_requests = false;

  const Tokenizer* tokenizer = nullptr;
  std::vector<int32_t> end_tokens;  // the model's end-of-turn ids
  int vocab = 0;                    // rows of the model's embedding
  int context = 0;                  // the most tokens in a prompt plus its answer

  int max_queued = 1024;            // sequences
  int max_queued_per_tenant = 256;  // once there are several, for those with no limit of their own
  std::chrono::milliseconds queue_timeout = std::chrono::seconds(60);

  // How long a tenant under its share waits for room before another has to give way.
  std::chrono::milliseconds preempt_after = std::chrono::seconds(1);

  // The wait after a failed rebuild, doubled each time.
  std::chrono::milliseconds rebuild_pause{200};
};

struct ReplicaStatus {
  int index = 0;  // this host's replicas come first; a later number is used again once it is free
  std::string state;  // "ready", "rebuilding", "draining" or "failed"
  std::shared_ptr<const std::vector<RankInfo>> ranks;  // null unless it has them
  int running = 0;
  int kv_pages = 0;
  int kv_pages_used = 0;    // by running sequences
  int kv_pages_cached = 0;  // kept only for later prompts
  int64_t preemptions = 0;
  int64_t rebuilds = 0;  // or later arrivals under this number
};

struct TenantLoad {
  int running = 0;
  int waiting = 0;
  int64_t kv_pages = 0;
};

// Counts of `running` and `waiting` are of sequences.
struct CoordinatorStatus {
  std::string state;  // "ready", "unavailable", "draining" or "failed"
  int running = 0;
  int waiting = 0;
  int64_t faults = 0;  // also of replicas that have left
  std::vector<ReplicaStatus> replicas;
  std::vector<TenantLoad> tenants;  // by Tenant::id, as far as they have sent requests
};

// A queue place or a submitted request. Destroying it gives the place back, or cancels what is left
// of the request. That never blocks, and is safe on any thread, in the sink and after the
// coordinator is gone. An event that is already on its way may still reach the sink, so the sink
// must own, or hold weakly, whatever it touches.
class Ticket {
 public:
  virtual ~Ticket() = default;
};

// Turns requests into steps on replicas, and results into text. Every method is thread-safe, and
// none but Start and the destructor waits for a replica.
class Coordinator {
 public:
  // Launches this host's replicas, and returns once they are ready. Others join as they come.
  static absl::StatusOr<std::unique_ptr<Coordinator>> Start(CoordinatorOptions options);

  // Sends Unavailable to the requests that are still open, and ends the replicas. It waits for a
  // step or a launch that is under way.
  virtual ~Coordinator() = default;

  // Takes a queue place, before the work of tokenizing. Errors:
  //   Unavailable        the queue is full, or the server is draining or has failed
  //   ResourceExhausted  the tenant is over a limit; see RetryAfterSeconds
  virtual absl::StatusOr<std::unique_ptr<Ticket>> Reserve(Tenant& tenant) = 0;

  // Queues all of the request's sequences, or none. `place` comes from Reserve, or is null. Errors:
  //   InvalidArgument  a bad value; the message starts with the field's name in OpenAI's API
  //   OutOfRange       too long; the message says "maximum context length", with both sizes
  // and those of Reserve.
  virtual absl::StatusOr<std::unique_ptr<Ticket>> Submit(GenerationRequest request, EventSink sink,
                                                         std::unique_ptr<Ticket> place) = 0;

  // OK when a request would be served now: a replica is ready, and the server is not draining.
  virtual absl::Status Health() const = 0;

  virtual CoordinatorStatus Snapshot() const = 0;
  virtual const Metrics& metrics() const = 0;

  // Refuses new requests from now on and returns. Open ones have `timeout` to finish, and then get
  // Unavailable. `done` is called on the coordinator's thread once none is left.
  virtual void Drain(std::chrono::milliseconds timeout, std::function<void()> done) = 0;
};

}  // namespace quarot
