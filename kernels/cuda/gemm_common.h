#pragma once

// What the mma.sync and wgmma GEMMs share: the order of repacked weights, the tile scheduler, the
// stream-K reduction and the epilogue. Weights are the register operand, A, and tokens are N.
//
// A tile of 16 rows by 128 columns is two halves of 64 columns, each a Fragment of `bits` words.
// Lane 4g + t has rows 2g and 2g + 1, as the A operand's rows g and g + 8, so that it holds a gate
// and its up, and stores neighbours. Its quad 4i + 2r + j is of row 2g + r, from column
// 32i + 16j + 4t of the half. Group scales follow as [g][32 columns][r].

#include <algorithm>

#include "kernels/cuda/fragment.h"
#include "kernels/cuda/gemm.h"

namespace quarot::cuda {

constexpr int kBlockTiles = kGemmBlockRows / kTileRows;

// Without groups, codes are two's complement. Moved to the top of a byte they are signed
// multiples of their levels, by this power of two, with no zero point.
constexpr int GetLevelShift(int bits, bool grouped) {
  return grouped ? 0 : 8 - bits - (CodeStep(bits) - 1);
}

template <int Bits, bool Grouped>
struct WeightFormat {
  static constexpr int kBits = Bits;
  static constexpr bool kGrouped = Grouped;
  static constexpr int kHalfBytes = 4 * Bits * kWarpSize;
  static constexpr int kTileBytes = GetRepackedTileBytes(Bits, Grouped);
  static constexpr int kBlockBytes = kBlockTiles * kTileBytes;

  // The A operands of a half's two K blocks, as signed bytes.
  QUAROT_DEVICE static void Unpack(const std::byte* tile, int half, uint32_t (&a)[2][4]) {
    const auto fragment = Fragment<Bits>::Load(tile + half * kHalfBytes, GetLane());
    uint32_t scales = 0;
    if constexpr (Grouped)
      scales = At<uint32_t>(tile + 2 * kHalfBytes + GetLane() / 4 * 8 + 4 * half);
    QUAROT_UNROLL
    for (int quad = 0; quad < 8; ++quad) {
      uint32_t& bytes = a[quad / 4][quad % 2 * 2 + quad / 2 % 2];
      if constexpr (Grouped) {
        // 128 plus a level times its scale fits an unsigned byte, so no carry crosses bytes.
        const uint32_t scale = scales >> quad / 2 * 8 & 0xff;
        bytes = (fragment.template GetQuad<Bits>(quad) * (scale * CodeStep(Bits)) +
                 (128 - scale * CodeOffset(Bits)) * 0x01010101) ^
                0x80808080;
      } else {
        constexpr uint32_t kOddBit = CodeStep(Bits) == 2 ? 0x80808080 >> Bits : 0;
        bytes = fragment.template GetQuad<Bits, 8 - Bits>(quad) | kOddBit;
      }
    }
  }
};

// Calls visit(format) for each WeightFormat.
template <typename Visit>
void ForEachWeightFormat(Visit visit) {
  const auto visit_all = [&](auto... formats) { (visit(formats), ...); };
  visit_all(WeightFormat<2, false>(), WeightFormat<3, false>(), WeightFormat<4, false>(),
            WeightFormat<5, false>(), WeightFormat<6, false>(), WeightFormat<8, false>(),
            WeightFormat<2, true>(), WeightFormat<3, true>(), WeightFormat<4, true>(),
            WeightFormat<5, true>());
}

// A CTA's output tile is WarpTiles row blocks by TileTokens tokens. Each of its 8 consumer warps
// has WarpTiles tiles of 16 rows. The CTAs of a cluster have the same tokens.
template <int TileTokens, int WarpTiles, int ClusterSize = 1>
struct Tiling {
  static constexpr int kTileTokens = TileTokens;
  static constexpr int kWarpTiles = WarpTiles;
  static constexpr int kClusterSize = ClusterSize;
  static constexpr int kInputBytes = TileTokens * kGemmStepK;  // of one stage
  static constexpr int kTileValues = WarpTiles * kGemmBlockRows * TileTokens;
  static_assert(kTileValues <= kMaxGemmTileValues, "the workspace must hold a tile");
  static_assert(TileTokens % (8 * ClusterSize) == 0,
                "a CTA loads whole swizzle groups of 8 tokens");

