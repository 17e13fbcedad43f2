#include "engine/quantize/packed_layer.h"

namespace quarot {

absl::StatusOr<PackedLayer> PackedLayer::Read(const Transform& transform, int layer,
                                              Rescaler* rescaler, const Round& round,
                                              FloatMatrix* floats, LayerIncoherence* incoherence) {
  PackedLayer packed;
  FloatMatrix own_floats;
  FloatMatrix& matrix = floats != nullptr ? *floats : own_floats;
  for (Linear linear : {kDown, kGateUp, kOutput, kQkv}) {
    Incoherence* own = incoherence != nullptr ? &(*incoherence)[linear] : nullptr;
    RETURN_IF_ERROR(transform.ReadLinear(layer, linear, rescaler, own, matrix));
    ASSIGN_OR_RETURN(packed.linears[linear], round(linear, matrix));
  }
  if (rescaler != nullptr) {
    packed.attention_gain = rescaler->gain(kQkv);
    packed.ffn_gain = rescaler->gain(kGateUp);
    return packed;
  }
  ASSIGN_OR_RETURN(packed.attention_gain,
                   transform.ReadUnfoldedGain(Weight::kAttentionNorm, layer));
  ASSIGN_OR_RETURN(packed.ffn_gain, transform.ReadUnfoldedGain(Weight::kFfnNorm, layer));
  return packed;
}

LayerWeights PackedLayer::view() const {
  LayerWeights weights{{}, DataOrNull(attention_gain), DataOrNull(ffn_gain), DataOrNull(key_mean)};
  for (Linear linear : kLinears) weights.linears[linear] = linears[linear].view();
  return weights;
}

absl::StatusOr<PackedOuter> PackedOuter::Read(const Transform& transform, const Round& round) {
  PackedOuter packed{.rotations = transform.rotations()};
  const auto pack = [&](Weight stored, Weight table) -> absl::StatusOr<PackedMatrix> {
    ASSIGN_OR_RETURN(const FloatMatrix floats, transform.ReadTable(stored));
    return round(table, floats);
  };
  const bool tied = transform.config().tied;
  if (!tied) {
    ASSIGN_OR_RETURN(packed.embedding, pack(Weight::kEmbedding, Weight::kEmbedding));
  }
  ASSIGN_OR_RETURN(packed.head, pack(tied ? Weight::kEmbedding : Weight::kHead, Weight::kHead));
  ASSIGN_OR_RETURN(packed.final_gain, transform.ReadUnfoldedGain(Weight::kFinalNorm, 0));
  return packed;
}

OuterWeights PackedOuter::view() const {
  return {(embedding ? *embedding : head).view(), head.view(), DataOrNull(final_gain), rotations};
}

}  // namespace quarot
