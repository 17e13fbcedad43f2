// Prints what each PTX wrapper returns for fixed random operands. Its output on a GPU must equal
// its output on the emulator.

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <string>

#include "kernels/cuda/common.h"
#include "kernels/cuda/ptx_sm90.h"

namespace quarot::cuda {
namespace {

constexpr int kThreadCount = 128;
constexpr int kInputRowCount = 256;  // of 256 bytes; thread i has its operands in row i
constexpr int kInputRowWords = 64;
constexpr int kBufferBytes = kInputRowCount * kInputRowWords * 4;
constexpr int kMbarrierOffset = 256 * 128;  // in shared memory, after the largest tile
constexpr int kBoxRowCount = 16;
[[maybe_unused]] constexpr int kBoxBytes = kBoxRowCount * 128;

struct Params {
  TensorMap map;          // the whole input
  TensorMap cropped_map;  // its first 27 rows and 208 columns
  const uint32_t* input;
  uint32_t* output;  // [word][thread of the grid]
  int* scratch;      // zeros
};

// The running thread's operands and results.
struct ThreadIo {
  template <typename... Values>
  QUAROT_DEVICE void Write(Values... values) {
    ((*output = BitCast<uint32_t>(values), output += gridDim.x * kThreadCount), ...);
  }

  const Params& params;
  const uint32_t* words;
  uint32_t* output;
};

struct WarpProbe {
  QUAROT_DEVICE static void Run(ThreadIo& io) {
    io.Write(ShuffleWord(io.words[0], static_cast<int>(io.words[1] % 32)),
             ShuffleWordXor(io.words[0], 5), VoteAny(GetThread() == 37) ? 1 : 0);
  }
};

struct ByteProbe {
  QUAROT_DEVICE static void Run(ThreadIo& io) {
    io.Write(CountBits(io.words[0]), PermuteBytes(io.words[0], io.words[1], io.words[2] & 0x7777),
             AddSignedBytes(io.words[0], 1000));
  }
};

struct ConversionProbe {
  QUAROT_DEVICE static void Run(ThreadIo& io) {
    // Exponents from -26 to 17 reach fp16's subnormals and its overflow. `tie` has few bits.
    const auto x = BitCast<float>((io.words[0] & 0x807fffff) | (101U + GetThread() % 44) << 23);
    const auto tie = BitCast<float>(BitCast<uint32_t>(x) & (GetLane() < 16 ? ~0xfffU : ~0x7fffU));
    const uint32_t a = io.words[1] & 0xfbfffbff, b = io.words[2] & 0xfbfffbff;  // finite
    io.Write(UnpackHalf(a, 0), UnpackHalf(a, 1), PackHalves(x, tie), PackBfloats(x, tie),
             MultiplyHalves(a, b), RoundToInt(static_cast<float>(GetThread()) / 2 - 20),
             RoundToInt(x * 0x1p20F));
  }
};

// The results are rounded coarsely, and none is within the instructions' error of a tie.
struct ApproximationProbe {
  QUAROT_DEVICE static void Run(ThreadIo& io) {
    const float x = static_cast<float>(GetLane()) * 0.375F - 5;
    const float2 sin_cos = SinCosPi(x);
    io.Write(RoundToInt(100 * Exp2(x / 2)), RoundToInt(101 * Reciprocal(x + 0.0625F)),
             RoundToInt(100 * sin_cos.x), RoundToInt(100 * sin_cos.y), Exp2(x - 135),
             Reciprocal(0x1p127F + fabsf(x) * 0x1p120F));
  }
};

// CTA 0 reads what CTA 1 has published.
struct GlobalFlagProbe {
  QUAROT_DEVICE static void Run(ThreadIo& io) {
    int *counter = io.params.scratch, *flag = counter + 1, *values = counter + 4;
    if (blockIdx.x == 1) {
      values[GetThread()] = static_cast<int>(io.words[0]);
      if (AtomicIncrement(counter) == kThreadCount - 1) StoreRelease(flag, 1);
    } else {
      WaitUntilNonzero(flag);
    }
    io.Write(blockIdx.x == 0 ? LoadFromL2(values + GetThread() / 4 * 4).y : 0);
  }
};

struct LdMatrixProbe {
  QUAROT_DEVICE static void Run(ThreadIo& io) {
    CpAsync(GetSharedMemory() + 16 * GetThread(), io.words + 4, GetThread() % 5 != 0);
    CpAsyncCommit();
    CpAsyncWait<0>();
    SyncBlock();
    uint32_t out[4];
    LdMatrixX4(GetSharedMemory() + io.words[0] % kThreadCount * 16, out);
    io.Write(out[0], out[1], out[2], out[3]);
  }
};

// The float operands are small integers or subnormals, so that every sum is exact in any order.
enum class MmaKind { kS8S8, kS8U8, kS4S4, kF16, kSubnormalA, kSubnormalB, kBf16 };

template <MmaKind Kind>
struct MmaProbe {
  QUAROT_DEVICE static uint32_t MakeOperand(uint32_t word, bool is_a) {
    if (Kind < MmaKind::kF16) return word;
    if (Kind == (is_a ? MmaKind::kSubnormalA : MmaKind::kSubnormalB)) return word & 0x83ff83ff;
    const float low = static_cast<float>(word % 32) - 16,
                high = static_cast<float>(word >> 27) - 16;
    return Kind == MmaKind::kBf16 ? PackBfloats(low, high) : PackHalves(low, high);
  }

