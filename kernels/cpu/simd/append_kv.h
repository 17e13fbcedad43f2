#pragma once

#include "kernels/cpu/kernel_table.h"
#include "kernels/cpu/simd/rotate.h"
#include "kernels/cpu/simd/rounding.h"

namespace quarot {

static void AppendKv(const HeadTask& task, const Heads& heads, const float* angles,
                     const float* key_mean, float* qkv, const KvCache& cache, float* scratch) {
  const int d = heads.head_dim;
  const int half = d / 2;
  for (int t = 0; t < task.count; ++t) {
    const int row = task.first_row + t;
    const float* cos = angles + int64_t{row} * d;
    for (int member = 0; member <= heads.group; ++member) {
      float* x = qkv + heads.QkvAt(row, task.head, member);
      for (int i = 0; i < half; i += kLanes) {
        const Floats a = Load(x + i), b = Load(x + half + i);
        const Floats c = Load(cos + i), s = Load(cos + half + i);
        Store(a * c - b * s, x + i);
        Store(b * c + a * s, x + half + i);
      }
      Rotate(heads.rotation, false, x, scratch);
    }
    const float* key = qkv + heads.QkvAt(row, task.head, heads.group);
    const float* value = key + d;
    if (key_mean != nullptr) {
      const float* mean = key_mean + int64_t{task.head} * d;
      for (int i = 0; i < d; i += kLanes) Store(Load(key + i) - Load(mean + i), scratch + i);
      key = scratch;
    }
    const int page = task.pages[(task.position + t) / kPageTokens];
    const int token = (task.position + t) % kPageTokens;
    void* codes = scratch + d;
    RoundForCache(key, d, cache.key_bits, *cache.KeyRanges(page, task.head), token, codes);
    PutRow(cache.key_bits, cache.KeyTile(page, task.head, token), token % kTileRows, d, codes);
    RoundForCache(value, d, cache.value_bits, *cache.ValueRanges(page, task.head), token, codes);
    PutColumn(cache.value_bits, cache.Values(page, task.head), token, d, codes);
  }
}

}  // namespace quarot
