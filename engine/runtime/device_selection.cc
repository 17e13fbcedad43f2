// The part of hardware.h that chooses between the CPU and the GPUs.

#include <algorithm>
#include <map>
#include <span>
#include <vector>

#include "absl/strings/str_join.h"
#include "engine/base/host.h"
#include "engine/base/log.h"
#include "engine/runtime/hardware.h"
#include "kernels/cpu/kernel_table.h"
#include "kernels/cuda/gpu_query.h"

namespace quarot {
namespace {

#ifdef QUAROT_CUDA
CudaDriverInfo GetDriver() { return QueryCudaDriver(); }

// A query resets its GPU, so each runs only once.
GpuInfo GetGpu(int index) {
  static std::map<int, GpuInfo> gpus;
  if (!gpus.contains(index)) gpus[index] = QueryGpu(index);
  return gpus[index];
}
#else
CudaDriverInfo GetDriver() { return {.error = "this quarot was built without CUDA"}; }
GpuInfo GetGpu(int index) { return {.index = index, .error = GetDriver().error}; }
#endif

// The SM count can change how a sum is split, and so how it rounds.
std::string FormatKind(const GpuInfo& gpu) {
  return absl::StrFormat("%s, %d SMs", gpu.name, gpu.sm_count);
}

std::string FormatGpu(const GpuInfo& gpu) {
  return absl::StrFormat("cuda:%d (%s)", gpu.index, FormatKind(gpu));
}

// Local rank r runs on gpus[r % gpus.size()], and each `group_size` ranks in a row must be alike.
absl::Status CheckGpusAlike(std::span<const GpuInfo> gpus, int local_rank_count, int group_size) {
  for (int rank = 0; rank < local_rank_count; ++rank) {
    const GpuInfo& first = gpus[(rank - rank % group_size) % gpus.size()];
    const GpuInfo& gpu = gpus[rank % gpus.size()];
    if (FormatKind(gpu) == FormatKind(first)) continue;
    return Invalid(
        "%s and %s differ, and the ranks of a replica must round identically; select GPUs of one "
        "model with CUDA_VISIBLE_DEVICES",
        FormatGpu(first), FormatGpu(gpu));
  }
  return absl::OkStatus();
}

}  // namespace

std::string DeviceKind(const ReplicaOptions& replica) {
  if (replica.gpus > 0) return FormatKind(GetGpu(0));
  return absl::StrFormat("cpu (%s)", SupportedKernels().front()->name);
}

absl::StatusOr<Hardware> Hardware::Find(const std::string& device, int ranks, bool share_gpus,
                                        int replicas, int nodes) {
  const Hardware cpu{ranks, 0, UsableMemory(), std::max(replicas, 1)};
  if (device == "cpu" || replicas == 0) return cpu;
  const CudaDriverInfo driver = GetDriver();
  if (driver.gpu_count == 0) {
    if (device != "auto" || driver.is_driver_unusable) {
      return Invalid("--device %s found no usable GPU: %s; use --device cpu", device, driver.error);
    }
    spdlog::info("Device: {}, because {}", DeviceKind({}), driver.error);
    return cpu;
  }

  const int local_rank_count = ranks / nodes * replicas;
  std::vector<GpuInfo> gpus;
  for (int index = 0; index < std::min(local_rank_count, driver.gpu_count); ++index) {
    const GpuInfo& gpu = gpus.emplace_back(GetGpu(index));
    if (!gpu.error.empty()) {
      return Invalid(
          "%s cannot be used: %s; select other GPUs with CUDA_VISIBLE_DEVICES, or use --device cpu",
          FormatGpu(gpu), gpu.error);
    }
    if (gpu.is_mig && ranks > 1 && !share_gpus) {
      return Invalid(
          "%s is a MIG instance, which NCCL does not support; --tensor-parallel-size %d needs "
          "whole GPUs",
          FormatGpu(gpu), ranks);
    }
  }
  const auto gpu_count = static_cast<int>(gpus.size());
  if (gpu_count < local_rank_count && !share_gpus) {
    return Invalid(
        "--tensor-parallel-size %d%s needs %d GPUs, and this host has %d; lower it, or use "
        "--device cpu",
        ranks, replicas > 1 ? absl::StrFormat(" with --data-parallel-size %d", replicas) : "",
        local_rank_count, gpu_count);
  }
  // Replicas that span hosts are all matched with their workers by DeviceKind.
  RETURN_IF_ERROR(CheckGpusAlike(gpus, local_rank_count, nodes > 1 ? local_rank_count : ranks));
  if (device == "auto") {
    const auto append = [](std::string* out, const GpuInfo& gpu) { *out += FormatGpu(gpu); };
    spdlog::info("Device: {}, because --device auto found {} GPU(s)",
                 absl::StrJoin(gpus, ", ", append), driver.gpu_count);
  }
  const int64_t free_bytes = std::ranges::min(gpus, {}, &GpuInfo::free_bytes).free_bytes;
  return Hardware{ranks, gpu_count, free_bytes / CeilDiv(local_rank_count, gpu_count)};
}

}  // namespace quarot
