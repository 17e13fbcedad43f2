#pragma once

// The state of a running grid, and the two ways in which its threads block.

#include <deque>
#include <optional>
#include <random>
#include <span>
#include <vector>

#include "tests/support/emulator/emulator.h"
#include "tests/support/emulator/host_ptx/kernels/cuda/ptx_sm90.h"

namespace quarot::emulator {

inline constexpr int kLaneCount = 32;
inline constexpr int kWarpgroupWarpCount = 4;

// What an asynchronous copy's destination holds while the copy is in flight: NaN as any float.
inline constexpr int kPoisonByte = 0xff;

struct Cta;
struct Warp;

struct CpAsyncCopy {
  std::byte* destination;
  const void* source;  // null for zeros
  int group;
};

struct Thread : ThreadContext {
  Cta* cta;
  Warp* warp;
  int lane;
  void* fiber;

  // Set by WaitWhileEqual.
  const uint32_t* wait_address;
  uint32_t wait_value;
  const char* wait_instruction;

  int cp_async_group_count;
  std::vector<CpAsyncCopy> cp_async_copies;

  bool wgmma_fenced;
  uint32_t wgmma_count;
  int wgmma_group_count;
};

// The registers of a warp-level instruction, by lane.
struct WarpOperands {
  uint32_t a[kLaneCount][4];
  uint32_t b[kLaneCount][2];
  const std::byte* address[kLaneCount];
  void* destination[kLaneCount];
};

struct WarpInstruction {
  const char* name;
  void (*execute)(Warp& warp);  // may be null
};

struct PendingWgmma {
  int n;
  uint64_t descriptor;
  int group;
  uint32_t a[kLaneCount][4];
  int32_t* sums[kLaneCount];
};

struct Warp {
  Thread* lanes;
  uint32_t ready_mask;    // lanes that can run
  uint32_t waiting_mask;  // lanes in WaitWhileEqual
  uint32_t arrived_mask;  // lanes in ExecuteWarpInstruction
  const WarpInstruction* instruction;
  WarpOperands operands;

  int register_count;                        // of each thread
  uint32_t wgmma_count;                      // issued by any lane
  std::vector<PendingWgmma> pending_wgmmas;  // the last ones of those
};

// A cp.async.bulk in flight. A tensor copy has `map`, and the others have `source`.
struct BulkCopy {
  uint32_t destination;
  int byte_count;
  const void* source = nullptr;
  std::optional<cuda::TensorMap> map;
  int row = 0, column = 0;
};

struct Mbarrier {
  const Thread* unfenced_initializer;  // null after that thread's FenceMbarrierInit
  int expected_count;
  int pending_count;
  int tx_count = 0;
  int parity = 0;
  uint32_t version = 0;  // changes when a waiting thread may be able to continue
  std::vector<BulkCopy> copies;
};

// bar.sync or barrier.cluster.
struct Barrier {
  int expected_count = 0;
  int arrived_count = 0;
  uint32_t generation = 0;
};

struct Cluster;

struct Cta {
  // The host pointer to `byte_count` bytes at a shared address. Aborts, naming `operand`, if they
  // are out of range or misaligned.
  std::byte* ResolveAddress(uint32_t address, int byte_count, int alignment,
                            const char* operand) const {
    const int64_t offset = int64_t{address} - kSharedBaseAddress;
    if (offset < 0 || offset + byte_count > std::ssize(shared_memory)) {
      Fail("%s: %d bytes at offset %ld are outside the %zu bytes of shared memory", operand,
           byte_count, offset, shared_memory.size());
    }
    if (address % alignment != 0)
      Fail("%s: shared-memory offset %ld is not aligned to %d", operand, offset, alignment);
    return &shared_memory[offset];
  }

  Cluster* cluster;
  int capability;
  const char* faults;  // QUAROT_EMULATED_FAULTS, or null
  std::span<std::byte> shared_memory;
  std::span<Warp> warps;
  Barrier barrier;  // It expects the threads that have not exited.
  bool grid_dependency_synced;
  uint32_t free_register_count;  // released by setmaxnreg, for each lane of one warp
  std::deque<Mbarrier> mbarriers;
};

struct Cluster {
  std::vector<Cta*> ctas;
  Barrier barrier;
};

inline Thread& GetCurrentThread() { return *static_cast<Thread*>(current_thread); }

std::minstd_rand& GetRandomEngine();

// Runs other threads for as long as `word` equals `value`. `instruction` is for a deadlock report.
void WaitWhileEqual(const uint32_t& word, uint32_t value, const char* instruction);

// Blocks until all lanes have reached `instruction`, which the last of them executes for the warp.
void ExecuteWarpInstruction(const WarpInstruction& instruction);

void ArriveAndWait(Barrier& barrier, const char* instruction);

}  // namespace quarot::emulator
