#pragma once

// The host implementation of kernels/cuda/ptx_sm90.h, which documents each function.

#include "tests/support/emulator/host_ptx/kernels/cuda/ptx.h"

namespace quarot::emulator {

void SetRegisterCount(int register_count);
void IssueWgmma(int n, int32_t* sums, const uint32_t (&a)[4], uint64_t descriptor);
void WaitForWgmmaGroups(int pending_count);

// The 128-byte swizzle permutes the 16-byte chunks of each 128-byte row by the row's index.
constexpr uint32_t SwizzleAddress(uint32_t address) { return address ^ (address >> 3 & 0x70); }

}  // namespace quarot::emulator

namespace quarot::cuda {

struct TensorMap {
  const std::byte* data;
  int row_count, column_count;
  int64_t row_stride;
  int box_row_count;
};

cudaError_t EncodeTensorMap(const void* data, int row_count, int column_count, int64_t row_stride,
                            int box_row_count, TensorMap& map);

void MbarrierInit(uint32_t barrier, int count);
void FenceMbarrierInit();
void MbarrierArrive(uint32_t barrier);
void MbarrierArriveRemote(uint32_t barrier, int cta_rank);
void MbarrierArriveExpectTx(uint32_t barrier, int byte_count);
void MbarrierWait(uint32_t barrier, int parity);
void SyncCluster();

inline uint64_t CreateL2Policy(bool /*evict_first*/) { return 0; }
void CpAsyncBulk(uint32_t shared, const void* global, int byte_count, uint32_t barrier,
                 uint64_t policy);
void PrefetchBulkToL2(const void* global, int byte_count);
inline void PrefetchTensorMap(const TensorMap& /*map*/) {}
void TmaLoad(uint32_t shared, const TensorMap& map, int row, int column, uint32_t barrier);
void TmaLoadMulticast(uint32_t shared, const TensorMap& map, int row, int column, uint32_t barrier,
                      uint16_t cta_mask);

template <int RegisterCount>
void WarpgroupRegDealloc() {
  emulator::SetRegisterCount(RegisterCount);
}
template <int RegisterCount>
void WarpgroupRegAlloc() {
  emulator::SetRegisterCount(RegisterCount);
}

template <typename T>
void FenceOperand(T& /*word*/) {}

void WgmmaFence();
void WgmmaCommit();
template <int PendingCount>
void WgmmaWait() {
  emulator::WaitForWgmmaGroups(PendingCount);
}

template <int TileCount>
void Wgmma(int32_t (&c)[TileCount][4], const uint32_t (&a)[4], uint64_t b) {
  emulator::IssueWgmma(8 * TileCount, c[0], a, b);
}

}  // namespace quarot::cuda
