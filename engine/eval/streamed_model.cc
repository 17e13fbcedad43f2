#include "engine/eval/streamed_model.h"

#include <cstring>

#include "engine/base/progress.h"
#include "engine/runtime/backend.h"
#include "engine/runtime/prediction.h"

namespace quarot {
namespace {

std::vector<int32_t> TokensOf(const Script& script) {
  std::vector<int32_t> tokens;
  for (const Step& step : script) {
    for (const StepSequence& s : step.sequences) {
      tokens.insert(tokens.end(), s.tokens.begin(), s.tokens.end());
    }
  }
  return tokens;
}

// Shares out the logits of a step's scored rows.
StepResult Answer(const Step& step, std::span<const float> logits, size_t vocab) {
  StepResult result{step.number};
  Prediction prediction;
  for (const StepSequence& s : step.sequences) {
    SequenceResult& out = result.sequences.emplace_back();
    out.logits.assign(logits.data(), logits.data() + s.logit_rows * vocab);
    logits = logits.subspan(out.logits.size());
    for (const int32_t target : s.targets) {
      prediction.Set(logits.first(vocab));
      out.targets.push_back({target, static_cast<float>(prediction.Logprob(target))});
      logits = logits.subspan(vocab);
    }
  }
  return result;
}

}  // namespace

StreamedModel::StreamedModel(std::unique_ptr<LayerReader> weights, std::unique_ptr<Device> device)
    : weights_(std::move(weights)),
      width_(weights_->shape.hidden),
      device_(std::move(device)),
      arena_(*device_),
      head_(arena_.PrepareWeight(weights_->outer.head, weights_->scheme)) {}

absl::StatusOr<std::unique_ptr<StreamedModel>> StreamedModel::Create(
    std::unique_ptr<LayerReader> weights, bool gpu, ThreadPool& pool) {
  ASSIGN_OR_RETURN(Backend backend, Backend::Open({.replica = {.gpus = gpu ? 1 : 0}}, pool));
  std::unique_ptr<StreamedModel> m(
      new StreamedModel(std::move(weights), std::move(backend.device)));
  Decoder::Options options{.config = m->weights_->config,
                           .shape = m->weights_->shape,
                           .scheme = m->weights_->scheme,
                           .max_rows = kScriptStepTokens,
                           .logit_rows = kScriptStepTokens,
                           .kv_pages = kScriptPages};
  RETURN_IF_ERROR(m->arena_.status());
  ASSIGN_OR_RETURN(m->decoder_, LayerDecoder::Create(*m->device_, m->weights_->outer, options));
  return m;
}

absl::Status StreamedModel::Run(std::span<const Script> scripts, int64_t memory,
                                const std::function<absl::Status(size_t, States)>& take) {
  const Shape& shape = weights_->shape;
  Progress progress("Running " + weights_->scheme.ToString() + " by layer",
                    std::ssize(scripts) * shape.layers, "passes");
  for (size_t first = 0; first < scripts.size();) {
    std::vector<States> hidden;
    int64_t bytes = 0;
    do {
      const std::vector<int32_t> tokens = TokensOf(scripts[first + hidden.size()]);
      hidden.push_back(LayerDecoder::Embed(weights_->outer.embedding, tokens));
      bytes += 4 * std::ssize(hidden.back());
    } while (bytes < memory && first + hidden.size() < scripts.size());

    for (int layer = 0; layer < shape.layers; ++layer) {
      ASSIGN_OR_RETURN(const LayerWeights host, weights_->Read(layer));
      DeviceArena arena(*device_);
      const LayerWeights placed = arena.PrepareLayer(host, shape, weights_->scheme);
      RETURN_IF_ERROR(arena.status());
      for (size_t i = 0; i < hidden.size(); ++i) {
        RETURN_IF_ERROR(RunLayer(placed, scripts[first + i], hidden[i].data()));
        progress.Advance(1);
      }
    }
    weights_->Release();
    for (States& states : hidden) {
      KeepScoredRows(scripts[first], states);
      RETURN_IF_ERROR(take(first++, std::move(states)));
    }
  }
  return absl::OkStatus();
}

absl::Status StreamedModel::RunLayer(const LayerWeights& layer, const Script& script,
                                     float* hidden) {
  for (const Step& step : script) {
    std::vector<TokenRun> runs;
    std::vector<int32_t> pages;
    int32_t rows = 0;
    for (const StepSequence& s : step.sequences) {
      const auto count = static_cast<int32_t>(s.tokens.size());
      runs.push_back({rows, count, s.position, static_cast<int32_t>(pages.size())});
      pages.insert(pages.end(), s.pages.begin(), s.pages.end());
      rows += count;
    }
    RETURN_IF_ERROR(decoder_->Run(layer, runs, pages, hidden, hidden));
    hidden += int64_t{rows} * width_;
  }
  return arena_.status();
}

void StreamedModel::KeepScoredRows(const Script& script, States& hidden) const {
  size_t passed = 0, kept = 0;
  for (const Step& step : script) {
    for (const StepSequence& s : step.sequences) {
      const size_t count = static_cast<size_t>(ScoredRows(s)) * width_;
      passed += s.tokens.size() * width_;
      std::memmove(hidden.data() + kept, hidden.data() + passed - count, 4 * count);
      kept += count;
    }
  }
  hidden.resize(kept);
}

RunStep StreamedModel::Replay(std::function<absl::StatusOr<States>(size_t)> states_of) {
  return [this, states_of = std::move(states_of), script = size_t{0}, states = States(),
          used = size_t{0}](const Step& step) mutable -> absl::StatusOr<StepResult> {
    int rows = 0;
    for (const StepSequence& s : step.sequences) rows += ScoredRows(s);
    if (rows > 0 && used == states.size()) {
      ASSIGN_OR_RETURN(states, states_of(script++));
      used = 0;
    }
    const size_t first = std::exchange(used, used + static_cast<size_t>(rows) * width_);
    if (used > states.size()) return absl::InternalError("a step is not that of its script");
    ASSIGN_OR_RETURN(const std::vector<float> logits,
                     decoder_->Logits(head_, states.data() + first, rows));
    return Answer(step, logits, weights_->config.vocab);
  };
}

}  // namespace quarot
