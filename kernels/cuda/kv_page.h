#pragma once

// The pages that the tensor-core attention reads. No two tokens share a byte, so an append needs no
// atomic operation.

#include "kernels/cuda/fragment.h"
#include "kernels/cuda/work_lists.h"

namespace quarot::cuda {

// AppendKv replaces each query by HeadDim int8 codes, and then this.
struct alignas(8) QueryScale {
  float scale;  // with the score's scale, and log2(e)
  float code_sum;
};

// Softmax weights reach 2^8 and are multiplied by value scales in fp16, so those are limited.
constexpr float kMaxValueScale = 255;

// Value scales are stored this many times larger, which keeps fine ones clear of fp16's underflow.
constexpr float GetValueScaleMultiplier(int bits) { return static_cast<float>(1 << (bits - 4)); }

// One KV head of one page, as four Fragments of keys and four of values. In fragment j:
//   keys    lane 4g + t has the dimensions from t * HeadDim / 4 of token 8 * (g / 2) + 2j + g % 2.
//   values  lane 4g + t has the dimensions from g * HeadDim / 8 of tokens 8t + 2j and 8t + 2j + 1.
//           A quad is two dimensions of the first token, and then of the second.
// The ranges of unused tokens must be finite.
template <int KeyBits, int ValueBits, int HeadDim>
struct alignas(16) HeadPage {
  static constexpr int kKeyBits = KeyBits;
  static constexpr int kValueBits = ValueBits;
  static constexpr int kHeadDim = HeadDim;
  static constexpr int kKeyWords = HeadDim * KeyBits / 128;
  static constexpr int kValueWords = HeadDim * ValueBits / 128;

  QUAROT_DEVICE static HeadPage& Get(const KvCache& cache, int64_t page, int kv_head) {
    static_assert(sizeof(HeadPage) == KvCache{KeyBits, ValueBits, HeadDim}.head_bytes());
    return reinterpret_cast<HeadPage*>(cache.data + page * cache.page_bytes)[kv_head];
  }

  uint32_t keys[4][kKeyWords * kWarpSize];
  uint32_t values[4][kValueWords * kWarpSize];
  PageRanges key_ranges, value_ranges;
};

// Returns tuned(a null pointer to the cache's HeadPage), or simple() if it has none.
template <typename Tuned, typename Simple>
cudaError_t DispatchKvFormat(const KvCache& cache, Tuned tuned, Simple simple) {
  const auto dispatch_head_dim = [&]<int KeyBits, int ValueBits>() {
    if (cache.head_dim == 64) return tuned(static_cast<HeadPage<KeyBits, ValueBits, 64>*>(nullptr));
    if (cache.head_dim == 128)
      return tuned(static_cast<HeadPage<KeyBits, ValueBits, 128>*>(nullptr));
    return simple();
  };
  if (cache.key_bits == 4 && cache.value_bits == 4)
    return dispatch_head_dim.template operator()<4, 4>();
  if (cache.key_bits == 8 && cache.value_bits == 4)
    return dispatch_head_dim.template operator()<8, 4>();
  if (cache.key_bits == 6 && cache.value_bits == 6)
    return dispatch_head_dim.template operator()<6, 6>();
  if (cache.key_bits == 8 && cache.value_bits == 8)
    return dispatch_head_dim.template operator()<8, 8>();
  return simple();
}

}  // namespace quarot::cuda
