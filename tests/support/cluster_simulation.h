#pragma once

#include <algorithm>
#include <ctime>
#include <deque>
#include <random>
#include <unordered_map>

#include "server/router/dispatcher.h"

namespace quarot {

struct SimulationSizes {
  int tenants = 0;
  int replicas = 0;
  int slots = 0;
  int pages_per_slot = 0;
  int64_t events = 0;  // arrivals, cancels, steps, changes of a share and losses of a replica
  uint32_t seed = 0;
};

struct SimulationReport {
  int64_t finished = 0;
  int64_t preemptions = 0;
  int64_t losses = 0;
  int64_t unfinished = 0;  // once arrivals have stopped and the replicas have run dry
  int64_t leaked_pages = 0;
  double longest_drought = 0;  // seconds for which a tenant with work got no token

  // Of the steps that begin with every slot taken: dispatching, planning and completing, in the
  // thread's CPU time. Sorted.
  std::vector<double> full_step_microseconds;
};

// Drives a dispatcher on a fake clock, over replicas that compute nothing and take 20 ms a step.
// Half as many sequences again as there are slots stay open, most of them for a few tenants.
class ClusterSimulation {
 public:
  explicit ClusterSimulation(const SimulationSizes& sizes)
      : sizes_(sizes),
        random_(sizes.seed),
        dispatcher_({}),
        steps_(sizes.replicas),
        tenants_(sizes.tenants) {
    for (int replica = 0; replica < sizes.replicas; ++replica) AddReplica(replica);
    for (int tenant = 0; tenant < sizes.tenants; ++tenant) ChangeShare(tenant);
  }

  SimulationReport Run() {
    const size_t wanted = size_t{3} * sizes_.replicas * sizes_.slots / 2;
    for (int replica = 0; events_ < sizes_.events; replica = (replica + 1) % sizes_.replicas) {
      while (open_.size() < wanted) Arrive();
      if (Below(20) == 0) Close(next_id_ - 1 - Below(wanted));
      if (Below(1000) == 0) ChangeShare(Below(sizes_.tenants));
      if (Below(5000) == 0) Lose(replica);
      Turn(replica);
    }
    for (const SteadyTime end = now_ + std::chrono::hours(1); !open_.empty() && now_ < end;) {
      for (int replica = 0; replica < sizes_.replicas; ++replica) Turn(replica);
    }
    report_.unfinished = std::ssize(open_);
    for (int replica = 0; replica < sizes_.replicas; ++replica) {
      report_.leaked_pages += dispatcher_.scheduler(replica).pool().used();
      report_.preemptions += dispatcher_.preemptions(replica);
    }
    for (const TenantQueue& tenant : dispatcher_.queue().tenants()) {
      report_.leaked_pages += std::abs(tenant.account.pages);
    }
    std::ranges::sort(report_.full_step_microseconds);
    return report_;
  }

 private:
  void AddReplica(int replica) {
    dispatcher_.AddReplica(replica, {sizes_.slots * sizes_.pages_per_slot, sizes_.slots, 2048});
  }

  struct Client {
    int open = 0;
    SteadyTime dry_since;
  };

  // What a replica keeps of a step. A real one, too, frees the step once it has sent it.
  struct Sent {
    uint64_t number = 0;
    std::vector<char> samples;  // by sequence
  };

  static double ThreadMicroseconds() {
    timespec time{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return static_cast<double>(time.tv_sec) * 1e6 + static_cast<double>(time.tv_nsec) / 1e3;
  }

  int Below(size_t end) { return static_cast<int>(random_() % end); }

  void ChangeShare(int tenant) {
    TenantShare share{.weight = 1.0 + Below(4)};
    if (Below(10) == 0) share.max_running = 1 + Below(sizes_.slots);
    if (Below(10) == 0) share.max_kv_share = 0.1;
    dispatcher_.SetShare(tenant, share);
    ++events_;
  }

  // Half of the prompts begin with their tenant's system prompt.
  void Arrive() {
    const int tenant = Below(1 + Below(1 + Below(sizes_.tenants)));
    SequenceSpec spec{.prompt = std::vector<int32_t>(Below(2) * size_t{100}, 1),
                      .max_tokens = 1 + Below(400),
                      .priority = Below(3)};
    spec.prompt.resize(spec.prompt.size() + 1 + Below(200), Below(1 << 20));
    if (tenants_[tenant].open++ == 0) tenants_[tenant].dry_since = now_;
    open_.emplace(next_id_, tenant);
    dispatcher_.Add(next_id_++, tenant, std::move(spec));
    ++events_;
  }

  void EndDrought(Client& client) {
    const std::chrono::duration<double> drought = now_ - std::exchange(client.dry_since, now_);
    report_.longest_drought = std::max(report_.longest_drought, drought.count());
  }

  void Close(SequenceId id) {
    const auto found = open_.find(id);
    if (found == open_.end()) return;
    if (Client& client = tenants_[found->second]; --client.open == 0) EndDrought(client);
    open_.erase(found);
    if (!dispatcher_.Find(id)) return;
    dispatcher_.Remove(id);
    ++events_;
  }

  void Lose(int replica) {
    dispatcher_.RemoveReplica(replica);
    AddReplica(replica);
    steps_[replica].clear();
    ++report_.losses;
    ++events_;
  }

  void Turn(int replica) {
    dispatcher_.SetTime(now_ += std::chrono::microseconds(20'000 / sizes_.replicas));
    std::deque<Sent>& steps = steps_[replica];
    StepResult result;
    if (!steps.empty()) {
      result.number = steps.front().number;
      for (const char sample : steps.front().samples) {
        result.sequences.push_back({sample ? std::optional(ScoredToken{}) : std::nullopt});
      }
    }
    const bool full = std::ssize(dispatcher_.scheduler(replica).running()) == sizes_.slots;
    const double start = ThreadMicroseconds();
    std::vector<SequenceUpdate> updates;
    if (!steps.empty()) {
      steps.pop_front();
      updates = dispatcher_.Complete(replica, std::move(result)).value();
      ++events_;
    }
    dispatcher_.Dispatch();
    while (const std::optional<Step> step = dispatcher_.Plan(replica)) {
      Sent& sent =
          steps.emplace_back(Sent{step->number, std::vector<char>(step->sequences.size())});
      std::ranges::transform(step->sequences, sent.samples.begin(), &StepSequence::sample);
    }
    if (full) report_.full_step_microseconds.push_back(ThreadMicroseconds() - start);
    for (const SequenceUpdate& update : updates) {
      EndDrought(tenants_[update.tenant]);
      if (!update.last) continue;
      ++report_.finished;
      Close(update.id);
    }
  }

  const SimulationSizes sizes_;
  std::mt19937 random_;
  Dispatcher dispatcher_;
  std::vector<std::deque<Sent>> steps_;  // in flight, by replica
  std::vector<Client> tenants_;
  std::unordered_map<SequenceId, int> open_;  // to its tenant
  SequenceId next_id_ = 0;
  SteadyTime now_;
  int64_t events_ = 0;
  SimulationReport report_;
};

}  // namespace quarot
