#include "kernels/cpu/thread_pool.h"

#include <algorithm>

namespace quarot {

ThreadPool::ThreadPool(int threads) : shares_(std::max(threads, 1)) {
  for (int i = 1; i < threads; ++i) helpers_.emplace_back([this, i] { Help(i); });
}

ThreadPool::~ThreadPool() {
  stopping_ = true;
  ++alarm_;
  alarm_.notify_all();
  for (std::thread& helper : helpers_) helper.join();
}

void ThreadPool::Run(int64_t count, const void* task, Call call) {
  if (count <= 1 || helpers_.empty()) {
    for (int64_t i = 0; i < count; ++i, Beat()) call(task, i);
    return;
  }
  unfinished_.store(static_cast<int32_t>(count), std::memory_order_relaxed);
  const int64_t sharers = std::min<int64_t>(count, threads());
  for (int64_t i = sharers - 1; i >= 0; --i) {
    shares_[i].task = task;
    shares_[i].call = call;
    shares_[i].unclaimed.store({static_cast<int32_t>(count * i / sharers),
                                static_cast<int32_t>(count * (i + 1) / sharers)},
                               std::memory_order_release);
  }
  std::atomic_thread_fence(std::memory_order_seq_cst);
  if (sleepers_ > 0) {
    ++alarm_;
    alarm_.notify_all();
  }
  Work(0);
  if (SpinUntil([this] { return unfinished_ == 0; })) return;
  for (int32_t left = unfinished_; left != 0; left = unfinished_) unfinished_.wait(left);
}

void ThreadPool::WorkOn(int share, int thread) {
  Share& from = shares_[share];
  const bool own = share == thread;
  int32_t done = 0;
  for (Range left = from.unclaimed; left.first < left.end;) {
    const Range rest = own ? Range{left.first + 1, left.end} : Range{left.first, left.end - 1};
    if (!from.unclaimed.compare_exchange_weak(left, rest)) continue;
    from.call(from.task, own ? left.first : rest.end);
    if (thread == 0) Beat();
    ++done;
    left = from.unclaimed;
  }
  if (done > 0 && (unfinished_ -= done) == 0) unfinished_.notify_one();
}

void ThreadPool::Work(int thread) {
  WorkOn(thread, thread);
  for (int i = 1; i < threads() && unfinished_ != 0; ++i) WorkOn((thread + i) % threads(), thread);
}

void ThreadPool::Help(int thread) {
  const auto wanted = [&] {
    const Range left = shares_[thread].unclaimed;
    return left.first < left.end || stopping_;
  };
  while (!stopping_) {
    if (!SpinUntil(wanted)) {
      ++sleepers_;
      const int32_t alarm = alarm_;
      if (!wanted()) alarm_.wait(alarm);
      --sleepers_;
    }
    Work(thread);
  }
}

}  // namespace quarot
