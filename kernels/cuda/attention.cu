// Paged attention on tensor cores. In prefill a warp has 32 queries and visits every split. In
// decode a warp has 8 queries and some of the splits.

#include <algorithm>

#include "kernels/cuda/attention_warp.h"
#include "kernels/cuda/kernels.h"

namespace quarot::cuda {
namespace {

struct AttentionParams {
  Batch batch;
  Heads heads;
  FloatTensor qkv;
  KvCache cache;
  FloatTensor out;
  int* counters;  // of the finished pieces of each shared context; zero between launches
  std::byte* partial_results;
};

constexpr int kPrefillSlots = 4;
constexpr int kPrefillWarpQueries = 8 * kPrefillSlots;
constexpr int kPrefillWarps = kPrefillQueries / kPrefillWarpQueries;

// Each lane has its own words of a warp's state, which would not fit in registers.
template <typename Page>
struct PrefillShared {
  static constexpr int kStages = sizeof(Page) > 5000 ? 2 : 4;
  using Warp = AttentionWarp<Page, kPrefillSlots>;
  struct WarpState {
    PartialResult<Page::kHeadDim> merged[kPrefillSlots];
    Words<4> query_codes[Warp::kTiles][Warp::kSteps][kWarpSize];
  };
  static constexpr int GetBytes(int warp_count) {
    return sizeof(PrefillShared) - (kPrefillWarps - warp_count) * sizeof(WarpState);
  }

  Page stages[kStages];
  WarpState warps[kPrefillWarps];
};

// The grid is (item and KV head, part of the item). The warps share each page.
template <typename Page>
__global__ void __launch_bounds__(kPrefillWarps* kWarpSize, 2)
    PrefillKernel(const __grid_constant__ AttentionParams p) {
  using Shared = PrefillShared<Page>;
  using Result = PartialResult<Page::kHeadDim>;
  auto& shared = At<Shared>(GetSharedMemory());
  StartKernel();
  const PrefillItem item = GetPrefillItems(p.batch)[blockIdx.x / p.heads.kv_heads];
  const int kv_head = static_cast<int>(blockIdx.x % p.heads.kv_heads), lane = GetLane(),
            group = p.heads.group;
  const int last_query = item.run.count * group - 1;
  const int cta_first_query = item.first_query + static_cast<int>(blockIdx.y) * GetThreadCount();
  if (cta_first_query > last_query) return;
  const int first_query = cta_first_query + GetWarp() * kPrefillWarpQueries;
  const auto get_query = [&](int slot) {
    return std::min(first_query + 8 * slot + lane / 4, last_query);
  };
  const int first_masked_page =
      (item.run.position + std::min(first_query, last_query) / group + 1) / kPageTokens;
  const int last_page =
      (item.run.position + std::min(cta_first_query + GetThreadCount() - 1, last_query) / group) /
      kPageTokens;

  const int32_t* pages = p.batch.pages + item.run.page_table;
  int next_page_index = pages[0];
  const auto copy_page = [&](unsigned page) {
    if (static_cast<int>(page) <= last_page) {
      Page& stage = shared.stages[page % Shared::kStages];
      const Page& source = Page::Get(p.cache, next_page_index, kv_head);
      CopyPage<kPrefillWarps * kWarpSize>(stage, source, GetThread());
      if (gridDim.y > 1)
        CopyPage<kPrefillWarps * kWarpSize>(stage, source, GetThread() + GetThreadCount());
    }
    CpAsyncCommit();
    next_page_index = pages[std::min(static_cast<int>(page) + 1, last_page)];
  };
  QUAROT_UNROLL
  for (int page = 0; page < Shared::kStages - 1; ++page) copy_page(page);

  typename Shared::Warp warp;
  auto& state = shared.warps[GetWarp()];
  typename Shared::Warp::QueryCodes codes;
  QUAROT_UNROLL
  for (int slot = 0; slot < kPrefillSlots; ++slot) {
    const int query = get_query(slot);
    warp.LoadQuery(
        slot,
        p.qkv.GetAddress(p.heads.QkvAt(item.run.first_row + query / group, kv_head, query % group)),
        codes);
    state.merged[slot].totals[lane] = {.reference = kNoScore};
    QUAROT_UNROLL
    for (int i = 0; i < Result::kVectorCount; ++i) state.merged[slot].sums[i][lane] = {};
  }
  QUAROT_UNROLL
  for (int i = 0; i < warp.kTiles * warp.kSteps; ++i)
    state.query_codes[i / warp.kSteps][i % warp.kSteps][lane] =
        codes[i / warp.kSteps][i % warp.kSteps];

  for (int split = 0, page = 0; page <= last_page; ++split) {
    warp.StartSplit();
    for (const int end = std::min(GetSplitStartPage(split + 1), last_page + 1); page < end;
         ++page) {
      CpAsyncWait<Shared::kStages - 2>();
      SyncBlock();
      copy_page(page + Shared::kStages - 1);
      warp.AddPage(
          shared.stages[static_cast<unsigned>(page) % Shared::kStages], page >= first_masked_page,
          [&](int tile, int step) { return state.query_codes[tile][step][lane]; },
          [&](int slot) {
            return page < first_masked_page
                       ? kPageTokens
                       : item.run.position + get_query(slot) / group - page * kPageTokens;
          });
    }
    QUAROT_UNROLL
    for (int slot = 0; slot < kPrefillSlots; ++slot) {
      Result& merged = state.merged[slot];
      const float2 factors = MergeTotals(merged.totals[lane], warp.GetTotals(slot));
      QUAROT_UNROLL
      for (int i = 0; i < Result::kVectorCount; ++i)
        merged.sums[i][lane] = MergeSums(merged.sums[i][lane], warp.GetSums(slot, i), factors);
    }
  }

  for (int slot = 0; slot < kPrefillSlots && first_query + 8 * slot + lane / 4 <= last_query;
       ++slot) {
    const int query = get_query(slot);
    float4 sums[Result::kVectorCount];
    QUAROT_UNROLL
    for (int i = 0; i < Result::kVectorCount; ++i) sums[i] = state.merged[slot].sums[i][lane];
    StoreOutput<Page>(p.out,
                      p.heads.OutputAt(item.run.first_row + query / group, kv_head, query % group),
                      0, sums, state.merged[slot].totals[lane]);
  }
}

template <typename Page>
struct DecodeShared {
  static constexpr int kStages = sizeof(Page) > 5000 ? 2 : 3;
  Page stages[kDecodeWarps][kStages];
  PartialResult<Page::kHeadDim> results[kDecodeWarps];
  bool finishes_context;
};

// A decode warp's share of the merged result.
template <int HeadDim>
struct MergedShare {
  using Result = PartialResult<HeadDim>;
  static constexpr int kVectorCount = Result::kVectorCount / kDecodeWarps;