  QUAROT_DEVICE static void Run(ThreadIo& io) {
    uint32_t a[4];
    for (int i = 0; i < 4; ++i) a[i] = MakeOperand(io.words[i], true);
    const uint32_t b0 = MakeOperand(io.words[4], false), b1 = MakeOperand(io.words[5], false);
    if constexpr (Kind < MmaKind::kF16) {
      int32_t c[4] = {1, 2, 3, GetLane()};
      if constexpr (Kind == MmaKind::kS8S8) MmaS8S8(c, a, b0, b1);
      if constexpr (Kind == MmaKind::kS8U8) MmaS8U8(c, a, b0, b1);
      if constexpr (Kind == MmaKind::kS4S4) MmaS4S4(c, a, b0, b1);
      io.Write(c[0], c[1], c[2], c[3]);
    } else {
      const float unit = Kind == MmaKind::kF16 || Kind == MmaKind::kBf16 ? 1 : 0x1p-24F;
      float c[4] = {unit, 2 * unit, 3 * unit, 4 * unit};
      Kind == MmaKind::kBf16 ? MmaBf16(c, a, b0, b1) : MmaF16(c, a, b0, b1);
      io.Write(c[0], c[1], c[2], c[3]);
    }
  }
};

// Thread 0 of each CTA calls issue(shared address, barrier), and all wait for `byte_count` bytes.
// Each CTA also arrives at the next one's barrier.
template <typename Issue>
QUAROT_DEVICE void LoadShared(int byte_count, Issue issue) {
  const uint32_t shared = GetSharedAddress(GetSharedMemory()), barrier = shared + kMbarrierOffset;
  const bool is_cluster = gridDim.x > 1;
  if (GetThread() == 0) {
    MbarrierInit(barrier, 2);
    FenceMbarrierInit();
  }
  is_cluster ? SyncCluster() : SyncBlock();
  if (GetThread() == 0) {
    MbarrierArriveExpectTx(barrier, byte_count);
    issue(shared, barrier);
    is_cluster ? MbarrierArriveRemote(barrier, static_cast<int>((blockIdx.x + 1) % gridDim.x))
               : MbarrierArrive(barrier);
  }
  MbarrierWait(barrier, 0);
  is_cluster ? SyncCluster() : SyncBlock();
}

enum class CopyKind { kBulk, kSwizzle, kZeroFill, kMulticast };

template <CopyKind Kind>
struct CopyProbe {
  QUAROT_DEVICE static void Run([[maybe_unused]] ThreadIo& io) {
#ifdef QUAROT_HAS_WGMMA
    const Params& p = io.params;
    const auto cta = static_cast<int>(blockIdx.x);
    const int byte_count = static_cast<int>(gridDim.x) * kBoxBytes;
    LoadShared(byte_count, [&](uint32_t shared, uint32_t barrier) {
      if (Kind == CopyKind::kBulk) {
        PrefetchBulkToL2(p.input + 12, kBoxBytes);
        CpAsyncBulk(shared, p.input + 12, kBoxBytes, barrier, CreateL2Policy(true));
      } else if (Kind == CopyKind::kSwizzle) {
        PrefetchTensorMap(p.map);
        TmaLoad(shared, p.map, 3, 48, barrier);
      } else if (Kind == CopyKind::kZeroFill) {
        TmaLoad(shared, p.cropped_map, 16, 128, barrier);
      } else {
        TmaLoadMulticast(shared + cta * kBoxBytes, p.map, 40 * cta, 128, barrier, 3);
      }
    });
    for (int offset = 4 * GetThread(); offset < byte_count; offset += 4 * kThreadCount)
      io.Write(At<uint32_t>(GetSharedMemory() + offset));
#endif
  }
};

QUAROT_DEVICE uint64_t MakeDescriptor(uint32_t address) {
  return (address >> 4 & 0x3fff) | 1ULL << 16 | 64ULL << 32 | 1ULL << 62;
}

struct DescriptorProbe {
  QUAROT_DEVICE static void Run(ThreadIo& io) {
    const auto words = BitCast<uint2>(MakeDescriptor(0x32c20));
    io.Write(words.x, words.y);
  }
};

// C[64, N] += A[64, 128] B[128, N], as four groups of which two are in flight.
template <int N>
struct WgmmaProbe {
  QUAROT_DEVICE static void Run([[maybe_unused]] ThreadIo& io) {
#ifdef QUAROT_HAS_WGMMA
    constexpr int kBoxCount = CeilDiv(N, kBoxRowCount);
    LoadShared(kBoxCount * kBoxBytes, [&](uint32_t shared, uint32_t barrier) {
      for (int box = 0; box < kBoxCount; ++box)
        TmaLoad(shared + box * kBoxBytes, io.params.map, box * kBoxRowCount, 128, barrier);
    });
    const uint64_t descriptor = MakeDescriptor(GetSharedAddress(GetSharedMemory()));
    uint32_t a[4][4];
    int32_t c[N / 8][4];
    QUAROT_UNROLL
    for (int i = 0; i < 16; ++i) FenceOperand(a[i / 4][i % 4] = io.words[i]);
    QUAROT_UNROLL
    for (int i = 0; i < N / 2; ++i) FenceOperand(c[i / 4][i % 4] = i);
    QUAROT_UNROLL
    for (int step = 0; step < 4; ++step) {
      WgmmaFence();
      Wgmma(c, a[step], descriptor + 2 * step);
      WgmmaCommit();
      WgmmaWait<1>();
    }
    WgmmaWait<0>();
    QUAROT_UNROLL
    for (int i = 0; i < N / 2; ++i) {
      FenceOperand(c[i / 4][i % 4]);
      io.Write(c[i / 4][i % 4]);
    }
#endif
  }
};

template <typename Probe>
__global__ void __launch_bounds__(kThreadCount) ProbeKernel(const __grid_constant__ Params params) {
  StartKernel();
  const int thread = static_cast<int>(blockIdx.x) * kThreadCount + GetThread();
  ThreadIo io = {params, params.input + thread * kInputRowWords, params.output + thread};
  Probe::Run(io);
}

void CheckCuda(cudaError_t error, const std::string& operation) {
  if (error == cudaSuccess) return;
  std::fprintf(stderr, "%s: %s\n", operation.c_str(), cudaGetErrorString(error));
  std::exit(1);
}

// Its allocations last until the process exits.
class ProbeRunner {
 public:
  ProbeRunner() {
    cudaDeviceProp properties;
    CheckCuda(cudaGetDeviceProperties(&properties, 0), "cudaGetDeviceProperties");
    gpu_ = {.capability = 10 * properties.major + properties.minor,
            .sm_count = properties.multiProcessorCount,
            .max_shared_bytes = static_cast<int>(properties.sharedMemPerBlockOptin)};
    CheckCuda(cudaStreamCreateWithFlags(&gpu_.stream, cudaStreamNonBlocking), "cudaStreamCreate");
    uint32_t* input = nullptr;
    CheckCuda(cudaMallocHost(reinterpret_cast<void**>(&host_words_), kBufferBytes),
              "cudaMallocHost");
    CheckCuda(cudaMalloc(&input, kBufferBytes), "cudaMalloc");
    CheckCuda(cudaMalloc(&params_.output, kBufferBytes), "cudaMalloc");
    CheckCuda(cudaMalloc(&params_.scratch, kBufferBytes), "cudaMalloc");
    CheckCuda(cudaMemsetAsync(params_.scratch, 0, kBufferBytes, gpu_.stream), "cudaMemsetAsync");
    std::generate_n(host_words_, kBufferBytes / 4, std::mt19937());
    CopyBuffer(input, host_words_, cudaMemcpyHostToDevice, "the input");
    params_.input = input;
    if (!has_wgmma()) return;
    CheckCuda(EncodeTensorMap(input, kInputRowCount, 256, 256, kBoxRowCount, params_.map), "map");
    CheckCuda(EncodeTensorMap(input, 27, 208, 256, kBoxRowCount, params_.cropped_map), "map");
  }

