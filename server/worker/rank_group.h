#pragma once

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "server/worker/mailbox.h"
#include "server/worker/replica.h"
#include "server/worker/switchboard.h"
#include "server/worker/watchdog.h"

namespace quarot {

// A worker on another host, as a part of a replica.
struct JoinedWorker {
  Line line;
  std::string name;
};

// The coordinator's lines to the ranks of one replica, and what it has heard on them. The first
// fault ends every line, and so every rank. Thread-safe, and shared with the switchboards.
class RankGroup : public std::enable_shared_from_this<RankGroup> {
 public:
  // `workers` hold the ranks that are not on this host.
  RankGroup(int ranks, std::string token, std::chrono::milliseconds rank_timeout,
            std::vector<JoinedWorker> workers);

  const std::string& token() const { return token_; }
  const std::vector<JoinedWorker>& workers() const { return workers_; }

  // A Switchboard::Greeter for its ranks.
  absl::StatusOr<Switchboard::Listener> Greet(const Line& line, const wire::Hello& hello);

  // Waits until every rank has loaded its weights, or for a fault.
  absl::Status AwaitReady();

  // Waits for kWatchInterval and looks for a stall. False, at once, after a fault.
  bool Watch();

  void Broadcast(const std::shared_ptr<const wire::CoordinatorMessage>& message);
  void Fail(const absl::Status& error);

  Mailbox<StepResult>& results() { return results_; }
  std::vector<RankInfo> ranks() const;

 private:
  struct Rank {
    bool joined = false;
    Line line;
    RankInfo info;
    std::deque<uint64_t> digests;  // of its answers that wait for the other ranks'
  };

  // These need `mutex_`.
  void Handle(int rank, const wire::WorkerMessage& message);
  void ReleaseResult();
  void FailLocked(const absl::Status& error);

  const std::string token_;
  const std::vector<JoinedWorker> workers_;
  Mailbox<StepResult> results_;

  mutable std::mutex mutex_;  // guards what follows
  std::condition_variable changed_;
  std::vector<Rank> ranks_;
  std::vector<std::shared_ptr<const wire::CoordinatorMessage>> notes_;  // for ranks yet to join
  std::deque<StepResult> unconfirmed_;
  Watchdog watchdog_;
  size_t ready_ = 0;
  int unanswered_ = 0;
  bool failed_ = false;
};

}  // namespace quarot
