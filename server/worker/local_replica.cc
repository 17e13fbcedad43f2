#include "server/worker/local_replica.h"

#include <thread>

#include "server/worker/orders.h"
#include "server/worker/rank.h"
#include "server/worker/watchdog.h"

namespace quarot {
namespace {

// Shared with the thread, which outlives the replica if it is stuck.
struct LocalRank {
  std::unique_ptr<Runner> runner;
  Mailbox<Order> orders;
  Mailbox<StepResult> results;

  absl::Status RunSteps() {
    return RunOrders(*runner, orders,
                     [this](StepResult result) { results.Put(std::move(result)); });
  }
};

class LocalReplica final : public Replica {
 public:
  LocalReplica(std::unique_ptr<Runner> runner, std::chrono::milliseconds rank_timeout)
      : rank_(std::make_shared<LocalRank>()), watchdog_(1, rank_timeout) {
    rank_->runner = std::move(runner);
    thread_ = std::thread([rank = rank_] { rank->results.Close(RankError(0, rank->RunSteps())); });
  }

  ~LocalReplica() override {
    rank_->orders.Close(absl::CancelledError("stopped"));
    rank_->runner->Abort();
    if (thread_.joinable()) thread_.join();
  }

  void Submit(Step step) override { rank_->orders.Put(std::move(step)); }

  void SubmitMasks(StepMasks masks) override { rank_->orders.Put(std::move(masks)); }

  absl::StatusOr<StepResult> Receive() override {
    while (!rank_->results.Wait(kWatchInterval)) {
      watchdog_.Heard(0, rank_->runner->progress());
      if (const absl::Status stall = watchdog_.Tick(/*busy=*/true); !stall.ok()) {
        rank_->results.Close(stall);
        thread_.detach();  // a thread cannot be killed, and a join might never return
      }
    }
    return rank_->results.Take();
  }

  absl::Status Health() const override { return rank_->results.status(); }

  std::vector<RankInfo> ranks() const override {
    const Runner& runner = *rank_->runner;
    RankInfo info = ThisProcess();
    info.device = runner.device_name();
    info.kv_pages = runner.replica().kv_pages;
    info.on_gpu = runner.replica().gpus > 0;
    return {info};
  }

 private:
  std::shared_ptr<LocalRank> rank_;
  Watchdog watchdog_;
  std::thread thread_;
};

}  // namespace

std::unique_ptr<Replica> StartLocalReplica(std::unique_ptr<Runner> runner,
                                           std::chrono::milliseconds rank_timeout) {
  return std::make_unique<LocalReplica>(std::move(runner), rank_timeout);
}

}  // namespace quarot
