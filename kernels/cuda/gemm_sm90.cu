// The integer GEMM for Hopper, at every token count. CTAs are persistent. One thread loads weights
// and one loads inputs, with TMA, into a ring of stages; two warpgroups multiply with wgmma.

#include "kernels/cuda/gemm_common.h"
#include "kernels/cuda/ptx_sm90.h"

namespace quarot::cuda {
namespace {

// Two such CTAs fit an SM beside one of AddNorm.
constexpr int kSmallTileSharedBytes = 96 * 1024;

// The weights beyond its ring that a CTA asks the L2 cache for while the previous kernel runs.
constexpr int kPrefetchBytes = 64 * 1024;

template <typename Format, typename T>
struct Config {
  static constexpr int kWeightBytes = T::kWarpTiles * Format::kBlockBytes;  // of one stage
  static constexpr int kStageBytes = T::kInputBytes + kWeightBytes + 2 * sizeof(uint64_t);

  // A small tile leaves half of the SM to the next kernels, so that their loads start early.
  static constexpr bool kIsSmall = T::kTileTokens * T::kWarpTiles <= 64;
  static constexpr int kThreads = kGemmConsumerWarps * kWarpSize + (kIsSmall ? 64 : 128);
};

// Shared memory is [inputs][weights][full barriers][empty barriers], each with one entry per stage.
template <typename Format, typename T>
class StageRing {
 public:
  using C = Config<Format, T>;

  QUAROT_DEVICE explicit StageRing(int stage_count)
      : stage_count_(stage_count),
        start_(GetSharedAddress(GetSharedMemory())),
        barriers_(start_ + stage_count * (T::kInputBytes + C::kWeightBytes)) {}

  QUAROT_DEVICE int stage() const { return stage_; }
  QUAROT_DEVICE uint32_t GetInputAddress() const { return start_ + stage_ * T::kInputBytes; }
  QUAROT_DEVICE int GetWeightOffset() const {
    return stage_count_ * T::kInputBytes + stage_ * C::kWeightBytes;
  }
  QUAROT_DEVICE uint32_t GetWeightAddress() const { return start_ + GetWeightOffset(); }
  QUAROT_DEVICE uint32_t GetFullBarrier(int stage) const { return barriers_ + 16 * stage; }
  QUAROT_DEVICE uint32_t GetEmptyBarrier(int stage) const { return barriers_ + 16 * stage + 8; }

  // For a producer. Returns the barrier that its copies must complete.
  QUAROT_DEVICE uint32_t AcquireStage(int byte_count) const {
    MbarrierWait(GetEmptyBarrier(stage_), parity_ ^ 1);
    MbarrierArriveExpectTx(GetFullBarrier(stage_), byte_count);
    return GetFullBarrier(stage_);
  }

  // For a consumer warp. Every CTA of the cluster writes to the stage, so each is told.
  QUAROT_DEVICE void WaitUntilFull() const { MbarrierWait(GetFullBarrier(stage_), parity_); }
  QUAROT_DEVICE void ReleaseStage(int stage) const {
    if (GetLane() >= T::kClusterSize) return;
    if constexpr (T::kClusterSize == 1) {
      MbarrierArrive(GetEmptyBarrier(stage));
    } else {
      MbarrierArriveRemote(GetEmptyBarrier(stage), GetLane());
    }
  }

  QUAROT_DEVICE void Advance() {
    if (++stage_ == stage_count_) stage_ = 0, parity_ ^= 1;
  }

