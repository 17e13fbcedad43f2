#pragma once

// What `serve` arranges for its process as a whole: the log, signals, the heap and the exit.

#include <future>
#include <memory>
#include <thread>

#include "engine/base/status.h"

namespace spdlog {
class logger;  // NOLINT(readability-identifier-naming)
}

namespace quarot {

// While it lives, a thread of its own writes the log, so that a slow terminal or a full pipe holds
// up no stream. Past a backlog, the oldest lines are dropped.
class BackgroundLog {
 public:
  BackgroundLog();
  ~BackgroundLog();

 private:
  std::shared_ptr<spdlog::logger> direct_;
  std::shared_ptr<void> writer_;
};

// Ends the process unless it is destroyed soon after Arm. A stuck step or load cannot be called
// off, and workers end by themselves once their coordinator has.
class ExitDeadline {
 public:
  void Arm(const absl::Status& result);
  ~ExitDeadline();

 private:
  std::promise<void> met_;
  std::thread thread_;
};

// Ends WaitForStop, also before it has begun. Safe from any thread.
void RequestStop();

// From now on, SIGTERM and SIGINT request the stop.
void CatchStopSignals();

// Meanwhile it gives the heap's free pages back every few seconds: the allocator by itself would
// keep all that a burst of requests or connections took.
void WaitForStop();

}  // namespace quarot
