#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <span>
#include <vector>

namespace quarot {

struct SpeculationOptions {
  // What a step costs beyond its tokens, as a number of tokens. 0 turns speculation off.
  double step_overhead = 0;

  // What the draft model costs, as a share of the model. 0 if there is none.
  double draft_share = 0;

  // No step can be queued behind one with drafts. This is the device's idle time until the next
  // step arrives, as a number of tokens.
  double stall_cost = 0;

  // Drafts extend a step to at most this many tokens.
  int max_step_tokens = std::numeric_limits<int>::max();
};

// A step's expected new tokens, and its cost as a number of tokens. A draft is worth adding if it
// raises their ratio, so drafts get shorter as the batch grows.
struct StepYield {
  double tokens = 0;
  double cost = 0;

  bool WouldGain(double chance, double added_cost) const {
    return chance * cost > tokens * added_cost;
  }
};

// Guesses how one sequence goes on: as it did after the longest earlier match of its last tokens,
// or as a draft model says. It learns how often each is right in this sequence.
class Guesser {
 public:
  static constexpr int kMostDrafts = 15;
  static constexpr double kBestChance = 0.98;

  // Up to `most` guesses at what follows `tokens`, after the `skipped` (0 or 1) that are being
  // drawn. They are added to `yield`. Each call's `tokens` must extend the last one's.
  std::vector<int32_t> Guess(std::span<const int32_t> tokens, int skipped, int most,
                             const SpeculationOptions& options, StepYield& yield);

  // How the last guesses fared.
  void Learn(int right);

 private:
  // A share of hits that forgets, and starts from a prior.
  struct Odds {
    void Add(bool hit);
    double chance;
    int weight = 4;
  };

  void Follow(std::span<const int32_t> tokens);
  void Search(std::span<const int32_t> tokens);
  Odds& OddsAfter(int matched);

  size_t seen_ = 0;   // tokens that the match is for
  int matched_ = 0;   // how many of the last of them; 0 if there is no match
  size_t next_ = 0;   // where the match goes on
  int modelled_ = 0;  // guesses that were last left to the draft model
  std::array<Odds, 6> lookup_odds_{{{0.1}, {0.25}, {0.4}, {0.6}, {0.8}, {0.92}}};
  Odds model_odds_{0.65};
};

}  // namespace quarot
