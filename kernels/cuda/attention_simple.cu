// The cache write and attention in fp32, for the widths and head sizes that have no HeadPage. Keys
// and values are both [token][dimension], with each token's codes packed from the lowest bit.

#include <algorithm>

#include "kernels/cuda/attention_warp.h"
#include "kernels/cuda/hadamard.h"
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/quantize.h"

namespace quarot::cuda {
namespace {

// One token's key or value.
struct CachedVector {
  QUAROT_DEVICE CachedVector(const KvCache& cache, bool is_value, int page, int kv_head,
                             int page_token)
      : bits(is_value ? cache.value_bits : cache.key_bits),
        token(page_token),
        bytes(reinterpret_cast<uint8_t*>(is_value ? cache.Values(page, kv_head)
                                                  : cache.Keys(page, kv_head)) +
              token * cache.head_dim * bits / 8),
        ranges(cache.KeyRanges(page, kv_head) + (is_value ? 1 : 0)) {}

  QUAROT_DEVICE float Get(int index) const {
    const int pair = bytes[index * bits / 8] | bytes[(index * bits + bits - 1) / 8] << 8;
    if (bits == kFloatBits) return UnpackHalf(pair, 0);
    const auto code = static_cast<float>(pair >> index * bits % 8 & ((1 << bits) - 1));
    return fmaf(code, UnpackHalf(ranges->scale[token], 0), UnpackHalf(ranges->minimum[token], 0));
  }

  // For a whole warp.
  QUAROT_DEVICE void Set(const float* x, int count) const {
    float high = x[0], low = x[0];
    for (int i = GetLane(); i < count; i += kWarpSize)
      high = fmaxf(high, x[i]), low = fminf(low, x[i]);
    high = WarpReduce(high, MaxOp());
    const KvQuantizer quantizer(bits, -WarpReduce(-low, MaxOp()), high);
    if (GetLane() == 0) ranges->Set(token, quantizer.range);
    for (int first = 4 * GetLane(); first < count; first += 4 * kWarpSize) {
      const uint32_t codes = quantizer.RoundFour(x + first);
      uint64_t packed = 0;
      for (int i = 0; i < 4; ++i)
        packed |= uint64_t{bits == kFloatBits ? FloatToHalf(x[first + i]) : codes >> 8 * i & 0xff}
                  << i * bits;
      for (int i = 0; i < bits / 2; ++i)
        bytes[first * bits / 8 + i] = static_cast<uint8_t>(packed >> 8 * i);
    }
  }

