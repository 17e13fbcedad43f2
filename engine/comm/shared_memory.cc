#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <climits>
#include <cstring>

#include "engine/comm/collective.h"
#include "kernels/cpu/thread_pool.h"

namespace quarot {
namespace {

constexpr int64_t kBufferBytes = int64_t{1} << 18;

// A rank's part of the shared file, which starts as zeros. Longer messages take several rounds.
// Two buffers are enough: a rank that posts round n + 1 has finished reading round n.
struct Mailbox {
  alignas(64) std::atomic<uint32_t> round;
  std::atomic<uint32_t> sleepers;
  alignas(64) std::atomic<bool> aborted;  // rank 0's counts for all
  alignas(64) std::byte buffers[2][kBufferBytes];
};

class SharedMemory final : public Collective {
 public:
  SharedMemory(Mailbox* boxes, int rank, int ranks) : boxes_(boxes), rank_(rank), ranks_(ranks) {}
  SharedMemory(const SharedMemory&) = delete;
  SharedMemory& operator=(const SharedMemory&) = delete;
  ~SharedMemory() override { munmap(boxes_, sizeof(Mailbox) * ranks_); }

  int rank() const override { return rank_; }
  int ranks() const override { return ranks_; }

  absl::Status AllGather(std::byte* parts, int64_t bytes) override {
    for (int64_t at = 0; at < bytes && ranks_ > 1; at += kBufferBytes) {
      const int64_t size = std::min(kBufferBytes, bytes - at);
      std::memcpy(NextBuffer(), parts + rank_ * bytes + at, size);
      RETURN_IF_ERROR(Swap(0, size, parts + at, bytes));
    }
    return status();
  }

  absl::Status AllToAll(const std::byte* in, std::byte* out, int64_t bytes) override {
    const int64_t share = kBufferBytes / ranks_;
    for (int64_t at = 0; at < bytes; at += share) {
      const int64_t size = std::min(share, bytes - at);
      for (int peer = 0; peer < ranks_; ++peer) {
        std::byte* target = peer == rank_ ? out + rank_ * bytes + at : NextBuffer() + peer * share;
        std::memcpy(target, in + peer * bytes + at, size);
      }
      RETURN_IF_ERROR(Swap(rank_ * share, size, out + at, bytes));
    }
    return status();
  }

  void Abort() override { boxes_[0].aborted = true; }

  absl::Status status() const override {
    return boxes_[0].aborted ? absl::AbortedError("the replica was aborted") : absl::OkStatus();
  }

 private:
  std::byte* NextBuffer() { return boxes_[rank_].buffers[(round_ + 1) % 2]; }

  // Posts this rank's buffer, and copies `size` bytes at `offset` of each other rank's.
  absl::Status Swap(int64_t offset, int64_t size, std::byte* out, int64_t out_stride) {
    Mailbox& own = boxes_[rank_];
    own.round = ++round_;
    if (own.sleepers > 0) syscall(SYS_futex, &own.round, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
    for (int peer = 0; peer < ranks_; ++peer) {
      if (peer == rank_) continue;
      RETURN_IF_ERROR(WaitForMailbox(boxes_[peer]));
      std::memcpy(out + peer * out_stride, boxes_[peer].buffers[round_ % 2] + offset, size);
    }
    return absl::OkStatus();
  }

  absl::Status WaitForMailbox(Mailbox& box) const {
    const auto posted = [&] { return box.round != round_ - 1; };
    if (SpinUntil(posted)) return absl::OkStatus();
    while (!posted()) {
      RETURN_IF_ERROR(status());
      const timespec until_next_check = {0, 50'000'000};
      ++box.sleepers;
      syscall(SYS_futex, &box.round, FUTEX_WAIT, round_ - 1, &until_next_check, nullptr, 0);
      --box.sleepers;
    }
    return absl::OkStatus();
  }

  Mailbox* boxes_;
  int rank_;
  int ranks_;
  uint32_t round_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Collective>> JoinSharedMemory(int fd, int rank, int ranks) {
  const size_t size = sizeof(Mailbox) * ranks;
  const bool alone = ranks == 1;
  if (!alone && ftruncate(fd, static_cast<off_t>(size)) != 0) {
    return absl::ErrnoToStatus(errno, "cannot size the ranks' shared memory");
  }
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                      alone ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, alone ? -1 : fd, 0);
  if (memory == MAP_FAILED)
    return absl::ErrnoToStatus(errno, "cannot map the ranks' shared memory");
  return std::make_unique<SharedMemory>(static_cast<Mailbox*>(memory), rank, ranks);
}

}  // namespace quarot
