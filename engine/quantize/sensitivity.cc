#include "engine/quantize/sensitivity.h"

#include <numeric>

#include "engine/base/progress.h"
#include "engine/checkpoint/fit.h"
#include "engine/quantize/gptq.h"
#include "engine/runtime/pages.h"
#include "engine/runtime/prediction.h"

namespace quarot {
namespace {

constexpr int kProbeWindows = 2;
constexpr int kProbeTokens = 128;  // from the start of each

// Any change upsets the rounding of all later activations, and one linear's 4-bit error would be
// lost in that. So its steps are made coarser. A table's error stands out as it is.
constexpr Grid kLinearProbe{4, 0, 3};
constexpr Grid kTableProbe{4};

double ErrorOf(Grid grid) { return RoundingError(grid.bits) * grid.coarseness * grid.coarseness; }

// The probe's text as it passes through the 8-bit model, and through each variant of that.
class Probe {
 public:
  Probe(const Workshop& workshop, std::span<const int32_t> text)
      : shop_(workshop), ops_(workshop.algebra.ops()), shape_(workshop.transform.shape()) {
    const int window = CalibrationWindow(workshop.transform.config());
    const int length = std::min(window, kProbeTokens);
    const auto windows = static_cast<int>(text.size() / window);
    const int count = std::min(windows, kProbeWindows);
    for (int i = 0; i < count; ++i) {
      runs_.push_back({i * length, length, 0, i * PagesFor(length)});
      const auto start = text.begin() + int64_t{(2 * i + 1) * windows / (2 * count)} * window;
      tokens_.insert(tokens_.end(), start, start + length);
    }
    pages_ = ConsecutivePages(0, count * PagesFor(length));
  }

  absl::Status Start(const Study& head) {
    const Transform& transform = shop_.transform;
    ASSIGN_OR_RETURN(wide_, PackedOuter::Read(transform, PackedOuter::ToNearest(8, ops_)));
    ASSIGN_OR_RETURN(narrow_, PackedOuter::Read(transform, [&](Weight table, const FloatMatrix& w) {
                       return RoundWithGptq(w, kTableProbe,
                                            table == Weight::kHead ? head.feedback[0] : Feedback(),
                                            shop_.algebra);
                     }));
    ASSIGN_OR_RETURN(decoder_, LayerDecoder::Create(ops_.device(), wide_.view(),
                                                    {.config = transform.config(),
                                                     .shape = shape_,
                                                     .scheme = kCalibrationScheme,
                                                     .max_rows = rows(),
                                                     .logit_rows = rows(),
                                                     .kv_pages = static_cast<int>(pages_.size())}));
    base_ = LayerDecoder::Embed(wide_.view().embedding, tokens_);
    from_narrow_table_ = LayerDecoder::Embed(narrow_.view().embedding, tokens_);
    return absl::OkStatus();
  }

  // Starts a variant for each of the layer's linears, and takes all through it.
  absl::Status Advance(int layer, const Study& study) {
    Rescaler rescaler(shape_, shop_.scheme, &study.input_sizes);
    std::array<PackedMatrix, 4> coarse;
    const auto round = [&](Linear linear, const FloatMatrix& w) -> absl::StatusOr<PackedMatrix> {
      ASSIGN_OR_RETURN(coarse[linear],
                       RoundWithGptq(w, kLinearProbe, study.feedback[linear], shop_.algebra));
      return RoundToNearest(w, {8}, ops_);
    };
    ASSIGN_OR_RETURN(PackedLayer packed,
                     PackedLayer::Read(shop_.transform, layer, &rescaler, round));
    packed.key_mean = study.key_mean;
    DeviceArena arena(ops_.device());
    const LayerWeights wide = arena.PrepareLayer(packed.view(), shape_, kCalibrationScheme);
    RETURN_IF_ERROR(arena.status());
    for (std::vector<float>& hidden : variants_) RETURN_IF_ERROR(Run(wide, hidden));
    for (Linear linear : kLinears) {
      LayerWeights variant = wide;
      variant.linears[linear] = arena.PrepareWeight(coarse[linear].view(), kCalibrationScheme,
                                                    shape_.GetGateRows(linear));
      RETURN_IF_ERROR(arena.status());
      RETURN_IF_ERROR(Run(variant, variants_.emplace_back(base_)));
    }
    RETURN_IF_ERROR(Run(wide, from_narrow_table_));
    return Run(wide, base_);
  }

