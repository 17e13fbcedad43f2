#include "engine/runtime/decoder.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "engine/base/host.h"

namespace quarot {
namespace {

int HeadPartRows(int vocab, int ranks) {
  return static_cast<int>(CeilDiv(vocab / kTileRows, ranks)) * kTileRows;
}

}  // namespace

// It starts with the input of qkv in place, and ends with that of `next`. With two parts, one's
// sums travel during the other's first linear, and its codes during the rest of the other's turn.
absl::Status Decoder::Layer(const LayerWeights& weights, int layer, const Inlet& next,
                            const Observer& observe) {
  const Rotations& rotations = options_.rotations;
  const auto input = [&](Linear linear, const Part& part) {
    return InputOf(linear, weights).From(part.first_row);
  };
  const auto run = [&](Linear linear, const Part& part, float* out) {
    if (observe) observe(linear, input(linear, part));
    device_.Linear(input(linear, part), part.batch.rows, weights.linears[linear], out);
  };
  KvCache cache = cache_;
  cache.data += layer * cache.head_bytes() * heads_.kv_heads;

  for (const Part& part : parts_) {
    run(kQkv, part, wide_);
    RETURN_IF_ERROR(exchange_->Advance());
    device_.AppendKv(part.batch, heads_, weights.key_mean, wide_, cache);
    device_.Attend(part.batch, heads_, wide_, cache, attended_);
    device_.RotateQuantize(attended_, part.batch.rows, rotations.cross_heads, input(kOutput, part));
    run(kOutput, part, sums_);
    RETURN_IF_ERROR(AddNorm(part, {weights.ffn_gain, InputOf(kGateUp, weights)}));
  }
  for (const Part& part : parts_) {
    run(kGateUp, part, wide_);
    RETURN_IF_ERROR(exchange_->Advance());
    device_.GateQuantize(wide_, part.batch.rows, rotations.ffn, input(kDown, part));
    run(kDown, part, sums_);
    RETURN_IF_ERROR(AddNorm(part, next));
  }
  return absl::OkStatus();
}

// A part's new codes may spill into the other part's rows, as padding or in another format. By then
// the other has used its own.
absl::Status Decoder::AddNorm(const Part& part, const Inlet& inlet) {
  float* residual = residual_ + int64_t{part.first_row} * options_.shape.hidden;
  const Activations codes = inlet.codes.From(part.first_row);
  return parts_.size() == 1
             ? exchange_->AddNorm(sums_, part.batch.rows, residual, NormOf(inlet), codes)
             : exchange_->Start(sums_, part.batch.rows, residual, NormOf(inlet), codes);
}

void Decoder::Normalize(const Inlet& inlet) {
  device_.AddNorm({.width = options_.shape.hidden, .ranks = 0}, batch_.rows, residual_,
                  NormOf(inlet), inlet.codes);
}

absl::Status Decoder::RunLayers(std::span<const LayerWeights> layers, const Inlet& last,
                                const std::function<bool()>& carry_on, const Observer& observe) {
  const auto inlet = [&](int layer) {
    if (layer == std::ssize(layers)) return last;
    return Inlet{layers[layer].attention_gain, InputOf(kQkv, layers[layer])};
  };
  Normalize(inlet(0));
  absl::Status status;
  for (int layer = 0; layer < std::ssize(layers) && status.ok(); ++layer) {
    status = Layer(layers[layer], layer, inlet(layer + 1), observe);
    if (!carry_on()) status.Update(absl::AbortedError("the replica was aborted"));
  }
  status.Update(exchange_->Finish());
  return status;
}

// A run that crosses the cut goes on in the second part, as the next chunk of a prompt would.
void Decoder::CutIntoParts(std::span<const TokenRun> runs) {
  const int rows = batch_.rows;
  const bool overlap = options_.overlap_rows > 0 && rows >= options_.overlap_rows;
  const int most = overlap ? (rows + 1) / 2 : rows;
  parts_.clear();
  host_runs_.clear();
  for (int first = 0; first < rows; first += most) {
    Batch& part = parts_.emplace_back(Part{first, batch_}).batch;
    part.rows = std::min(most, rows - first);
    part.run_count = 0;
    part.runs += host_runs_.size();
    part.angles += int64_t{first} * heads_.head_dim;
    for (const TokenRun& run : runs) {
      const int start = std::max(run.first_row, first);
      const int count = std::min(run.first_row + run.count, first + part.rows) - start;
      if (count <= 0) continue;
      host_runs_.push_back(
          {start - first, count, run.position + start - run.first_row, run.page_table});
      ++part.run_count;
    }
  }
}

void Decoder::Begin(std::span<const TokenRun> runs, std::span<const int32_t> pages) {
  const int head_dim = heads_.head_dim;
  const int rows = runs.back().first_row + runs.back().count;
  host_angles_.assign(static_cast<size_t>(rows) * head_dim, 0);
  batch_ = {rows, static_cast<int>(runs.size()), 0, 0, runs_, page_tables_, angles_};
  for (const TokenRun& run : runs) {
    batch_.longest_run = std::max(batch_.longest_run, run.count);
    batch_.longest_context = std::max(batch_.longest_context, run.position + run.count);
    for (int t = 0; t < run.count; ++t) {
      float* cos = &host_angles_[static_cast<size_t>(run.first_row + t) * head_dim];
      for (float frequency : options_.config.rope_frequencies) {
        const float angle = static_cast<float>(run.position + t) * frequency;
        cos[head_dim / 2] = std::sin(angle);
        *cos++ = std::cos(angle);
      }
    }
  }
  CutIntoParts(runs);
  device_.Upload(host_angles_.data(), 4 * std::ssize(host_angles_), angles_);
  device_.Upload(host_runs_.data(), std::ssize(std::as_bytes(std::span(host_runs_))), runs_);
  device_.Upload(pages.data(), 4 * std::ssize(pages), page_tables_);
}

absl::Status Decoder::Forward(const OuterWeights& outer, std::span<const LayerWeights> layers,
                              std::span<const int32_t> tokens, const int32_t* last_tokens,
                              const std::function<bool()>& carry_on) {
  absl::Status status;
  device_.Upload(tokens.data(), 4 * std::ssize(tokens), indices_);
  device_.Replay(batch_, [&] {
    device_.Embed(outer.embedding, indices_, last_tokens, batch_.rows, residual_);
    status = RunLayers(layers, {outer.final_gain, head_input_}, carry_on, nullptr);
  });
  return status;
}

void Decoder::SetHidden(const float* host) {
  device_.Upload(host, int64_t{4} * batch_.rows * options_.shape.hidden, residual_);
}

absl::Status Decoder::RunLayer(const LayerWeights& weights, const Observer& observe) {
  const auto always = [] { return true; };
  return RunLayers({&weights, 1}, {nullptr, head_input_}, always, observe);
}

void Decoder::GetHidden(float* host) {
  device_.Download(residual_, int64_t{4} * batch_.rows * options_.shape.hidden, host);
}

void Decoder::SkipToHead(const float* final_gain) { Normalize({final_gain, head_input_}); }

Matrix Decoder::HeadPart(const Matrix& head, int rank, int ranks) {
  const int each = HeadPartRows(head.rows, ranks);
  const int first = std::min(rank * each, head.rows);
  Matrix part = head;
  part.rows = std::min(each, head.rows - first);
  part.codes = head.Tile(0, first / kTileRows);
  part.scales += first;
  return part;
}

absl::StatusOr<LogitRows> Decoder::Logits(const Matrix& head, std::span<const int32_t> rows) {
  const auto count = static_cast<int>(rows.size());
  const int part = HeadPartRows(options_.shape.vocab, collective_.ranks());
  const int64_t values = int64_t{part} * count;
  Activations chosen = head_input_;
  chosen.data = chosen_;
  device_.Upload(rows.data(), int64_t{4} * count, indices_);
  device_.Gather(head_input_.data, head_input_.row_bytes(), indices_, count, chosen.data);
  device_.Linear(chosen, count, head, logits_ + collective_.rank() * values);
  RETURN_IF_ERROR(collective_.AllGather(reinterpret_cast<std::byte*>(logits_), 4 * values));
  return LogitRows{logits_, count, options_.shape.vocab, part, options_.config.vocab};
}

Norm Decoder::NormOf(const Inlet& inlet) const {
  return {options_.config.hidden, options_.config.norm_epsilon, inlet.gain,
          options_.rotations.residual};
}

Activations Decoder::InputOf(Linear linear, const LayerWeights& weights) const {
  const Matrix& w = weights.linears[linear];
  const int bits = options_.scheme.InputBits(linear);
  return {bits, bits != kFloatBits && w.bits != kFloatBits, w.depth, w.segments,
          WritesResidual(linear) ? rotated_ : normed_};
}

Decoder::Decoder(Device& device, Collective& collective, Options options)
    : device_(device), collective_(collective), options_(std::move(options)), arena_(device) {
  const Shape& shape = options_.shape;
  const Scheme& scheme = options_.scheme;
  const int ranks = collective.ranks();
  const int slices = shape.SlicesOf(collective.rank(), ranks).count;
  heads_ = {slices * shape.slice_kv_heads, shape.group, shape.head_dim,
            1 / std::sqrt(static_cast<float>(options_.config.head_dim)), options_.rotations.head};
  cache_ = shape.Cache(scheme, slices);

  const auto input_bytes = [&](Linear linear) {
    const Matrix w = shape.Dimensions(linear, slices);
    return Activations{kFloatBits, false, w.depth, w.segments}.row_bytes();
  };
  const int64_t widest =
      std::max(shape.Dimensions(kQkv, slices).rows, shape.Dimensions(kGateUp, slices).rows);
  const int64_t rows = options_.max_rows + ranks - 1;  // with the last part's padding
  runs_ = arena_.Zeros<TokenRun>(rows);
  indices_ = arena_.Zeros<int32_t>(rows + options_.logit_rows);
  page_tables_ = arena_.Zeros<int32_t>(
      rows * std::min<int64_t>(options_.kv_pages, CeilDiv(options_.config.context, kPageTokens)));
  angles_ = arena_.Zeros<float>(rows * shape.head_dim);
  residual_ = arena_.Zeros<float>(rows * shape.hidden);
  sums_ = arena_.Zeros<float>(rows * shape.hidden);
  wide_ = arena_.Zeros<float>(rows * widest);
  attended_ = arena_.Zeros<float>(heads_.OutputAt(rows, 0, 0));
  normed_ = arena_.Zeros<std::byte>(rows * input_bytes(kQkv));
  rotated_ = arena_.Zeros<std::byte>(rows * std::max(input_bytes(kOutput), input_bytes(kDown)));
  chosen_ = arena_.Zeros<std::byte>(options_.logit_rows * input_bytes(kQkv));
  logits_ =
      arena_.Zeros<float>(int64_t{options_.logit_rows} * ranks * HeadPartRows(shape.vocab, ranks));
  exchange_.emplace(
      device, collective, options_.wire_bits, shape.hidden,
      arena_.Zeros<std::byte>(RankExchange::ScratchBytes(options_.max_rows, shape.hidden, ranks)));

  const bool integer = scheme.table_bits() != kFloatBits && scheme.activation_bits != kFloatBits;
  head_input_ = {integer ? 8 : kFloatBits, integer, shape.hidden, 1, normed_};
}

absl::StatusOr<std::unique_ptr<Decoder>> Decoder::Create(Device& device, Collective& collective,
                                                         Options options) {
  std::unique_ptr<Decoder> decoder(new Decoder(device, collective, std::move(options)));
  RETURN_IF_ERROR(decoder->arena_.status());
  const Options& sizes = decoder->options_;
  RETURN_IF_ERROR(decoder->AllocateCache(sizes.initial_kv_pages.value_or(sizes.kv_pages)));
  return decoder;
}

absl::Status Decoder::AllocateCache(int page_count) {
  const int64_t bytes = cache_.page_bytes * page_count;
  cache_memory_.reset();
  cache_memory_ = device_.Allocate(bytes);
  cache_.data = cache_memory_.get();
  if (cache_memory_) return StatusOf(device_);
  return absl::ResourceExhaustedError(
      absl::StrFormat("%s is out of memory: %s could not be allocated for the KV cache",
                      device_.name(), FormatSize(bytes)));
}

}  // namespace quarot
