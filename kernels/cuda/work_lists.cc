#include "kernels/cuda/work_lists.h"

#include <algorithm>
#include <functional>

namespace quarot::cuda {
namespace {

// The items beyond one for each row. They let a few long contexts fill the GPU.
int GetExtraItemCount(const Heads& heads, int sm_count) {
  return static_cast<int>(CeilDiv(2 * sm_count, GetDecodeHeadCount(heads)));
}

// Cuts each context that is more than an extra item's share of all of them.
std::vector<DecodeItem> CutLongContexts(std::span<const DecodeItem> contexts, const Heads& heads,
                                        int sm_count) {
  int64_t total_split_count = 0;
  for (const DecodeItem& context : contexts) total_split_count += context.end_split;
  const int max_split_count =
      RoundUp(static_cast<int>(CeilDiv(total_split_count, GetExtraItemCount(heads, sm_count))),
              kDecodeWarps);
  std::vector<DecodeItem> items;
  int partial_count = 0;
  for (DecodeItem item : contexts) {
    const int split_count = item.end_split;
    const bool fits =
        (partial_count + split_count) * GetDecodeHeadCount(heads) <= kMaxPartialResults;
    const int piece_splits = fits ? max_split_count : split_count;
    item.piece_count = static_cast<int>(CeilDiv(split_count, piece_splits));
    item.first_partial = partial_count;
    if (item.piece_count > 1) partial_count += split_count;
    for (; item.first_split < split_count; item.first_split = item.end_split) {
      item.end_split = std::min(item.first_split + piece_splits, split_count);
      items.push_back(item);
    }
  }
  return items;
}

}  // namespace

int64_t GetWorkListBytes(int max_row_count, const Heads& heads, int sm_count) {
  const int64_t item_count = max_row_count + GetExtraItemCount(heads, sm_count) +
                             CeilDiv(int64_t{max_row_count} * heads.group, kPrefillQueries);
  static_assert(sizeof(DecodeItem) == sizeof(PrefillItem),
                "a row may bring an item of either kind");
  return item_count * int64_t{sizeof(DecodeItem)} + max_row_count * int64_t{sizeof(TokenPosition)};
}

std::vector<std::byte> MakeWorkLists(std::span<const TokenRun> runs, const Heads& heads,
                                     int sm_count, Batch& batch) {
  std::vector<TokenPosition> positions(batch.rows);
  std::vector<DecodeItem> decodes;
  std::vector<PrefillItem> prefills;
  for (const TokenRun& run : runs) {
    for (int i = 0; i < run.count; ++i) {
      positions[run.first_row + i] = {.position = run.position + i, .page_table = run.page_table};
      if (run.count > kMaxDecodeRun) continue;
      decodes.push_back({.row = run.first_row + i,
                         .position = run.position + i,
                         .page_table = run.page_table,
                         .end_split = CountSplits(run.position + i)});
    }
    for (int query = 0; run.count > kMaxDecodeRun && query < run.count * heads.group;
         query += kPrefillQueries)
      prefills.push_back({.run = run, .first_query = query});
  }

  // The longest items start first, so that the last wave is short.
  std::ranges::sort(decodes, std::greater(), &DecodeItem::position);
  decodes = CutLongContexts(decodes, heads, sm_count);
  std::ranges::sort(prefills, std::greater(), [&](const PrefillItem& item) {
    return item.run.position + item.first_query / heads.group;
  });
  if (prefills.empty()) decodes.resize(batch.rows + GetExtraItemCount(heads, sm_count));

  batch.decode_item_count = static_cast<int>(decodes.size());
  batch.prefill_item_count = static_cast<int>(prefills.size());
  std::vector<std::byte> bytes;
  bytes.append_range(std::as_bytes(std::span(decodes)));
  bytes.append_range(std::as_bytes(std::span(prefills)));
  bytes.append_range(std::as_bytes(std::span(positions)));
  return bytes;
}

}  // namespace quarot::cuda
