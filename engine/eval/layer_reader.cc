#include "engine/eval/layer_reader.h"

#include "absl/strings/str_cat.h"
#include "engine/quantize/packed_layer.h"

namespace quarot {
namespace {

class SourceReader final : public LayerReader {
 public:
  SourceReader(const SourceModel& source, const Shape& whole, ThreadPool& pool)
      : ops_(MakeCpuMatrixOps(pool)), transform_(source, whole, false, *ops_) {
    config = source.config();
    shape = whole;
    identity = source.fingerprint();
  }

  absl::Status ReadOuter() {
    ASSIGN_OR_RETURN(outer_,
                     PackedOuter::Read(transform_, PackedOuter::ToNearest(kFloatBits, *ops_)));
    outer = outer_.view();
    return absl::OkStatus();
  }

  absl::StatusOr<LayerWeights> Read(int layer) override {
    layer_ = {};
    ASSIGN_OR_RETURN(layer_,
                     PackedLayer::Read(transform_, layer, nullptr,
                                       PackedLayer::ToNearest({kFloatBits}, *ops_), &floats_));
    return layer_.view();
  }

  void Release() override {
    layer_ = {};
    floats_ = {};
  }

 private:
  std::unique_ptr<MatrixOps> ops_;
  Transform transform_;
  PackedOuter outer_;
  PackedLayer layer_;
  FloatMatrix floats_;
};

class CheckpointReader final : public LayerReader {
 public:
  CheckpointReader(const Checkpoint& checkpoint, Shard outer_shard)
      : checkpoint_(checkpoint), outer_shard_(std::move(outer_shard)) {
    config = checkpoint.config;
    shape = checkpoint.shape;
    scheme = checkpoint.manifest.scheme;
    // Another device or release may make other weights by the same recipe.
    std::error_code ignored;
    identity = absl::StrCat(
        checkpoint.recipe, " ",
        last_write_time(checkpoint.folder / kManifestName, ignored).time_since_epoch().count());
  }

  absl::Status ReadOuter() {
    ASSIGN_OR_RETURN(outer, outer_shard_.Outer(shape));
    return absl::OkStatus();
  }

  absl::StatusOr<LayerWeights> Read(int layer) override {
    ASSIGN_OR_RETURN(layer_shard_, checkpoint_.OpenShard(LayerShardName(layer)));
    return layer_shard_->Layer(shape, {0, shape.slices});
  }

  void Release() override { layer_shard_.reset(); }

 private:
  Checkpoint checkpoint_;
  Shard outer_shard_;
  std::optional<Shard> layer_shard_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<LayerReader>> LayerReader::Open(const SourceModel& source,
                                                               ThreadPool& pool) {
  ASSIGN_OR_RETURN(const Shape whole, Shape::Of(source.config(), 0));
  auto reader = std::make_unique<SourceReader>(source, whole, pool);
  RETURN_IF_ERROR(reader->ReadOuter());
  return reader;
}

absl::StatusOr<std::unique_ptr<LayerReader>> LayerReader::Open(const Checkpoint& checkpoint) {
  ASSIGN_OR_RETURN(Shard shard, checkpoint.OpenShard(kOuterShardName));
  auto reader = std::make_unique<CheckpointReader>(checkpoint, std::move(shard));
  RETURN_IF_ERROR(reader->ReadOuter());
  return reader;
}

}  // namespace quarot
