#include "engine/quantize/quantize.h"

#include <unistd.h>
#include <xxhash.h>

#include <future>

#include "engine/base/log.h"
#include "engine/base/progress.h"
#include "engine/checkpoint/fit.h"
#include "engine/quantize/calibration_text.h"
#include "engine/quantize/gptq.h"
#include "engine/quantize/sensitivity.h"
#include "engine/quantize/staging.h"

namespace quarot {
namespace {

// GPTQ goes through each layer three times. A GPU keeps the layer in fp32 meanwhile, if that takes
// at most this share of its memory.
constexpr double kMaxLayerCacheShare = 0.125;

int64_t CountValues(const Matrix& matrix) {
  return int64_t{matrix.rows} * matrix.segments * matrix.depth;
}

int64_t ComputeFloatLayerBytes(const Shape& shape) {
  int64_t bytes = 0;
  for (Linear linear : kLinears) bytes += 4 * CountValues(shape.Dimensions(linear, shape.slices));
  return bytes;
}

// Rounding to nearest is quick enough on the CPU, so it stays there if it has nothing to rotate, or
// if the GPU cannot hold the largest matrix in fp32 twice over.
bool ShouldUseGpu(const QuantizeOptions& options, const Shape& shape) {
  if (options.hardware.gpus == 0) return false;
  if (options.UsesGptq()) return true;
  int64_t max_value_count = CountValues(shape.Table());
  for (Linear linear : kLinears) {
    max_value_count =
        std::max(max_value_count, CountValues(shape.Dimensions(linear, shape.slices)));
  }
  return options.scheme.rotated && 2 * (4 * max_value_count) <= options.hardware.memory;
}

// One run of the quantizer. Each file is written whole or not at all, so whatever the staging
// folder holds already is kept.
class Quantizer {
 public:
  Quantizer(const SourceModel& source, const QuantizeOptions& options, const Manifest& manifest,
            const Shape& shape, const Staging& staging, MatrixOps& ops)
      : source_(source),
        options_(options),
        scheme_(options.scheme),
        manifest_(manifest),
        recipe_(manifest.Recipe()),
        shape_(shape),
        folder_(staging.folder()),
        scratch_(staging.scratch()),
        uses_gpu_(ShouldUseGpu(options, shape)),
        ops_(ops),
        transform_(source, shape, options.scheme.rotated, ops),
        widths_(kLinears.size() * shape.layers, scheme_.weight_bits) {
    widths_.insert(widths_.end(), 2, scheme_.table_bits());
  }

  absl::Status Run() {
    int done = 0;
    while (done < shape_.layers && Has(LayerShardName(done))) ++done;
    if (done > 0) spdlog::info("Resuming after layer {} of {}", done, shape_.layers);
    if (options_.UsesGptq()) {
      ASSIGN_OR_RETURN(algebra_, ops_.LoadAlgebra());
      if (uses_gpu_ &&
          ComputeFloatLayerBytes(shape_) <= kMaxLayerCacheShare * options_.hardware.memory) {
        transform_.EnableLayerCache();
      }
      ASSIGN_OR_RETURN(text_, CalibrationText(source_, options_, manifest_, scratch_));
    }
    if (scheme_.fit_bytes > 0) RETURN_IF_ERROR(Fit());
    if (!Has(kOuterShardName)) RETURN_IF_ERROR(WriteOuter());
    RETURN_IF_ERROR(WriteLayers(done));
    for (const char* name : kDescriptionFiles) {
      if (!Exists(source_.folder() / name)) continue;
      ASSIGN_OR_RETURN(const std::string contents, ReadFile(source_.folder() / name));
      RETURN_IF_ERROR(WriteFileAtomically(folder_ / name, contents));
    }
    return manifest_.Write(folder_);
  }

 private:
  bool Has(const std::string& shard) const { return Shard::Open(folder_ / shard, recipe_).ok(); }
  Workshop workshop() { return {transform_, scheme_, *algebra_}; }

  // A fit needs every study before it can round anything, so it keeps them on disk.
  Path StudyPath(int layer) const { return scratch_ / absl::StrFormat("study-%03d", layer); }

  absl::StatusOr<Study> StudyOf(int layer) {
    const Path path = StudyPath(layer);
    if (Exists(path)) return Study::Load(path);
    if (!calibration_) {
      ASSIGN_OR_RETURN(calibration_, Calibration::Create(workshop(), text_));
    }
    ASSIGN_OR_RETURN(Study study, calibration_->StudyLayer(layer));
    if (scheme_.fit_bytes > 0) RETURN_IF_ERROR(study.Save(path));
    return study;
  }

