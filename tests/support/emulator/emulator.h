#pragma once

// Runs CUDA kernels' own source on the CPU, with a fiber for each thread. It is stricter than a GPU
// where that is cheap: shared memory starts poisoned, CTAs and warps run in a random order and each
// until it blocks, an asynchronous copy poisons its destination and completes only when waited for,
// streams run only when the host waits, and the host faults if it accesses device memory. A
// violation aborts with a message.
//
// It cannot show speed or memory-ordering faults.
//
// QUAROT_EMULATED_GPUS is "COUNT,CAPABILITY,GIB", and "2,90,8" by default.
// QUAROT_EMULATED_FAULTS is a list such as "wrong:16,hang:64" of faults to inject into each wgmma
// of that N. `wrong` adds 1 to one sum of each warp, `fault` makes every later synchronization of
// the process return cudaErrorLaunchFailure, `crash` kills the process, and `hang` never returns.

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <functional>

#include "kernels/cuda/gpu.h"

namespace quarot::emulator {

// Prints the message, with the running CUDA thread's indices if there is one, and aborts.
[[noreturn, gnu::format(printf, 1, 2)]] void Fail(const char* format, ...);

inline void Require(bool condition, const char* message) {
  if (!condition) Fail("%s", message);
}

// Queues work on a stream, or adds it to the graph that is being captured there.
void Enqueue(cudaStream_t stream, std::function<void()> work);

// Makes every later synchronization return `error`, as a GPU does after a kernel has faulted.
void SetStickyError(cudaError_t error);

// Aborts unless the bytes lie in one allocation of the current device.
void RequireDeviceMemory(const void* start, size_t bytes);

// Calls `kernel` once for each thread of the grid, and returns when all have exited.
void RunGrid(const cuda::Gpu& gpu, const cuda::LaunchConfig& config,
             const std::function<void()>& kernel);

// The part of a CUDA thread's state that kernels read inline.
struct ThreadContext {
  uint3 thread_index, block_index;
  dim3 block_size, grid_size;
  std::byte* shared_memory;
};

// Null outside a kernel.
[[gnu::tls_model("initial-exec")]] extern constinit thread_local ThreadContext* current_thread;

// The shared-state-space address of ThreadContext::shared_memory. A GPU reserves the first KiB.
inline constexpr uint32_t kSharedBaseAddress = 1024;

}  // namespace quarot::emulator
