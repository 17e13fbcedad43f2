#include "server/worker/rank_group.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "engine/base/secret.h"
#include "proto/worker.pb.h"
#include "server/worker/messages.h"
#include "server/worker/rank.h"

namespace quarot {

RankGroup::RankGroup(int ranks, std::string token, std::chrono::milliseconds rank_timeout,
                     std::vector<JoinedWorker> workers)
    : token_(std::move(token)),
      workers_(std::move(workers)),
      ranks_(ranks),
      watchdog_(ranks, rank_timeout) {}

absl::StatusOr<Switchboard::Listener> RankGroup::Greet(const Line& line, const wire::Hello& hello) {
  if (!SameSecret(hello.token(), token_)) return absl::UnauthenticatedError("wrong token");
  const int rank = hello.rank();
  const std::lock_guard lock(mutex_);
  if (failed_ || rank < 0 || rank >= std::ssize(ranks_) || ranks_[rank].joined) {
    return absl::FailedPreconditionError(absl::StrFormat("rank %d is not vacant", rank));
  }
  ranks_[rank] = {.joined = true, .line = line, .info = {.host = hello.host(), .pid = hello.pid()}};
  watchdog_.Heard(rank, 0);
  for (const auto& note : notes_) line.Send(note);

  // A rank whose stream has ended exits, and its host then reports how.
  return [self = shared_from_this(), rank](const wire::WorkerMessage* message) {
    const std::lock_guard lock(self->mutex_);
    if (message != nullptr && !self->failed_) self->Handle(rank, *message);
  };
}

absl::Status RankGroup::AwaitReady() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return ready_ == ranks_.size() || failed_; });
  return results_.status();
}

bool RankGroup::Watch() {
  std::unique_lock lock(mutex_);
  if (changed_.wait_for(lock, kWatchInterval, [this] { return failed_; })) return false;
  if (const absl::Status stall = watchdog_.Tick(unanswered_ > 0); !stall.ok()) FailLocked(stall);
  return !failed_;
}

void RankGroup::Broadcast(const std::shared_ptr<const wire::CoordinatorMessage>& message) {
  const std::lock_guard lock(mutex_);
  if (message->has_step()) ++unanswered_;
  for (const Rank& rank : ranks_) rank.line.Send(message);
}

void RankGroup::Fail(const absl::Status& error) {
  const std::lock_guard lock(mutex_);
  FailLocked(error);
}

std::vector<RankInfo> RankGroup::ranks() const {
  const std::lock_guard lock(mutex_);
  std::vector<RankInfo> infos(ranks_.size());
  std::ranges::transform(ranks_, infos.begin(), &Rank::info);
  return infos;
}

void RankGroup::Handle(int rank, const wire::WorkerMessage& message) {
  if (message.has_result()) {
    unconfirmed_.push_back(Decode(message.result()));
    ReleaseResult();
  } else if (message.has_digest()) {
    ranks_[rank].digests.push_back(message.digest());
    ReleaseResult();
  } else if (message.has_heartbeat()) {
    watchdog_.Heard(rank, message.heartbeat().progress());
  } else if (message.has_note()) {
    auto note = std::make_shared<wire::CoordinatorMessage>();
    *note->mutable_note() = message.note();
    notes_.push_back(note);
    for (const Rank& other : ranks_) other.line.Send(note);
  } else if (message.has_ready()) {
    RankInfo& info = ranks_[rank].info;
    info.device = message.ready().device();
    info.kv_pages = message.ready().kv_pages();
    info.on_gpu = message.ready().on_gpu();
    ++ready_;
    changed_.notify_all();
  } else if (message.has_failure()) {
    FailLocked(RankError(rank, Decode(message.failure())));
  }
}

// Each rank feeds its own draw into the next step, so ranks that disagree would go on to compute
// nonsense together. No token is released unless all drew it.
void RankGroup::ReleaseResult() {
  if (unconfirmed_.empty()) return;
  const auto is_late = [](const Rank& rank) { return rank.digests.empty(); };
  if (std::any_of(ranks_.begin() + 1, ranks_.end(), is_late)) return;
  const uint64_t expected = DigestOfDraws(unconfirmed_.front());
  for (size_t rank = 1; rank < ranks_.size(); ++rank) {
    if (ranks_[rank].digests.front() != expected) {
      return FailLocked(absl::DataLossError(absl::StrFormat(
          "rank %d drew other tokens than rank 0; the ranks need the same "
          "processor or GPU, binary and system libraries, or else a device is faulty",
          rank)));
    }
    ranks_[rank].digests.pop_front();
  }
  --unanswered_;
  results_.Put(std::move(unconfirmed_.front()));
  unconfirmed_.pop_front();
}

void RankGroup::FailLocked(const absl::Status& error) {
  if (std::exchange(failed_, true)) return;
  const auto name = [](std::string* out, const JoinedWorker& worker) { *out += worker.name; };
  const std::string where =
      workers_.empty() ? "" : ", in the replica of " + absl::StrJoin(workers_, " and ", name);
  results_.Close({error.code(), absl::StrCat(error.message(), where)});
  for (const Rank& rank : ranks_) rank.line.HangUp(absl::CancelledError("the replica has ended"));
  for (const JoinedWorker& worker : workers_) {
    worker.line.HangUp({ready_ == ranks_.size() ? absl::StatusCode::kUnavailable : kCouldNotStart,
                        error.message()});
  }
  changed_.notify_all();
}

}  // namespace quarot