  absl::Status Fit() {
    const auto measure = [&]() -> absl::StatusOr<std::vector<double>> {
      {
        Progress progress("Calibrating", shape_.layers + 1, "layers");
        for (int layer = 0; layer <= shape_.layers; ++layer, progress.Advance(1)) {
          if (!Exists(StudyPath(layer))) RETURN_IF_ERROR(StudyOf(layer).status());
        }
      }
      calibration_.reset();
      return MeasureSensitivities(workshop(), text_, [&](int layer) { return StudyOf(layer); });
    };
    ASSIGN_OR_RETURN(const std::vector<double> sensitivities,
                     Remembered<double>(scratch_ / "sensitivities", measure));
    widths_ = ChooseWidths(source_.config(), shape_, scheme_, sensitivities);
    return absl::OkStatus();
  }

  absl::StatusOr<PackedMatrix> Round(const FloatMatrix& w, Grid grid, const Feedback& feedback) {
    if (!algebra_) return RoundToNearest(w, grid, ops_);
    return RoundWithGptq(w, grid, feedback, *algebra_);
  }

  absl::Status WriteOuter() {
    Study study;
    if (scheme_.fit_bytes > 0) {
      ASSIGN_OR_RETURN(study, StudyOf(shape_.layers));
    }
    const int* widths = &widths_[kLinears.size() * shape_.layers];
    ASSIGN_OR_RETURN(const PackedOuter outer,
                     PackedOuter::Read(transform_, [&](Weight table, const FloatMatrix& w) {
                       return table == Weight::kHead ? Round(w, {widths[0]}, study.feedback[0])
                                                     : Round(w, {widths[1]}, {});
                     }));
    return WriteOuterShard(folder_, recipe_, outer.view(), transform_.signs());
  }

  // Each layer goes to the disk while the next is rounded.
  absl::Status WriteLayers(int first) {
    Progress progress("Writing " + scheme_.ToString(), shape_.layers, "layers", first);
    FloatMatrix floats;
    std::future<absl::Status> writing;
    const auto written = [&] { return writing.valid() ? writing.get() : absl::OkStatus(); };
    for (int layer = first; layer < shape_.layers; ++layer, progress.Advance(1)) {
      ops_.timer().Reset();
      LayerIncoherence incoherence;
      ASSIGN_OR_RETURN(PackedLayer packed, RoundLayer(layer, floats, incoherence));
      RETURN_IF_ERROR(written());
      ops_.timer().EndStage(QuantizerStage::kWrite);
      if (uses_gpu_) ReportStageTimes(layer, progress);
      const auto write = [this, layer, incoherence](PackedLayer&& given) {
        const PackedLayer own = std::move(given);  // so that it is freed once it is written
        return WriteLayerShard(folder_, recipe_, shape_, layer, own.view(), incoherence);
      };
      writing = std::async(std::launch::async, write, std::move(packed));
    }
    return written();
  }

  // On a terminal, a log line would break the progress bar.
  void ReportStageTimes(int layer, Progress& progress) {
    std::string text = absl::StrFormat("layer %d took %s", layer, ops_.timer().FormatSummary());
    if (isatty(STDERR_FILENO) != 0) return progress.set_note(std::move(text));
    spdlog::info("Quantizing: {}", text);
  }

  absl::StatusOr<PackedLayer> RoundLayer(int layer, FloatMatrix& floats,
                                         LayerIncoherence& incoherence) {
    Study study;
    if (algebra_) {
      floats = {};  // The Hessians need the room.
      ASSIGN_OR_RETURN(study, StudyOf(layer));
    }
    Rescaler rescaler(shape_, scheme_, algebra_ ? &study.input_sizes : nullptr);
    const bool rounds = std::min(scheme_.weight_bits, scheme_.activation_bits) < kFloatBits;
    const auto round = [&](Linear linear, const FloatMatrix& w) {
      return Round(w, {widths_[kLinears.size() * layer + linear], scheme_.group_size},
                   study.feedback[linear]);
    };
    ASSIGN_OR_RETURN(PackedLayer packed,
                     PackedLayer::Read(transform_, layer, rounds ? &rescaler : nullptr, round,
                                       &floats, &incoherence));
    packed.key_mean = std::move(study.key_mean);
    return packed;
  }