  int bits, token;
  uint8_t* bytes;
  PageRanges* ranges;
};

// The grid is (row, KV head). Shared memory has the value, and then the queries and the key.
__global__ void __launch_bounds__(128)
    AppendKvSimpleKernel(Batch batch, Heads heads, const float* key_mean, FloatTensor qkv,
                         KvCache cache) {
  StartKernel();
  const int row = static_cast<int>(blockIdx.x), kv_head = static_cast<int>(blockIdx.y);
  const TokenPosition token = GetTokenPositions(batch)[row];
  if (token.position < 0) return;
  const int d = heads.head_dim, half = d / 2, count = (heads.group + 1) * d;
  const int64_t start = heads.QkvAt(row, kv_head, 0);
  float* value = GetSharedValues();
  float* x = value + d;
  for (int i = 4 * GetThread(); i < count + d; i += 4 * GetThreadCount())
    LoadFloats<4>(qkv, start + i, i < count ? x + i : value + (i - count));
  SyncBlock();
  const float* cos = batch.angles + int64_t{row} * d;
  for (int pair = GetThread(); pair < count / 2; pair += GetThreadCount()) {
    const int i = pair % half, index = 2 * pair - i;
    const float first = x[index], second = x[index + half];
    x[index] = first * cos[i] - second * cos[half + i];
    x[index + half] = second * cos[i] + first * cos[half + i];
  }
  x = RotateInSharedMemory(heads.rotation, count, x);
  for (int i = 4 * GetThread(); i < count; i += 4 * GetThreadCount())
    StoreFloats<4>(qkv, start + i, x + i);
  SyncBlock();
  float* key = x + count - d;
  for (int i = GetThread(); key_mean != nullptr && i < d; i += GetThreadCount())
    key[i] -= key_mean[kv_head * d + i];
  SyncBlock();
  if (GetWarp() >= 2) return;
  const bool is_value = GetWarp() == 1;
  const int page = batch.pages[token.page_table + token.position / kPageTokens];
  CachedVector(cache, is_value, page, kv_head, token.position % kPageTokens)
      .Set(is_value ? value : key, d);
}

// The grid is (row, query head), and a CTA is one warp.
__global__ void __launch_bounds__(kWarpSize)
    AttendSimpleKernel(Batch batch, Heads heads, FloatTensor qkv, KvCache cache, FloatTensor out) {
  StartKernel();
  const int row = static_cast<int>(blockIdx.x), d = heads.head_dim, lane = GetLane();
  const int kv_head = static_cast<int>(blockIdx.y) / heads.group,
            member = static_cast<int>(blockIdx.y) % heads.group;
  const TokenPosition token = GetTokenPositions(batch)[row];
  if (token.position < 0) return;
  auto* weights = reinterpret_cast<float*>(GetSharedMemory());
  float* query = weights + kPageTokens;
  float* sums = query + d;
  for (int i = 4 * lane; i < d; i += 4 * kWarpSize)
    LoadFloats<4>(qkv, heads.QkvAt(row, kv_head, member) + i, query + i);
  for (int i = lane; i < d; i += kWarpSize) sums[i] = 0;
  SyncWarp();
  float highest = kNoScore, total = 0;
  for (int first = 0; first <= token.position; first += kPageTokens) {
    const int page = batch.pages[token.page_table + first / kPageTokens];
    const int count = std::min(token.position - first + 1, int{kPageTokens});

    // A lane takes a token, and then some dimensions.
    const CachedVector key(cache, false, page, kv_head, lane);
    float score = 0;
    for (int i = 0; i < d && lane < count; ++i) score = fmaf(query[i], key.Get(i), score);
    score = lane < count ? score * (heads.score_scale * kLog2E) : -INFINITY;
    const float previous = highest;
    highest = fmaxf(highest, WarpReduce(score, MaxOp()));
    const float factor = Exp2(previous - highest);
    weights[lane] = Exp2(score - highest);
    total = fmaf(total, factor, WarpReduce(weights[lane], SumOp()));
    SyncWarp();
    for (int i = lane; i < d; i += kWarpSize) {
      float sum = sums[i] * factor;
      for (int j = 0; j < count; ++j)
        sum = fmaf(weights[j], CachedVector(cache, true, page, kv_head, j).Get(i), sum);
      sums[i] = sum;
    }
    SyncWarp();
  }
  for (int i = 2 * lane; i < d; i += 2 * kWarpSize) {
    const float pair[] = {sums[i] / total, sums[i + 1] / total};
    StoreFloats<2>(out, heads.OutputAt(row, kv_head, member) + i, pair);
  }
}

}  // namespace

cudaError_t AppendKvSimple(const Gpu& gpu, const Batch& batch, const Heads& heads,
                           const float* key_mean, const FloatTensor& qkv, const KvCache& cache) {
  return LaunchKernel(
      gpu, AppendKvSimpleKernel,
      {.grid = dim3(batch.rows, heads.kv_heads),
       .thread_count = 128,
       .shared_bytes = GetRotationSharedBytes(heads.rotation, (heads.group + 2) * heads.head_dim)},
      batch, heads, key_mean, qkv, cache);
}

cudaError_t AttendSimple(const Gpu& gpu, const Batch& batch, const Heads& heads,
                         const FloatTensor& qkv, const KvCache& cache, const FloatTensor& out) {
  return LaunchKernel(gpu, AttendSimpleKernel,
                      {.grid = dim3(batch.rows, heads.kv_heads * heads.group),
                       .thread_count = kWarpSize,
                       .shared_bytes = 4 * (kPageTokens + 2 * heads.head_dim)},
                      batch, heads, qkv, cache, out);
}

}  // namespace quarot::cuda
