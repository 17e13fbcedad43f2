#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "server/router/fair_queue.h"
#include "server/scheduler/scheduler.h"

namespace quarot {

struct DispatcherOptions {
  std::chrono::milliseconds preempt_after = std::chrono::seconds(1);
  uint64_t cache_secret = 0;  // seeds the keys of cached pages
};

// Owns every sequence, and gives each to a replica once one has room and it is its tenant's turn.
// Sequences wait here and not at a replica, so fair share holds over all of them. A plain state
// machine: no socket, lock or device, and the time comes from the caller.
class Dispatcher {
 public:
  explicit Dispatcher(const DispatcherOptions& options)
      : options_(options), queue_(options.preempt_after) {}

  // Tenants and replicas are small numbers of the caller's choice.
  void SetShare(int tenant, const TenantShare& share);

  // The replica starts with an empty cache.
  void AddReplica(int replica, const SchedulerOptions& options);

  // Its sequences wait again, to be replayed from their tokens. Returns those that were in a step.
  std::vector<SequenceId> RemoveReplica(int replica);

  void Add(SequenceId id, int tenant, SequenceSpec spec);

  // Drops the sequence, if it is still here. Its results in flight are ignored.
  void Remove(SequenceId id);

  // Sets the time, which later calls use too. It must not run backwards.
  void SetTime(SteadyTime now) { now_ = now; }

  // Starts the waiting sequences that it can, and preempts for tenants that have waited too long.
  // Call it before planning, and every few tens of milliseconds. It is quick when nothing changed.
  void Dispatch();

  // As in Scheduler. A sequence is dropped with its last update.
  std::optional<Step> Plan(int replica);
  std::vector<Scheduler::MaskWanted> TakeMasksWanted(int replica);
  absl::StatusOr<std::vector<SequenceUpdate>> Complete(int replica, StepResult result);

  // Null once the sequence is dropped.
  const Placement* Find(SequenceId id) const;

  const Scheduler& scheduler(int replica) const { return *replicas_[replica].scheduler; }
  int64_t preemptions(int replica) const { return replicas_[replica].preemptions; }
  const FairQueue& queue() const { return queue_; }

 private:
  struct ReplicaState {
    std::unique_ptr<Scheduler> scheduler;  // null while there is no such replica
    int64_t preemptions = 0;               // under this number, ever
  };

  std::optional<int> Route(const Sequence& sequence);
  void Start(Placement& placement, int replica);
  bool MakeRoomFor(TenantQueue& claimant);
  void Preempt(Placement& placement);
  void CountPreempted(Placement& placement);
  void KeepToKvShare(TenantQueue& tenant);

  const DispatcherOptions options_;
  FairQueue queue_;
  std::vector<ReplicaState> replicas_;
  std::unordered_map<SequenceId, Placement> sequences_;
  SteadyTime now_;
  SteadyTime next_review_;
  bool changed_ = false;  // a waiting sequence may have come to fit
};

}  // namespace quarot
