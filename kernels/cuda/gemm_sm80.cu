// The integer GEMM on mma.sync, for every architecture from Ampere on. All warps copy with cp.async
// into a ring of stages, and all multiply.

#include "kernels/cuda/gemm_common.h"

namespace quarot::cuda {
namespace {

constexpr int kThreads = kGemmConsumerWarps * kWarpSize;

// What a CTA may have on every architecture.
constexpr int kMaxSharedBytes = 99 * 1024;

// One K step of inputs and weights. A token has 8 chunks of 16 bytes, and chunk c is stored at
// c ^ (token % 8), which spares ldmatrix bank conflicts.
template <typename Format, typename T>
struct SmemStage {
  static constexpr int kBytes = T::kInputBytes + T::kWarpTiles * Format::kBlockBytes;
  static constexpr int kCtasPerSm = T::kTileTokens <= 16 ? kMaxGemmCtasPerSm : 1;
  static constexpr int kCount = std::min(kMaxSharedBytes / kCtasPerSm / kBytes, 6);
  static_assert(kCount >= 2, "a copy must overlap a multiplication");
  static_assert(kCtasPerSm * T::kTileValues <= kMaxGemmTileValues,
                "the workspace must hold an SM's tiles");

  QUAROT_DEVICE explicit SmemStage(unsigned index)
      : data(GetSharedMemory() + index % kCount * kBytes) {}

  QUAROT_DEVICE std::byte* GetChunk(int token, int chunk) const {
    return data + token * kGemmStepK + (chunk ^ token % 8) * 16;
  }
  QUAROT_DEVICE std::byte* GetTile(int tile) const {
    return data + T::kInputBytes + tile * Format::kTileBytes;
  }

  // Inputs past column k become zeros. Tokens past the batch are left as they are.
  QUAROT_DEVICE void Load(const GemmParams& p, const WorkItem& item, int step) const {
    QUAROT_UNROLL
    for (int m = 0; m < T::kWarpTiles; ++m) {
      const std::byte* block = GetWeightBlock<Format>(p, item.first_block + m, step);
      QUAROT_UNROLL
      for (int first = 0; first < Format::kBlockBytes; first += 16 * kThreads) {
        const int offset = first + 16 * GetThread();
        if (first + 16 * kThreads <= Format::kBlockBytes || offset < Format::kBlockBytes)
          CpAsync(GetTile(m * kBlockTiles) + offset, block + offset);
      }
    }
    const int chunk = GetThread() % 8, column = step * kGemmStepK + 16 * chunk;
    const std::byte* input =
        p.input + int64_t{item.first_token} * p.input_stride + (column < p.k ? column : 0);
    const int token_count = std::min(p.token_count - item.first_token, int{T::kTileTokens});
    QUAROT_UNROLL
    for (int first = 0; first < T::kTileTokens; first += kThreads / 8) {
      const int token = first + GetThread() / 8;
      if (token < token_count)
        CpAsync(GetChunk(token, chunk), input + token * p.input_stride, column < p.k);
    }
  }

  // With Int4, weights go in as they are stored, and the inputs are packed to match.
  template <bool Int4>
  QUAROT_DEVICE void Multiply(Accumulators<T>& accumulators) const {
#if __CUDA_ARCH__ >= 1000  // Unrolled, the largest tile spills registers on Blackwell.
#pragma unroll(T::kTileValues < kMaxGemmTileValues ? 2 : 1)
#else
    QUAROT_UNROLL
#endif
    for (int half = 0; half < 2; ++half) {
      uint32_t a[T::kWarpTiles][2][4];
      QUAROT_UNROLL
      for (int m = 0; m < T::kWarpTiles; ++m) {
        const std::byte* tile = GetTile(GetWarp() * T::kWarpTiles + m);
        if constexpr (Int4) {
          const auto fragment = Fragment<4>::Load(tile + half * Format::kHalfBytes, GetLane());
          QUAROT_UNROLL
          for (int i = 0; i < 4; ++i) a[m][0][i] = fragment.words[i];
        } else {
          Format::Unpack(tile, half, a[m]);
        }
      }
      QUAROT_UNROLL
      for (int group = 0; group < T::kTileTokens / 8; ++group) {
        uint32_t b[4];
        LdMatrixX4(GetChunk(GetLane() % 8, 4 * half + GetLane() / 8) + 8 * group * kGemmStepK, b);
        const auto pack_nibbles = [&](int i) {
          return (b[i] & 0x0f0f0f0f) | (b[i + 1] << 4 & 0xf0f0f0f0);
        };
        QUAROT_UNROLL
        for (int m = 0; m < T::kWarpTiles; ++m) {
          if constexpr (Int4) {
            MmaS4S4(accumulators.sums[m][group], a[m][0], pack_nibbles(0), pack_nibbles(2));
          } else {
            MmaS8S8(accumulators.sums[m][group], a[m][0], b[0], b[1]);
            MmaS8S8(accumulators.sums[m][group], a[m][1], b[2], b[3]);
          }
        }
      }
    }
  }

