#pragma once

#include <array>
#include <chrono>
#include <string>

#include "kernels/device.h"

namespace quarot {

enum class QuantizerStage {
  kRead,
  kUpload,
  kRotate,  // with the rescaling and the statistics
  kRound,   // to nearest
  kForward,
  kHessian,
  kCholesky,
  kGptq,
  kWrite,  // only the wait for the previous layer's file
};

// Divides the quantizer's wall time among its stages.
class StageTimer {
 public:
  explicit StageTimer(Device& device) : device_(device) {}

  // Waits for the device, and charges `stage` with the time since the previous call.
  void EndStage(QuantizerStage stage);

  // Such as "1.50 s (read 0.50, rotate 1.00)", for the stages that have ended since Reset.
  std::string FormatSummary() const;
  void Reset();

 private:
  using Clock = std::chrono::steady_clock;

  Device& device_;
  Clock::time_point stage_start_ = Clock::now();
  std::array<double, static_cast<int>(QuantizerStage::kWrite) + 1> seconds_ = {};
};

}  // namespace quarot
