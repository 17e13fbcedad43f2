// RoPE, R3 and the write to the cache, in registers. Four adjacent lanes have one head's query, key
// or value, each a quarter of its dimensions: those that the lane will hold in attention.

#include <algorithm>

#include "kernels/cuda/hadamard.h"
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/kv_page.h"
#include "kernels/cuda/quantize.h"

namespace quarot::cuda {
namespace {

constexpr int kThreads = 64;

template <int Count>
QUAROT_DEVICE void ApplyRopeAndRotation(const Heads& heads, const float* cos_sin, bool enabled,
                                        float (&x)[Count]) {
  const int t = GetLane() % 4;
  float rotated[Count];
  QUAROT_UNROLL
  for (int first = 0; first < Count; first += 4) {
    const auto cos = At<Words<4>>(cos_sin + t % 2 * Count + first),
               sin = At<Words<4>>(cos_sin + (2 + t % 2) * Count + first);
    QUAROT_UNROLL
    for (int i = 0; i < 4; ++i) {
      const float other = ShuffleXor(x[first + i], 2) * BitCast<float>(sin.word[i]);
      rotated[first + i] = fmaf(x[first + i], BitCast<float>(cos.word[i]), t < 2 ? -other : other);
    }
  }
  float multiplier = 1;
  if (heads.rotation.size > 0) {
    TransformQuadOfLanes<Count>(rotated);
    multiplier = heads.rotation.factor[0] / sqrtf(4 * Count);
  }
  QUAROT_UNROLL
  for (int i = 0; i < Count; ++i) x[i] = enabled ? rotated[i] * multiplier : x[i];
}

// Calls visit<Bits>(). One kernel serves every width, which saves build time.
template <typename Visit>
QUAROT_DEVICE void DispatchBits(int bits, Visit visit) {
  if (bits == 4) return visit.template operator()<4>();
  if (bits == 6) return visit.template operator()<6>();
  visit.template operator()<8>();
}

// These two take a lane's codes, four to a word, and write them as HeadPage describes.
template <int Bits, int QuadCount>
QUAROT_DEVICE void StoreKey(const uint32_t (&codes)[QuadCount], int token, std::byte* keys) {
  Fragment<QuadCount * Bits / 8> fragment = {};
  QUAROT_UNROLL
  for (int quad = 0; quad < QuadCount; ++quad) fragment.template SetQuad<Bits>(quad, codes[quad]);
  fragment.Store(keys + token % 8 / 2 * kWarpSize * sizeof fragment,
                 4 * (token / 8 * 2 + token % 2) + GetLane() % 4);
}

template <int Bits, int QuadCount>
QUAROT_DEVICE void StoreValue(const uint32_t (&codes)[QuadCount], int token, std::byte* values) {
  constexpr int kWordCount = QuadCount * Bits / 8;
  auto* halves =
      reinterpret_cast<uint16_t*>(values + token % 8 / 2 * kWarpSize * 4 * kWordCount) + token % 2;
  QUAROT_UNROLL
  for (int part = 0; part < 2; ++part) {
    Fragment<kWordCount> fragment = {};
    QUAROT_UNROLL
    for (int quad = 0; quad < QuadCount; ++quad)
      fragment.template SetQuad<Bits>(quad, codes[(part * QuadCount + quad) / 2] >> quad % 2 * 16);
    const int lane = 4 * (GetLane() % 4 * 2 + part) + token / 8;
    QUAROT_UNROLL
    for (int word = 0; word < kWordCount; ++word)
      halves[2 * GetWordIndex(kWordCount, word, lane)] =
          static_cast<uint16_t>(fragment.words[word]);
  }
}

// The grid is (row, part of its vectors). Queries come first and then keys, so that few warps
// diverge.
template <int HeadDim>
__global__ void __launch_bounds__(kThreads, 8)
    AppendKvKernel(Batch batch, Heads heads, const float* key_mean, FloatTensor qkv,
                   KvCache cache) {
  constexpr int kCount = HeadDim / 4;
  LaunchDependents();
  const int row = static_cast<int>(blockIdx.x), t = GetLane() % 4;
  const int vector = (static_cast<int>(blockIdx.y) * kThreads + GetThread()) / 4;
  const int query_count = heads.kv_heads * heads.group;
  const bool is_query = vector < query_count;
  const int kv_head = is_query ? vector / heads.group : (vector - query_count) % heads.kv_heads;
  const int member =
      is_query ? vector % heads.group : heads.group + (vector - query_count) / heads.kv_heads;
  const bool is_key = member == heads.group, is_value = member == heads.group + 1;
  const TokenPosition token = GetTokenPositions(batch)[row];
  const int page_index =
      token.position < 0 ? 0 : batch.pages[token.page_table + token.position / kPageTokens];
  GridDependencySync();
  if (token.position < 0) return;

  const int64_t start = heads.QkvAt(row, kv_head, std::min(member, heads.group + 1));
  float x[kCount] = {};
  if (member <= heads.group + 1) LoadFloats<kCount>(qkv, start + t * kCount, x);
  if (VoteAny(is_query || is_key))
    ApplyRopeAndRotation(heads, batch.angles + int64_t{row} * HeadDim, !is_value, x);
  if (is_key) StoreFloats<kCount>(qkv, start + t * kCount, x);  // for calibration
  if (is_key && key_mean != nullptr) {
    QUAROT_UNROLL
    for (int i = 0; i < kCount; ++i) x[i] -= key_mean[kv_head * HeadDim + t * kCount + i];
  }
  float high = x[0], low = x[0];
  QUAROT_UNROLL
  for (int i = 1; i < kCount; ++i) high = fmaxf(high, x[i]), low = fminf(low, x[i]);
  high = WarpReduce<4>(high, MaxOp());
  low = -WarpReduce<4>(-low, MaxOp());

  if (VoteAny(is_query)) {
    const SymmetricQuantizer quantizer(8, 1, fmaxf(fmaxf(high, -low), 0x1p-60F));
    Words<kCount / 4> codes;
    int sum = 0;
    QUAROT_UNROLL
    for (int i = 0; i < kCount / 4; ++i)
      sum = AddSignedBytes(codes.word[i] = QuantizeFour(x + 4 * i, quantizer.inverse), sum);
    sum = WarpReduce<4>(sum, SumOp());
    if (is_query) At<Words<kCount / 4>>(qkv.GetAddress(start) + t * kCount) = codes;
    if (is_query && t == 0) {
      At<QueryScale>(qkv.GetAddress(start) + HeadDim) = {
          .scale = quantizer.scale * heads.score_scale * kLog2E,
          .code_sum = static_cast<float>(sum)};
    }
  }
  if (!is_key && !is_value) return;
  const int bits = is_key ? cache.key_bits : cache.value_bits,
            page_token = token.position % kPageTokens;
  const KvQuantizer quantizer(bits, low, high, is_key ? 1 : GetValueScaleMultiplier(bits),
                              is_key ? kMaxHalf : kMaxValueScale);
  uint32_t codes[kCount / 4];
  QUAROT_UNROLL
  for (int i = 0; i < kCount / 4; ++i) codes[i] = quantizer.RoundFour(x + 4 * i);
  if (t == 0)
    (is_key ? cache.KeyRanges(page_index, kv_head) : cache.ValueRanges(page_index, kv_head))
        ->Set(page_token, quantizer.range);
  DispatchBits(bits, [&]<int Bits>() {
    is_key ? StoreKey<Bits>(codes, page_token, cache.Keys(page_index, kv_head))
           : StoreValue<Bits>(codes, page_token, cache.Values(page_index, kv_head));
  });
}

}  // namespace

cudaError_t AppendKv(const Gpu& gpu, const Batch& batch, const Heads& heads, const float* key_mean,
                     const FloatTensor& qkv, const KvCache& cache) {
  return DispatchKvFormat(
      cache,
      [&]<typename Page>(Page*) {
        const dim3 grid(batch.rows, CeilDiv(4 * heads.kv_heads * (heads.group + 2), kThreads));
        return LaunchKernel(gpu, AppendKvKernel<Page::kHeadDim>,
                            {.grid = grid, .thread_count = kThreads}, batch, heads, key_mean, qkv,
                            cache);
      },
      [&] { return AppendKvSimple(gpu, batch, heads, key_mean, qkv, cache); });
}

}  // namespace quarot::cuda
