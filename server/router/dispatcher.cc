#include "server/router/dispatcher.h"

namespace quarot {
namespace {

constexpr std::chrono::milliseconds kReviewInterval{20};

// What one more running sequence costs a newcomer, in prompt tokens: a token in each of its steps,
// for an answer of this length.
constexpr int kNeighbourCost = 64;

}  // namespace

void Dispatcher::SetShare(int tenant, const TenantShare& share) {
  TenantQueue& queue = queue_.tenant(tenant);
  queue.share = share;
  queue.account.weight = share.weight;
  KeepToKvShare(queue);
}

void Dispatcher::AddReplica(int replica, const SchedulerOptions& options) {
  if (replica >= std::ssize(replicas_)) replicas_.resize(replica + 1);
  replicas_[replica].scheduler = std::make_unique<Scheduler>(options);
  queue_.AddCapacity(scheduler(replica).slots(), options.kv_pages);
  changed_ = true;
}

std::vector<SequenceId> Dispatcher::RemoveReplica(int replica) {
  const std::unique_ptr<Scheduler> lost = std::move(replicas_[replica].scheduler);
  std::vector<SequenceId> involved = lost->InFlight();
  while (!lost->running().empty()) {
    Sequence& sequence = *lost->running().back();
    lost->Remove(sequence);
    queue_.Wait(sequences_.at(sequence.id()), now_);
  }
  queue_.AddCapacity(-lost->slots(), -lost->pool().size());
  changed_ = true;
  return involved;
}

void Dispatcher::Add(SequenceId id, int tenant, SequenceSpec spec) {
  Sequence sequence(id, std::move(spec), queue_.tenant(tenant).account, options_.cache_secret);
  queue_.Wait(sequences_.emplace(id, Placement{std::move(sequence)}).first->second, now_);
  changed_ = true;
}

void Dispatcher::Remove(SequenceId id) {
  const auto found = sequences_.find(id);
  if (found == sequences_.end()) return;
  Placement& placement = found->second;
  if (placement.replica) replicas_[*placement.replica].scheduler->Remove(placement.sequence);
  queue_.Forget(placement);
  sequences_.erase(found);
  changed_ = true;
}

const Placement* Dispatcher::Find(SequenceId id) const {
  const auto found = sequences_.find(id);
  return found == sequences_.end() ? nullptr : &found->second;
}

// A sequence that fits nowhere holds up those behind it, so a long one is not starved.
void Dispatcher::Dispatch() {
  const bool review = now_ >= next_review_;
  if (queue_.waiting() == 0 || !(std::exchange(changed_, false) || review)) return;
  while (TenantQueue* tenant = queue_.Next(now_)) {
    const std::optional<int> replica = Route(tenant->head().sequence);
    if (!replica) break;
    Start(tenant->head(), *replica);
  }
  if (!review) return;
  next_review_ = now_ + kReviewInterval;
  while (TenantQueue* claimant = queue_.Claimant(now_)) {
    if (!MakeRoomFor(*claimant)) break;
  }
}

// Of the replicas with room, the one with the least to run before and beside this sequence.
std::optional<int> Dispatcher::Route(const Sequence& sequence) {
  std::optional<int> best;
  int64_t lowest = 0;
  for (int replica = 0; replica < std::ssize(replicas_); ++replica) {
    Scheduler* scheduler = replicas_[replica].scheduler.get();
    const std::optional<int> uncached = scheduler ? scheduler->Offer(sequence) : std::nullopt;
    if (!uncached) continue;
    const int64_t cost =
        *uncached + scheduler->Backlog() + kNeighbourCost * std::ssize(scheduler->running());
    if (best && cost >= lowest) continue;
    best = replica;
    lowest = cost;
  }
  return best;
}

void Dispatcher::Start(Placement& placement, int replica) {
  replicas_[replica].scheduler->Add(placement.sequence, now_);
  queue_.Run(placement, replica, now_);
}

// Starts the claimant's first sequence, if it can. All victims come from one replica.
bool Dispatcher::MakeRoomFor(TenantQueue& claimant) {
  Placement& head = claimant.head();
  std::optional<int> replica = Route(head.sequence);
  while (!replica || !replicas_[*replica].scheduler->Offer(head.sequence)) {
    Placement* victim = queue_.Victim(claimant, replica, now_);
    if (!victim) return false;
    replica = victim->replica;
    ++victim->evictions;
    Preempt(*victim);
  }
  Start(head, *replica);
  return true;
}

void Dispatcher::Preempt(Placement& placement) {
  replicas_[*placement.replica].scheduler->Remove(placement.sequence);
  CountPreempted(placement);
}

void Dispatcher::CountPreempted(Placement& placement) {
  ++replicas_[*placement.replica].preemptions;
  queue_.Wait(placement, now_);
  changed_ = true;
}

void Dispatcher::KeepToKvShare(TenantQueue& tenant) {
  while (queue_.OverKvShare(tenant)) Preempt(*tenant.running.rbegin()->second);
}

std::optional<Step> Dispatcher::Plan(int replica) {
  Scheduler& scheduler = *replicas_[replica].scheduler;
  std::optional<Step> step = scheduler.Plan();
  for (const Sequence* sequence : scheduler.TakePreempted()) {
    CountPreempted(sequences_.at(sequence->id()));
  }
  return step;
}

std::vector<Scheduler::MaskWanted> Dispatcher::TakeMasksWanted(int replica) {
  return replicas_[replica].scheduler->TakeMasksWanted();
}

absl::StatusOr<std::vector<SequenceUpdate>> Dispatcher::Complete(int replica, StepResult result) {
  ASSIGN_OR_RETURN(auto updates, replicas_[replica].scheduler->Complete(std::move(result)));
  for (const SequenceUpdate& update : updates) {
    if (update.last) Remove(update.id);
  }
  for (const SequenceUpdate& update : updates) KeepToKvShare(queue_.tenant(update.tenant));
  return updates;
}

}  // namespace quarot
