#pragma once

// All that the kernels need beyond plain C++ on every architecture: inline PTX, and the launch. The
// tests' emulator has a host implementation of this header and of ptx_sm90.h, so that the same
// kernel source also runs on a CPU.
//
// In the fragment layouts, a lane is 4 * g + t.

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>

#include "kernels/cuda/gpu.h"

#define QUAROT_DEVICE __device__ __forceinline__

// Which instructions this pass of the compiler may use.
#if defined(__CUDA_ARCH_FEAT_SM90_ALL) || !defined(__CUDA_ARCH__)
#define QUAROT_HAS_WGMMA 1
#endif
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ < 900
#define QUAROT_HAS_INT4_MMA 1
#endif

namespace quarot::cuda {

// From sm_90 on, a kernel may start before earlier kernels have finished (programmatic dependent
// launch). So some thread of each CTA calls GridDependencySync, and none writes global memory, or
// reads what a kernel writes, ahead of that. An empty grid launches nothing.
template <typename... Parameters, typename... Arguments>
cudaError_t LaunchKernel(const Gpu& gpu, void (*kernel)(Parameters...), const LaunchConfig& config,
                         const Arguments&... arguments) {
  if (config.grid.x == 0 || config.grid.y == 0) return cudaSuccess;
  if (config.shared_bytes > gpu.max_shared_bytes) return cudaErrorLaunchOutOfResources;
  if (config.shared_bytes > 48 * 1024) {
    const cudaError_t error = cudaFuncSetAttribute(
        kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, gpu.max_shared_bytes);
    if (error != cudaSuccess) return error;
  }
  // Kernels share an SM only if they agree on its shared-memory carve-out.
  cudaLaunchAttribute attributes[3] = {{.id = cudaLaunchAttributeProgrammaticStreamSerialization},
                                       {.id = cudaLaunchAttributePreferredSharedMemoryCarveout},
                                       {.id = cudaLaunchAttributeClusterDimension}};
  attributes[0].val.programmaticStreamSerializationAllowed = 1;
  attributes[1].val.sharedMemCarveout = cudaSharedmemCarveoutMaxShared;
  attributes[2].val.clusterDim = {static_cast<unsigned>(config.cluster_size), 1, 1};
  const unsigned attribute_count = gpu.capability < 90 ? 0 : config.cluster_size > 1 ? 3 : 2;
  const cudaLaunchConfig_t launch = {.gridDim = config.grid,
                                     .blockDim = dim3(config.thread_count),
                                     .dynamicSmemBytes = static_cast<size_t>(config.shared_bytes),
                                     .stream = gpu.stream,
                                     .attrs = attributes,
                                     .numAttrs = attribute_count};
  return cudaLaunchKernelEx(&launch, kernel, arguments...);
}

// Waits until all earlier kernels of the stream have finished.
QUAROT_DEVICE void GridDependencySync() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Lets the next kernel start, once every CTA of this one has called it or exited.
QUAROT_DEVICE void LaunchDependents() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// The CTA's dynamic shared memory, aligned to 1,024 bytes. Kernels have no other.
QUAROT_DEVICE std::byte* GetSharedMemory() {
  extern __shared__ __align__(1024) std::byte shared_memory[];
  return shared_memory;
}

QUAROT_DEVICE uint32_t GetSharedAddress(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

QUAROT_DEVICE void SyncBlock() { __syncthreads(); }

// The whole warp takes part in these four.
QUAROT_DEVICE void SyncWarp() { __syncwarp(); }
QUAROT_DEVICE bool VoteAny(bool predicate) { return __any_sync(~0U, predicate) != 0; }
QUAROT_DEVICE uint32_t ShuffleWord(uint32_t word, int source_lane) {
  return __shfl_sync(~0U, word, source_lane);
}
QUAROT_DEVICE uint32_t ShuffleWordXor(uint32_t word, int lane_mask) {
  return __shfl_xor_sync(~0U, word, lane_mask);
}

// Communication between the CTAs of one kernel, through global memory.
QUAROT_DEVICE void StoreRelease(int* flag, int value) {
  asm volatile("st.release.gpu.global.s32 [%0], %1;" ::"l"(flag), "r"(value) : "memory");
}

// For a whole warp, in which each lane has its own flag, or null. The loop is uniform, since after
// a divergent one the compiler would add a slow copy of every shuffle.
QUAROT_DEVICE void WaitUntilNonzero(const int* flag) {
  int value = 1;
  do {
    if (flag != nullptr)
      asm volatile("ld.acquire.gpu.global.s32 %0, [%1];" : "=r"(value) : "l"(flag) : "memory");
  } while (VoteAny(value == 0));
}

// Returns the previous value. It has acquire and release semantics.
QUAROT_DEVICE int AtomicIncrement(int* counter) {
  int previous;
  asm volatile("atom.acq_rel.gpu.global.add.s32 %0, [%1], 1;"
               : "=r"(previous)
               : "l"(counter)
               : "memory");
  return previous;
}

// A 16-byte load that bypasses the L1 cache.
QUAROT_DEVICE uint4 LoadFromL2(const void* global) {
  return __ldcg(static_cast<const uint4*>(global));
}

QUAROT_DEVICE void PrefetchToL2(const void* global) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(global));
}