 private:
  int stage_count_;
  uint32_t start_, barriers_;
  int stage_ = 0, parity_ = 0;
};

#ifdef QUAROT_HAS_WGMMA

// Weights do not depend on the previous kernel, so the ring fills while that one runs.
template <typename Format, typename T>
QUAROT_DEVICE void LoadWeights(const GemmParams& p, StageRing<Format, T> ring) {
  const uint64_t policy = CreateL2Policy(/*evict_first=*/p.token_tile_count == 1);
  TileScheduler<T> scheduler(p);
  for (WorkItem item; scheduler.GetNext(p, item);) {
    for (int step = item.begin_step; step < item.end_step; ++step, ring.Advance()) {
      const uint32_t barrier = ring.AcquireStage(Config<Format, T>::kWeightBytes);
      QUAROT_UNROLL
      for (int m = 0; m < T::kWarpTiles; ++m) {
        CpAsyncBulk(ring.GetWeightAddress() + m * Format::kBlockBytes,
                    GetWeightBlock<Format>(p, item.first_block + m, step), Format::kBlockBytes,
                    barrier, policy);
      }
    }
  }
}

// Prefetches this CTA's K steps from `begin` to `end`, which the ring has no stages for yet.
template <typename Format, typename T>
QUAROT_DEVICE void PrefetchWeights(const GemmParams& p, int begin, int end) {
  TileScheduler<T> scheduler(p);
  int index = 0;
  for (WorkItem item; index < end && scheduler.GetNext(p, item);) {
    for (int step = item.begin_step; step < item.end_step && index < end; ++step, ++index) {
      for (int m = 0; m < T::kWarpTiles && index >= begin; ++m)
        PrefetchBulkToL2(GetWeightBlock<Format>(p, item.first_block + m, step),
                         Format::kBlockBytes);
    }
  }
}

// Each CTA of a cluster loads a share of the tokens, for all of them.
template <typename Format, typename T>
QUAROT_DEVICE void LoadInputs(const GemmParams& p, const TensorMap& input_map,
                              StageRing<Format, T> ring) {
  const int first_share_token = TileScheduler<T>::GetCtaRank() * (T::kTileTokens / T::kClusterSize);
  TileScheduler<T> scheduler(p);
  for (WorkItem item; scheduler.GetNext(p, item);) {
    const int token = item.first_token + first_share_token;
    for (int step = item.begin_step; step < item.end_step; ++step, ring.Advance()) {
      const uint32_t barrier = ring.AcquireStage(T::kInputBytes);
      const uint32_t target = ring.GetInputAddress() + first_share_token * kGemmStepK;
      if constexpr (T::kClusterSize == 1) {
        TmaLoad(target, input_map, token, step * kGemmStepK, barrier);
      } else {
        TmaLoadMulticast(target, input_map, token, step * kGemmStepK, barrier,
                         (1 << T::kClusterSize) - 1);
      }
    }
  }
}

// wgmma's descriptor for rows of 128 bytes under the 128-byte swizzle, in groups of 8 that are
// 1,024 bytes apart. Adding 2 moves it 32 columns.
QUAROT_DEVICE uint64_t MakeSwizzledDescriptor(uint32_t address) {
  return (address >> 4 & 0x3fff) | uint64_t{1} << 16 | uint64_t{1024 >> 4} << 32 |
         uint64_t{1} << 62;
}

template <typename Format, typename T>
QUAROT_DEVICE void MultiplyTiles(const GemmParams& p, StageRing<Format, T> ring, int warp) {
  TileScheduler<T> scheduler(p);
  for (WorkItem item; scheduler.GetNext(p, item);) {
    Accumulators<T> accumulators(p, item, warp);
    int previous_stage = -1;
    for (int step = item.begin_step; step < item.end_step; ++step, ring.Advance()) {
      ring.WaitUntilFull();
      const std::byte* tiles =
          GetSharedMemory() + ring.GetWeightOffset() + warp * T::kWarpTiles * Format::kTileBytes;
      const uint64_t descriptor = MakeSwizzledDescriptor(ring.GetInputAddress());
      // One half is unpacked while the other half's wgmma group is in flight.
      QUAROT_UNROLL
      for (int half = 0; half < 2; ++half) {
        uint32_t a[T::kWarpTiles][2][4];
        QUAROT_UNROLL
        for (int m = 0; m < T::kWarpTiles; ++m)
          Format::Unpack(tiles + m * Format::kTileBytes, half, a[m]);
        QUAROT_UNROLL
        for (int i = 0; i < 8 * T::kWarpTiles; ++i) FenceOperand(a[i / 8][i / 4 % 2][i % 4]);
        WgmmaFence();
        QUAROT_UNROLL
        for (int i = 0; i < 2 * T::kWarpTiles; ++i) {
          const int m = i % T::kWarpTiles, block = i / T::kWarpTiles;
          Wgmma(accumulators.sums[m], a[m][block], descriptor + 4 * half + 2 * block);
        }
        WgmmaCommit();
        WgmmaWait<1>();
        if (half == 0 && previous_stage >= 0) ring.ReleaseStage(previous_stage);
      }
      previous_stage = ring.stage();
    }
    WgmmaWait<0>();
    ring.ReleaseStage(previous_stage);
    constexpr int kTileSums = T::kTileTokens / 2;
    QUAROT_UNROLL
    for (int i = 0; i < T::kWarpTiles * kTileSums; ++i)
      FenceOperand(accumulators.sums[i / kTileSums][i % kTileSums / 4][i % 4]);
    accumulators.Finish(p, item, warp);
  }
}

#endif

template <typename Format, typename T>
__global__ void __launch_bounds__(Config<Format, T>::kThreads, Config<Format, T>::kIsSmall ? 2 : 1)
    WgmmaGemmKernel([[maybe_unused]] const __grid_constant__ TensorMap input_map,
                    [[maybe_unused]] const __grid_constant__ GemmParams p,
                    [[maybe_unused]] int stage_count, [[maybe_unused]] int prefetch_step_count) {
#ifdef QUAROT_HAS_WGMMA
  constexpr bool kMovesRegisters = !Config<Format, T>::kIsSmall;
  const StageRing<Format, T> ring(stage_count);
  const int warp = Shuffle(GetWarp(), 0);  // so that the compiler knows it to be uniform
  LaunchDependents();
  if (GetThread() < stage_count) {
    MbarrierInit(ring.GetFullBarrier(GetThread()), 2);
    MbarrierInit(ring.GetEmptyBarrier(GetThread()), kGemmConsumerWarps * T::kClusterSize);
    FenceMbarrierInit();
  }
  T::kClusterSize > 1 ? SyncCluster() : SyncBlock();

  // In both branches: a CTA's barriers must outlive the other CTAs' arrivals.
  if (warp >= kGemmConsumerWarps) {
    if constexpr (kMovesRegisters) WarpgroupRegDealloc<40>();
    if (warp == kGemmConsumerWarps && GetLane() == 0) {
      LoadWeights(p, ring);
    } else if (warp == kGemmConsumerWarps + 1 && GetLane() == 0) {
      PrefetchTensorMap(input_map);
      if (prefetch_step_count > 0)
        PrefetchWeights<Format, T>(p, stage_count, stage_count + prefetch_step_count);
      GridDependencySync();
      LoadInputs(p, input_map, ring);
    }
    SyncWarp();
    if constexpr (T::kClusterSize > 1) SyncCluster();
  } else {
    if constexpr (kMovesRegisters) WarpgroupRegAlloc<232>();
    GridDependencySync();
    MultiplyTiles(p, ring, warp);
    if constexpr (T::kClusterSize > 1) SyncCluster();
  }
#endif
}

template <typename Format, typename T>
cudaError_t LaunchGemm(const Gpu& gpu, const GemmProblem& problem, GemmSchedule schedule) {
  using C = Config<Format, T>;
  const GemmParams p = MakeGemmParams<T>(gpu, problem, schedule, 1);
  const int stage_count =
      (C::kIsSmall ? kSmallTileSharedBytes : gpu.max_shared_bytes) / C::kStageBytes;
  const int prefetch_step_count = p.token_tile_count == 1 ? kPrefetchBytes / C::kWeightBytes : 0;
  TensorMap input_map;
  const cudaError_t error = EncodeTensorMap(p.input, p.token_count, p.k, p.input_stride,
                                            T::kTileTokens / T::kClusterSize, input_map);
  if (error != cudaSuccess) return error;
  return LaunchKernel(gpu, WgmmaGemmKernel<Format, T>,
                      {.grid = p.cluster_count * T::kClusterSize,
                       .thread_count = C::kThreads,
                       .shared_bytes = stage_count * C::kStageBytes,
                       .cluster_size = T::kClusterSize},
                      input_map, p, stage_count, prefetch_step_count);
}

template <typename Format, typename... Tilings>
void AddKernels(std::vector<GemmKernel>& kernels) {
  (kernels.push_back(Tilings::template Describe<Format>(true, LaunchGemm<Format, Tilings>)), ...);
}

}  // namespace

// The formats that `auto` chooses have more tilings. Each costs build time.
std::vector<GemmKernel> ListWgmmaGemmKernels() {
  std::vector<GemmKernel> kernels;
  ForEachWeightFormat([&]<typename Format>(Format) {
    AddKernels<Format, Tiling<16, 1>, Tiling<64, 1>, Tiling<128, 1>, Tiling<256, 1, 2>>(kernels);
    if constexpr (!Format::kGrouped && (Format::kBits == 4 || Format::kBits == 8)) {
      AddKernels<Format, Tiling<8, 1>, Tiling<32, 1>, Tiling<96, 1>, Tiling<192, 1, 2>,
                 Tiling<128, 2, 2>>(kernels);
    }
    if constexpr (!Format::kGrouped && Format::kBits == 4) {
      AddKernels<Format, Tiling<96, 2>, Tiling<128, 2>, Tiling<160, 1>, Tiling<192, 1>,
                 Tiling<256, 1>, Tiling<64, 2>>(kernels);
    }
  });
  return kernels;
}

}  // namespace quarot::cuda
