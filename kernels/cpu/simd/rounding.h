#pragma once

// Floats to codes: activations, partial sums, cache entries and weights.

#include "kernels/cpu/simd/vector.h"
#include "kernels/operands.h"
#include "kernels/scale_search.h"

namespace quarot {

// `count` is a multiple of a block, here and below.
QUAROT_INLINE float LargestMagnitude(const float* x, int count) {
  Floats largest[2] = {};
  for (int i = 0; i < count; i += 2 * kLanes) {
    largest[0] = Max(Abs(Load(x + i)), largest[0]);
    largest[1] = Max(Abs(Load(x + i + kLanes)), largest[1]);
  }
  return MaxOfLanes(Max(largest[0], largest[1]));
}

QUAROT_INLINE Ints SignedCodes(const float* x, float inverse_scale, float top) {
  return Round(Clamp(Load(x) * inverse_scale, -top - 1, top));
}

QUAROT_INLINE SegmentScale RoundToBytes(const float* x, int count, int bits, int8_t* codes) {
  const float top = TopCode(bits);
  const float scale = LargestMagnitude(x, count) * ActivationClip(bits) / top;
  const float inverse = InverseOrZero(scale);
  Ints sums = {};
  for (int first = 0; first < count; first += kBlockColumns) {
    Ints rounded[kBlockVectors];
    QUAROT_UNROLL
    for (int i = 0; i < kBlockVectors; ++i) {
      sums += rounded[i] = SignedCodes(x + (first + i * kLanes), inverse, top);
    }
    StoreBlock(rounded, codes + first);
  }
  int32_t sum = 0;
  for (int lane = 0; lane < kLanes; ++lane) sum += sums[lane];
  return {scale, sum};
}

static void Quantize(const float* x, const Activations& out, int segment) {
  if (out.integer) {
    out.scales()[segment] = RoundToBytes(x, out.depth, out.bits, out.codes(segment));
  } else if (out.bits == kFloatBits) {
    std::memcpy(out.floats(segment), x, sizeof(float) * out.depth);
  } else {
    // The codes borrow the last quarter of the floats' space, which is written last.
    int8_t* codes = reinterpret_cast<int8_t*>(out.floats(segment + 1)) - out.depth;
    const float scale = RoundToBytes(x, out.depth, out.bits, codes).scale;
    for (int i = 0; i < out.depth; i += kLanes) {
      Store(ToFloats(LoadBytes(codes + i)) * scale, out.floats(segment) + i);
    }
  }
}

static void PackPartials(const float* x, const Partials& out, int row) {
  auto* codes = reinterpret_cast<int8_t*>(out.Row(0, row));
  if (out.bits == kWireFloatBits) {
    std::memcpy(codes, x, out.row_bytes());
    return;
  }
  auto* scales = reinterpret_cast<float*>(codes + out.code_bytes());
  const float top = TopCode(out.bits);
  for (const float* group = x; group < x + out.width; group += kWireGroup) {
    const float scale = *scales++ = LargestMagnitude(group, kWireGroup) / top;
    const float inverse = InverseOrZero(scale);
    for (int i = 0; i < kWireGroup * out.bits / 8; i += kLanes, codes += kLanes) {
      Ints bytes = SignedCodes(group + i, inverse, top);
      if (out.bits == 4) bytes = (bytes & 15) | SignedCodes(group + i + 32, inverse, top) * 16;
      StoreBytes(bytes, codes);
    }
  }
}

QUAROT_INLINE Floats LoadPartials(const Partials& partials, const std::byte* row, int i) {
  if (partials.bits == kWireFloatBits) return Load(reinterpret_cast<const float*>(row) + i);
  const float scale = reinterpret_cast<const float*>(row + partials.code_bytes())[i / kWireGroup];
  if (partials.bits == 8) return ToFloats(LoadBytes(row + i)) * scale;
  const Ints bytes = LoadBytes(row + (i / kWireGroup * 32 + i % 32));
  return ToFloats(i % kWireGroup < 32 ? ((bytes & 15) ^ 8) - 8 : bytes >> 4) * scale;
}

static void RoundToHalves(const float* x, int count, float factor, void* codes) {
  for (int i = 0; i < count; i += kLanes) {
    StoreHalves(Clamp(Load(x + i) * factor, -65504, 65504), static_cast<uint16_t*>(codes) + i);
  }
}

// The codes of one token's key or value.
static void RoundForCache(const float* x, int count, int bits, PageRanges& ranges, int token,
                          void* codes) {
  if (bits == kFloatBits) return RoundToHalves(x, count, 1, codes);
  Floats lows = Load(x), highs = lows;
  for (int i = kLanes; i < count; i += kLanes) {
    lows = Min(lows, Load(x + i));
    highs = Max(highs, Load(x + i));
  }
  ranges.Set(token, CacheRange::Covering(bits, -MaxOfLanes(-lows), MaxOfLanes(highs)));
  const auto top = static_cast<float>((1 << bits) - 1);
  const float inverse = InverseOrZero(HalfToFloat(ranges.scale[token]));
  const float minimum = HalfToFloat(ranges.minimum[token]);
  for (int i = 0; i < count; i += kLanes) {
    StoreBytes(Round(Clamp((Load(x + i) - minimum) * inverse, 0, top)),
               static_cast<uint8_t*>(codes) + i);
  }
}

QUAROT_INLINE Ints WeightCodes(const float* w, float inverse_scale, int bits) {
  const Floats level = MulAdd(Load(w), Splat(inverse_scale), Splat(CodeOffset(bits)));
  return Round(Clamp(level * (1.0F / CodeStep(bits)), 0, static_cast<float>((1 << bits) - 1)));
}

static float RoundingLoss(const float* w, int count, int bits, float scale) {
  const float inverse = InverseOrZero(scale);
  Floats loss[2] = {};
  for (int i = 0; i < count; i += 2 * kLanes) {
    QUAROT_UNROLL
    for (int j = 0; j < 2; ++j) {
      const float* at = w + (i + j * kLanes);
      const Floats level = MulAdd(ToFloats(WeightCodes(at, inverse, bits)), Splat(CodeStep(bits)),
                                  Splat(-CodeOffset(bits)));
      const Floats error = MulAdd(level, Splat(-scale), Load(at));
      loss[j] = MulAdd(error, error, loss[j]);
    }
  }
  return SumOfLanes(loss[0] + loss[1]);
}

static float SearchScale(const float* w, int count, int bits) {
  return SearchWeightScale(LargestMagnitude(w, count), bits,
                           [=](float scale) { return RoundingLoss(w, count, bits, scale); });
}

static void RoundWeights(const float* w, int count, int bits, float scale, void* codes) {
  const float inverse = InverseOrZero(scale);
  if (bits == kFloatBits) return RoundToHalves(w, count, inverse, codes);
  for (int i = 0; i < count; i += kLanes) {
    StoreBytes(WeightCodes(w + i, inverse, bits), static_cast<uint8_t*>(codes) + i);
  }
}

}  // namespace quarot
