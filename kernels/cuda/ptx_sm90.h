#pragma once

// The inline PTX of sm_90a: mbarriers, the tensor memory accelerator (TMA), clusters and wgmma.
// Shared memory is addressed as GetSharedAddress gives it.

#include <cuda.h>

#include "kernels/cuda/ptx.h"

namespace quarot::cuda {

using TensorMap = CUtensorMap;

// Describes the bytes [row_count, column_count] at `data`, for TMA loads of `box_row_count` rows by
// 128 columns under the 128-byte swizzle. What lies outside reads as zero.
inline cudaError_t EncodeTensorMap(const void* data, int row_count, int column_count,
                                   int64_t row_stride, int box_row_count, TensorMap& map) {
  static const auto encode = [] {
    void* function = nullptr;
    cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault);
    return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
  }();
  if (encode == nullptr) return cudaErrorSymbolNotFound;
  const cuuint64_t sizes[] = {cuuint64_t(column_count), cuuint64_t(row_count)};
  const cuuint64_t strides[] = {cuuint64_t(row_stride)};
  const cuuint32_t box[] = {128, cuuint32_t(box_row_count)}, element_strides[] = {1, 1};
  const CUresult result =
      encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT8, 2, const_cast<void*>(data), sizes, strides, box,
             element_strides, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
             CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return result == CUDA_SUCCESS ? cudaSuccess : cudaErrorInvalidValue;
}

// A phase of the barrier ends after `count` arrivals, once all expected bytes have been copied.
QUAROT_DEVICE void MbarrierInit(uint32_t barrier, int count) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(count) : "memory");
}

// With a later SyncBlock or SyncCluster, shows this thread's new barriers to TMA and the cluster.
QUAROT_DEVICE void FenceMbarrierInit() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

QUAROT_DEVICE void MbarrierArrive(uint32_t barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

// Arrives at the barrier of the same address in CTA `cta_rank` of the cluster.
QUAROT_DEVICE void MbarrierArriveRemote(uint32_t barrier, int cta_rank) {
  asm volatile(
      "{ .reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1; "
      "mbarrier.arrive.shared::cluster.b64 _, [remote]; }" ::"r"(barrier),
      "r"(cta_rank)
      : "memory");
}

QUAROT_DEVICE void MbarrierArriveExpectTx(uint32_t barrier, int byte_count) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier),
               "r"(byte_count)
               : "memory");
}

// Waits until the phase of this parity has ended. A new barrier is in a phase of parity 0.
QUAROT_DEVICE void MbarrierWait(uint32_t barrier, int parity) {
  asm volatile(
      "{ .reg .pred p; retry: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; "
      "@!p bra retry; }" ::"r"(barrier),
      "r"(parity)
      : "memory");
}

// Every thread of every CTA of the cluster takes part.
QUAROT_DEVICE void SyncCluster() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// The L2 policy for CpAsyncBulk.
QUAROT_DEVICE uint64_t CreateL2Policy(bool evict_first) {
  uint64_t policy;
  if (evict_first) {
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  } else {
    asm("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(policy));
  }
  return policy;
}

// The addresses and `byte_count` are multiples of 16. `barrier` counts the bytes that are copied.
QUAROT_DEVICE void CpAsyncBulk(uint32_t shared, const void* global, int byte_count,
                               uint32_t barrier, uint64_t policy) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
      "[%0], [%1], %2, [%3], %4;" ::"r"(shared),
      "l"(global), "r"(byte_count), "r"(barrier), "l"(policy)
      : "memory");
}

QUAROT_DEVICE void PrefetchBulkToL2(const void* global, int byte_count) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(global), "r"(byte_count));
}

// `map` is a __grid_constant__ parameter in these three.
QUAROT_DEVICE void PrefetchTensorMap(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// Loads the box at (row, column).
QUAROT_DEVICE void TmaLoad(uint32_t shared, const TensorMap& map, int row, int column,
                           uint32_t barrier) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%2, %3}], [%4];" ::"r"(shared),
      "l"(&map), "r"(column), "r"(row), "r"(barrier)
      : "memory");
}

// The same into each CTA of `cta_mask`, at the same addresses of its memory and barrier.
QUAROT_DEVICE void TmaLoadMulticast(uint32_t shared, const TensorMap& map, int row, int column,
                                    uint32_t barrier, uint16_t cta_mask) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(shared),
      "l"(&map), "r"(column), "r"(row), "r"(barrier), "h"(cta_mask)
      : "memory");
}

// The rest is for a whole warpgroup.
template <int RegisterCount>
QUAROT_DEVICE void WarpgroupRegDealloc() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(RegisterCount));
}
template <int RegisterCount>
QUAROT_DEVICE void WarpgroupRegAlloc() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(RegisterCount));
}

