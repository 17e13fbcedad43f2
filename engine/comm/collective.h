#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <type_traits>
#include <vector>

#include "engine/base/status.h"

namespace quarot {

// How the ranks of a replica exchange their devices' memory. Every rank makes the same calls with
// the same sizes. A call takes effect in order with the device's operations.
class Collective {
 public:
  virtual ~Collective() = default;
  virtual int rank() const = 0;
  virtual int ranks() const = 0;

  // In place: `parts` is [ranks][bytes], and each rank has filled in its own part.
  virtual absl::Status AllGather(std::byte* parts, int64_t bytes) = 0;

  // Both are [ranks][bytes]. Rank a's in[b] becomes rank b's out[a].
  virtual absl::Status AllToAll(const std::byte* in, std::byte* out, int64_t bytes) = 0;

  // The same, but they may run beside the device's later operations, which must keep off their
  // memory. Await must follow each one, even after an abort, and before any other call. By default
  // they run in order, which suits a collective that needs the device to move its bytes.
  virtual void StartAllGather(std::byte* parts, int64_t bytes) {
    AllGather(parts, bytes).IgnoreError();
  }
  virtual void StartAllToAll(const std::byte* in, std::byte* out, int64_t bytes) {
    AllToAll(in, out, bytes).IgnoreError();
  }
  virtual absl::Status Await() { return status(); }

  // Fails the calls that are waiting and all later ones, on every rank. Safe from any thread.
  virtual void Abort() = 0;

  // Why calls fail, also those that have returned already. Safe from any thread.
  virtual absl::Status status() const = 0;

  // The collective for the same ranks' host memory.
  virtual Collective& host() { return *this; }

  // Up to this many tokens, latency outweighs bytes on this link, and RankExchange takes one round.
  // It must be the same on every rank, and at most RankExchange::kMaxSingleRoundTokens.
  int max_single_round_tokens() const { return max_single_round_tokens_; }
  void set_max_single_round_tokens(int token_count) { max_single_round_tokens_ = token_count; }

 private:
  int max_single_round_tokens_ = 16;
};

// Every rank's `value`, by rank. `host` exchanges host memory. It is also a barrier.
template <typename T>
absl::StatusOr<std::vector<T>> AllGatherValue(Collective& host, const T& value) {
  static_assert(std::is_trivially_copyable_v<T>);
  std::vector<T> values(host.ranks(), value);
  RETURN_IF_ERROR(host.AllGather(reinterpret_cast<std::byte*>(values.data()), sizeof(T)));
  return values;
}

// For CPU ranks on one host. `fd` is the same file in every rank, empty at first; a lone rank needs
// none. Does not wait for the others.
absl::StatusOr<std::unique_ptr<Collective>> JoinSharedMemory(int fd, int rank, int ranks);

}  // namespace quarot
