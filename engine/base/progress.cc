#include "engine/base/progress.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>

#include "absl/strings/str_format.h"
#include "absl/time/time.h"
#include "engine/base/host.h"

namespace quarot {
namespace {

constexpr int kBarWidth = 20;
constexpr std::chrono::milliseconds kBarInterval(100);
constexpr std::chrono::milliseconds kLineInterval(5000);

std::string FormatSeconds(double seconds) {
  return absl::FormatDuration(absl::Seconds(std::max(1.0, std::round(seconds))));
}

}  // namespace

Progress::Progress(std::string label, int64_t total, std::string unit, int64_t done)
    : label_(std::move(label)),
      unit_(std::move(unit)),
      total_(total),
      done_at_start_(done),
      done_(done),
      start_(Clock::now()),
      shown_(start_),
      terminal_(isatty(STDERR_FILENO) != 0) {
  if (terminal_) Show();
}

Progress::~Progress() {
  if (terminal_) std::fputc('\n', stderr);
}

void Progress::Advance(int64_t amount) {
  const bool finishes = done_ < total_ && done_ + amount >= total_;
  done_ += amount;
  if (finishes || Clock::now() - shown_ >= (terminal_ ? kBarInterval : kLineInterval)) Show();
}

void Progress::Show() {
  shown_ = Clock::now();
  std::string text = unit_ == "bytes"
                         ? absl::StrFormat("%s of %s", FormatSize(done_), FormatSize(total_))
                         : absl::StrFormat("%d of %d %s", done_, total_, unit_);
  const double elapsed = std::chrono::duration<double>(shown_ - start_).count();
  if (done_ >= total_) {
    text += " in " + FormatSeconds(elapsed);
  } else if (done_ > done_at_start_) {
    const double rate = static_cast<double>(done_ - done_at_start_) / elapsed;
    text += ", " + FormatSeconds(static_cast<double>(total_ - done_) / rate) + " left";
  }
  if (!note_.empty()) text += "; " + note_;
  if (!terminal_) {
    absl::FPrintF(stderr, "%s: %s\n", label_, text);
    return;
  }
  const std::string bar(done_ >= total_ ? kBarWidth : kBarWidth * done_ / total_, '#');
  // Wrapping is off meanwhile, so that a narrow terminal still redraws a single line.
  absl::FPrintF(stderr, "\r\x1b[?7l%s [%-*s] %s\x1b[K\x1b[?7h", label_, kBarWidth, bar, text);
}

}  // namespace quarot