  template <typename Format>
  static GemmKernel Describe(bool wgmma, decltype(GemmKernel::launch) launch) {
    return {.wgmma = wgmma,
            .bits = Format::kBits,
            .grouped = Format::kGrouped,
            .tile_rows = WarpTiles * kGemmBlockRows,
            .tile_tokens = TileTokens,
            .cluster_size = ClusterSize,
            .launch = launch};
  }
};

struct GemmParams {
  const std::byte* weights;
  const float* row_scales;  // divided by the level's multiple, and padded like `biases`
  const float* biases;
  const std::byte* input;
  int input_stride, k, input_bits;
  FloatTensor out;
  bool swiglu;  // `out` is then bf16
  int token_count, row_count;

  int step_count, block_count, token_tile_count, tile_count;
  int cluster_count;
  int stream_k_tile_count;     // the first tiles, whose K steps are shared
  int stream_k_cluster_count;  // the clusters that share them
  int* flags;                  // [CTA][warp]; zero between launches
  uint4* partial_sums;         // [CTA][warp][vector][lane]
};

// One warp polls the flags of a tile's other pieces, a lane for each.
constexpr int kMaxPiecesPerTile = kWarpSize / 2;

template <typename T>
GemmParams MakeGemmParams(const Gpu& gpu, const GemmProblem& problem, GemmSchedule schedule,
                          int ctas_per_sm) {
  const Matrix& w = problem.w;
  GemmParams p = {
      .weights = w.codes,
      .row_scales = w.scales,
      .biases = w.bias,
      .input = problem.x.data,
      .input_stride = static_cast<int>(problem.x.row_bytes()),
      .k = static_cast<int>(problem.x.width()),
      .input_bits = problem.x.segments == 1 ? problem.x.bits : 8,
      .out = problem.out,
      .swiglu = w.fused_swiglu,
      .token_count = problem.token_count,
      .row_count = w.rows,
      .step_count = static_cast<int>(CeilDiv(problem.x.width(), kGemmStepK)),
      .block_count = static_cast<int>(CeilDiv(w.rows, kGemmBlockRows)),
      .token_tile_count = static_cast<int>(CeilDiv(problem.token_count, T::kTileTokens)),
      .cluster_count = std::max(1, gpu.sm_count * ctas_per_sm / T::kClusterSize),
      .flags = reinterpret_cast<int*>(problem.workspace),
      .partial_sums = reinterpret_cast<uint4*>(problem.workspace + GetGemmFlagBytes(gpu))};
  p.tile_count = p.token_tile_count *
                 static_cast<int>(CeilDiv(p.block_count, T::kWarpTiles * T::kClusterSize));
  const int remainder = p.tile_count % p.cluster_count;
  if (schedule != GemmSchedule::kDataParallel && remainder > 0) {
    const int even_count = p.cluster_count / remainder * remainder;
    p.stream_k_tile_count = remainder;
    p.stream_k_cluster_count =
        std::min(schedule == GemmSchedule::kSplitK ? even_count : p.cluster_count,
                 remainder * std::clamp(p.step_count / 2, 1, kMaxPiecesPerTile));
  }
  if (p.tile_count < p.cluster_count)
    p.cluster_count = std::max(p.tile_count, p.stream_k_cluster_count);
  return p;
}

// A range of K steps of one CTA's output tile.
struct WorkItem {
  int tile, first_block, first_token, begin_step, end_step;
};

// A cluster takes its share of the stream-K steps, and then whole tiles in rotation.
template <typename T>
class TileScheduler {
 public:
  QUAROT_DEVICE explicit TileScheduler(const GemmParams& p)
      : position_(GetStreamKStart(p, GetCluster())),
        end_position_(GetStreamKStart(p, GetCluster() + 1)),
        next_tile_(p.stream_k_tile_count + GetCluster()) {}