  std::byte* data;
};

template <typename Format, typename T, bool Int4>
__global__ void __launch_bounds__(kThreads, SmemStage<Format, T>::kCtasPerSm)
    MmaGemmKernel([[maybe_unused]] const __grid_constant__ GemmParams p) {
#ifndef QUAROT_HAS_INT4_MMA
  if constexpr (!Int4)
#endif
  {
    using Stage = SmemStage<Format, T>;
    StartKernel();
    TileScheduler<T> scheduler(p);
    for (WorkItem item; scheduler.GetNext(p, item);) {
      Accumulators<T> accumulators(p, item, GetWarp());
      // The first iterations only load.
      for (int step = item.begin_step; step < item.end_step + Stage::kCount - 1; ++step) {
        CpAsyncWait<Stage::kCount - 2>();
        SyncBlock();
        if (step < item.end_step) Stage(step).Load(p, item, step);
        CpAsyncCommit();
        if (step >= item.begin_step + Stage::kCount - 1)
          Stage(step + 1).template Multiply<Int4>(accumulators);
      }
      if constexpr (Int4) {
        constexpr int kTileSums = T::kTileTokens / 2;
        QUAROT_UNROLL
        for (int i = 0; i < T::kWarpTiles * kTileSums; ++i)
          accumulators.sums[i / kTileSums][i % kTileSums / 4][i % 4] *= 1
                                                                        << GetLevelShift(4, false);
      }
      accumulators.Finish(p, item, GetWarp());
    }
  }
}

template <typename Format, typename T>
cudaError_t LaunchGemm(const Gpu& gpu, const GemmProblem& problem, GemmSchedule schedule) {
  using Stage = SmemStage<Format, T>;
  const GemmParams p = MakeGemmParams<T>(gpu, problem, schedule, Stage::kCtasPerSm);
  auto kernel = MmaGemmKernel<Format, T, false>;
  if constexpr (Format::kBits == 4 && !Format::kGrouped) {
    if (p.input_bits == 4 && HasInt4Gemm(gpu, Format::kBits, Format::kGrouped))
      kernel = MmaGemmKernel<Format, T, true>;
  }
  return LaunchKernel(gpu, kernel,
                      {.grid = p.cluster_count,
                       .thread_count = kThreads,
                       .shared_bytes = Stage::kCount * Stage::kBytes},
                      p);
}

template <typename Format, typename... Tilings>
void AddKernels(std::vector<GemmKernel>& kernels) {
  (kernels.push_back(Tilings::template Describe<Format>(false, LaunchGemm<Format, Tilings>)), ...);
}

}  // namespace

// The formats that `auto` chooses have a larger tile as well. Each costs build time.
std::vector<GemmKernel> ListMmaGemmKernels() {
  std::vector<GemmKernel> kernels;
  ForEachWeightFormat([&]<typename Format>(Format) {
    AddKernels<Format, Tiling<16, 1>, Tiling<64, 2>>(kernels);
    if constexpr (!Format::kGrouped && (Format::kBits == 4 || Format::kBits == 8)) {
      AddKernels<Format, Tiling<128, 2>>(kernels);
    }
  });
  return kernels;
}

}  // namespace quarot::cuda