// Keeps the compiler from moving a register's other uses across this point.
template <typename T>
QUAROT_DEVICE void FenceOperand(T& word) {
  asm volatile("" : "+r"(word)::"memory");
}

QUAROT_DEVICE void WgmmaFence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
QUAROT_DEVICE void WgmmaCommit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits for the committed groups, all but the last PendingCount.
template <int PendingCount>
QUAROT_DEVICE void WgmmaWait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PendingCount) : "memory");
}

// Wgmma starts C[64, N] += A[64, 32] B[32, N], on signed bytes. Each warp has 16 rows, laid out as
// for mma, and c[j] has the columns from 8 * j. `b` is a shared-memory descriptor. The instruction
// names each register, so there is an overload for each N.
#define QUAROT_TILE(j) "+r"(c[j][0]), "+r"(c[j][1]), "+r"(c[j][2]), "+r"(c[j][3])
#define QUAROT_FOUR_TILES(j) \
  QUAROT_TILE(j), QUAROT_TILE(j + 1), QUAROT_TILE(j + 2), QUAROT_TILE(j + 3)
#define QUAROT_SUMS_8 QUAROT_TILE(0)
#define QUAROT_SUMS_16 QUAROT_SUMS_8, QUAROT_TILE(1)
#define QUAROT_SUMS_32 QUAROT_SUMS_16, QUAROT_TILE(2), QUAROT_TILE(3)
#define QUAROT_SUMS_48 QUAROT_SUMS_32, QUAROT_TILE(4), QUAROT_TILE(5)
#define QUAROT_SUMS_64 QUAROT_SUMS_48, QUAROT_TILE(6), QUAROT_TILE(7)
#define QUAROT_SUMS_96 QUAROT_SUMS_64, QUAROT_FOUR_TILES(8)
#define QUAROT_SUMS_128 QUAROT_SUMS_96, QUAROT_FOUR_TILES(12)
#define QUAROT_SUMS_160 QUAROT_SUMS_128, QUAROT_FOUR_TILES(16)
#define QUAROT_SUMS_192 QUAROT_SUMS_160, QUAROT_FOUR_TILES(20)
#define QUAROT_SUMS_256 QUAROT_SUMS_192, QUAROT_FOUR_TILES(24), QUAROT_FOUR_TILES(28)
#define QUAROT_REGISTERS_8 "%0, %1, %2, %3"
#define QUAROT_REGISTERS_16 QUAROT_REGISTERS_8 ", %4, %5, %6, %7"
#define QUAROT_REGISTERS_32 QUAROT_REGISTERS_16 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define QUAROT_REGISTERS_48 QUAROT_REGISTERS_32 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define QUAROT_REGISTERS_64 QUAROT_REGISTERS_48 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define QUAROT_REGISTERS_96 \
  QUAROT_REGISTERS_64       \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define QUAROT_REGISTERS_128 \
  QUAROT_REGISTERS_96        \
  ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define QUAROT_REGISTERS_160 \
  QUAROT_REGISTERS_128       \
  ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79"
#define QUAROT_REGISTERS_192 \
  QUAROT_REGISTERS_160       \
  ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define QUAROT_REGISTERS_256                                                                   \
  QUAROT_REGISTERS_192                                                                         \
  ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, "   \
  "%111, %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, " \
  "%126, %127"
#define QUAROT_WGMMA(n, operands)                                                            \
  QUAROT_DEVICE void Wgmma(int32_t (&c)[n / 8][4], const uint32_t (&a)[4], uint64_t b) {     \
    asm volatile("{ .reg .pred p; setp.eq.b32 p, 0, 0; wgmma.mma_async.sync.aligned.m64n" #n \
                 "k32.s32.s8.s8 {" QUAROT_REGISTERS_##n "}, " operands ", p; }"              \
                 : QUAROT_SUMS_##n                                                           \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));                      \
  }
QUAROT_WGMMA(8, "{%4, %5, %6, %7}, %8")
QUAROT_WGMMA(16, "{%8, %9, %10, %11}, %12")
QUAROT_WGMMA(32, "{%16, %17, %18, %19}, %20")
QUAROT_WGMMA(48, "{%24, %25, %26, %27}, %28")
QUAROT_WGMMA(64, "{%32, %33, %34, %35}, %36")
QUAROT_WGMMA(96, "{%48, %49, %50, %51}, %52")
QUAROT_WGMMA(128, "{%64, %65, %66, %67}, %68")
QUAROT_WGMMA(160, "{%80, %81, %82, %83}, %84")
QUAROT_WGMMA(192, "{%96, %97, %98, %99}, %100")
QUAROT_WGMMA(256, "{%128, %129, %130, %131}, %132")

}  // namespace quarot::cuda
