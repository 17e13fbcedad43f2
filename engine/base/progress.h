#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace quarot {

// Shows progress and time left on stderr: a bar on a terminal, otherwise a line now and then.
class Progress {
 public:
  // `done` is work finished earlier, which does not count towards the rate. `unit` is a plural
  // noun; "bytes" are shown in MB or GB.
  Progress(std::string label, int64_t total, std::string unit, int64_t done = 0);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void Advance(int64_t amount);

  // Shown after the count, from the next update on.
  void set_note(std::string note) { note_ = std::move(note); }

 private:
  using Clock = std::chrono::steady_clock;
  void Show();

  std::string label_;
  std::string unit_;
  std::string note_;
  int64_t total_;
  int64_t done_at_start_;
  int64_t done_;
  Clock::time_point start_;
  Clock::time_point shown_;
  bool terminal_;
};

}  // namespace quarot
