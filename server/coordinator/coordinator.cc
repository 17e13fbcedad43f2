#include "server/coordinator/coordinator.h"

#include <deque>
#include <future>
#include <map>
#include <random>
#include <thread>

#include "server/coordinator/intake.h"
#include "server/coordinator/open_request.h"
#include "server/coordinator/replica_set.h"
#include "server/coordinator/validate.h"
#include "server/tenants/tenant_table.h"

namespace quarot {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kTick{50};
constexpr int kMaxFruitlessReplays = 2;

DispatcherOptions DispatcherFor(const CoordinatorOptions& options) {
  std::random_device entropy;
  return {.preempt_after = options.preempt_after,
          .cache_secret = std::uniform_int_distribution<uint64_t>()(entropy)};
}

SchedulerOptions MakeSchedulerOptions(const CoordinatorOptions& options, const RankInfo& rank) {
  return {.kv_pages = rank.kv_pages,
          .slots = options.replica.slots,
          .max_step_tokens = options.replica.max_step_tokens,
          .speculation = options.speculation,
          .on_gpu = rank.on_gpu};
}

// One thread, which waits only for orders and for the next tick. So deadlines hold whatever the
// replicas do.
class ThreadedCoordinator final : public Coordinator {
 public:
  explicit ThreadedCoordinator(CoordinatorOptions options) : options_(std::move(options)) {
    for (Tenant* tenant : options_.tenants->listed()) LedgerOf(*tenant);
    thread_ = std::thread([this] { Run(); });
  }

  ~ThreadedCoordinator() override {
    intake_->Stop();
    thread_.join();
  }

  absl::Status WaitUntilStarted() { return started_.get(); }

  absl::StatusOr<std::unique_ptr<Ticket>> Reserve(Tenant& tenant) override {
    auto place = intake_->Reserve(tenant);
    metrics_.Refused(tenant.name(), place.status());
    return place;
  }

  absl::StatusOr<std::unique_ptr<Ticket>> Submit(GenerationRequest request, EventSink sink,
                                                 std::unique_ptr<Ticket> place) override {
    RETURN_IF_ERROR(ValidateRequest(options_, request));
    const Tenant& tenant = *request.tenant;
    auto ticket = intake_->Submit(std::move(request), std::move(sink), std::move(place));
    metrics_.Refused(tenant.name(), ticket.status());
    return ticket;
  }

  absl::Status Health() const override { return intake_->Health(); }
  CoordinatorStatus Snapshot() const override { return intake_->Snapshot(); }
  const Metrics& metrics() const override { return metrics_; }

  void Drain(std::chrono::milliseconds timeout, std::function<void()> done) override {
    intake_->Drain({Clock::now() + timeout, std::move(done)});
  }

 private:
  using Requests = std::map<SequenceId, OpenRequest>;

  void Run() {
    for (SteadyTime next_tick; !stopping_;) {
      TakeOrders(next_tick);
      dispatcher_.Dispatch();
      for (int index = 0; index < replicas_.size(); ++index) Feed(index);
      if (now_ >= next_tick) {
        next_tick = now_ + kTick;
        Tick();
      }
      Publish();
      CheckReplicas();
      FinishDrains();
    }
    FailAll(ShuttingDown());
  }

  void TakeOrders(SteadyTime deadline) {
    Orders orders = intake_->Take(deadline);
    now_ = Clock::now();
    dispatcher_.SetTime(now_);
    for (Submission& submission : orders.submissions) Open(std::move(submission));
    for (const SequenceId id : orders.cancels) {
      if (const auto request = requests_.extract(id)) request.mapped().Cancel(now_);
    }
    for (std::unique_ptr<Replica>& replica : orders.arrivals) replicas_.Adopt(std::move(replica));
    for (ReplicaNews& news : orders.news) Hear(std::move(news));
    for (DrainOrder& drain : orders.drains) drains_.push_back(std::move(drain));
    stopping_ = stopping_ || orders.stop;
  }

  Ledger& LedgerOf(Tenant& tenant) {
    return ledgers_.try_emplace(tenant.id(), tenant, metrics_, options_).first->second;
  }

