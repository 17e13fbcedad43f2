#include "engine/quantize/transform.h"

#include <functional>
#include <numeric>
#include <optional>
#include <random>
#include <utility>

#include "engine/quantize/incoherence.h"
#include "kernels/cpu/kernel_table.h"

namespace quarot {
namespace {

constexpr int kRowsPerTask = 32;

std::vector<int> InOrder(int count) {
  std::vector<int> places(count);
  std::iota(places.begin(), places.end(), 0);
  return places;
}

// Consecutive source columns that stay consecutive.
struct ColumnRun {
  int from, to, count;
};

std::vector<ColumnRun> RunsOf(std::span<const int> places) {
  std::vector<ColumnRun> runs;
  for (int k = 0; k < std::ssize(places); ++k) {
    if (k == 0 || places[k] != places[k - 1] + 1) runs.push_back({k, places[k], 0});
    ++runs.back().count;
  }
  return runs;
}

}  // namespace

// One source tensor's share of a linear.
struct Transform::Part {
  Weight weight;
  std::optional<Weight> bias;
  Placement rows;
};

Transform::Transform(const SourceModel& source, const Shape& shape, bool rotated, MatrixOps& ops)
    : source_(source),
      config_(source.config()),
      shape_(shape),
      rotated_(rotated),
      ops_(ops),
      hadamards_(shape) {
  std::mt19937 random;  // The standard fixes its default sequence.
  for (int i = 0; rotated && i < shape.hidden; ++i) signs_.push_back(random() % 2 == 0 ? 1 : -1);
}

Rotations Transform::rotations() const {
  if (!rotated_) return {};
  return {hadamards_.residual.view(), hadamards_.head.view(), hadamards_.cross_heads.view(),
          hadamards_.ffn.view()};
}

absl::Status Transform::ReadLinear(int layer, Linear linear, Rescaler* rescaler,
                                   Incoherence* incoherence, FloatMatrix& out) const {
  RETURN_IF_ERROR(cache_enabled_ ? ReadThroughCache(layer, linear, out)
                                 : ReadUnrotated(layer, linear, out));
  if (incoherence != nullptr) {
    const size_t weight_count = CountWeights(PartsOf(linear), PlaceColumns(linear));
    ASSIGN_OR_RETURN(const auto before, MeasureIncoherence(out, weight_count, ops_));
    *incoherence = {before.first, before.first, before.second, before.second};
  }
  if (!rotated_) return absl::OkStatus();

  if (rescaler != nullptr) RETURN_IF_ERROR(rescaler->Apply(linear, out, ops_));
  RETURN_IF_ERROR(RotateLinear(linear, out));
  if (incoherence != nullptr) {
    ASSIGN_OR_RETURN(std::tie(incoherence->after, incoherence->outliers_after),
                     MeasureIncoherence(out, out.size(), ops_));
  }
  ops_.timer().EndStage(QuantizerStage::kRotate);
  return absl::OkStatus();
}

absl::Status Transform::ReadUnrotated(int layer, Linear linear, FloatMatrix& out) const {
  std::vector<float> gain;
  if (rotated_ && !WritesResidual(linear)) {
    ASSIGN_OR_RETURN(gain,
                     ReadGain(linear == kQkv ? Weight::kAttentionNorm : Weight::kFfnNorm, layer));
  }
  RETURN_IF_ERROR(out.Resize(ops_.device(), shape_.Dimensions(linear, shape_.slices)));
  return ReadParts(PartsOf(linear), layer, PlaceColumns(linear), gain, out);
}

absl::Status Transform::ReadThroughCache(int layer, Linear linear, FloatMatrix& out) const {
  CachedLinear& cached = cache_[linear];
  if (cached.layer != layer) {
    cached.layer = -1;
    RETURN_IF_ERROR(ReadUnrotated(layer, linear, cached.matrix));
    cached.layer = layer;
  }
  RETURN_IF_ERROR(out.Resize(ops_.device(), cached.matrix.dimensions()));
  out.bias = cached.matrix.bias;
  return ops_.GatherBlocks(cached.matrix, {}, out);
}

absl::StatusOr<FloatMatrix> Transform::ReadTable(Weight table) const {
  std::vector<float> gain;
  if (rotated_ && table == Weight::kHead) {
    ASSIGN_OR_RETURN(gain, ReadGain(Weight::kFinalNorm, 0));
  }
  const Part part{table, std::nullopt, InOrder(config_.vocab)};
  FloatMatrix out;
  RETURN_IF_ERROR(out.Resize(ops_.device(), shape_.Table()));
  RETURN_IF_ERROR(ReadParts({&part, 1}, 0, InOrder(config_.hidden), gain, out));
  if (rotated_) RETURN_IF_ERROR(RotateInputs(out, signs_, hadamards_.residual.view()));
  ops_.timer().EndStage(QuantizerStage::kRotate);
  return out;
}

absl::StatusOr<std::vector<float>> Transform::ReadUnfoldedGain(Weight norm, int layer) const {
  // A tied table is also the embedding, so the final gain cannot be folded into it.
  if (rotated_ && !(norm == Weight::kFinalNorm && config_.tied)) return std::vector<float>();
  return ReadGain(norm, layer);
}

absl::StatusOr<std::vector<float>> Transform::ReadGain(Weight norm, int layer) const {
  std::vector<float> gain(shape_.hidden);
  RETURN_IF_ERROR(source_.ReadRows(norm, layer, 0, 1, gain.data()));
  return gain;
}

// Each KV head has `per_kv_head` of these heads, from `first` in its run of `stride`. The two
// halves of a head are padded apart, so that RoPE's pairs stay half a head from each other.
Transform::Placement Transform::PlaceHeads(int per_kv_head, int stride, int first) const {
  const int half = config_.head_dim / 2;
  Placement places;
  for (int head = 0; head < config_.kv_heads * per_kv_head; ++head) {
    const int start = (head / per_kv_head * stride + first + head % per_kv_head) * shape_.head_dim;
    for (int i = 0; i < config_.head_dim; ++i) {
      places.push_back(start + i / half * shape_.head_dim / 2 + i % half);
    }
  }
  return places;
}

// Each slice has `stride` runs of FFN channels, and these go in run `first`.
Transform::Placement Transform::PlaceChannels(int stride, int first) const {
  const auto each = static_cast<int>(CeilDiv(config_.ffn, shape_.slices));
  Placement places;
  for (int i = 0; i < config_.ffn; ++i) {
    places.push_back((i / each * stride + first) * shape_.slice_ffn + i % each);
  }
  return places;
}

Transform::Placement Transform::PlaceColumns(Linear linear) const {
  return linear == kOutput ? PlaceHeads(shape_.group, shape_.group, 0)
         : linear == kDown ? PlaceChannels(1, 0)
                           : InOrder(config_.hidden);
}

std::vector<Transform::Part> Transform::PartsOf(Linear linear) const {
  const auto bias = [](bool has, Weight weight) {
    return has ? std::optional(weight) : std::nullopt;
  };
  const int group = shape_.group;
  switch (linear) {
    case kQkv:
      return {{Weight::kQ, bias(config_.qkv_bias, Weight::kQBias), PlaceHeads(group, group + 2, 0)},
              {Weight::kK, bias(config_.qkv_bias, Weight::kKBias), PlaceHeads(1, group + 2, group)},
              {Weight::kV, bias(config_.qkv_bias, Weight::kVBias),
               PlaceHeads(1, group + 2, group + 1)}};
    case kOutput:
      return {{Weight::kO, bias(config_.o_bias, Weight::kOBias), InOrder(config_.hidden)}};
    case kGateUp:
      return {{Weight::kGate, bias(config_.ffn_bias, Weight::kGateBias), PlaceChannels(2, 0)},
              {Weight::kUp, bias(config_.ffn_bias, Weight::kUpBias), PlaceChannels(2, 1)}};
    case kDown:
      return {{Weight::kDown, bias(config_.ffn_bias, Weight::kDownBias), InOrder(config_.hidden)}};
  }
  return {};
}

size_t Transform::CountWeights(std::span<const Part> parts, const Placement& columns) {
  size_t rows = 0;
  for (const Part& part : parts) rows += part.rows.size();
  return rows * columns.size();
}

absl::Status Transform::ReadParts(std::span<const Part> parts, int layer, const Placement& columns,
                                  std::span<const float> gain, FloatMatrix& out) const {
  out.bias.assign(parts[0].bias ? out.rows() : 0, 0);
  for (const Part& part : parts) {
    if (!part.bias) continue;
    std::vector<float> bias(part.rows.size());
    RETURN_IF_ERROR(source_.ReadRows(*part.bias, layer, 0, 1, bias.data()));
    for (size_t i = 0; i < bias.size(); ++i) out.bias[part.rows[i]] = bias[i];
  }
  const bool padded = std::cmp_less(CountWeights(parts, columns), out.size());
  RETURN_IF_ERROR(ops_.FillFromHost(out, [&](float* host) {
    if (padded) std::fill_n(host, out.size(), 0.0F);
    for (const Part& part : parts) {
      RETURN_IF_ERROR(ReadPartRows(part, layer, columns, gain, out.width(), host));
    }
    ops_.timer().EndStage(QuantizerStage::kRead);
    return absl::OkStatus();
  }));
  ops_.timer().EndStage(QuantizerStage::kUpload);
  return absl::OkStatus();
}

absl::Status Transform::ReadPartRows(const Part& part, int layer, const Placement& columns,
                                     std::span<const float> gain, int64_t row_stride,
                                     float* host) const {
  const std::vector<ColumnRun> runs = RunsOf(columns);
  std::vector<absl::Status> statuses(CeilDiv(std::ssize(part.rows), kRowsPerTask));
  ForBlocks(ops_.pool(), std::ssize(part.rows), kRowsPerTask, [&](int first, int count) {
    float* read = ThreadScratch(count * std::ssize(columns));
    statuses[first / kRowsPerTask] = source_.ReadRows(part.weight, layer, first, count, read);
    for (int i = first; i < first + count; ++i, read += columns.size()) {
      for (const auto [from, to, length] : runs) {
        float* out = host + part.rows[i] * row_stride + to;
        if (gain.empty()) {
          std::copy_n(read + from, length, out);
        } else {
          std::transform(read + from, read + from + length, &gain[from], out, std::multiplies());
        }
      }
    }
  });
  for (const absl::Status& status : statuses) RETURN_IF_ERROR(status);
  return absl::OkStatus();
}

absl::Status Transform::RotateLinear(Linear linear, FloatMatrix& matrix) const {
  if (WritesResidual(linear)) {
    if (linear == kOutput) RETURN_IF_ERROR(RotateInputs(matrix, {}, hadamards_.head.view()));
    RETURN_IF_ERROR(RotateInputs(
        matrix, {}, linear == kOutput ? hadamards_.cross_heads.view() : hadamards_.ffn.view()));
    return RotateOutputs(matrix, 0, shape_.hidden, signs_, hadamards_.residual.view());
  }
  RETURN_IF_ERROR(RotateInputs(matrix, signs_, hadamards_.residual.view()));
  if (linear != kQkv) return absl::OkStatus();
  const int values_at = (shape_.group + 1) * shape_.head_dim;
  return RotateOutputs(matrix, values_at, values_at + shape_.head_dim, {}, hadamards_.head.view());
}

// A rotation of the inputs is undone by the same rotation of each row.
absl::Status Transform::RotateInputs(FloatMatrix& matrix, std::span<const float> signs,
                                     Rotation rotation) const {
  return ops_.RotateRows(matrix, rotation, signs, false);
}

// Rotates the outputs from `first` on, and again every `period`.
absl::Status Transform::RotateOutputs(FloatMatrix& matrix, int first, int period,
                                      std::span<const float> signs, Rotation rotation) const {
  for (int top = first; top < std::ssize(matrix.bias); top += period) {
    RotateOnHost(rotation, signs, false, &matrix.bias[top]);
  }
  return ops_.RotateColumns(matrix, rotation, signs, first, period);
}

}  // namespace quarot
