#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "kernels/reference/reference_device.h"

namespace quarot {
namespace {

std::vector<int32_t> MostLikelyFirst(const std::vector<double>& logits) {
  std::vector<int32_t> tokens(logits.size());
  std::iota(tokens.begin(), tokens.end(), 0);
  std::ranges::stable_sort(tokens, [&](int32_t a, int32_t b) { return logits[a] > logits[b]; });
  return tokens;
}

int32_t DrawToken(const std::vector<double>& logits, const Draw& draw) {
  std::vector<int32_t> tokens = MostLikelyFirst(logits);
  if (draw.temperature == 0) return tokens[0];
  const double highest = logits[tokens[0]];
  const auto weight = [&](int32_t token) {
    return std::exp((logits[token] - highest) / draw.temperature);
  };
  const auto mass = [&] {
    return std::accumulate(tokens.begin(), tokens.end(), 0.0,
                           [&](double sum, int32_t t) { return sum + weight(t); });
  };
  std::erase_if(tokens, [&](int32_t token) { return weight(token) < draw.min_p; });
  if (draw.top_k > 0 && draw.top_k < std::ssize(tokens)) tokens.resize(draw.top_k);
  double left = draw.top_p * mass();
  size_t kept = 0;
  while (kept < tokens.size() && (kept == 0 || left > 0)) left -= weight(tokens[kept++]);
  tokens.resize(kept);
  std::ranges::sort(tokens);
  left = draw.uniform * mass();
  for (int32_t token : tokens) {
    if ((left -= weight(token)) < 0) return token;
  }
  return tokens.back();
}

}  // namespace

DrawResult ReferenceSample(const LogitRows& logits, int row, const Draw& draw,
                           const SamplerState& state) {
  std::vector<double> raw, adjusted;
  for (int token = 0; token < logits.vocab; ++token) raw.push_back(logits.At(row, token));
  DrawResult outcome{{draw.target}};
  if (draw.target < 0) {
    for (int token = 0; token < state.sampled_vocab; ++token) {
      const bool allowed = Allows(draw, state, logits.width, token);
      const int64_t entry = int64_t{draw.slot} * logits.width + token;
      adjusted.push_back(allowed ? AdjustLogit(logits.At(row, token), draw, state, entry)
                                 : kImpossible);
    }
    outcome.chosen.token = DrawToken(adjusted, draw);
    RecordDraw(draw, state, logits.width, outcome.chosen.token);
  }
  if (draw.alternatives < 0) return outcome;

  const std::vector<int32_t> order = MostLikelyFirst(raw);
  double total = 0;
  for (double logit : raw) total += std::exp(logit - raw[order[0]]);
  const auto score = [&](int32_t token) {
    return TokenLogprob{token, FiniteLogprob(raw[token] - raw[order[0]] - std::log(total))};
  };
  outcome.chosen = score(outcome.chosen.token);
  outcome.alternatives = std::min(draw.alternatives, logits.vocab);
  for (int i = 0; i < outcome.alternatives; ++i) outcome.top[i] = score(order[i]);
  return outcome;
}

}  // namespace quarot
