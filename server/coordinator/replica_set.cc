#include "server/coordinator/replica_set.h"

#include <algorithm>
#include <span>

#include "engine/base/log.h"

namespace quarot {
namespace {

constexpr int kMaxFailedRebuilds = 5;

}  // namespace

ReplicaSet::ReplicaSet(const CoordinatorOptions& options, Intake& intake)
    : options_(options),
      intake_(intake),
      local_(options.fleet->local_replicas()),
      members_(local_),
      unstarted_(local_) {
  Fleet& fleet = *options.fleet;
  for (int index = 0; index < local_; ++index) {
    members_[index].driver = std::make_unique<ReplicaDriver>(
        index, [&fleet, index] { return fleet.LaunchLocal(index); }, options.rebuild_pause,
        Reporter());
  }
  fleet.Admit([&intake](std::unique_ptr<Replica> replica) { intake.Arrive(std::move(replica)); });
}

ReplicaSet::~ReplicaSet() {
  options_.fleet->Stop();
  for (const Member& member : members_) {
    if (member.driver) member.driver->Stop();
  }
  members_.clear();
  intake_.Take({});  // ends late arrivals: a ticket could keep the intake for longer than the fleet
}

ReplicaDriver::Report ReplicaSet::Reporter() {
  return [&intake = intake_](ReplicaNews news) { intake.Report(std::move(news)); };
}

void ReplicaSet::Adopt(std::unique_ptr<Replica> replica) {
  int index = local_;
  while (index < size() && members_[index].driver) ++index;
  if (index == size()) members_.emplace_back();
  members_[index].driver = std::make_unique<ReplicaDriver>(index, std::move(replica), Reporter());
}

void ReplicaSet::SetReady(int index, Replica& replica) {
  Member& member = members_[index];
  member.replica = &replica;
  member.ranks = std::make_shared<const std::vector<RankInfo>>(replica.ranks());
  member.receiving = false;
  member.failed_launches = 0;
  ++ready_;
  if (++member.starts == 1 && index < local_) {
    --unstarted_;
  } else {
    spdlog::info("replica {} {}", index, index < local_ ? "is ready again" : "has joined");
  }
}

void ReplicaSet::Drop(int index, const absl::Status& fault) {
  spdlog::error("{}; {} replica {}", std::string(fault.message()),
                index < local_ ? "rebuilding" : "dropping", index);
  Member& member = members_[index];
  member.replica = nullptr;
  member.ranks = nullptr;
  member.fault = fault;
  ++member.faults;
  member.driver->Drop();
  --ready_;
  unavailable_ = absl::UnavailableError(fault.message());
  GiveUpIfHopeless();
}

// While other replicas serve, it is tried for ever.
void ReplicaSet::LaunchFailed(int index, const absl::Status& error) {
  Member& member = members_[index];
  if (member.starts == 0) return fatal_.Update(error);
  spdlog::error("cannot rebuild replica {}: {}", index, std::string(error.message()));
  ++member.failed_launches;
  member.launch_error = error;
  GiveUpIfHopeless();
  if (fatal_.ok()) member.driver->Drop();
}

void ReplicaSet::GiveUpIfHopeless() {
  const auto gone = [](const Member& member) {
    return member.failed_launches >= kMaxFailedRebuilds;
  };
  if (ready_ > 0 || local_ == 0 || !std::ranges::all_of(std::span(members_).first(local_), gone)) {
    return;
  }
  const Member& first = members_.front();
  fatal_.Update(absl::InternalError(
      absl::StrFormat("%s, and %d rebuilds of the replica failed, the last with: %s",
                      first.fault.message(), first.failed_launches, first.launch_error.message())));
}

void ReplicaSet::Receive(int index) {
  if (!std::exchange(members_[index].receiving, true)) members_[index].driver->Receive();
}

void ReplicaSet::Describe(const Dispatcher& dispatcher, CoordinatorStatus& status) const {
  status.replicas.clear();
  status.running = 0;
  status.faults = 0;
  for (int index = 0; index < size(); ++index) {
    const Member& member = members_[index];
    status.faults += member.faults;
    if (index >= local_ && !member.replica) continue;
    ReplicaStatus& replica = status.replicas.emplace_back(ReplicaStatus{
        .index = index,
        .state = member.failed_launches < kMaxFailedRebuilds ? "rebuilding" : "failed",
        .ranks = member.ranks,
        .kv_pages = options_.replica.kv_pages,
        .preemptions = member.starts > 0 ? dispatcher.preemptions(index) : 0,
        .rebuilds = std::max<int64_t>(member.starts - 1, 0)});
    if (!member.replica) continue;
    const Scheduler& scheduler = dispatcher.scheduler(index);
    replica.state = "ready";
    replica.running = static_cast<int>(scheduler.running().size());
    replica.kv_pages = scheduler.pool().size();
    replica.kv_pages_used = scheduler.pool().used();
    replica.kv_pages_cached = scheduler.pool().cached();
    status.running += replica.running;
  }
  status.waiting = dispatcher.queue().waiting();
  status.tenants.clear();
  for (const TenantQueue& tenant : dispatcher.queue().tenants()) {
    status.tenants.push_back(
        {tenant.account.running, static_cast<int>(tenant.waiting.size()), tenant.account.pages});
  }
}

}  // namespace quarot