  QUAROT_DEVICE static int GetCluster() { return static_cast<int>(blockIdx.x / T::kClusterSize); }
  QUAROT_DEVICE static int GetCtaRank() { return static_cast<int>(blockIdx.x % T::kClusterSize); }

  // In K steps, counted through the tiles.
  QUAROT_DEVICE static int GetStreamKStart(const GemmParams& p, int cluster) {
    const int total = p.stream_k_tile_count * p.step_count;
    return cluster >= p.stream_k_cluster_count ? total : cluster * total / p.stream_k_cluster_count;
  }

  QUAROT_DEVICE bool GetNext(const GemmParams& p, WorkItem& item) {
    if (position_ < end_position_) {
      item.tile = position_ / p.step_count;
      item.begin_step = position_ - item.tile * p.step_count;
      item.end_step = std::min(p.step_count, item.begin_step + end_position_ - position_);
      position_ += item.end_step - item.begin_step;
    } else {
      item = {.tile = next_tile_, .begin_step = 0, .end_step = p.step_count};
      next_tile_ += p.cluster_count;
    }
    item.first_block =
        (item.tile / p.token_tile_count * T::kClusterSize + GetCtaRank()) * T::kWarpTiles;
    item.first_token = item.tile % p.token_tile_count * T::kTileTokens;
    return item.tile < p.tile_count;
  }

 private:
  int position_, end_position_, next_tile_;
};

// A block past the matrix reads the last one, and its results are not stored.
template <typename Format>
QUAROT_DEVICE const std::byte* GetWeightBlock(const GemmParams& p, int block, int step) {
  return p.weights +
         (int64_t{std::min(block, p.block_count - 1)} * p.step_count + step) * Format::kBlockBytes;
}

// A consumer warp's sums for one WorkItem.
template <typename T>
class Accumulators {
 public:
  static constexpr int kTokenGroups = T::kTileTokens / 8;

  // Loads the scales now, so that the main loop hides their latency.
  QUAROT_DEVICE Accumulators(const GemmParams& p, const WorkItem& item, int warp)
      : first_row_(item.first_block * kGemmBlockRows + warp * T::kWarpTiles * kTileRows +
                   GetLane() / 4 * 2) {
    QUAROT_UNROLL
    for (int i = 0; i < kScaleCount; ++i) {
      const int token = std::min(item.first_token + i * kWarpSize + GetLane(), p.token_count - 1);
      token_scales_[i] = At<float>(p.input + int64_t{token} * p.input_stride + p.k);
    }
    QUAROT_UNROLL
    for (int m = 0; m < T::kWarpTiles; ++m) {
      const int row = std::min(first_row_ + m * kTileRows, p.row_count - 2);
      row_scales_[m] = At<float2>(p.row_scales + row);
      biases_[m] = At<float2>(p.biases + row);
    }
  }

  // The CTA that has a tile's first step adds the other CTAs' sums, and writes the tile.
  QUAROT_DEVICE void Finish(const GemmParams& p, const WorkItem& item, int warp) {
    const int slot = static_cast<int>(blockIdx.x) * kGemmConsumerWarps + warp;
    if (item.begin_step > 0) {
      PublishPartialSums(p, slot);
    } else {
      if (item.end_step < p.step_count) AddPartialSums(p, item, slot);
      p.swiglu ? Store<true>(p, item) : Store<false>(p, item);
    }
    SyncWarp();  // so that the compiler knows the next item to start converged
  }

  int32_t sums[T::kWarpTiles][kTokenGroups][4] = {};

 private:
  static constexpr int kScaleCount = (T::kTileTokens + kWarpSize - 1) / kWarpSize;
  static constexpr int kVectorCount = T::kWarpTiles * kTokenGroups;
  static constexpr int kClusterSlots = T::kClusterSize * kGemmConsumerWarps;
  static constexpr int kUnrolledPieces = kVectorCount <= 4 ? 4 : 1;

