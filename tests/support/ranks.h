#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cmath>
#include <future>
#include <random>

#include "engine/eval/run_step.h"
#include "engine/runtime/runner.h"
#include "tests/support/board.h"
#include "tests/support/random_model.h"

namespace quarot {

inline constexpr int kVocab = RandomModel::kVocab;
inline constexpr int kLength = 70;

// Sets the fewest tokens at which the ranks that start meanwhile overlap their exchanges.
struct OverlapFrom {
  explicit OverlapFrom(const char* tokens) { setenv("QUAROT_OVERLAP_TOKENS", tokens, 1); }
  OverlapFrom(const OverlapFrom&) = delete;
  OverlapFrom& operator=(const OverlapFrom&) = delete;
  ~OverlapFrom() { unsetenv("QUAROT_OVERLAP_TOKENS"); }
};

// A replica whose ranks are threads. With several `nodes` they talk over Gloo.
class Ranks {
 public:
  Ranks(const Path& checkpoint, int ranks, int wire_bits, int threads = 1, int gpus = 0,
        int nodes = 1) {
    Board board;
    const int fd = memfd_create("ranks", 0);
    std::vector<std::future<std::unique_ptr<Runner>>> starting;
    for (int rank = 0; rank < ranks; ++rank) {
      const RunnerOptions options{{checkpoint, ranks, wire_bits, 9, 3, 3 * kLength, 0, gpus},
                                  rank,
                                  threads,
                                  fd,
                                  0,
                                  nodes,
                                  &board};
      starting.push_back(
          std::async(std::launch::async, [=] { return Runner::Create(options).value(); }));
    }
    for (auto& runner : starting) runners_.push_back(runner.get());
    close(fd);
  }

  Runner& operator[](int rank) { return *runners_[rank]; }

  StepResult Run(const Step& step) {
    std::vector<std::future<StepResult>> results;
    results.reserve(runners_.size());
    for (auto& runner : runners_) {
      results.push_back(std::async(std::launch::async, [&] { return runner->Run(step).value(); }));
    }
    return results[0].get();
  }

  // The logits of sequence 0, fed in random chunks of up to `chunk` tokens, among `others`.
  std::vector<float> Logits(int chunk, int others) {
    std::mt19937 random(chunk);
    std::vector<int> done(others + 1);
    std::vector<float> logits;
    while (done[0] < kLength) {
      Step step;
      for (int slot = others; slot >= 0; --slot) {
        const int wanted = chunk >= kLength ? kLength : 1 + static_cast<int>(random() % chunk);
        const int count = std::min(wanted, kLength - done[slot]);
        if (count == 0) continue;
        StepSequence& s =
            step.sequences.emplace_back(StepSequence{.slot = slot,
                                                     .position = done[slot],
                                                     .pages = ConsecutivePages(3 * slot, 3),
                                                     .logit_rows = count});
        for (int i = 0; i < count; ++i)
          s.tokens.push_back((done[slot]++ * 37 + slot * 11) % kVocab);
      }
      const std::vector<float> rows = Run(step).sequences.back().logits;
      logits.insert(logits.end(), rows.begin(), rows.end());
    }
    return logits;
  }

 private:
  std::vector<std::unique_ptr<Runner>> runners_;
};

inline double Distance(const std::vector<float>& a, const std::vector<float>& b) {
  double error = 0, size = 0;
  for (size_t i = 0; i < b.size(); ++i) {
    error += std::pow(a.at(i) - b[i], 2);
    size += std::pow(b[i], 2);
  }
  return std::sqrt(error / size);
}

}  // namespace quarot
