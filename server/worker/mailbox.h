#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>

#include "engine/base/status.h"

namespace quarot {

// A queue between threads that can be closed with an error. The first error stays, and comes ahead
// of any items still queued.
template <typename T>
class Mailbox {
 public:
  void Put(T item) {
    {
      const std::lock_guard lock(mutex_);
      items_.push_back(std::move(item));
    }
    changed_.notify_one();
  }

  void Close(const absl::Status& error) {
    {
      const std::lock_guard lock(mutex_);
      status_.Update(error);
    }
    changed_.notify_all();
  }

  // Waits for the oldest item, or the error.
  absl::StatusOr<T> Take() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return Ready(); });
    if (!status_.ok()) return status_;
    T item = std::move(items_.front());
    items_.pop_front();
    return item;
  }

  // Waits up to `timeout`, and says whether Take would now return at once.
  bool Wait(std::chrono::microseconds timeout) {
    std::unique_lock lock(mutex_);
    return changed_.wait_for(lock, timeout, [this] { return Ready(); });
  }

  absl::Status status() const {
    const std::lock_guard lock(mutex_);
    return status_;
  }

 private:
  bool Ready() const { return !items_.empty() || !status_.ok(); }

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<T> items_;
  absl::Status status_;
};

}  // namespace quarot
