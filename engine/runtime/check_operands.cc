#include "engine/runtime/check_operands.h"

#include <algorithm>
#include <cmath>

namespace quarot {
namespace {

uint16_t Narrow(float value, DataType type) {
  if (type == DataType::kFloat16) return FloatToHalf(value);
  const auto bits = BitCast<uint32_t>(value);
  return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

float Widen(uint16_t bits, DataType type) {
  return type == DataType::kFloat16 ? HalfToFloat(bits) : BitCast<float>(uint32_t{bits} << 16);
}

}  // namespace

float RoundToType(float value, DataType type) {
  return type == DataType::kFloat32 ? value : Widen(Narrow(value, type), type);
}

// The sum of four 6-bit numbers.
float CheckOperands::DrawNormal() {
  const uint32_t sum = (RandomWord(random_index_++) & 0x3f3f3f3f) * 0x01010101 >> 24;
  return (static_cast<float>(sum) - 126) / 32;
}

std::vector<float> CheckOperands::MakeNormal(int64_t count) {
  std::vector<float> values(count);
  for (float& value : values) value = DrawNormal();
  return values;
}

std::byte* CheckOperands::MakeRandomBytes(int64_t byte_count, uint32_t mask) {
  auto* words = arena_.Zeros<uint32_t>(byte_count / 4);
  if (words != nullptr) device_.FillRandom(random_index_, mask, byte_count / 4, words);
  random_index_ += byte_count / 4;
  return reinterpret_cast<std::byte*>(words);
}

Matrix CheckOperands::MakeRandomMatrix(Matrix sizes) {
  constexpr uint32_t kHalvesBelowOne = 0xbbffbbff, kBytesBelow8 = 0x07070707;
  const bool halves = sizes.bits == kFloatBits;
  sizes.codes = MakeRandomBytes(sizes.code_bytes(), halves ? kHalvesBelowOne : ~0U);
  if (sizes.group != 0)
    sizes.group_scales =
        reinterpret_cast<uint8_t*>(MakeRandomBytes(sizes.group_bytes(), kBytesBelow8));
  const float level =
      halves ? 0.2F : static_cast<float>(CodeOffset(sizes.bits) * (sizes.group == 0 ? 1 : 4));
  std::vector<float> scales = MakeNormal(sizes.rows);
  for (float& scale : scales)
    scale /= level * std::sqrt(static_cast<float>(sizes.segments * sizes.depth));
  sizes.scales = Copy(scales);
  sizes.bias = Copy(MakeNormal(sizes.rows));
  return sizes;
}

Activations CheckOperands::AllocateActivations(Activations sizes, int token_count) {
  sizes.data = arena_.Zeros<std::byte>(token_count * sizes.row_bytes());
  return sizes;
}

Activations CheckOperands::MakeRandomActivations(Activations sizes, int token_count) {
  std::vector<std::byte> host(token_count * sizes.row_bytes());
  sizes.data = host.data();
  const float top = TopCode(sizes.bits);
  for (int i = 0; i < token_count * sizes.segments; ++i) {
    const int token = i / sizes.segments, segment = i % sizes.segments;
    const Activations row = sizes.From(token);
    if (!sizes.integer) {
      std::generate_n(row.floats(segment), sizes.depth, [&] { return DrawNormal(); });
      continue;
    }
    SegmentScale scale = {.scale = static_cast<float>(2 << token % 3) / (top + 1)};
    for (int8_t& code : std::span(row.codes(segment), sizes.depth)) {
      code = static_cast<int8_t>(std::clamp(DrawNormal() * top / 3, -top - 1, top));
      scale.code_sum += code;
    }
    row.scales()[segment] = scale;
  }
  sizes.data = Copy(host);
  return sizes;
}

std::vector<float> CheckOperands::Dequantize(Activations x, int token_count) {
  std::vector<std::byte> host = Read(x.data, token_count * x.row_bytes());
  x.data = host.data();
  std::vector<float> values;
  for (int token = 0; token < token_count; ++token) {
    const Activations row = x.From(token);
    for (int64_t i = 0; i < x.width(); ++i)
      values.push_back(x.integer ? row.codes(0)[i] * row.scales()[i / x.depth].scale
                                 : row.floats(0)[i]);
  }
  return values;
}

Rotation CheckOperands::Copy(Rotation host) {
  if (host.size > 0)
    host.factor = Copy(std::vector(host.factor, host.factor + host.order * host.order));
  return host;
}

FloatTensor CheckOperands::CopyTensor(const std::vector<float>& host, bool integer,
                                      DataType narrow_type) {
  if (!integer || !device_.has_16_bit_tensors() || narrow_type == DataType::kFloat32)
    return Copy(host);
  std::vector<uint16_t> narrow(host.size());
  std::ranges::transform(host, narrow.begin(),
                         [&](float value) { return Narrow(value, narrow_type); });
  return {Copy(narrow), narrow_type};
}

std::vector<float> CheckOperands::ReadTensor(const FloatTensor& tensor, int64_t count) {
  if (tensor.type == DataType::kFloat32) return Read(tensor.floats(), count);
  std::vector<float> values(count);
  std::ranges::transform(Read(static_cast<const uint16_t*>(tensor.data), count), values.begin(),
                         [&](uint16_t bits) { return Widen(bits, tensor.type); });
  return values;
}

}  // namespace quarot