  const SourceModel& source_;
  const QuantizeOptions& options_;
  const Scheme& scheme_;
  const Manifest& manifest_;
  const std::string recipe_;
  const Shape shape_;
  const Path folder_;
  const Path scratch_;
  const bool uses_gpu_;
  MatrixOps& ops_;
  Transform transform_;
  std::vector<int> widths_;  // of FittedMatrices

  // For GPTQ.
  std::unique_ptr<Algebra> algebra_;
  std::vector<int32_t> text_;
  std::unique_ptr<Calibration> calibration_;
};

absl::Status RunQuantizer(const SourceModel& source, const QuantizeOptions& options,
                          const Manifest& manifest, const Shape& shape, const Staging& staging) {
  ThreadPool pool(options.threads);
  ASSIGN_OR_RETURN(const std::unique_ptr<MatrixOps> ops,
                   ShouldUseGpu(options, shape) ? MakeCudaMatrixOps(pool) : MakeCpuMatrixOps(pool));
  return Quantizer(source, options, manifest, shape, staging, *ops).Run();
}

// Measures the finished checkpoint, unless an earlier run has, and stores the result in it.
absl::Status Judge(const QuantizeOptions& options, const Path& folder) {
  if (!options.measure) return absl::OkStatus();
  ASSIGN_OR_RETURN(Checkpoint checkpoint, Checkpoint::Open(folder));
  if (!checkpoint.manifest.quality) {
    ASSIGN_OR_RETURN(checkpoint.manifest.quality, options.measure(checkpoint));
    RETURN_IF_ERROR(checkpoint.manifest.Write(folder));
  }
  return checkpoint.manifest.CheckQuality(options.max_kl);
}

}  // namespace

bool QuantizeOptions::UsesGptq() const {
  return scheme.weight_bits != kFloatBits &&
         (method == Method::kGptq ||
          (method == Method::kAuto && (scheme.weight_bits < 6 || scheme.fit_bytes > 0)));
}

absl::StatusOr<Manifest> PlanCheckpoint(const SourceModel& source, const QuantizeOptions& options) {
  ASSIGN_OR_RETURN(const Shape shape, Shape::Of(source.config(), options.slices));
  Manifest manifest{options.scheme, shape.slices, "rtn", "none", 0, source.fingerprint()};
  if (options.scheme.weight_bits == kFloatBits) manifest.method = "none";
  if (options.scheme.fit_bytes > 0) {
    if (!options.UsesGptq()) {
      return Invalid("--fit needs integer weights and GPTQ, as in --scheme w4a8kv8 --method gptq");
    }
    RETURN_IF_ERROR(CheckFit(source.config(), shape, options.scheme));
  }
  if (!options.UsesGptq()) return manifest;

  const int window = CalibrationWindow(source.config());
  // A Hessian needs a few times as many tokens as it has rows.
  const int enough = std::clamp(4 * source.config().ffn, 16384, 131072);
  int64_t windows =
      CeilDiv(options.calibration_tokens > 0 ? options.calibration_tokens : enough, window);
  manifest.method = "gptq";
  manifest.calibration = "generated";
  if (const std::vector<int32_t>& dataset = options.dataset; !dataset.empty()) {
    windows = std::min(windows, std::ssize(dataset) / window);
    if (windows == 0) {
      return Invalid("the dataset has %d tokens, and calibration needs at least %d", dataset.size(),
                     window);
    }
    manifest.calibration =
        absl::StrFormat("dataset:%016x", XXH3_64bits(dataset.data(), 4 * dataset.size()));
  }
  manifest.calibration_tokens = static_cast<int>(windows * window);
  return manifest;
}

absl::Status Quantize(const SourceModel& source, const QuantizeOptions& options, const Path& out) {
  ASSIGN_OR_RETURN(const Manifest manifest, PlanCheckpoint(source, options));
  ASSIGN_OR_RETURN(const Shape shape, Shape::Of(source.config(), manifest.slices));
  ASSIGN_OR_RETURN(Staging staging, Staging::Open(out, manifest.Recipe()));
  absl::Status status;
  if (!Checkpoint::IsIn(staging.folder())) {
    status = RunQuantizer(source, options, manifest, shape, staging);
  }
  if (status.ok()) status = Judge(options, staging.folder());
  if (status.ok()) return staging.Commit();
  // A bad model would fail again, but work cut short by a full disk or by the limit on its
  // quality is worth keeping.
  if (absl::IsInvalidArgument(status)) staging.Discard();
  return status;
}

}  // namespace quarot
