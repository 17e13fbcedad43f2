#include "engine/quantize/stage_timer.h"

#include <numeric>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

namespace quarot {

void StageTimer::EndStage(QuantizerStage stage) {
  device_.Reached(device_.Mark(), true);
  const Clock::time_point now = Clock::now();
  seconds_[std::to_underlying(stage)] +=
      std::chrono::duration<double>(now - std::exchange(stage_start_, now)).count();
}

std::string StageTimer::FormatSummary() const {
  constexpr std::array kNames = {"read",    "upload",   "rotate", "round", "forward",
                                 "hessian", "cholesky", "gptq",   "write"};
  static_assert(kNames.size() == std::tuple_size_v<decltype(seconds_)>);
  std::vector<std::string> stages;
  for (size_t i = 0; i < kNames.size(); ++i) {
    if (seconds_[i] > 0) stages.push_back(absl::StrFormat("%s %.2f", kNames[i], seconds_[i]));
  }
  return absl::StrFormat("%.2f s (%s)", std::accumulate(seconds_.begin(), seconds_.end(), 0.0),
                         absl::StrJoin(stages, ", "));
}

void StageTimer::Reset() {
  seconds_ = {};
  stage_start_ = Clock::now();
}

}  // namespace quarot
