#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <thread>
#include <vector>

namespace quarot {

// Polls for a short while, giving way to other threads, and returns whether `ready` came true. The
// caller sleeps if it did not.
template <typename Ready>
bool SpinUntil(Ready ready) {
  const auto poll = [&] {
    for (int i = 0; i < 64; ++i) {
      if (ready()) return true;
#ifdef __x86_64__
      __builtin_ia32_pause();
#endif
    }
    return false;
  };
  if (poll()) return true;
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::microseconds(500);
  while (std::chrono::steady_clock::now() < deadline) {
    std::this_thread::yield();
    if (poll()) return true;
  }
  return false;
}

// Persistent threads for loops that last microseconds. One thread at a time may use a pool.
class ThreadPool {
 public:
  // The calling thread counts as one.
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int threads() const { return static_cast<int>(shares_.size()); }

  // Changes as work gets done. Safe from any thread.
  uint32_t pulse() const { return pulse_.load(std::memory_order_relaxed); }

  // Calls task(i) for each i below `count`, and returns when all are done. Each thread starts on
  // the same share of every loop, so that it finds what it wrote in the last one in its own cache.
  // It never waits for a thread that has not taken a task, so a busy machine only makes it slower.
  template <typename Task>
  void For(int64_t count, const Task& task) {
    Run(count, &task, [](const void* t, int64_t i) { (*static_cast<const Task*>(t))(i); });
  }

 private:
  using Call = void (*)(const void* task, int64_t index);
  void Run(int64_t count, const void* task, Call call);
  void WorkOn(int share, int thread);
  void Work(int thread);
  void Beat() { pulse_.store(pulse() + 1, std::memory_order_relaxed); }
  void Help(int thread);

  // With default member initializers, Clang finds no default constructor for atomic<Range> here.
  struct alignas(8) Range {
    int32_t first, end;
  };

  // One thread's part of a loop, in one line. It takes tasks from the front, and others from the
  // back. `task` and `call` belong to the caller, except while tasks are unfinished.
  struct alignas(64) Share {
    std::atomic<Range> unclaimed;
    const void* task = nullptr;
    Call call = nullptr;
  };

  std::vector<Share> shares_;
  std::atomic<bool> stopping_ = false;
  std::vector<std::thread> helpers_;
  alignas(64) std::atomic<int32_t> unfinished_ = 0;
  alignas(64) std::atomic<int32_t> sleepers_ = 0;
  std::atomic<int32_t> alarm_ = 0;
  alignas(64) std::atomic<uint32_t> pulse_ = 0;  // only the caller writes it
};

}  // namespace quarot