  bool has_wgmma() const { return gpu_.capability == 90; }

  // Prints a line "name: words", without trailing zeros.
  template <typename Probe>
  void Run(const std::string& name, int cta_count = 1, int cluster_size = 1) {
    CheckCuda(cudaMemsetAsync(params_.output, 0, kBufferBytes, gpu_.stream), name);
    const LaunchConfig config = {dim3(cta_count), kThreadCount, kMbarrierOffset + 8, cluster_size};
    CheckCuda(LaunchKernel(gpu_, ProbeKernel<Probe>, config, params_), name);
    CopyBuffer(host_words_, params_.output, cudaMemcpyDeviceToHost, name);
    int word_count = kBufferBytes / 4;
    while (word_count > 0 && host_words_[word_count - 1] == 0) --word_count;
    std::printf("%s:", name.c_str());
    for (int i = 0; i < word_count; ++i) std::printf(" %08x", host_words_[i]);
    std::printf("\n");
  }

  template <int... N>
  void RunWgmmas() {
    (Run<WgmmaProbe<N>>("wgmma n" + std::to_string(N)), ...);
  }

 private:
  void CopyBuffer(void* to, const void* from, cudaMemcpyKind kind, const std::string& name) const {
    CheckCuda(cudaMemcpyAsync(to, from, kBufferBytes, kind, gpu_.stream), name);
    CheckCuda(cudaStreamSynchronize(gpu_.stream), name);
  }

