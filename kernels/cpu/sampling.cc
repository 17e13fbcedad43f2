#include "kernels/cpu/sampling.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>
#include <ranges>

namespace quarot {
namespace {

// A row is searched by blocks. The kernels sum up each, and few are then read value by value.
constexpr size_t kBlock = 128;

std::span<const float> BlockAt(std::span<const float> values, size_t first) {
  return values.subspan(first, std::min(kBlock, values.size() - first));
}

float Largest(const KernelTable& kernels, std::span<const float> values) {
  return kernels.largest(values.data(), static_cast<int>(values.size()));
}

// Larger values first, and ties by id.
auto ByRank(std::span<const float> values) {
  return [values](int32_t a, int32_t b) {
    return values[a] > values[b] || (values[a] == values[b] && a < b);
  };
}

// In order of id: the tokens whose values reach `floor`. If `top` is not 0, most of those that
// cannot be among the first `top` are left out.
std::vector<int32_t> Candidates(const KernelTable& kernels, std::span<const float> values,
                                float floor, size_t top) {
  std::vector<float> peaks(CeilDiv(std::ssize(values), kBlock));
  for (size_t i = 0; i < peaks.size(); ++i) {
    peaks[i] = std::max(kImpossible, Largest(kernels, BlockAt(values, i * kBlock)));  // no NaN
  }
  if (top > 0 && top <= peaks.size()) {
    std::vector<float> ranked = peaks;
    std::ranges::nth_element(ranked, ranked.begin() + static_cast<int>(top) - 1, std::greater());
    floor = std::max(floor, ranked[top - 1]);
  }
  std::vector<int32_t> tokens(
      kBlock * std::ranges::count_if(peaks, [&](float peak) { return peak >= floor; }));
  size_t count = 0;
  for (size_t i = 0; i < peaks.size(); ++i) {
    if (peaks[i] < floor) continue;
    auto token = static_cast<int32_t>(i * kBlock);
    for (const float value : BlockAt(values, token)) {
      tokens[count] = token++;
      count += value >= floor ? 1 : 0;
    }
  }
  tokens.resize(count);
  return tokens;
}

// Keeps, in their order, the fewest of the heaviest tokens whose shares add up to `wanted`, and at
// least one. A histogram finds where the cut is, so only the tokens near it are sorted.
template <typename ShareOf>
void KeepHeaviest(std::span<const float> weights, double wanted, ShareOf share_of,
                  std::vector<int32_t>& tokens) {
  // 32 for each power of two from 1 down to 2^-64, below which a weight is 0.
  constexpr uint32_t kLastBin = 64 * 32;
  const auto bin_of = [&](int32_t token) {
    return std::min((BitCast<uint32_t>(1.0F) - BitCast<uint32_t>(weights[token])) >> 18, kLastBin);
  };
  std::array<double, kLastBin + 1> shares{};
  for (const int32_t token : tokens) shares[bin_of(token)] += share_of(weights[token]);
  uint32_t bin = 0;
  while (bin < kLastBin && shares[bin] < wanted) wanted -= shares[bin++];

  std::vector<int32_t> near;
  std::ranges::copy_if(tokens, std::back_inserter(near),
                       [&](int32_t token) { return bin_of(token) == bin; });
  std::ranges::sort(near, ByRank(weights));
  const auto last = std::ranges::find_if(
      near, [&](int32_t token) { return (wanted -= share_of(weights[token])) <= 0; });
  if (near.empty()) return;
  const int32_t cut = last == near.end() ? near.back() : *last;

  // With no branch, which a flat distribution would make unpredictable. Weights order as their
  // bits do.
  const auto rank_of = [&](int32_t token) {
    return (int64_t{BitCast<int32_t>(weights[token])} << 32) - token;
  };
  const int64_t least = rank_of(cut);
  size_t count = 0;
  for (const int32_t token : tokens) {
    tokens[count] = token;
    count += rank_of(token) >= least ? 1 : 0;
  }
  tokens.resize(count);
}

double Mass(std::span<const int32_t> tokens, std::span<const float> weights) {
  return std::transform_reduce(tokens.begin(), tokens.end(), 0.0, std::plus(),
                               [&](int32_t token) { return double{weights[token]}; });
}

// What min_p, top_k and top_p leave, in order of id. The largest weight is 1.
std::vector<int32_t> Shortlist(const KernelTable& kernels, const Draw& draw,
                               std::span<const float> weights, double total) {
  const bool only_top_p = draw.top_k == 0 && draw.min_p == 0;
  // Tokens under this weigh less together than what top_p leaves out.
  const double negligible = (1 - draw.top_p) * total / static_cast<double>(2 * weights.size());
  const float floor = std::max(std::numeric_limits<float>::min(),
                               only_top_p ? static_cast<float>(negligible) : draw.min_p);
  std::vector<int32_t> tokens = Candidates(kernels, weights, floor, draw.top_k);
  if (draw.top_k > 0 && draw.top_k < std::ssize(tokens)) {
    KeepHeaviest(weights, draw.top_k, [](float /*weight*/) { return 1.0F; }, tokens);
  }
  if (draw.top_p < 1) {
    const double mass = only_top_p ? total : Mass(tokens, weights);
    KeepHeaviest(weights, draw.top_p * mass, std::identity(), tokens);
  }
  return tokens;
}

// The item at which the running sum of weights passes `target`, or else the last that has any
// weight, or else 0. `target` becomes what is left of it before that item.
template <typename Items, typename Weights>
int32_t Pick(const Items& items, const Weights& weights, double& target) {
  int32_t picked = 0;
  double left = target;
  for (const int32_t item : items) {
    if (weights[item] == 0) continue;
    picked = item;
    target = left;
    left -= weights[item];
    if (left < 0) break;
  }
  return picked;
}

auto Indices(size_t count) { return std::views::iota(0, static_cast<int32_t>(count)); }

void CopyRow(const LogitRows& logits, int row, std::span<float> out) {
  for (int first = 0; first < logits.width; first += logits.part) {
    std::copy_n(logits.Piece(row, first), logits.PieceWidth(first), &out[first]);
  }
  std::fill(out.begin() + logits.vocab, out.end(), kImpossible);
}

template <typename T>
bool AnyOf16(const T* entries) {
  uint32_t bits = 0;
  for (int i = 0; i < 16; ++i) bits |= BitCast<uint32_t>(entries[i]);
  return bits != 0;
}

void Adjust(const Draw& draw, const SamplerState& state, std::span<float> logits) {
  const int64_t width = std::ssize(logits), entry = draw.slot * width;
  for (int64_t first = 0; (draw.biased || draw.penalized) && first < width; first += 16) {
    if (!(draw.biased && AnyOf16(state.biases + entry + first)) &&
        !(draw.penalized && AnyOf16(state.counts + entry + first))) {
      continue;
    }
    for (int64_t token = first; token < first + 16; ++token) {
      logits[token] = AdjustLogit(logits[token], draw, state, entry + token);
    }
  }
  for (int64_t first = 0; draw.mask >= 0 && first < width; first += 16) {
    const auto bits = static_cast<uint16_t>(
        state.masks[draw.mask * CeilDiv(width, 32) + first / 32] >> first % 32);
    if (bits == 0) std::fill_n(&logits[first], 16, kImpossible);
    for (unsigned banned = bits == 0 ? 0 : bits ^ 0xffffU; banned != 0; banned &= banned - 1) {
      logits[first + __builtin_ctz(banned)] = kImpossible;
    }
  }
  std::fill(logits.begin() + state.sampled_vocab, logits.end(), kImpossible);
}

// Overwrites the logits with their weights.
int32_t DrawToken(const KernelTable& kernels, const Draw& draw, std::span<float> values) {
  if (draw.temperature == 0) return MostLikely(kernels, values);
  const float largest = Largest(kernels, values);
  std::vector<double> masses(CeilDiv(std::ssize(values), kBlock));
  for (size_t i = 0; i < masses.size(); ++i) {
    const std::span<const float> block = BlockAt(values, i * kBlock);
    masses[i] = kernels.exponentiate(block.data(), static_cast<int>(block.size()), largest,
                                     1 / draw.temperature, &values[i * kBlock]);
  }
  const double total = std::accumulate(masses.begin(), masses.end(), 0.0);
  if (draw.top_k == 0 && draw.top_p >= 1 && draw.min_p == 0) {
    double target = draw.uniform * total;
    const int32_t first = Pick(Indices(masses.size()), masses, target) * int32_t{kBlock};
    const std::span<const float> block = BlockAt(values, first);
    return first + Pick(Indices(block.size()), block, target);
  }
  const std::vector<int32_t> tokens = Shortlist(kernels, draw, values, total);
  double target = draw.uniform * Mass(tokens, values);
  return Pick(tokens, values, target);
}

// The greedy token of a row that needs no adjusting, and so no copy.
int32_t MostLikelyInPlace(const KernelTable& kernels, const LogitRows& logits, int row, int ids) {
  int32_t best = 0;
  for (int first = 0; first < ids; first += logits.part) {
    const std::span piece(logits.Piece(row, first), std::min(logits.part, ids - first));
    const int32_t own = MostLikely(kernels, piece);
    if (piece[own] > logits.At(row, best)) best = first + own;
  }
  return best;
}

int32_t ChooseToken(const KernelTable& kernels, const LogitRows& logits, int row, const Draw& draw,
                    const SamplerState& state) {
  if (draw.temperature == 0 && !draw.biased && !draw.penalized && draw.mask < 0) {
    return MostLikelyInPlace(kernels, logits, row, std::min(logits.vocab, state.sampled_vocab));
  }
  const std::span<float> values(ThreadScratch(logits.width), logits.width);
  CopyRow(logits, row, values);
  Adjust(draw, state, values);
  return DrawToken(kernels, draw, values);
}

}  // namespace

DrawResult SampleRow(const KernelTable& kernels, const LogitRows& logits, int row, const Draw& draw,
                     const SamplerState& state) {
  DrawResult outcome{{draw.target}};
  if (draw.target < 0) {
    outcome.chosen.token = ChooseToken(kernels, logits, row, draw, state);
    RecordDraw(draw, state, logits.width, outcome.chosen.token);
  }
  if (draw.alternatives < 0) return outcome;

  const std::span<float> values(ThreadScratch(int64_t{2} * logits.width), logits.width);
  CopyRow(logits, row, values);
  const double normalizer = LogSumExp(kernels, values, values.data() + logits.width);
  outcome.chosen.logprob = FiniteLogprob(values[outcome.chosen.token] - normalizer);
  if (draw.alternatives == 0) return outcome;
  std::vector<int32_t> tokens =
      Candidates(kernels, values, std::nextafter(kImpossible, 0.0F), draw.alternatives);
  outcome.alternatives = std::min(draw.alternatives, static_cast<int32_t>(tokens.size()));
  std::ranges::partial_sort(tokens, tokens.begin() + outcome.alternatives, ByRank(values));
  for (int i = 0; i < outcome.alternatives; ++i) {
    outcome.top[i] = {tokens[i], FiniteLogprob(values[tokens[i]] - normalizer)};
  }
  return outcome;
}

double LogSumExp(const KernelTable& kernels, std::span<const float> logits, float* weights) {
  const float largest = Largest(kernels, logits);
  return largest + std::log(kernels.exponentiate(logits.data(), static_cast<int>(logits.size()),
                                                 largest, 1, weights));
}

int32_t MostLikely(const KernelTable& kernels, std::span<const float> logits) {
  // What is left after the whole blocks is searched value by value, like the best of those.
  const size_t whole = logits.size() / kBlock * kBlock;
  size_t best = 0;
  float most = -INFINITY;
  for (size_t first = 0; first < whole; first += kBlock) {
    if (const float peak = Largest(kernels, BlockAt(logits, first)); peak > most) {
      most = peak;
      best = first;
    }
  }
  for (const size_t first : {best, whole}) {
    for (size_t i = first; i < std::min(first + kBlock, logits.size()); ++i) {
      if (logits[i] > logits[best]) best = i;
    }
  }
  return static_cast<int32_t>(best);
}

}  // namespace quarot
