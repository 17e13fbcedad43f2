#include "engine/quantize/calibration.h"

#include <cmath>

#include "engine/runtime/pages.h"

namespace quarot {
namespace {

constexpr size_t kSurveyedWindows = 4;

}  // namespace

absl::StatusOr<std::unique_ptr<Calibration>> Calibration::Create(const Workshop& workshop,
                                                                 std::span<const int32_t> tokens) {
  std::unique_ptr<Calibration> c(new Calibration(workshop));
  const Transform& transform = workshop.transform;
  const int window = c->window_.count = CalibrationWindow(transform.config());
  ASSIGN_OR_RETURN(c->outer_, PackedOuter::Read(transform, PackedOuter::ToNearest(8, c->ops())));
  ASSIGN_OR_RETURN(c->decoder_, LayerDecoder::Create(c->ops().device(), c->outer_.view(),
                                                     {.config = transform.config(),
                                                      .shape = transform.shape(),
                                                      .scheme = kCalibrationScheme,
                                                      .max_rows = window,
                                                      .kv_pages = PagesFor(window)}));
  c->hidden_.resize(tokens.size() / window);
  c->ops().pool().For(std::ssize(c->hidden_), [&](int64_t i) {
    c->hidden_[i] =
        LayerDecoder::Embed(c->outer_.view().embedding, tokens.subspan(i * window, window));
  });
  c->ops().timer().EndStage(QuantizerStage::kForward);
  return c;
}

absl::StatusOr<const float*> Calibration::FetchUnrotated(Linear linear, const Activations& input,
                                                         FloatMatrix& buffer) const {
  const Rotations& rotations = outer_.rotations;
  const Rotation& last_rotation = linear == kOutput ? rotations.cross_heads
                                  : linear == kDown ? rotations.ffn
                                                    : rotations.residual;
  RETURN_IF_ERROR(buffer.Resize(
      ops().device(), {.rows = window_.count, .depth = input.depth, .segments = input.segments}));
  RETURN_IF_ERROR(ops().Dequantize(input, {}, buffer));
  RETURN_IF_ERROR(ops().RotateRows(buffer, last_rotation, {}, true));
  if (linear == kOutput) RETURN_IF_ERROR(ops().RotateRows(buffer, rotations.head, {}, true));
  ASSIGN_OR_RETURN(const void* host, ops().MapToHost(buffer.Row(0), 4 * buffer.size()));
  return static_cast<const float*>(host);
}

absl::Status Calibration::Run(const PackedLayer& layer, size_t windows, bool keep,
                              const Decoder::Observer& observe) {
  const Shape& shape = shop_.transform.shape();
  DeviceArena arena(ops().device());
  const LayerWeights weights = arena.Place(layer.view(), shape.KeyWidth(shape.slices));
  RETURN_IF_ERROR(arena.status());
  const std::vector<int32_t> pages = ConsecutivePages(0, PagesFor(window_.count));
  for (std::vector<float>& hidden : std::span(hidden_).first(windows)) {
    RETURN_IF_ERROR(decoder_->Run(weights, {&window_, 1}, pages, hidden.data(),
                                  keep ? hidden.data() : nullptr, observe));
  }
  ops().timer().EndStage(QuantizerStage::kForward);
  return absl::OkStatus();
}

// A window's first token is left out. Its values are huge in a few channels, and unlike any
// other's.
absl::StatusOr<Study> Calibration::Survey() {
  const size_t windows = std::min(kSurveyedWindows, hidden_.size());
  const float share = 1 / static_cast<float>(windows * std::max(1, window_.count - 1));
  const Heads& heads = decoder_->decoder().heads();
  Study study{.key_mean = std::vector<float>(static_cast<size_t>(heads.kv_heads) * heads.head_dim)};
  std::vector<float> qkv(heads.QkvAt(window_.count, 0, 0));
  FloatMatrix buffer;
  absl::Status observer_status;
  const auto observe = [&](Linear linear, const Activations& input) {
    const absl::StatusOr<const float*> unrotated = FetchUnrotated(linear, input, buffer);
    if (!unrotated.ok()) return observer_status.Update(unrotated.status());
    const float* x = *unrotated;
    const int64_t width = input.width();
    std::vector<float>& squares = study.input_sizes[linear];
    squares.resize(width);
    for (const float* row = x + width; row < x + window_.count * width; row += width) {
      for (int64_t k = 0; k < width; ++k) squares[k] += share * row[k] * row[k];
    }
    if (linear != kOutput) return;
    ops().device().Download(decoder_->decoder().qkv(), 4 * std::ssize(qkv), qkv.data());
    for (int i = heads.kv_heads; i < window_.count * heads.kv_heads; ++i) {
      const float* key = &qkv[heads.QkvAt(0, i, heads.group)];
      float* mean = &study.key_mean[i % heads.kv_heads * heads.head_dim];
      for (int k = 0; k < heads.head_dim; ++k) mean[k] += share * key[k];
    }
  };
  ASSIGN_OR_RETURN(const PackedLayer plain, PackedLayer::Read(shop_.transform, next_layer_, nullptr,
                                                              PackedLayer::ToNearest({8}, ops())));
  RETURN_IF_ERROR(Run(plain, windows, false, observe));
  RETURN_IF_ERROR(observer_status);
  for (std::vector<float>& sizes : study.input_sizes) {
    for (float& size : sizes) size = std::sqrt(size);
  }
  return study;
}

absl::Status Calibration::Advance(const Study& study, const Decoder::Observer& observe) {
  Rescaler rescaler(shop_.transform.shape(), shop_.scheme, &study.input_sizes);
  ASSIGN_OR_RETURN(PackedLayer layer, PackedLayer::Read(shop_.transform, next_layer_++, &rescaler,
                                                        PackedLayer::ToNearest({8}, ops())));
  layer.key_mean = study.key_mean;
  return Run(layer, hidden_.size(), true, observe);
}

absl::StatusOr<Study> Calibration::StudyLayer(int layer) {
  const Shape& shape = shop_.transform.shape();
  while (next_layer_ < layer) {
    ASSIGN_OR_RETURN(const Study skipped, Survey());
    RETURN_IF_ERROR(Advance(skipped, nullptr));
  }
  if (layer == shape.layers) return StudyHead();

  ASSIGN_OR_RETURN(Study study, Survey());
  std::array<std::optional<Hessian>, 4> hessians;
  RETURN_IF_ERROR(Advance(study, [&](Linear linear, const Activations& input) {
    ops().timer().EndStage(QuantizerStage::kForward);
    if (!hessians[linear]) hessians[linear].emplace(input.width(), shop_.algebra);
    hessians[linear]->Add(input, window_.count);
  }));
  for (Linear linear : kLinears) {
    ASSIGN_OR_RETURN(study.feedback[linear], hessians[linear]->Factor(absl::StrFormat(
                                                 "layer %d, %s", layer, kLinearNames[linear])));
    hessians[linear].reset();
  }
  return study;
}

absl::StatusOr<Study> Calibration::StudyHead() {
  Hessian hessian(shop_.transform.shape().hidden, shop_.algebra);
  for (const std::vector<float>& hidden : hidden_) {
    ASSIGN_OR_RETURN(const Activations input, decoder_->HeadInput(hidden.data(), window_.count));
    hessian.Add(input, window_.count);
  }
  Study study;
  ASSIGN_OR_RETURN(study.feedback[0], hessian.Factor("the head"));
  return study;
}

}  // namespace quarot
