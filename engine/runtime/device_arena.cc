#include "engine/runtime/device_arena.h"

#include <utility>

#include "engine/base/host.h"
#include "kernels/repacked_layout.h"

namespace quarot {

absl::Status DeviceArena::status() const {
  if (missing_bytes_ == 0) return StatusOf(device_);
  return absl::ResourceExhaustedError(
      absl::StrFormat("%s is out of memory: %s could not be allocated", device_.name(),
                      FormatSize(missing_bytes_)));
}

Matrix DeviceArena::Place(Matrix host) {
  host.codes = Place(host.codes, host.code_bytes());
  host.scales = Place(host.scales, host.rows);
  host.bias = Place(host.bias, host.rows);
  host.group_scales = Place(host.group_scales, host.group_bytes());
  return host;
}

Rotations DeviceArena::Place(Rotations host) {
  for (Rotation* r : {&host.residual, &host.head, &host.cross_heads, &host.ffn}) {
    r->factor = Place(r->factor, int64_t{r->order} * r->order);
  }
  return host;
}

Matrix DeviceArena::PrepareWeight(const std::function<Matrix()>& load, const Scheme& scheme,
                                  int gate_rows) {
  const size_t piece_count = pieces_.size();
  const Matrix loaded = load();
  if (loaded.rows == 0 || loaded.bits == kFloatBits || scheme.activation_bits == kFloatBits ||
      missing_bytes_ > 0)
    return loaded;
  std::optional<DeviceWeight> repacked = device_.RepackWeight(loaded, gate_rows);
  if (!repacked) return loaded;
  pieces_.resize(piece_count);
  Keep(std::move(repacked->memory), GetRepackedBytes(loaded));
  return repacked->matrix;
}

LayerWeights DeviceArena::PrepareLayer(LayerWeights host, const Shape& shape,
                                       const Scheme& scheme) {
  const int key_width = host.linears[kQkv].rows / (shape.group + 2);
  host.attention_gain = Place(host.attention_gain, host.linears[0].depth);
  host.ffn_gain = Place(host.ffn_gain, host.linears[0].depth);
  host.key_mean = Place(host.key_mean, key_width);
  for (Linear linear : kLinears)
    host.linears[linear] = PrepareWeight(host.linears[linear], scheme, shape.GetGateRows(linear));
  return host;
}

std::byte* DeviceArena::Keep(DeviceMemory memory, int64_t bytes) {
  if (memory == nullptr) missing_bytes_ += bytes;
  return pieces_.emplace_back(std::move(memory)).get();
}

const std::byte* DeviceArena::PlaceBytes(const void* host, int64_t bytes) {
  if (next_copy_ == nullptr) return Keep(device_.Place(host, bytes), bytes);
  device_.Upload(host, bytes, next_copy_);
  return std::exchange(next_copy_, next_copy_ + RoundUp(bytes, kLineBytes));
}

absl::Status StatusOf(const Device& device) {
  const std::string failure = device.failure();
  return failure.empty() ? absl::OkStatus() : absl::InternalError(device.name() + ": " + failure);
}

}  // namespace quarot
