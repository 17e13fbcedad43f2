// The host implementations of mbarriers and bulk copies. A copy poisons its destination when it is
// issued, and completes only when a thread waits for a phase that lacks nothing but bytes.

#include <algorithm>
#include <cstring>
#include <utility>

#include "tests/support/emulator/scheduler.h"

namespace quarot::emulator {
namespace {

constexpr int kBoxColumnCount = 128;
constexpr int kSwizzlePeriodBytes = 1024;
constexpr int kMaxMbarrierCount = (1 << 20) - 1;  // of arrivals, and of bytes

// An mbarrier's 8 bytes of shared memory hold this plus its index in Cta::mbarriers.
constexpr uint64_t kMbarrierTag = 0x6d62617200000000;

Cta& GetCurrentCta() { return *GetCurrentThread().cta; }

Cta& GetClusterCta(int cta_rank, const char* instruction) {
  const std::vector<Cta*>& ctas = GetCurrentCta().cluster->ctas;
  if (cta_rank < 0 || cta_rank >= std::ssize(ctas))
    Fail("%s: CTA rank %d is outside a cluster of %zu", instruction, cta_rank, ctas.size());
  if (ctas[cta_rank]->barrier.expected_count == 0)
    Fail("%s: the CTA of rank %d has exited", instruction, cta_rank);
  return *ctas[cta_rank];
}

uint64_t& GetMbarrierWord(const Cta& cta, uint32_t address) {
  return *reinterpret_cast<uint64_t*>(cta.ResolveAddress(address, 8, 8, "mbarrier"));
}

Mbarrier& GetMbarrier(Cta& cta, uint32_t address) {
  const uint64_t index = GetMbarrierWord(cta, address) - kMbarrierTag;
  if (index >= cta.mbarriers.size())
    Fail("the mbarrier at offset %u is uninitialized or overwritten", address - kSharedBaseAddress);
  return cta.mbarriers[index];
}

// For a use by TMA or by another CTA.
Mbarrier& GetFencedMbarrier(Cta& cta, uint32_t address, const char* instruction) {
  Mbarrier& mbarrier = GetMbarrier(cta, address);
  if (mbarrier.unfenced_initializer != nullptr)
    Fail("%s: the mbarrier's initializing thread has not called FenceMbarrierInit", instruction);
  return mbarrier;
}

void UpdatePhase(Mbarrier& mbarrier) {
  if (mbarrier.pending_count > 0) return;
  ++mbarrier.version;
  if (mbarrier.tx_count != 0) return;
  mbarrier.parity ^= 1;
  mbarrier.pending_count = mbarrier.expected_count;
}

void Arrive(Mbarrier& mbarrier) {
  if (--mbarrier.pending_count < 0)
    Fail("a phase of an mbarrier of count %d got an extra arrival", mbarrier.expected_count);
  UpdatePhase(mbarrier);
}

void IssueCopy(Cta& cta, const BulkCopy& copy, uint32_t barrier, const char* instruction) {
  const int alignment = copy.map ? kSwizzlePeriodBytes : 16;
  std::memset(cta.ResolveAddress(copy.destination, copy.byte_count, alignment, instruction),
              kPoisonByte, copy.byte_count);
  Mbarrier& mbarrier = GetFencedMbarrier(cta, barrier, instruction);
  mbarrier.copies.push_back(copy);
  if (mbarrier.pending_count == 0) ++mbarrier.version;
}

void CopyBox(const BulkCopy& copy, std::byte* destination) {
  const cuda::TensorMap& map = *copy.map;
  std::memset(destination, 0, copy.byte_count);
  const int end_row = std::min(copy.row + map.box_row_count, map.row_count);
  const int end_column = std::min(copy.column + kBoxColumnCount, map.column_count);
  for (int row = std::max(copy.row, 0); row < end_row; ++row) {
    for (int column = std::max(copy.column, 0); column < end_column; column += 16) {
      const int offset = (row - copy.row) * kBoxColumnCount + column - copy.column;
      std::memcpy(destination + SwizzleAddress(offset), map.data + row * map.row_stride + column,
                  std::min(16, end_column - column));
    }
  }
}

void CompleteRandomCopy(const Cta& cta, Mbarrier& mbarrier) {
  std::swap(mbarrier.copies[GetRandomEngine()() % mbarrier.copies.size()], mbarrier.copies.back());
  const BulkCopy& copy = mbarrier.copies.back();
  std::byte* destination = &cta.shared_memory[copy.destination - kSharedBaseAddress];
  if (copy.map) {
    CopyBox(copy, destination);
  } else {
    std::memcpy(destination, copy.source, copy.byte_count);
  }
  mbarrier.tx_count -= copy.byte_count;
  mbarrier.copies.pop_back();
  UpdatePhase(mbarrier);
}

BulkCopy MakeTensorCopy(uint32_t shared, const cuda::TensorMap& map, int row, int column) {
  if (column % 16 != 0) Fail("TMA: column %d is not a multiple of 16", column);
  return {.destination = shared,
          .byte_count = map.box_row_count * kBoxColumnCount,
          .map = map,
          .row = row,
          .column = column};
}

void CheckBulkSource(const void* global, int byte_count, const char* instruction) {
  if (reinterpret_cast<uintptr_t>(global) % 16 != 0 || byte_count % 16 != 0 || byte_count <= 0)
    Fail("%s: %d bytes at %p are not whole aligned 16-byte chunks", instruction, byte_count,
         global);
  RequireDeviceMemory(global, byte_count);
}

}  // namespace
}  // namespace quarot::emulator

