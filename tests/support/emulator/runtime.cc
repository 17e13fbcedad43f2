// The CUDA runtime's devices and memory.

#include "tests/support/emulator/runtime.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <map>
#include <mutex>
#include <string>

namespace quarot::emulator {
namespace {

constexpr size_t kPage = 4096;

// QUAROT_EMULATED_GPUS is "COUNT,CAPABILITY,GIB". QUAROT_EMULATED_GPU_0 and so on change one GPU:
// "sm_89", "4GiB", "mig" or "busy". QUAROT_EMULATED_DRIVER is the driver's CUDA version, or 0.
struct Model {
  explicit Model(int device = 0) {
    if (const char* text = std::getenv("QUAROT_EMULATED_GPUS"))
      std::sscanf(text, "%d,%d,%lf", &count, &capability, &gib);
    if (const char* text = std::getenv("QUAROT_EMULATED_DRIVER")) driver_version = std::atoi(text);
    if (const char* text = std::getenv(("QUAROT_EMULATED_GPU_" + std::to_string(device)).c_str())) {
      std::sscanf(text, "sm_%d", &capability);
      std::sscanf(text, "%lfGiB", &gib);
      is_mig = std::strcmp(text, "mig") == 0;
      is_busy = std::strcmp(text, "busy") == 0;
    }
  }
  size_t total_bytes() const { return static_cast<size_t>(gib * 0x1p30); }

  int count = 2;
  int capability = 90;
  double gib = 8;
  int driver_version = 13000;
  bool is_mig = false;
  bool is_busy = false;
};

// It ends within 256 bytes of a page that is never open.
struct Allocation {
  int device;
  size_t bytes;
  std::byte* pages;
  size_t open_bytes;
};

std::mutex mutex;  // for the two maps
std::map<const std::byte*, Allocation> allocations;
std::map<const std::byte*, size_t> pinned;
thread_local int current_device = 0;

size_t FreeBytes() {
  const std::lock_guard lock(mutex);
  size_t free = Model(current_device).total_bytes();
  for (const auto& [start, allocation] : allocations) {
    if (allocation.device == current_device) free -= allocation.bytes;
  }
  return free;
}

void RequirePinned(const void* start, size_t bytes) {
  const std::lock_guard lock(mutex);
  const auto* first = static_cast<const std::byte*>(start);
  auto found = pinned.upper_bound(first);
  Require(found != pinned.begin(), "a copy's host memory is not pinned");
  --found;
  Require(first + bytes <= found->first + found->second, "a copy's host memory is not pinned");
}

}  // namespace

int CurrentDevice() { return current_device; }

void Protect(int device, int protection) {
  const std::lock_guard lock(mutex);
  for (const auto& [start, allocation] : allocations) {
    if (allocation.device == device) mprotect(allocation.pages, allocation.open_bytes, protection);
  }
}

void RequireDeviceMemory(const void* start, size_t bytes) {
  const std::lock_guard lock(mutex);
  const auto* first = static_cast<const std::byte*>(start);
  auto found = allocations.upper_bound(first);
  Require(found != allocations.begin(), "a range is outside the GPU's memory");
  --found;
  Require(
      found->second.device == current_device && first + bytes <= found->first + found->second.bytes,
      "a range is outside the GPU's memory");
}

}  // namespace quarot::emulator

namespace e = quarot::emulator;

// NOLINTBEGIN(readability-identifier-naming)
const char* cudaGetErrorString(cudaError_t error) {
  if (error == cudaErrorDevicesUnavailable)
    return "CUDA-capable device(s) is/are busy or unavailable";
  return error == cudaErrorNoDevice ? "no CUDA-capable device is detected" : "an emulated error";
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = e::Model().driver_version;
  return cudaSuccess;
}

cudaError_t cudaDeviceCanAccessPeer(int* can_access, int device, int peer) {
  *can_access = e::Model(device).is_mig || e::Model(peer).is_mig ? 0 : 1;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  if (e::Model().driver_version / 1000 < CUDART_VERSION / 1000) return cudaErrorInsufficientDriver;
  *count = e::Model().count;
  return *count > 0 ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaSetDevice(int device) {
  if (device >= e::Model().count) return cudaErrorInvalidDevice;
  if (e::Model(device).is_busy) return cudaErrorDevicesUnavailable;
  e::current_device = device;
  return cudaSuccess;
}

cudaError_t cudaDeviceReset() { return cudaSuccess; }

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  const e::Model model(device);
  const int capability = model.capability;
  std::snprintf(properties->name, sizeof properties->name, "emulated sm_%d%s", capability,
                model.is_mig ? " MIG 1g.10gb" : "");
  properties->uuid = {{static_cast<char>(0xf0 + device)}};
  properties->totalGlobalMem = model.total_bytes();
  properties->major = capability / 10;
  properties->minor = capability % 10;
  properties->multiProcessorCount = 6;
  properties->sharedMemPerBlockOptin = (capability == 90   ? 227
                                        : capability == 80 ? 163
                                                           : 99) *
                                       size_t{1024};
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *free = e::FreeBytes();
  *total = e::Model(e::current_device).total_bytes();
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  if (bytes > e::FreeBytes()) return cudaErrorMemoryAllocation;
  const size_t open = (bytes + e::kPage - 1) / e::kPage * e::kPage;
  auto* pages = static_cast<std::byte*>(mmap(nullptr, open + e::kPage, PROT_NONE,
                                             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  std::byte* start = pages + (open - bytes) / 256 * 256;
  const std::lock_guard lock(e::mutex);
  e::allocations[start] = {e::current_device, bytes, pages, open};
  *memory = start;
  return cudaSuccess;
}

cudaError_t cudaFree(void* memory) {
  const std::lock_guard lock(e::mutex);
  const auto node = e::allocations.extract(static_cast<std::byte*>(memory));
  munmap(node.mapped().pages, node.mapped().open_bytes + e::kPage);
  return cudaSuccess;
}

cudaError_t cudaMallocHost(void** memory, size_t bytes) {
  const std::lock_guard lock(e::mutex);
  *memory = std::malloc(bytes);
  e::pinned[static_cast<std::byte*>(*memory)] = bytes;
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* memory) {
  const std::lock_guard lock(e::mutex);
  e::pinned.erase(static_cast<std::byte*>(memory));
  std::free(memory);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  cudaStreamIsCapturing(stream, &capture);
  e::Require(capture == cudaStreamCaptureStatusNone || kind == cudaMemcpyDeviceToDevice,
             "a transfer was captured in a graph");
  (kind == cudaMemcpyDeviceToHost ? e::RequirePinned : e::RequireDeviceMemory)(to, bytes);
  (kind == cudaMemcpyHostToDevice ? e::RequirePinned : e::RequireDeviceMemory)(from, bytes);
  e::Enqueue(stream, [=] { std::memcpy(to, from, bytes); });
  return cudaSuccess;
}

// Pages that hold the value already are left alone, so that a large cache costs nothing.
cudaError_t cudaMemsetAsync(void* memory, int value, size_t bytes, cudaStream_t stream) {
  e::RequireDeviceMemory(memory, bytes);
  e::Enqueue(stream, [=] {
    const std::vector<char> page(e::kPage, static_cast<char>(value));
    for (size_t at = 0; at < bytes; at += e::kPage) {
      char* start = static_cast<char*>(memory) + at;
      const size_t size = std::min(e::kPage, bytes - at);
      if (std::memcmp(start, page.data(), size) != 0) std::memset(start, value, size);
    }
  });
  return cudaSuccess;
}
// NOLINTEND(readability-identifier-naming)
