#include "server/cli/serve_process.h"

#include <malloc.h>
#include <semaphore.h>
#include <spdlog/async.h>

#include <csignal>
#include <iostream>

#include "absl/time/clock.h"
#include "engine/base/log.h"

namespace quarot {
namespace {

constexpr size_t kLogBacklog = 4096;  // lines
constexpr std::chrono::seconds kExitGrace{3};
constexpr absl::Duration kTrimInterval = absl::Seconds(3);

// Of the ways to wake a thread, this is one that a signal handler may use.
struct Semaphore {
  Semaphore() { sem_init(&handle, 0, 0); }
  sem_t handle;
} stop_requested;

}  // namespace

BackgroundLog::BackgroundLog() : direct_(spdlog::default_logger()) {
  const auto writer = std::make_shared<spdlog::details::thread_pool>(kLogBacklog, 1);
  writer_ = writer;
  const auto& sinks = direct_->sinks();
  spdlog::set_default_logger(std::make_shared<spdlog::async_logger>(
      "serve", sinks.begin(), sinks.end(), writer, spdlog::async_overflow_policy::overrun_oldest));
}

BackgroundLog::~BackgroundLog() { spdlog::set_default_logger(direct_); }

void ExitDeadline::Arm(const absl::Status& result) {
  thread_ = std::thread([result, met = met_.get_future()] {
    if (met.wait_for(kExitGrace) == std::future_status::ready) return;
    if (!result.ok()) std::cerr << "error: " << result.message() << "\n";
    std::_Exit(result.ok() ? 0 : 1);
  });
}

ExitDeadline::~ExitDeadline() {
  met_.set_value();
  if (thread_.joinable()) thread_.join();
}

void RequestStop() { sem_post(&stop_requested.handle); }

void CatchStopSignals() {
  for (const int signal : {SIGTERM, SIGINT}) std::signal(signal, [](int) { RequestStop(); });
}

void WaitForStop() {
  while (true) {
    const timespec next = absl::ToTimespec(absl::Now() + kTrimInterval);
    if (sem_timedwait(&stop_requested.handle, &next) == 0) return;
    if (errno == ETIMEDOUT) malloc_trim(0);
  }
}

}  // namespace quarot