  // Merges results[0] to results[count - 1]. load(address) returns the uint4 there. The loads of
  // BatchSize results are in flight together.
  template <int BatchSize, typename Load>
  QUAROT_DEVICE void Merge(const Result* results, int count, Load load) {
    for (int first = 0; first < count; first += BatchSize) {
      SoftmaxTotals split_totals[BatchSize];
      float4 split_sums[BatchSize][kVectorCount];
      QUAROT_UNROLL
      for (int j = 0; j < BatchSize; ++j) {
        const Result& result = results[std::min(first + j, count - 1)];
        split_totals[j] = BitCast<SoftmaxTotals>(load(&result.totals[GetLane()]));
        QUAROT_UNROLL
        for (int i = 0; i < kVectorCount; ++i)
          split_sums[j][i] =
              BitCast<float4>(load(&result.sums[GetWarp() * kVectorCount + i][GetLane()]));
      }
      QUAROT_UNROLL
      for (int j = 0; j < BatchSize; ++j) {
        if (first + j >= count) split_totals[j].reference = kNoScore;
        const float2 factors = MergeTotals(totals, split_totals[j]);
        QUAROT_UNROLL
        for (int i = 0; i < kVectorCount; ++i)
          sums[i] = MergeSums(sums[i], split_sums[j][i], factors);
      }
    }
  }

