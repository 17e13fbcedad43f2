#include "engine/runtime/runner.h"

#include <algorithm>
#include <atomic>
#include <deque>
#include <numeric>

#include "engine/base/nvtx_range.h"
#include "engine/runtime/backend.h"
#include "engine/runtime/decoder.h"
#include "engine/runtime/drafting_runner.h"
#include "engine/runtime/kv_cache_sizing.h"
#include "engine/runtime/rank_weights.h"
#include "engine/runtime/sampler.h"
#include "engine/runtime/self_check.h"
#include "engine/runtime/step_check.h"

namespace quarot {
namespace {

ScoredToken ToScoredToken(const DrawResult& outcome) {
  return {outcome.chosen.token,
          outcome.chosen.logprob,
          {outcome.top, outcome.top + outcome.alternatives}};
}

bool SizesCacheByMeasuring(const ReplicaOptions& replica) {
  return replica.gpus > 0 && replica.min_kv_pages > 0;
}

// A step on its way through the device.
struct Flight {
  StepResult result;

  // One of each for every token that is drawn or scored.
  std::vector<int32_t> rows;
  std::vector<int> sequences;
  std::vector<Draw> draws;
  std::vector<int32_t> inputs;  // the token of each row
  std::vector<DrawResult> outcomes;

  std::vector<int> masked_slots;    // in order; those whose masks have not come yet
  std::optional<LogitRows> logits;  // of the first rows, while they wait for the masks
  uint64_t mark = 0;
};

class DeviceRunner final : public Runner {
 public:
  explicit DeviceRunner(const RunnerOptions& options) : pool_(options.threads) {}

  // The device may still be writing to the flights.
  ~DeviceRunner() override {
    if (flights_.empty()) return;
    backend_.collective->Abort();
    backend_.device->Reached(backend_.device->Mark(), true);
  }

  absl::Status Load(const RunnerOptions& options) {
    const ReplicaOptions& replica = options.replica;
    const bool synthetic = !replica.synthetic_scheme.empty();
    ASSIGN_OR_RETURN(const Checkpoint checkpoint,
                     synthetic ? Checkpoint::Imagine(replica.checkpoint, replica.synthetic_scheme)
                               : Checkpoint::Open(replica.checkpoint));
    const Shape& shape = checkpoint.shape;
    RETURN_IF_ERROR(CheckRanks(replica.checkpoint, shape.slices, replica.ranks));
    limits_ = {replica, checkpoint.config.vocab, checkpoint.config.context};
    logit_rows_ = std::max(replica.slots, 64);
    Decoder::Options model{
        checkpoint.config,       shape,       checkpoint.manifest.scheme, {},
        replica.max_step_tokens, logit_rows_, replica.kv_pages,           replica.wire_bits};

    ASSIGN_OR_RETURN(backend_, Backend::Open(options, pool_));
    Device& device = *backend_.device;
    if (replica.gpus > 0) {
      RETURN_IF_ERROR(CheckAgainstReference(device, shape, model.scheme,
                                            replica.ranks > 1 ? replica.wire_bits : 0));
    }
    RETURN_IF_ERROR(
        backend_.TuneAllReduce(shape.hidden, replica.wire_bits, model.scheme.InputBits(kQkv)));
    weights_.emplace(device);
    const bool copy = replica.gpus == 0 && checkpoint.bytes <= kLargestCopiedModel;
    RETURN_IF_ERROR(
        synthetic ? weights_->Synthesize(device, shape, model.scheme, options.rank, replica.ranks)
                  : weights_->Load(checkpoint, options.rank, replica.ranks, copy, pool_));
    model.rotations = weights_->outer.rotations;
    model.overlap_rows = backend_.overlap_rows;
    if (SizesCacheByMeasuring(replica)) model.initial_kv_pages = kWarmUpPageCount;
    ASSIGN_OR_RETURN(decoder_, Decoder::Create(device, *backend_.collective, model));
    const int sampled =
        replica.sampled_vocab > 0 ? std::min(replica.sampled_vocab, limits_.vocab) : limits_.vocab;
    sampler_.emplace(device, weights_->arena,
                     Sampler::Sizes{replica.slots, shape.vocab, sampled, logit_rows_});
    device.Reached(device.Mark(), true);
    return weights_->arena.status();
  }

