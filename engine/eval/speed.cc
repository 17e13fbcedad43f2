#include "engine/eval/speed.h"

#include <algorithm>
#include <chrono>
#include <random>

namespace quarot {
namespace {

using Clock = std::chrono::steady_clock;

class Driver {
 public:
  Driver(const StepQueue& queue, const Workload& workload, int vocab, int step_tokens)
      : queue_(queue), workload_(workload), vocab_(vocab), step_tokens_(step_tokens) {}

  // Brings every sequence from `start` to `end`, and samples there.
  absl::Status Prefill(int start, int end) {
    Step step;
    int room = step_tokens_;
    for (int slot = 0; slot < workload_.batch; ++slot) {
      for (int position = start; position < end;) {
        const int count = std::min(room, end - position);
        step.sequences.push_back(RandomTokens(slot, position, count));
        position += count;
        step.sequences.back().sample = position == end;
        room -= count;
        if (room > 0) continue;
        RETURN_IF_ERROR(Submit(std::exchange(step, {})));
        room = step_tokens_;
      }
    }
    if (!step.sequences.empty()) RETURN_IF_ERROR(Submit(std::move(step)));
    return ReceiveUntil(0);
  }

  absl::Status Decode(int start, int end) {
    for (int position = start; position < end; ++position) {
      Step step;
      for (int slot = 0; slot < workload_.batch; ++slot) {
        step.sequences.push_back(position == start ? RandomTokens(slot, position, 1)
                                                   : Sequence(slot, position, {kLastSampled}));
      }
      RETURN_IF_ERROR(Submit(std::move(step)));
    }
    return ReceiveUntil(0);
  }

 private:
  absl::Status Submit(Step step) {
    queue_.submit(std::move(step));
    ++in_flight_count_;
    return ReceiveUntil(1);
  }

  absl::Status ReceiveUntil(int max_in_flight_count) {
    for (; in_flight_count_ > max_in_flight_count; --in_flight_count_) {
      RETURN_IF_ERROR(queue_.receive().status());
    }
    return absl::OkStatus();
  }

  StepSequence Sequence(int slot, int position, std::vector<int32_t> tokens) const {
    const int pages = workload_.pages() / workload_.batch;
    return {slot, std::nullopt, position, std::move(tokens), ConsecutivePages(slot * pages, pages),
            true};
  }

  StepSequence RandomTokens(int slot, int position, int count) {
    std::vector<int32_t> tokens(count);
    for (int32_t& token : tokens) token = static_cast<int32_t>(random_() % vocab_);
    StepSequence sequence = Sequence(slot, position, std::move(tokens));
    sequence.binding = {.sampling = {.temperature = 0}};
    return sequence;
  }

  const StepQueue& queue_;
  int in_flight_count_ = 0;
  Workload workload_;
  int vocab_;
  int step_tokens_;
  std::mt19937 random_;
};

std::optional<double> MedianRate(int64_t tokens, std::vector<Clock::duration>& times) {
  if (tokens == 0) return std::nullopt;
  std::ranges::sort(times);
  return tokens / std::chrono::duration<double>(times[times.size() / 2]).count();
}

}  // namespace

absl::StatusOr<Speed> MeasureSpeed(const StepQueue& queue, const Workload& workload, int vocab,
                                   int step_tokens, int repetitions) {
  Driver driver(queue, workload, vocab, step_tokens);
  const int prompt_end = workload.depth + workload.prompt;
  RETURN_IF_ERROR(driver.Prefill(0, std::max(workload.depth, 1)));  // also a warm-up
  std::vector<Clock::duration> prefill, decode;
  for (int i = 0; i < repetitions; ++i) {
    const Clock::time_point start = Clock::now();
    RETURN_IF_ERROR(driver.Prefill(workload.depth, prompt_end));
    const Clock::time_point middle = Clock::now();
    RETURN_IF_ERROR(driver.Decode(prompt_end, workload.length()));
    prefill.push_back(middle - start);
    decode.push_back(Clock::now() - middle);
  }
  return Speed{MedianRate(int64_t{workload.batch} * workload.prompt, prefill),
               MedianRate(int64_t{workload.batch} * workload.generate, decode)};
}

}  // namespace quarot
