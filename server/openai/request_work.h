#pragma once

// For http_server.cc alone, which so stays the only file here that compiles Asio.

#include <atomic>
#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>
#include <condition_variable>
#include <functional>
#include <mutex>

#include "absl/time/time.h"

namespace quarot {

// The requests of all connections: how many are open, and the helper threads that handle them.
// Thread-safe. Offload and WaitUntilIdle are as in HttpServer.
class RequestWork {
 public:
  explicit RequestWork(int64_t max_waiting_bytes) : max_waiting_bytes_(max_waiting_bytes) {}

  bool Offload(int64_t bytes, std::function<void()> work) {
    const bool large = bytes > kSmallBodyBytes;
    if (large && waiting_bytes_ > max_waiting_bytes_) return false;
    waiting_bytes_ += bytes;
    boost::asio::post(large ? large_bodies_ : small_bodies_, [this, bytes, work = std::move(work)] {
      waiting_bytes_ -= bytes;
      work();
    });
    return true;
  }

  // Drops the work that has not begun, and waits for the rest.
  void Stop() {
    for (boost::asio::thread_pool* pool : {&small_bodies_, &large_bodies_}) {
      pool->stop();
      pool->join();
    }
  }

  void CountOpen(int change) {
    const std::lock_guard lock(mutex_);
    open_ += change;
    if (open_ == 0) idle_.notify_all();
  }

  bool WaitUntilIdle(absl::Duration timeout) {
    std::unique_lock lock(mutex_);
    return idle_.wait_for(lock, absl::ToChronoNanoseconds(timeout), [this] { return open_ == 0; });
  }

 private:
  static constexpr int64_t kSmallBodyBytes = 64 << 10;

  const int64_t max_waiting_bytes_;
  std::atomic<int64_t> waiting_bytes_ = 0;
  std::mutex mutex_;  // guards `open_`
  std::condition_variable idle_;
  int open_ = 0;
  boost::asio::thread_pool small_bodies_{2};
  boost::asio::thread_pool large_bodies_{1};
};

}  // namespace quarot