  // Gives this model, and `draft` unless it is null, the pages that fit on every rank.
  absl::Status SizeKvCache(DeviceRunner* draft) {
    std::vector<DeviceRunner*> runners = {this};
    if (draft != nullptr) runners.push_back(draft);
    std::vector<GpuModel> models;
    models.reserve(runners.size());
    for (DeviceRunner* runner : runners) {
      models.push_back({*runner, runner->backend_, runner->decoder_->page_bytes()});
    }
    ASSIGN_OR_RETURN(const int page_count, MeasureKvPageCount(models));
    for (DeviceRunner* runner : runners) {
      RETURN_IF_ERROR(runner->decoder_->AllocateCache(page_count));
      runner->limits_.replica.kv_pages = page_count;
    }
    return absl::OkStatus();
  }

  absl::Status Submit(const Step& step) override {
    RETURN_IF_ERROR(Health());
    if (AwaitsMasks())
      return Invalid("step %d came before the masks of the step before", step.number);
    RETURN_IF_ERROR(CheckStep(step, limits_, *sampler_));
    Flight& flight = flights_.emplace_back(
        Flight{{step.number, std::vector<SequenceResult>(step.sequences.size())}});
    if (step.sequences.empty()) return absl::OkStatus();
    RETURN_IF_ERROR(Forward(step));
    RETURN_IF_ERROR(FetchLogits(step, flight.result));
    PlanDraws(step, flight);
    if (!flight.rows.empty()) {
      ASSIGN_OR_RETURN(flight.logits, Logits(flight.rows, 0));
    }
    return AwaitsMasks() ? absl::OkStatus() : Sample(flight);
  }

  absl::Status SubmitMasks(const StepMasks& masks) override {
    std::vector<int> slots;
    slots.reserve(masks.masks.size());
    for (const SlotMask& mask : masks.masks) slots.push_back(mask.slot);
    std::ranges::sort(slots);
    if (!AwaitsMasks() || slots != flights_.back().masked_slots) {
      return Invalid("the masks are not those that the last step asked for");
    }
    for (const SlotMask& mask : masks.masks) sampler_->SetMask(mask);
    flights_.back().masked_slots.clear();
    return Sample(flights_.back());
  }

  bool Ready() override {
    return CanCollect() && backend_.device->Reached(flights_[0].mark, false);
  }

  absl::StatusOr<StepResult> Collect() override {
    if (!CanCollect()) return Invalid("no step is under way");
    const NvtxRange range("collect");
    backend_.device->Reached(flights_[0].mark, true);
    Flight flight = std::move(flights_[0]);
    flights_.pop_front();
    ++progress_;
    RETURN_IF_ERROR(Health());
    bool all_right = false;  // the sequence's drafts so far
    for (size_t i = 0; i < flight.outcomes.size(); ++i) {
      SequenceResult& out = flight.result.sequences[flight.sequences[i]];
      ScoredToken token = ToScoredToken(flight.outcomes[i]);
      if (flight.draws[i].target >= 0) {
        out.targets.push_back(std::move(token));
      } else if (!flight.draws[i].tentative) {
        out.sampled = std::move(token);
        all_right = true;
      } else {
        all_right = all_right && flight.inputs[i] == flight.outcomes[i - 1].chosen.token;
        if (all_right) out.further.push_back(std::move(token));
      }
    }
    return std::move(flight.result);
  }

  void Abort() override { backend_.collective->Abort(); }
  uint64_t progress() const override { return uint64_t{pool_.pulse()} << 32 | progress_; }
  std::string device_name() const override { return backend_.device->name(); }
  const ReplicaOptions& replica() const override { return limits_.replica; }

 private:
  bool AwaitsMasks() const { return !flights_.empty() && !flights_.back().masked_slots.empty(); }
  bool CanCollect() const { return !flights_.empty() && flights_[0].masked_slots.empty(); }

  absl::Status Health() const {
    RETURN_IF_ERROR(backend_.collective->status());
    return StatusOf(*backend_.device);
  }

  absl::Status Forward(const Step& step) {
    const NvtxRange range("forward");
    std::vector<int32_t> tokens;
    std::vector<int32_t> pages;
    runs_.clear();
    for (const StepSequence& s : step.sequences) {
      if (s.binding) sampler_->Bind(s.slot, *s.binding);
      const auto count = static_cast<int32_t>(s.tokens.size());
      runs_.push_back({static_cast<int32_t>(tokens.size()), count, s.position,
                       static_cast<int32_t>(pages.size())});
      for (int32_t token : s.tokens) tokens.push_back(token == kLastSampled ? -1 - s.slot : token);
      pages.insert(pages.end(), s.pages.begin(),
                   s.pages.begin() + CeilDiv(s.position + count, kPageTokens));
    }
    decoder_->Begin(runs_, pages);
    return decoder_->Forward(weights_->outer, weights_->layers, tokens, sampler_->last_tokens(),
                             [this] {
                               ++progress_;
                               return backend_.collective->status().ok();
                             });
  }

