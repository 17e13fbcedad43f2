#pragma once

// How a step's attention is divided among CTAs. The host makes these lists, so that a CUDA graph
// depends on nothing but the number of rows. No choice made here changes a result.

#include <span>
#include <vector>

#include "kernels/operands.h"

namespace quarot::cuda {

// A context is cut into splits at fixed positions: 4 of 4 pages, and then of 8 pages each.
constexpr int GetSplitStartPage(int split) { return split < 4 ? 4 * split : 8 * split - 16; }
constexpr int CountSplits(int position) {
  const int page = position / kPageTokens;
  return 1 + (page < 16 ? page / 4 : page / 8 + 2);
}

// The tokens of a run up to this length are each handled as a decode is.
inline constexpr int kMaxDecodeRun = 16;
inline constexpr int kDecodeWarps = 4;
inline constexpr int kDecodeQueries = 8;     // of one KV head and token, in a CTA
inline constexpr int kPrefillQueries = 128;  // of one KV head, in an item

// The results of splits that the workspace holds, for contexts that several CTAs share.
inline constexpr int kMaxPartialResults = 8192;

constexpr int GetDecodeHeadCount(const Heads& heads) {
  return heads.kv_heads * static_cast<int>(CeilDiv(heads.group, kDecodeQueries));
}

struct alignas(8) TokenPosition {
  int32_t position = -1;  // negative in padding
  int32_t page_table = 0;
};

// Some splits of one token's context. It is padding if there are none.
struct alignas(16) DecodeItem {
  int32_t row = 0;
  int32_t position = 0;
  int32_t page_table = 0;
  int32_t first_split = 0;
  int32_t end_split = 0;
  int32_t piece_count = 1;    // the items that share the context
  int32_t first_partial = 0;  // if there are several, the workspace index of its first split
};

// A run's queries under one KV head are numbered token * group + member.
struct alignas(16) PrefillItem {
  TokenRun run;
  int32_t first_query = 0;
};

// Batch::work_lists has these three, in this order.
QUAROT_SHARED const DecodeItem* GetDecodeItems(const Batch& batch) {
  return reinterpret_cast<const DecodeItem*>(batch.work_lists);
}
QUAROT_SHARED const PrefillItem* GetPrefillItems(const Batch& batch) {
  return reinterpret_cast<const PrefillItem*>(GetDecodeItems(batch) + batch.decode_item_count);
}
QUAROT_SHARED const TokenPosition* GetTokenPositions(const Batch& batch) {
  return reinterpret_cast<const TokenPosition*>(GetPrefillItems(batch) + batch.prefill_item_count);
}

// The most bytes that MakeWorkLists returns.
int64_t GetWorkListBytes(int max_row_count, const Heads& heads, int sm_count);

// Sets the item counts of `batch`, given its rows.
std::vector<std::byte> MakeWorkLists(std::span<const TokenRun> runs, const Heads& heads,
                                     int sm_count, Batch& batch);

}  // namespace quarot::cuda
