#include "engine/eval/quality.h"

#include <cmath>

#include "engine/base/progress.h"
#include "engine/runtime/prediction.h"

namespace quarot {
namespace {

// Sums over one window's scored tokens.
struct Totals {
  double loss = 0;
  double reference_loss = 0;
  double divergence = 0;
  double agreements = 0;
};

absl::StatusOr<std::vector<float>> LogitsOf(const RunStep& run, const Step& step) {
  if (!run) return std::vector<float>();
  ASSIGN_OR_RETURN(StepResult result, run(step));
  return std::move(result.sequences[0].logits);
}

// `reference` is empty, or like `logits`: a row for each target.
void Accumulate(std::span<const float> logits, std::span<const float> reference,
                std::span<const int32_t> targets, Totals& totals) {
  Prediction own, expected;
  for (size_t row = 0; row < targets.size(); ++row) {
    const size_t vocab = logits.size() / targets.size();
    own.Set(logits.subspan(row * vocab, vocab));
    totals.loss -= own.Logprob(targets[row]);
    if (reference.empty()) continue;
    expected.Set(reference.subspan(row * vocab, vocab));
    totals.reference_loss -= expected.Logprob(targets[row]);
    totals.divergence += expected.DivergenceTo(own);
    totals.agreements += own.top() == expected.top() ? 1 : 0;
  }
}

Estimate Exp(Estimate estimate) {
  estimate.value = std::exp(estimate.value);
  if (estimate.error) *estimate.error *= estimate.value;
  return estimate;
}

Quality Summarize(std::span<const Totals> windows, int scored_each, bool has_reference) {
  const auto mean = [&](auto total_of) {
    std::vector<double> samples;
    for (const Totals& totals : windows) {
      samples.push_back(std::invoke(total_of, totals) / scored_each);
    }
    return MeanOf(samples);
  };
  Quality quality{std::ssize(windows) * scored_each, Exp(mean(&Totals::loss))};
  if (!has_reference) return quality;
  quality.reference_perplexity = Exp(mean(&Totals::reference_loss));
  quality.perplexity_ratio = Exp(mean([](const Totals& t) { return t.loss - t.reference_loss; }));
  quality.kl_mean = mean(&Totals::divergence);
  quality.top1_agreement = mean(&Totals::agreements);
  return quality;
}

}  // namespace

absl::StatusOr<Windows> Windows::Cut(std::vector<int32_t> tokens, Protocol protocol, int context,
                                     std::optional<int32_t> bos, int limit) {
  const int length = std::min(protocol == Protocol::kPaper ? 2048 : 512, context);
  if (length < 4) return Invalid("a context of %d tokens is too short to score", context);
  size_t count = tokens.size() / length;
  if (count == 0) {
    return Invalid("the dataset has %d tokens, and one window needs %d", tokens.size(), length);
  }
  if (limit > 0) count = std::min<size_t>(count, limit);
  tokens.resize(count * length);
  if (protocol == Protocol::kPaper) return Windows{std::move(tokens), length, 0};
  for (size_t i = 0; bos && i < count; ++i) tokens[i * length] = *bos;
  return Windows{std::move(tokens), length, length / 2};
}

std::vector<Script> Windows::Scripts() const {
  const int inputs = length - 1;  // Nothing follows a window's last token.
  std::vector<Script> scripts(count());
  StepSequence sequence{.pages = ConsecutivePages(0, PagesFor(inputs))};
  for (size_t w = 0; w < scripts.size(); ++w) {
    const int32_t* window = &tokens[w * length];
    for (int start = 0; start < inputs; start += kScriptStepTokens) {
      const int end = std::min(start + kScriptStepTokens, inputs);
      sequence.position = start;
      sequence.tokens.assign(window + start, window + end);
      sequence.logit_rows = std::clamp(end - first_scored, 0, end - start);
      scripts[w].push_back({.sequences = {sequence}});
    }
  }
  return scripts;
}

absl::StatusOr<Quality> MeasureQuality(const Windows& windows, const RunStep& model,
                                       const RunStep& reference) {
  std::vector<Totals> totals;
  Progress progress("Scoring", windows.count(), "windows");
  for (const Script& script : windows.Scripts()) {
    const int32_t* target =
        &windows.tokens[totals.size() * windows.length + windows.first_scored + 1];
    Totals& window = totals.emplace_back();
    for (const Step& step : script) {
      ASSIGN_OR_RETURN(const std::vector<float> logits, LogitsOf(model, step));
      ASSIGN_OR_RETURN(const std::vector<float> expected, LogitsOf(reference, step));
      const size_t rows = step.sequences[0].logit_rows;
      Accumulate(logits, expected, {target, rows}, window);
      target += rows;
    }
    progress.Advance(1);
  }
  return Summarize(totals, windows.length - 1 - windows.first_scored, reference != nullptr);
}

}  // namespace quarot