  // As many of `rows` from `first` on as the decoder takes at once.
  absl::StatusOr<LogitRows> Logits(std::span<const int32_t> rows, size_t first) {
    ++progress_;
    return decoder_->Logits(
        weights_->outer.head,
        rows.subspan(first, std::min<size_t>(logit_rows_, rows.size() - first)));
  }

  absl::Status FetchLogits(const Step& step, StepResult& result) {
    const bool keep = backend_.collective->rank() == 0;
    for (size_t i = 0; i < step.sequences.size(); ++i) {
      std::vector<int32_t> rows(step.sequences[i].logit_rows);
      std::iota(rows.begin(), rows.end(), runs_[i].first_row + runs_[i].count - std::ssize(rows));
      std::vector<float>& out = result.sequences[i].logits;
      out.resize(keep ? rows.size() * limits_.vocab : 0);
      for (size_t done = 0; done < rows.size(); done += logit_rows_) {
        ASSIGN_OR_RETURN(const LogitRows logits, Logits(rows, done));
        for (int row = 0; keep && row < logits.rows; ++row) {
          for (int first = 0; first < logits.vocab; first += logits.part) {
            backend_.device->StartDownload(logits.Piece(row, first),
                                           int64_t{4} * std::min(logits.part, logits.vocab - first),
                                           &out[(done + row) * logits.vocab + first]);
          }
        }
      }
    }
    return absl::OkStatus();
  }

  // Every rank samples, and draws the same tokens, so that none waits to be told them.
  void PlanDraws(const Step& step, Flight& flight) {
    for (int i = 0; i < std::ssize(step.sequences); ++i) {
      const StepSequence& s = step.sequences[i];
      const auto add = [&](int token, const Draw& draw) {
        flight.rows.push_back(runs_[i].first_row + token);
        flight.sequences.push_back(i);
        flight.draws.push_back(draw);
        flight.inputs.push_back(s.tokens[token]);
      };
      for (int t = 0; t < std::ssize(s.targets); ++t)
        add(t, sampler_->Scoring(s.slot, s.targets[t]));
      if (!s.sample) continue;
      const int last_known = runs_[i].count - 1 - s.drafts;
      for (int t = last_known; t < runs_[i].count; ++t) {
        Draw draw = sampler_->NextDraw(s.slot, s.position + t + 1, s.masked);
        draw.tentative = t > last_known;
        add(t, draw);
      }
      if (s.masked) flight.masked_slots.push_back(s.slot);
    }
    std::ranges::sort(flight.masked_slots);
    flight.outcomes.resize(flight.rows.size());
  }

  absl::Status Sample(Flight& flight) {
    const NvtxRange range("sample");
    for (size_t done = 0; done < flight.rows.size(); done += logit_rows_) {
      if (done > 0) {
        ASSIGN_OR_RETURN(flight.logits, Logits(flight.rows, done));
      }
      sampler_->Sample(*flight.logits, std::span(flight.draws).subspan(done, flight.logits->rows),
                       &flight.outcomes[done]);
    }
    flight.mark = backend_.device->Mark();
    return absl::OkStatus();
  }

  ThreadPool pool_;
  Backend backend_;
  StepLimits limits_;
  int logit_rows_ = 0;
  std::optional<RankWeights> weights_;
  std::unique_ptr<Decoder> decoder_;
  std::optional<Sampler> sampler_;
  std::vector<TokenRun> runs_;
  std::deque<Flight> flights_;
  std::atomic<uint32_t> progress_ = 0;
};

// Every rank runs the whole draft model alone, on its own device.
RunnerOptions MakeDraftOptions(const RunnerOptions& options) {
  RunnerOptions draft{.replica = options.replica, .threads = options.threads};
  draft.replica.checkpoint = std::exchange(draft.replica.draft_checkpoint, "");
  draft.replica.synthetic_scheme.clear();
  draft.replica.ranks = 1;
  draft.replica.max_step_tokens += draft.replica.slots;
  draft.first_gpu = options.first_gpu + options.rank;
  return draft;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Runner>> Runner::Create(const RunnerOptions& options) {
  auto runner = std::make_unique<DeviceRunner>(options);
  RETURN_IF_ERROR(runner->Load(options));
  std::unique_ptr<DeviceRunner> draft;
  if (!options.replica.draft_checkpoint.empty()) {
    draft = std::make_unique<DeviceRunner>(options);
    RETURN_IF_ERROR(draft->Load(MakeDraftOptions(options)));
  }
  if (SizesCacheByMeasuring(options.replica)) RETURN_IF_ERROR(runner->SizeKvCache(draft.get()));
  if (!draft) return runner;
  return WithDraftModel(std::move(runner), std::move(draft));
}

}  // namespace quarot