  QUAROT_DEVICE void PublishPartialSums(const GemmParams& p, int slot) {
    uint4* partial = p.partial_sums + slot * kVectorCount * kWarpSize + GetLane();
    QUAROT_UNROLL
    for (int v = 0; v < kVectorCount; ++v) {
      const int32_t* sum = sums[v / kTokenGroups][v % kTokenGroups];
      partial[v * kWarpSize] = BitCast<uint4>(int4{sum[0], sum[1], sum[2], sum[3]});
    }
    SyncWarp();
    if (GetLane() == 0) StoreRelease(p.flags + slot, 1);
  }

  QUAROT_DEVICE void AddPartialSums(const GemmParams& p, const WorkItem& item, int slot) {
    using Scheduler = TileScheduler<T>;
    const int other = Scheduler::GetCluster() + 1 + GetLane();
    const bool has_piece = Scheduler::GetStreamKStart(p, other) < (item.tile + 1) * p.step_count;
    int* flag = has_piece ? p.flags + slot + (1 + GetLane()) * kClusterSlots : nullptr;
    WaitUntilNonzero(flag);
    if (has_piece) *flag = 0;
    SyncWarp();
    const int piece_count = WarpReduce(has_piece ? 1 : 0, SumOp());
    for (int first = 1; first <= piece_count; first += kUnrolledPieces) {
      QUAROT_UNROLL
      for (int i = 0; i < kUnrolledPieces * kVectorCount; ++i) {
        const int piece = first + i / kVectorCount, v = i % kVectorCount;
        const uint4* partial = p.partial_sums +
                               ((slot + piece * kClusterSlots) * kVectorCount + v) * kWarpSize +
                               GetLane();
        const bool exists = i < kVectorCount || piece <= piece_count;
        const auto loaded = BitCast<int4>(exists ? LoadFromL2(partial) : uint4{});
        int32_t* sum = sums[v / kTokenGroups][v % kTokenGroups];
        sum[0] += loaded.x, sum[1] += loaded.y, sum[2] += loaded.z, sum[3] += loaded.w;
      }
    }
  }

  template <bool SwiGlu>
  QUAROT_DEVICE void Store(const GemmParams& p, const WorkItem& item) const {
    const int pair_bytes = SwiGlu ? 2 : 2 * static_cast<int>(p.out.value_bytes());
    const int own_token = GetLane() % 4 * 2;
    const int token_limit = p.token_count - item.first_token - own_token;
    const int64_t stride = p.row_count / 2 * pair_bytes;
    std::byte* out = static_cast<std::byte*>(p.out.data) + (item.first_token + own_token) * stride +
                     first_row_ / 2 * pair_bytes;
    QUAROT_UNROLL
    for (int i = 0; i < 2 * kTokenGroups; ++i) {
      const int token = i / 2 * 8 + i % 2;
      const float token_scale =
          Shuffle(token_scales_[token / kWarpSize], token % kWarpSize + own_token);
      QUAROT_UNROLL
      for (int m = 0; m < T::kWarpTiles; ++m) {
        const int32_t* sum = &sums[m][i / 2][i % 2];
        const float pair[] = {
            static_cast<float>(sum[0]) * token_scale * row_scales_[m].x + biases_[m].x,
            static_cast<float>(sum[2]) * token_scale * row_scales_[m].y + biases_[m].y};
        std::byte* address = out + token * stride + m * kTileRows / 2 * pair_bytes;
        const bool in_range = token < token_limit && first_row_ + m * kTileRows < p.row_count;
        if constexpr (SwiGlu) {
          const uint32_t gated = PackBfloats(ApplySwiGlu(pair[0], pair[1]), 0);
          if (in_range) At<uint16_t>(address) = static_cast<uint16_t>(gated);
        } else {
          const bool wide = p.out.type == DataType::kFloat32;
          const uint32_t narrow = p.out.type == DataType::kFloat16 ? PackHalves(pair[0], pair[1])
                                                                   : PackBfloats(pair[0], pair[1]);
          if (in_range && wide) At<float2>(address) = {pair[0], pair[1]};
          if (in_range && !wide) At<uint32_t>(address) = narrow;
        }
      }
    }
  }

  int first_row_;
  float token_scales_[kScaleCount];  // of token 32 * i + lane
  float2 row_scales_[T::kWarpTiles], biases_[T::kWarpTiles];
};

}  // namespace quarot::cuda
