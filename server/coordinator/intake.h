#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "server/coordinator/coordinator.h"
#include "server/coordinator/replica_driver.h"
#include "server/router/fair_queue.h"

namespace quarot {

inline absl::Status ShuttingDown() { return absl::UnavailableError("the server is shutting down"); }

// A request's id is that of its first sequence, and its other sequences follow on from it.
struct Submission {
  SequenceId id = 0;
  GenerationRequest request;
  EventSink sink;
  SteadyTime arrived;
};

struct DrainOrder {
  SteadyTime deadline;
  std::function<void()> done;
};

// What other threads have asked for or reported since the coordinator's thread last looked.
struct Orders {
  std::vector<Submission> submissions;
  std::vector<SequenceId> cancels;
  std::vector<DrainOrder> drains;
  std::vector<std::unique_ptr<Replica>> arrivals;
  std::vector<ReplicaNews> news;
  bool stop = false;
};

// All that other threads share with the coordinator's: the bounded queue in, and the status out.
// Thread-safe. Tickets keep it alive, and it runs no caller's code under its lock.
class Intake : public std::enable_shared_from_this<Intake> {
 public:
  explicit Intake(const CoordinatorOptions& options);

  // For callers, as in Coordinator. The request is already validated.
  absl::StatusOr<std::unique_ptr<Ticket>> Reserve(Tenant& tenant);
  absl::StatusOr<std::unique_ptr<Ticket>> Submit(GenerationRequest request, EventSink sink,
                                                 std::unique_ptr<Ticket> place);
  absl::Status Health() const;
  CoordinatorStatus Snapshot() const;
  void Drain(DrainOrder order);
  void Stop();

  // For the fleet and the drivers.
  void Arrive(std::unique_ptr<Replica> replica);
  void Report(ReplicaNews news);

  // For the coordinator's thread. Take waits until `deadline` for there to be an order. What it
  // returns keeps its places in the queue until the next Publish.
  Orders Take(SteadyTime deadline);
  void Publish(const CoordinatorStatus& status, const absl::Status& health);
  void SetFailed(const absl::Status& fault);  // refuses all later requests

 private:
  // Places of sequences that `status_` does not count yet.
  struct Places {
    int reserved = 0;
    int submitted = 0;  // in `orders_`
  };

  // Queues an order, by calling `change` under the lock.
  void Order(const std::function<void()>& change);
  void Cancel(SequenceId id);

  // These need `mutex_`. `held` of the request's `sequences` have their places already.
  absl::Status CheckRoom(const Tenant& tenant, int sequences, int held);
  void AddPlaces(int tenant, int Places::* kind, int count);

  const int max_queued_;
  const int max_queued_per_tenant_;
  const TenantTable& table_;
  mutable std::mutex mutex_;
  std::condition_variable ordered_;
  Orders orders_;
  bool has_orders_ = false;
  SequenceId next_id_ = 0;
  Places places_;
  std::vector<Places> tenant_places_;  // by Tenant::id
  CoordinatorStatus status_;
  absl::Status health_;
  bool failed_ = false;
  bool draining_ = false;
};

}  // namespace quarot
