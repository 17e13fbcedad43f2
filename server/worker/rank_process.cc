#include "server/worker/rank_process.h"

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <map>
#include <thread>

#include "absl/strings/str_cat.h"
#include "engine/base/files.h"
#include "engine/base/log.h"
#include "engine/comm/rendezvous.h"
#include "proto/worker.pb.h"
#include "server/worker/dial.h"
#include "server/worker/messages.h"
#include "server/worker/orders.h"
#include "server/worker/processes.h"
#include "server/worker/rank.h"
#include "server/worker/watchdog.h"

namespace quarot {
namespace {

// The main thread runs and answers the steps. A second one reads them, and a third sends the
// heartbeats.
class RankProcess final : public Rendezvous {
 public:
  RankProcess(const wire::RankSetup& setup, int rank)
      : setup_(setup),
        rank_(rank),
        uplink_(Uplink::Dial(setup.route(), setup.summons().token(), setup.summons().replica(),
                             rank)) {}

  [[noreturn]] void Serve(const RunnerFactory& create_runner) {
    std::thread([this] { SendHeartbeats(); }).detach();
    std::thread([this] { ReadOrders(); }).detach();
    const int local_ranks = setup_.replica().ranks() / setup_.nodes();
    const auto runner = create_runner(
        {.replica = Decode(setup_.replica()),
         .rank = rank_,
         .threads = ShareOfThreads(setup_.threads(), rank_ % local_ranks, local_ranks),
         .shared_memory_fd = kSharedMemoryFd,
         .first_gpu = setup_.first_gpu(),
         .nodes = setup_.nodes(),
         .rendezvous = this});
    const absl::Status error = runner.ok() ? RunSteps(**runner) : runner.status();

    // A lost connection is another rank's fault, and that rank's host can say more about it.
    if (absl::IsUnavailable(error)) std::this_thread::sleep_for(3 * kWatchInterval);
    // So is an abort, and that rank's own report may be delayed as above.
    if (absl::IsAborted(error)) std::this_thread::sleep_for(20 * kWatchInterval);
    uplink_->SendFailure(error);
    // If this process exited now, the coordinator might see that before it reads the reason.
    while (true) pause();
  }

  std::string landmark() const override { return setup_.summons().landmark(); }

  void Set(const std::string& key, const std::string& value) override {
    wire::WorkerMessage message;
    message.mutable_note()->set_key(key);
    message.mutable_note()->set_value(value);
    uplink_->Send(message);
  }

  std::string Get(const std::string& key) override {
    while (!notes_.contains(key)) notes_.insert(*new_notes_.Take());
    return notes_[key];
  }

 private:
  absl::Status RunSteps(Runner& runner) {
    runner_ = &runner;
    wire::WorkerMessage message;
    message.mutable_ready()->set_device(runner.device_name());
    message.mutable_ready()->set_kv_pages(runner.replica().kv_pages);
    message.mutable_ready()->set_on_gpu(runner.replica().gpus > 0);
    uplink_->Send(message);
    return RunOrders(runner, orders_, [&](const StepResult& result) {
      message.Clear();
      if (rank_ == 0) {
        Encode(result, *message.mutable_result());
      } else {
        message.set_digest(DigestOfDraws(result));
      }
      uplink_->Send(message);
    });
  }

  [[noreturn]] void SendHeartbeats() {
    wire::WorkerMessage message;
    while (true) {
      const Runner* runner = runner_;
      message.mutable_heartbeat()->set_progress(runner != nullptr ? runner->progress() : 0);
      uplink_->Send(message);
      std::this_thread::sleep_for(kHeartbeatInterval);
    }
  }

  // A rank has nothing to save, and its main thread may be waiting for another that is gone.
  [[noreturn]] void ReadOrders() {
    wire::CoordinatorMessage message;
    absl::Status status;
    while ((status = uplink_->Read(message)).ok()) {
      if (message.has_note()) {
        new_notes_.Put({message.note().key(), message.note().value()});
      } else {
        orders_.Put(message.has_masks() ? Order(Decode(message.masks())) : Decode(message.step()));
      }
    }
    // The reason for a hang-up is in the coordinator's log already.
    if (!absl::IsCancelled(status)) {
      spdlog::warn("rank {} lost its coordinator and is exiting: {}", rank_,
                   std::string(status.message()));
    }
    std::_Exit(EXIT_FAILURE);
  }

  const wire::RankSetup setup_;
  const int rank_;
  const std::unique_ptr<Uplink> uplink_;
  Mailbox<Order> orders_;
  Mailbox<std::pair<std::string, std::string>> new_notes_;
  std::map<std::string, std::string> notes_;     // the main thread's
  std::atomic<const Runner*> runner_ = nullptr;  // null while loading
};

}  // namespace

absl::Status RunRank(int rank, const RunnerFactory& create_runner) {
  wire::RankSetup setup;
  const auto bytes = ReadFile(absl::StrCat("/proc/self/fd/", kSetupFd));
  if (!bytes.ok() || !setup.ParseFromString(*bytes) || setup.nodes() < 1) {
    return Invalid("only quarot itself starts a rank; to join a coordinator, use `quarot worker`");
  }
  std::signal(SIGPIPE, SIG_IGN);
  RankProcess(setup, rank).Serve(create_runner);
}

}  // namespace quarot