  void Open(Submission&& submission) {
    const SequenceId id = submission.id;
    Ledger& ledger = LedgerOf(*submission.request.tenant);
    dispatcher_.SetShare(submission.request.tenant->id(), ledger.share());
    queue_deadlines_.emplace_back(submission.arrived + options_.queue_timeout, id);
    requests_.try_emplace(id, std::move(submission), options_, dispatcher_, ledger);
  }

  void Hear(ReplicaNews news) {
    const int index = news.index;
    if (auto* result = std::get_if<StepResult>(&news.what)) {
      replicas_.Received(index);
      if (const absl::Status status = Deliver(index, std::move(*result)); !status.ok()) {
        Lose(index, status);
      }
    } else if (const auto* ready = std::get_if<ReplicaNews::Ready>(&news.what)) {
      replicas_.SetReady(index, *ready->replica);
      dispatcher_.AddReplica(index,
                             MakeSchedulerOptions(options_, ready->replica->ranks().front()));
    } else if (const auto* lost = std::get_if<ReplicaNews::Lost>(&news.what)) {
      if (replicas_.ready(index)) Lose(index, lost->fault);
    } else if (const auto* failed = std::get_if<ReplicaNews::LaunchFailed>(&news.what)) {
      replicas_.LaunchFailed(index, failed->error);
    } else {
      replicas_.Forget(index);
    }
  }

  void Tick() {
    ExpireQueued();
    for (const TenantQueue& tenant : dispatcher_.queue().tenants()) {
      if (tenant.running.empty() && tenant.waiting.empty()) continue;
      Ledger& ledger = ledgers_.at(tenant.account.id);
      ledger.Flush(now_);
      dispatcher_.SetShare(tenant.account.id, ledger.share());  // the table may have changed
    }
    // Streams wait for a rebuild, which ends one way or the other. Workers may never come back.
    if (replicas_.health().ok() || options_.fleet->local_replicas() > 0) last_hope_ = now_;
    if (now_ - last_hope_ > options_.queue_timeout) {
      FailIf([](const OpenRequest& request) { return !request.IsQueued(); }, replicas_.health());
    }
  }

  void ExpireQueued() {
    for (; !queue_deadlines_.empty(); queue_deadlines_.pop_front()) {
      const auto [deadline, id] = queue_deadlines_.front();
      const auto request = requests_.find(id);
      if (request == requests_.end() || !request->second.IsQueued()) continue;
      if (now_ < deadline) return;
      Fail(request, absl::UnavailableError(absl::StrFormat(
                        "the request waited %g s in the queue; try again later",
                        std::chrono::duration<double>(options_.queue_timeout).count())));
    }
  }

  void FinishDrains() {
    for (const DrainOrder& drain : drains_) {
      if (now_ >= drain.deadline) FailAll(ShuttingDown());
    }
    if (!requests_.empty()) return;
    for (const DrainOrder& drain : std::exchange(drains_, {})) drain.done();
  }

  // Tops up the replica's steps in flight, and asks for the result of the oldest.
  void Feed(int index) {
    Replica* replica = replicas_.ready(index);
    if (!replica) return;
    while (std::optional<Step> step = dispatcher_.Plan(index)) {
      replica->Submit(*std::move(step));
      SendMasks(index);
    }
    if (dispatcher_.scheduler(index).steps_in_flight() > 0) replicas_.Receive(index);
  }

  absl::Status Deliver(int index, StepResult result) {
    ASSIGN_OR_RETURN(auto updates, dispatcher_.Complete(index, std::move(result)));
    std::vector<SequenceId> finished;
    for (SequenceUpdate& update : updates) {
      auto& [id, request] = *Owner(update.id);
      request.Deliver(std::move(update), index, now_);
      if (request.finished()) finished.push_back(id);
    }
    for (const SequenceId id : finished) requests_.erase(id);
    SendMasks(index);
    return absl::OkStatus();
  }