  Gpu gpu_;
  Params params_ = {};
  uint32_t* host_words_ = nullptr;
};

void RunProbes() {
  ProbeRunner runner;
  runner.Run<WarpProbe>("shuffle and vote");
  runner.Run<ByteProbe>("byte operations");
  runner.Run<ConversionProbe>("conversions");
  runner.Run<ApproximationProbe>("approximations");
  runner.Run<GlobalFlagProbe>("global flags", 2);
  runner.Run<LdMatrixProbe>("cp.async and ldmatrix");
  runner.Run<MmaProbe<MmaKind::kS8S8>>("mma s8 s8");
  runner.Run<MmaProbe<MmaKind::kS8U8>>("mma s8 u8");
  runner.Run<MmaProbe<MmaKind::kS4S4>>("mma s4 s4");
  runner.Run<MmaProbe<MmaKind::kF16>>("mma f16");
  runner.Run<MmaProbe<MmaKind::kSubnormalA>>("mma f16, subnormal A");
  runner.Run<MmaProbe<MmaKind::kSubnormalB>>("mma f16, subnormal B");
  runner.Run<MmaProbe<MmaKind::kBf16>>("mma bf16");
  if (!runner.has_wgmma()) return;
  runner.Run<CopyProbe<CopyKind::kBulk>>("bulk copy");
  runner.Run<CopyProbe<CopyKind::kSwizzle>>("tma swizzle");
  runner.Run<CopyProbe<CopyKind::kZeroFill>>("tma zero fill");
  runner.Run<CopyProbe<CopyKind::kMulticast>>("tma multicast", 2, 2);
  runner.Run<DescriptorProbe>("wgmma descriptor");
  runner.RunWgmmas<8, 16, 32, 48, 64, 96, 128, 160, 192, 256>();
}

}  // namespace
}  // namespace quarot::cuda

int main() { quarot::cuda::RunProbes(); }