namespace quarot::cuda {

using emulator::GetCurrentCta;
using emulator::Mbarrier;

// It rejects what cuTensorMapEncodeTiled rejects.
cudaError_t EncodeTensorMap(const void* data, int row_count, int column_count, int64_t row_stride,
                            int box_row_count, TensorMap& map) {
  if (reinterpret_cast<uintptr_t>(data) % 16 != 0 || row_count < 1 || column_count < 1 ||
      row_stride % 16 != 0 || row_stride < column_count || box_row_count < 1 || box_row_count > 256)
    return cudaErrorInvalidValue;
  emulator::RequireDeviceMemory(data, (row_count - 1) * row_stride + column_count);
  map = {static_cast<const std::byte*>(data), row_count, column_count, row_stride, box_row_count};
  return cudaSuccess;
}

void MbarrierInit(uint32_t barrier, int count) {
  if (count < 1 || count > emulator::kMaxMbarrierCount)
    emulator::Fail("MbarrierInit: count %d is out of range", count);
  emulator::Cta& cta = GetCurrentCta();
  emulator::GetMbarrierWord(cta, barrier) = emulator::kMbarrierTag + cta.mbarriers.size();
  cta.mbarriers.push_back({.unfenced_initializer = &emulator::GetCurrentThread(),
                           .expected_count = count,
                           .pending_count = count});
}

void FenceMbarrierInit() {
  for (Mbarrier& mbarrier : GetCurrentCta().mbarriers) {
    if (mbarrier.unfenced_initializer == &emulator::GetCurrentThread())
      mbarrier.unfenced_initializer = nullptr;
  }
}

void MbarrierArrive(uint32_t barrier) {
  emulator::Arrive(emulator::GetMbarrier(GetCurrentCta(), barrier));
}

void MbarrierArriveRemote(uint32_t barrier, int cta_rank) {
  emulator::Cta& cta = emulator::GetClusterCta(cta_rank, __func__);
  emulator::Arrive(emulator::GetFencedMbarrier(cta, barrier, __func__));
}

void MbarrierArriveExpectTx(uint32_t barrier, int byte_count) {
  Mbarrier& mbarrier = emulator::GetMbarrier(GetCurrentCta(), barrier);
  mbarrier.tx_count += byte_count;
  if (byte_count < 0 || mbarrier.tx_count > emulator::kMaxMbarrierCount)
    emulator::Fail("MbarrierArriveExpectTx: byte_count %d is out of range", byte_count);
  emulator::Arrive(mbarrier);
}

void MbarrierWait(uint32_t barrier, int parity) {
  if (parity != 0 && parity != 1) emulator::Fail("MbarrierWait: parity %d is not 0 or 1", parity);
  Mbarrier& mbarrier = emulator::GetMbarrier(GetCurrentCta(), barrier);
  while (mbarrier.parity == parity) {
    if (mbarrier.pending_count == 0 && !mbarrier.copies.empty()) {
      emulator::CompleteRandomCopy(GetCurrentCta(), mbarrier);
    } else {
      emulator::WaitWhileEqual(mbarrier.version, mbarrier.version, __func__);
    }
  }
}

void CpAsyncBulk(uint32_t shared, const void* global, int byte_count, uint32_t barrier,
                 uint64_t /*policy*/) {
  emulator::CheckBulkSource(global, byte_count, __func__);
  emulator::IssueCopy(GetCurrentCta(), {shared, byte_count, global}, barrier, __func__);
}

void PrefetchBulkToL2(const void* global, int byte_count) {
  emulator::CheckBulkSource(global, byte_count, __func__);
}

void TmaLoad(uint32_t shared, const TensorMap& map, int row, int column, uint32_t barrier) {
  emulator::IssueCopy(GetCurrentCta(), emulator::MakeTensorCopy(shared, map, row, column), barrier,
                      __func__);
}

void TmaLoadMulticast(uint32_t shared, const TensorMap& map, int row, int column, uint32_t barrier,
                      uint16_t cta_mask) {
  const emulator::BulkCopy copy = emulator::MakeTensorCopy(shared, map, row, column);
  for (int rank = 0; rank < 16; ++rank) {
    if ((cta_mask >> rank & 1) != 0)
      emulator::IssueCopy(emulator::GetClusterCta(rank, __func__), copy, barrier, __func__);
  }
}

}  // namespace quarot::cuda
