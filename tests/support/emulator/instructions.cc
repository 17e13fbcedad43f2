// The host implementations of barriers, shuffles, cp.async, ldmatrix and setmaxnreg.

#include <algorithm>
#include <cstring>

#include "tests/support/emulator/scheduler.h"

namespace quarot::emulator {
namespace {

constexpr WarpInstruction kSyncWarp = {"SyncWarp", nullptr};

// A shuffle or vote has its operands in a[lane], and its result in b[lane][0].
constexpr WarpInstruction kShuffle = {"ShuffleWord", [](Warp& warp) {
                                        auto& [a, b, address, destination] = warp.operands;
                                        for (int lane = 0; lane < kLaneCount; ++lane)
                                          b[lane][0] = a[a[lane][1] % kLaneCount][0];
                                      }};

constexpr WarpInstruction kVoteAny = {
    "VoteAny", [](Warp& warp) {
      const bool any =
          std::ranges::any_of(warp.operands.a, [](const auto& a) { return a[0] != 0; });
      for (auto& b : warp.operands.b) b[0] = any ? 1 : 0;
    }};

constexpr WarpInstruction kLdMatrix = {
    "LdMatrixX4", [](Warp& warp) {
      for (int lane = 0; lane < kLaneCount; ++lane) {
        auto* out = static_cast<uint32_t*>(warp.operands.destination[lane]);
        for (int i = 0; i < 4; ++i)
          std::memcpy(&out[i], warp.operands.address[8 * i + lane / 4] + lane % 4 * 4, 4);
      }
    }};

uint32_t ExchangeWords(const WarpInstruction& instruction, uint32_t word, uint32_t source_lane) {
  const Thread& thread = GetCurrentThread();
  WarpOperands& operands = thread.warp->operands;
  operands.a[thread.lane][0] = word;
  operands.a[thread.lane][1] = source_lane;
  ExecuteWarpInstruction(instruction);
  return operands.b[thread.lane][0];
}

void RequireGridDependencySync(const char* instruction) {
  if (!GetCurrentThread().cta->grid_dependency_synced)
    Fail("%s was called before the CTA's GridDependencySync", instruction);
}

}  // namespace

void WaitForCpAsyncGroups(int pending_count) {
  Thread& thread = GetCurrentThread();
  std::erase_if(thread.cp_async_copies, [&](const CpAsyncCopy& copy) {
    if (copy.group >= thread.cp_async_group_count - pending_count) return false;
    static constexpr std::byte kZeros[16] = {};
    std::memcpy(copy.destination, copy.source != nullptr ? copy.source : kZeros, 16);
    return true;
  });
}

// An increase blocks until other warps of the CTA have released enough registers.
void SetRegisterCount(int register_count) {
  const Thread& thread = GetCurrentThread();
  if (register_count < 24 || register_count > 256 || register_count % 8 != 0)
    Fail("setmaxnreg: %d is not a multiple of 8 from 24 to 256", register_count);
  Require(thread.cta->warps.size() % kWarpgroupWarpCount == 0,
          "setmaxnreg: the CTA has an incomplete warpgroup");
  if (thread.lane == 0) {
    const int increase = register_count - thread.warp->register_count;
    uint32_t& free_count = thread.cta->free_register_count;
    while (static_cast<int>(free_count) < increase)
      WaitWhileEqual(free_count, free_count, "WarpgroupRegAlloc");
    free_count -= increase;
    thread.warp->register_count = register_count;
  }
  static constexpr WarpInstruction kSetMaxNReg = {"setmaxnreg", nullptr};
  ExecuteWarpInstruction(kSetMaxNReg);
}

}  // namespace quarot::emulator

namespace quarot::cuda {

using emulator::GetCurrentThread;

void GridDependencySync() { GetCurrentThread().cta->grid_dependency_synced = true; }

void SyncBlock() { emulator::ArriveAndWait(GetCurrentThread().cta->barrier, "SyncBlock"); }
void SyncCluster() {
  emulator::ArriveAndWait(GetCurrentThread().cta->cluster->barrier, "SyncCluster");
}
void SyncWarp() { emulator::ExecuteWarpInstruction(emulator::kSyncWarp); }

bool VoteAny(bool predicate) {
  return emulator::ExchangeWords(emulator::kVoteAny, predicate ? 1 : 0, 0) != 0;
}
uint32_t ShuffleWord(uint32_t word, int source_lane) {
  return emulator::ExchangeWords(emulator::kShuffle, word, source_lane);
}

void StoreRelease(int* flag, int value) {
  emulator::RequireGridDependencySync("StoreRelease");
  *flag = value;
}
void WaitUntilNonzero(const int* flag) {
  emulator::RequireGridDependencySync("WaitUntilNonzero");
  if (flag != nullptr)
    emulator::WaitWhileEqual(*reinterpret_cast<const uint32_t*>(flag), 0, "WaitUntilNonzero");
  SyncWarp();
}
int AtomicIncrement(int* counter) {
  emulator::RequireGridDependencySync("AtomicIncrement");
  return (*counter)++;
}

void CpAsync(void* shared, const void* global, bool valid) {
  emulator::Thread& thread = GetCurrentThread();
  emulator::Require(reinterpret_cast<uintptr_t>(global) % 16 == 0,
                    "CpAsync: the global address is not aligned to 16");
  std::byte* destination = thread.cta->ResolveAddress(GetSharedAddress(shared), 16, 16, "CpAsync");
  std::memset(destination, emulator::kPoisonByte, 16);
  thread.cp_async_copies.push_back(
      {destination, valid ? global : nullptr, thread.cp_async_group_count});
}

void CpAsyncCommit() { ++GetCurrentThread().cp_async_group_count; }

void LdMatrixX4(const void* shared_row, uint32_t (&out)[4]) {
  const emulator::Thread& thread = GetCurrentThread();
  thread.warp->operands.address[thread.lane] =
      thread.cta->ResolveAddress(GetSharedAddress(shared_row), 16, 16, "LdMatrixX4");
  thread.warp->operands.destination[thread.lane] = out;
  emulator::ExecuteWarpInstruction(emulator::kLdMatrix);
}

}  // namespace quarot::cuda