  absl::StatusOr<std::vector<double>> Finish() {
    DeviceArena arena(ops_.device());
    const Matrix wide = arena.PrepareWeight(wide_.head.view(), kCalibrationScheme),
                 narrow = arena.PrepareWeight(narrow_.head.view(), kCalibrationScheme);
    RETURN_IF_ERROR(arena.status());
    ASSIGN_OR_RETURN(const std::vector<float> logits, decoder_->Logits(wide, base_.data(), rows()));
    const size_t vocab = logits.size() / rows();
    std::vector<Prediction> expected(rows());
    for (int i = 0; i < rows(); ++i) expected[i].Set({&logits[i * vocab], vocab});

    std::vector<double> sensitivities;
    const auto measure = [&](const Matrix& head, const std::vector<float>& hidden, Grid grid) {
      const absl::StatusOr<std::vector<float>> own = decoder_->Logits(head, hidden.data(), rows());
      RETURN_IF_ERROR(own.status());
      std::vector<double> divergences(rows());
      ForBlocks(ops_.pool(), rows(), 16, [&](int first, int count) {
        Prediction prediction;
        for (int i = first; i < first + count; ++i) {
          prediction.Set({&(*own)[i * vocab], vocab});
          divergences[i] = expected[i].DivergenceTo(prediction);
        }
      });
      const double sum = std::accumulate(divergences.begin(), divergences.end(), 0.0);
      sensitivities.push_back(sum / rows() / ErrorOf(grid));
      return absl::OkStatus();
    };
    for (const std::vector<float>& hidden : variants_) {
      RETURN_IF_ERROR(measure(wide, hidden, kLinearProbe));
    }
    const bool tied = shop_.transform.config().tied;
    RETURN_IF_ERROR(measure(narrow, tied ? from_narrow_table_ : base_, kTableProbe));
    if (!tied) RETURN_IF_ERROR(measure(wide, from_narrow_table_, kTableProbe));
    return sensitivities;
  }

 private:
  int rows() const { return static_cast<int>(tokens_.size()); }

  absl::Status Run(const LayerWeights& layer, std::vector<float>& hidden) {
    return decoder_->Run(layer, runs_, pages_, hidden.data(), hidden.data());
  }

  const Workshop& shop_;
  MatrixOps& ops_;
  const Shape& shape_;
  std::vector<int32_t> tokens_, pages_;
  std::vector<TokenRun> runs_;
  PackedOuter wide_, narrow_;
  std::unique_ptr<LayerDecoder> decoder_;
  std::vector<float> base_, from_narrow_table_;
  std::vector<std::vector<float>> variants_;
};

}  // namespace

absl::StatusOr<std::vector<double>> MeasureSensitivities(
    const Workshop& workshop, std::span<const int32_t> tokens,
    const std::function<absl::StatusOr<Study>(int layer)>& study_of) {
  const int layers = workshop.transform.shape().layers;
  Probe probe(workshop, tokens);
  ASSIGN_OR_RETURN(Study study, study_of(layers));
  RETURN_IF_ERROR(probe.Start(study));
  Progress progress("Measuring sensitivities", int64_t{2} * layers * (layers + 1), "passes");
  for (int layer = 0; layer < layers; ++layer) {
    ASSIGN_OR_RETURN(study, study_of(layer));
    RETURN_IF_ERROR(probe.Advance(layer, study));
    progress.Advance(int64_t{4} * (layer + 1));
  }
  return probe.Finish();
}

}  // namespace quarot