// Approximate, with subnormal results flushed to zero.
QUAROT_DEVICE float Exp2(float x) {
  float y;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}
QUAROT_DEVICE float Reciprocal(float x) {
  float y;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

// {sin(pi x), cos(pi x)}.
QUAROT_DEVICE float2 SinCosPi(float x) {
  float2 result;
  sincospif(x, &result.x, &result.y);
  return result;
}

// To nearest, ties to even.
QUAROT_DEVICE int RoundToInt(float x) { return __float2int_rn(x); }

QUAROT_DEVICE int CountBits(uint32_t word) { return __popc(word); }

// Byte i of the result is the byte of {low, high} that nibble i of `selector` names, from 0 to 7.
QUAROT_DEVICE uint32_t PermuteBytes(uint32_t low, uint32_t high, uint32_t selector) {
  return __byte_perm(low, high, selector);
}

// `sum` plus the four signed bytes of `word`.
QUAROT_DEVICE int AddSignedBytes(uint32_t word, int sum) {
  return __dp4a(static_cast<int>(word), 0x01010101, sum);
}

// fp16 value `index` of a pair; 0 is the low one.
QUAROT_DEVICE float UnpackHalf(uint32_t pair, int index) {
  float y;
  asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(static_cast<uint16_t>(pair >> 16 * index)));
  return y;
}

// These round to nearest. PackHalves saturates at 65,504.
QUAROT_DEVICE uint32_t PackHalves(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.satfinite.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}
QUAROT_DEVICE uint32_t PackBfloats(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}
QUAROT_DEVICE uint32_t MultiplyHalves(uint32_t a, uint32_t b) {
  uint32_t pair;
  asm("mul.rn.f16x2 %0, %1, %2;" : "=r"(pair) : "r"(a), "r"(b));
  return pair;
}

// Starts to copy 16 aligned bytes, or to write zeros if not `valid`.
QUAROT_DEVICE void CpAsync(void* shared, const void* global, bool valid = true) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(GetSharedAddress(shared)),
               "l"(global), "r"(valid ? 16 : 0)
               : "memory");
}

QUAROT_DEVICE void CpAsyncCommit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits for this thread's groups of copies, all but the last PendingCount.
template <int PendingCount>
QUAROT_DEVICE void CpAsyncWait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(PendingCount) : "memory");
}

// Lanes 8i to 8i + 7 name the 16-byte rows of matrix i. out[i] is word t of its row g.
QUAROT_DEVICE void LdMatrixX4(const void* shared_row, uint32_t (&out)[4]) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
               : "r"(GetSharedAddress(shared_row))
               : "memory");
}

// C[16, 8] += A[16, K] B[K, 8], where K is 8 words of nibbles, bytes or 16-bit floats.
//   a[i]  row g + 8 * (i % 2), word t + 4 * (i / 2)
//   b     column g, words t and t + 4
//   c[i]  row g + 8 * (i / 2), column 2 * t + i % 2
#define QUAROT_MMA(name, Sum, constraint, shape, types)                                   \
  QUAROT_DEVICE void name(Sum(&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) { \
    asm("mma.sync.aligned." shape ".row.col." types                                       \
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                \
        : constraint(c[0]), constraint(c[1]), constraint(c[2]), constraint(c[3])          \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));                  \
  }
QUAROT_MMA(MmaS8S8, int32_t, "+r", "m16n8k32", "s32.s8.s8.s32")
QUAROT_MMA(MmaS8U8, int32_t, "+r", "m16n8k32", "s32.s8.u8.s32")
QUAROT_MMA(MmaS4S4, int32_t, "+r", "m16n8k64", "s32.s4.s4.s32")
QUAROT_MMA(MmaF16, float, "+f", "m16n8k16", "f32.f16.f16.f32")
QUAROT_MMA(MmaBf16, float, "+f", "m16n8k16", "f32.bf16.bf16.f32")
#undef QUAROT_MMA

}  // namespace quarot::cuda