  // The ranks are already at work on the step, and need its masks only to sample.
  void SendMasks(int index) {
    StepMasks step;
    std::map<SequenceId, absl::Status> failures;  // by request
    for (const auto& [slot, id] : dispatcher_.TakeMasksWanted(index)) {
      std::shared_ptr<const TokenMask> mask;
      if (id) {
        auto& [first, request] = *Owner(*id);
        const auto next = request.NextMask(*id);
        if (!next.ok()) failures.emplace(first, next.status());
        mask = next.value_or(nullptr);
      }
      step.masks.push_back({slot, mask ? *mask : TokenMask((options_.vocab + 31) / 32, ~0U)});
    }
    if (!step.masks.empty()) replicas_.ready(index)->SubmitMasks(std::move(step));
    for (const auto& [id, error] : failures) Fail(requests_.find(id), error);
  }

  void Lose(int index, const absl::Status& fault) {
    replicas_.Drop(index, fault);
    for (const SequenceId id : dispatcher_.RemoveReplica(index)) {
      if (!dispatcher_.Find(id)) continue;  // its request has just failed
      const auto request = Owner(id);
      if (request->second.CountFault(id) <= kMaxFruitlessReplays) continue;
      Fail(request,
           absl::InternalError(absl::StrFormat("%d replays of the request gave no new token: %s",
                                               kMaxFruitlessReplays, fault.message())));
    }
  }

  // Ends the start-up, or the service.
  void CheckReplicas() {
    const absl::Status& fatal = replicas_.fatal();
    if (starting_) {
      if (fatal.ok() && !replicas_.started()) return;
      stopping_ = !fatal.ok();
      std::exchange(starting_, std::nullopt)->set_value(fatal);
    } else if (!fatal.ok() && !std::exchange(failed_, true)) {
      intake_->SetFailed(fatal);
      TakeOrders(now_);
      FailAll(fatal);
      if (options_.on_fatal) options_.on_fatal(fatal);
    }
  }

  Requests::iterator Owner(SequenceId id) { return std::prev(requests_.upper_bound(id)); }

  void Fail(Requests::iterator request, const absl::Status& error) {
    request->second.Fail(error, now_);
    requests_.erase(request);
  }

  void FailIf(bool (*chosen)(const OpenRequest&), const absl::Status& error) {
    for (auto next = requests_.begin(); next != requests_.end();) {
      if (const auto request = next++; chosen(request->second)) Fail(request, error);
    }
  }

  void FailAll(const absl::Status& error) {
    FailIf([](const OpenRequest&) { return true; }, error);
  }

  void Publish() {
    replicas_.Describe(dispatcher_, status_);
    intake_->Publish(status_, replicas_.health());
  }

  const CoordinatorOptions options_;
  const std::shared_ptr<Intake> intake_ = std::make_shared<Intake>(options_);
  Metrics metrics_;
  std::thread thread_;

  // The rest, but for `started_`, belongs to `thread_`.
  std::optional<std::promise<absl::Status>> starting_{std::in_place};
  std::future<absl::Status> started_ = starting_->get_future();
  ReplicaSet replicas_{options_, *intake_};
  Dispatcher dispatcher_{DispatcherFor(options_)};
  std::map<int, Ledger> ledgers_;  // by Tenant::id
  Requests requests_;
  std::deque<std::pair<SteadyTime, SequenceId>> queue_deadlines_;
  std::vector<DrainOrder> drains_;
  CoordinatorStatus status_;  // kept for its memory
  SteadyTime now_;
  SteadyTime last_hope_;  // of a replica
  bool stopping_ = false;
  bool failed_ = false;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Coordinator>> Coordinator::Start(CoordinatorOptions options) {
  const ReplicaOptions& sizes = options.replica;
  if (std::min({sizes.kv_pages, sizes.slots, sizes.max_step_tokens}) < 1) {
    return Invalid("a replica needs at least one KV page, one slot and one token a step");
  }
  auto coordinator = std::make_unique<ThreadedCoordinator>(std::move(options));
  RETURN_IF_ERROR(coordinator->WaitUntilStarted());
  return coordinator;
}

}  // namespace quarot