  SoftmaxTotals totals = {.reference = kNoScore};
  float4 sums[kVectorCount] = {};
};

// A CTA has an item, a KV head and up to 8 of its queries. The warps take the item's splits in
// turn, each with a pipeline of its own. If several items share the context, every split's result
// goes to the workspace, and the CTA that finishes last merges them.
template <typename Page>
__global__ void __launch_bounds__(kDecodeWarps* kWarpSize, 3)
    DecodeKernel(const __grid_constant__ AttentionParams p) {
  using Shared = DecodeShared<Page>;
  using Result = PartialResult<Page::kHeadDim>;
  auto& shared = At<Shared>(GetSharedMemory());
  LaunchDependents();
  const int head_count = GetDecodeHeadCount(p.heads),
            head = static_cast<int>(blockIdx.x) % head_count, lane = GetLane();
  const DecodeItem item = GetDecodeItems(p.batch)[blockIdx.x / head_count];
  const int kv_head = head % p.heads.kv_heads,
            member = head / p.heads.kv_heads * kDecodeQueries + lane / 4;
  const int end_page = std::min(GetSplitStartPage(item.end_split), item.position / kPageTokens + 1);
  if (item.end_split == 0) return GridDependencySync();

  const int32_t* pages = p.batch.pages + item.page_table;
  Page* stages = shared.stages[GetWarp()];
  int next_split = item.first_split + GetWarp(), next_page = GetSplitStartPage(next_split);
  int next_page_index = pages[std::min(next_page, end_page - 1)];
  const auto copy_next_page = [&](int stage) {
    if (next_page < end_page)
      CopyPage<kWarpSize>(stages[stage], Page::Get(p.cache, next_page_index, kv_head), lane);
    CpAsyncCommit();
    if (++next_page == GetSplitStartPage(next_split + 1))
      next_page = GetSplitStartPage(next_split += kDecodeWarps);
    next_page_index = pages[std::min(next_page, end_page - 1)];
  };
  GridDependencySync();
  AttentionWarp<Page, 1> warp;
  typename AttentionWarp<Page, 1>::QueryCodes codes = {};
  warp.LoadQuery(
      0, p.qkv.GetAddress(p.heads.QkvAt(item.row, kv_head, std::min(member, p.heads.group - 1))),
      codes);
  QUAROT_UNROLL
  for (int stage = 0; stage < Shared::kStages; ++stage) copy_next_page(stage);

  const int split_count = CountSplits(item.position);
  const int first_partial = item.first_partial * head_count + head * split_count;
  Result* partial_results = reinterpret_cast<Result*>(p.partial_results) + first_partial;
  MergedShare<Page::kHeadDim> merged;
  for (int round = item.first_split, stage = 0; round < item.end_split; round += kDecodeWarps) {
    const int split = round + GetWarp();
    warp.StartSplit();
    for (int page = GetSplitStartPage(split);
         page < std::min(GetSplitStartPage(split + 1), end_page); ++page) {
      CpAsyncWait<Shared::kStages - 1>();
      SyncWarp();
      const int last_visible = item.position - page * kPageTokens;
      warp.AddPage(
          stages[stage], last_visible < kPageTokens - 1,
          [&](int tile, int step) { return codes[tile][step]; }, [&](int) { return last_visible; });
      SyncWarp();
      copy_next_page(stage);
      stage = stage + 1 == Shared::kStages ? 0 : stage + 1;
    }
    const auto store_result = [&](Result& result) {
      result.totals[lane] = warp.GetTotals(0);
      QUAROT_UNROLL
      for (int i = 0; i < Result::kVectorCount; ++i) result.sums[i][lane] = warp.GetSums(0, i);
    };
    if (item.piece_count > 1) {
      if (split < item.end_split) store_result(partial_results[split]);
      continue;
    }
    SyncBlock();
    store_result(shared.results[GetWarp()]);  // A split past the end has kNoScore.
    SyncBlock();
    merged.template Merge<kDecodeWarps>(shared.results, kDecodeWarps,
                                        [](const void* address) { return At<uint4>(address); });
  }
  if (item.piece_count > 1) {
    SyncBlock();
    if (GetThread() == 0)
      shared.finishes_context = AtomicIncrement(p.counters + first_partial) == item.piece_count - 1;
    SyncBlock();
    if (!shared.finishes_context) return;
    if (GetThread() == 0) p.counters[first_partial] = 0;
    merged.template Merge<6>(partial_results, split_count,
                             [](const void* address) { return LoadFromL2(address); });
  }
  if (member < p.heads.group)
    StoreOutput<Page>(p.out, p.heads.OutputAt(item.row, kv_head, member),
                      GetWarp() * merged.kVectorCount, merged.sums, merged.totals);
}

template <typename Page>
cudaError_t LaunchAttention(const Gpu& gpu, const AttentionParams& p) {
  static_assert(kMaxPartialResults * (4 + sizeof(PartialResult<Page::kHeadDim>)) <=
                kAttentionWorkspaceBytes);
  // A GPU with little shared memory takes an item in two halves.
  const int part_count =
      PrefillShared<Page>::GetBytes(kPrefillWarps) > gpu.max_shared_bytes ? 2 : 1;
  const cudaError_t error =
      LaunchKernel(gpu, PrefillKernel<Page>,
                   {.grid = dim3(p.batch.prefill_item_count * p.heads.kv_heads, part_count),
                    .thread_count = kPrefillQueries / part_count,
                    .shared_bytes = PrefillShared<Page>::GetBytes(kPrefillWarps / part_count)},
                   p);
  if (error != cudaSuccess) return error;
  return LaunchKernel(gpu, DecodeKernel<Page>,
                      {.grid = p.batch.decode_item_count * GetDecodeHeadCount(p.heads),
                       .thread_count = kDecodeWarps * kWarpSize,
                       .shared_bytes = sizeof(DecodeShared<Page>)},
                      p);
}

}  // namespace

cudaError_t Attend(const Gpu& gpu, const Batch& batch, const Heads& heads, const FloatTensor& qkv,
                   const KvCache& cache, std::byte* workspace, const FloatTensor& out) {
  const AttentionParams p = {.batch = batch,
                             .heads = heads,
                             .qkv = qkv,
                             .cache = cache,
                             .out = out,
                             .counters = reinterpret_cast<int*>(workspace),
                             .partial_results = workspace + 4 * kMaxPartialResults};
  return DispatchKvFormat(
      cache, [&]<typename Page>(Page*) { return LaunchAttention<Page>(gpu, p); },
      [&] { return AttendSimple(gpu, batch, heads, qkv, cache, out); });
}

}  // namespace quarot::cuda
