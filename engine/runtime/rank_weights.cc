#include "engine/runtime/rank_weights.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "engine/checkpoint/hadamard.h"
#include "engine/runtime/decoder.h"

namespace quarot {
namespace {

// Uniform codes, scaled so that outputs are about as large as inputs.
class RandomMatrices {
 public:
  RandomMatrices(Device& device, DeviceArena& arena) : device_(device), arena_(arena) {}

  // `own` is the part of a matrix of `inputs` columns that follows the part `skipped`, from row
  // `first_row`. Its rows have random signs. Otherwise the mean of the codes would grow from layer
  // to layer into constant activations, which draw less power and run faster.
  Matrix Next(Matrix own, int inputs, const Matrix& skipped = {}, int first_row = 0) {
    constexpr uint32_t kHalvesBelowOne = 0xbbffbbff;
    const bool halves = own.bits == kFloatBits;
    constexpr uint32_t kBytesBelow4 = 0x03030303;
    const float spread = (halves ? 0.3F : 0.58F * static_cast<float>(CodeOffset(own.bits))) *
                         (own.group == 0 ? 1 : 1.87F);
    own.codes =
        Random<std::byte>(own.code_bytes(), skipped.code_bytes(), halves ? kHalvesBelowOne : ~0U);
    if (own.group != 0) {
      own.group_scales = Random<uint8_t>(own.group_bytes(), skipped.group_bytes(), kBytesBelow4);
    }
    std::vector<float> scales(own.rows, 1 / (spread * std::sqrt(static_cast<float>(inputs))));
    for (int row = 0; row < own.rows; ++row)
      scales[row] *= RandomWord(first_row + row) % 2 == 0 ? 1 : -1;
    own.scales = Copy(scales);
    return own;
  }

  // From 0.75 to 1.25.
  const float* MakeNormWeight(int size) {
    std::vector<float> weight(size);
    ++made_;
    for (int i = 0; i < size; ++i)
      weight[i] = 0.75F + static_cast<float>(RandomWord((made_ << 40) + i)) * 0x1p-33F;
    return Copy(weight);
  }

  Rotation Copy(const Hadamard& hadamard) {
    Rotation rotation = hadamard.view();
    rotation.factor = Copy({rotation.factor, rotation.factor + rotation.order * rotation.order});
    return rotation;
  }

 private:
  template <typename T>
  const T* Random(int64_t bytes, int64_t skipped, uint32_t mask) {
    auto* words = arena_.Zeros<uint32_t>(bytes / 4);
    if (words != nullptr) device_.FillRandom((++made_ << 40) + skipped / 4, mask, bytes / 4, words);
    return reinterpret_cast<const T*>(words);
  }

  const float* Copy(const std::vector<float>& values) {
    auto* copy = arena_.Zeros<float>(std::ssize(values));
    if (copy != nullptr) device_.Upload(values.data(), 4 * std::ssize(values), copy);
    return copy;
  }

  Device& device_;
  DeviceArena& arena_;
  uint64_t made_ = 0;
};

absl::StatusOr<OuterWeights> PlaceOuter(DeviceArena& arena, const OuterWeights& host,
                                        const Checkpoint& checkpoint, int rank, int ranks) {
  const Shape& shape = checkpoint.shape;
  OuterWeights outer;
  outer.embedding = arena.Place(host.embedding);
  RETURN_IF_ERROR(arena.status());
  const auto load_head = [&] {
    return host.head.codes == host.embedding.codes
               ? Decoder::HeadPart(outer.embedding, rank, ranks)
               : arena.Place(Decoder::HeadPart(host.head, rank, ranks));
  };
  outer.head = arena.PrepareWeight(load_head, checkpoint.manifest.scheme);
  outer.final_gain = arena.Place(host.final_gain, shape.hidden);
  outer.rotations = arena.Place(host.rotations);
  return outer;
}

}  // namespace

absl::Status RankWeights::Load(const Checkpoint& checkpoint, int rank, int ranks, bool copy,
                               ThreadPool& pool) {
  const Shape& shape = checkpoint.shape;
  const SliceRange slices = shape.SlicesOf(rank, ranks);
  if (copy) arena.StartCopying(2 * checkpoint.bytes);  // What is not written takes no memory.

  // Verifying the checksums also reads the weights in. Copies are made a few shards at a time, so
  // that the model is never in memory twice.
  const int count = shape.layers + 1;
  const int wave = copy ? pool.threads() : count;
  for (int first = 0; first < count; first += wave) {
    for (int i = first; i < std::min(first + wave, count); ++i) {
      ASSIGN_OR_RETURN(Shard shard,
                       checkpoint.OpenShard(i == 0 ? kOuterShardName : LayerShardName(i - 1)));
      shards.push_back(std::move(shard));
    }
    absl::StatusOr<OuterWeights> read_outer;
    std::vector<absl::StatusOr<LayerWeights>> read_layers(shards.size());
    pool.For(std::ssize(shards), [&](int64_t i) {
      if (first + i == 0) {
        read_outer = shards[i].Outer(shape);
      } else {
        read_layers[i] = shards[i].Layer(shape, slices);
      }
    });
    if (first == 0) {
      RETURN_IF_ERROR(read_outer.status());
      ASSIGN_OR_RETURN(outer, PlaceOuter(arena, *read_outer, checkpoint, rank, ranks));
    }
    for (const auto& layer : std::span(read_layers).subspan(first == 0 ? 1 : 0)) {
      RETURN_IF_ERROR(layer.status());
      layers.push_back(arena.PrepareLayer(*layer, shape, checkpoint.manifest.scheme));
    }
    if (copy) shards.clear();
  }
  return arena.status();
}

absl::Status RankWeights::Synthesize(Device& device, const Shape& shape, const Scheme& scheme,
                                     int rank, int ranks) {
  RandomMatrices random(device, arena);
  outer.embedding = random.Next(shape.Table().At(scheme.table_bits(), 0), shape.hidden);
  RETURN_IF_ERROR(arena.status());
  outer.head =
      arena.PrepareWeight([&] { return Decoder::HeadPart(outer.embedding, rank, ranks); }, scheme);
  if (scheme.rotated) {
    const Hadamards h(shape);
    outer.rotations = {random.Copy(h.residual), random.Copy(h.head), random.Copy(h.cross_heads),
                       random.Copy(h.ffn)};
  }
  const SliceRange slices = shape.SlicesOf(rank, ranks);
  layers.resize(shape.layers);
  for (LayerWeights& layer : layers) {
    for (Linear linear : kLinears) {
      const auto part = [&](int count) {
        return shape.Dimensions(linear, count).At(scheme.weight_bits, scheme.group_size);
      };
      const Matrix whole = part(shape.slices);
      const auto load = [&] {
        return random.Next(part(slices.count), whole.segments * whole.depth, part(slices.first),
                           WritesResidual(linear) ? 0 : part(slices.first).rows);
      };
      layer.linears[linear] = arena.PrepareWeight(load, scheme, shape.GetGateRows(linear));
    }
    // As in a checkpoint whose channels are rescaled.
    if (std::min(scheme.weight_bits, scheme.activation_bits) < kFloatBits) {
      layer.attention_gain = random.MakeNormWeight(shape.hidden);
      layer.ffn_gain = random.MakeNormWeight(shape.hidden);
    }
  }
  return arena.status();
}

}  // namespace quarot
