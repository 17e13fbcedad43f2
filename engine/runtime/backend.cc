#include "engine/runtime/backend.h"

#include <algorithm>
#include <vector>

#include "absl/strings/numbers.h"
#include "engine/base/host.h"
#include "engine/base/log.h"
#include "engine/comm/all_reduce_benchmark.h"
#include "engine/comm/exchange.h"
#include "engine/comm/gloo.h"
#include "engine/comm/nccl.h"
#include "engine/runtime/device_arena.h"
#include "engine/runtime/gemm_selection.h"
#include "kernels/cpu/cpu_device.h"

namespace quarot {
namespace {

// Each half of a step reads all the weights, and on a GPU it must still fill the multiprocessors.
constexpr int kCpuOverlapRows = 128;

// Ranks that cut or route a step differently would exchange different rows, so rank 0's value of
// the environment variable `name` counts for all.
absl::StatusOr<int> AgreeOnTokenCount(Collective& host, const char* name, int default_count) {
  int token_count = default_count;
  const std::string text = Environment(name);
  if (!text.empty() && (!absl::SimpleAtoi(text, &token_count) || token_count < 0)) {
    return Invalid("%s is '%s'; give a number of tokens, or 0 for never", name, text);
  }
  ASSIGN_OR_RETURN(const std::vector<int> token_counts, AllGatherValue(host, token_count));
  return token_counts[0];
}

#ifdef QUAROT_CUDA
constexpr int kGpuOverlapRows = 1024;

absl::StatusOr<NcclOptions> MakeNcclOptions(const RunnerOptions& options, bool shares_gpus) {
  NcclOptions nccl{.shares_gpus = shares_gpus};
  if (options.nodes > 1) {
    ASSIGN_OR_RETURN(nccl.interface_name, FindGlooInterface(*options.rendezvous));
  }
  if (const std::string text = Environment("QUAROT_NCCL_TIMEOUT"); !text.empty()) {
    double seconds = 0;
    if (!absl::SimpleAtod(text, &seconds) || !(seconds > 0)) {
      return Invalid("QUAROT_NCCL_TIMEOUT is '%s'; give a positive number of seconds", text);
    }
    nccl.start_timeout = std::chrono::duration<double>(seconds);
  }
  return nccl;
}

absl::StatusOr<Backend> OpenGpu(const RunnerOptions& options, std::unique_ptr<Collective> host) {
  const ReplicaOptions& replica = options.replica;
  const int local_ranks = replica.ranks / options.nodes;
  std::unique_ptr<CudaDevice> owned =
      MakeCudaDevice((options.first_gpu + options.rank % local_ranks) % replica.gpus);
  CudaDevice& gpu = *owned;
  RETURN_IF_ERROR(StatusOf(gpu));
  RETURN_IF_ERROR(ApplyGemmSelection(replica.gemm_selection, gpu.gemm_table()));
  Backend backend{.device = std::move(owned),
                  .collective = std::move(host),
                  .ranks_per_gpu = static_cast<int>(CeilDiv(local_ranks, replica.gpus)),
                  .max_graph_count = cuda::kMaxGraphCount};
  if (replica.ranks == 1) return backend;
  ASSIGN_OR_RETURN(
      backend.overlap_rows,
      AgreeOnTokenCount(*backend.collective, "QUAROT_OVERLAP_TOKENS", kGpuOverlapRows));
  ASSIGN_OR_RETURN(const NcclOptions nccl, MakeNcclOptions(options, backend.ranks_per_gpu > 1));
  ASSIGN_OR_RETURN(backend.collective, JoinNccl(gpu, std::move(backend.collective), nccl));
  return backend;
}

absl::Status TuneGpuAllReduce(CudaDevice& gpu, Collective& collective,
                              const AllReduceConfig& config) {
  constexpr int kUnset = -1;
  ASSIGN_OR_RETURN(int token_count,
                   AgreeOnTokenCount(collective.host(), "QUAROT_SINGLE_ROUND_TOKENS", kUnset));
  RETURN_IF_ERROR(CheckAllReduce(gpu, collective, config));
  if (token_count == kUnset) {
    ASSIGN_OR_RETURN(token_count, ChooseMaxSingleRoundTokens([&](int count) {
                       return TimeAllReduce(gpu, collective, config, count);
                     }));
  }
  collective.set_max_single_round_tokens(
      std::min(token_count, RankExchange::kMaxSingleRoundTokens));
  if (collective.rank() > 0) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::string version, GetNcclVersion());
  spdlog::info(
      "NCCL {} with NCCL_SOCKET_IFNAME='{}': the all-reduce takes one round up to {} tokens",
      version, Environment("NCCL_SOCKET_IFNAME"), collective.max_single_round_tokens());
  return absl::OkStatus();
}
#endif

}  // namespace

absl::StatusOr<Backend> Backend::Open(const RunnerOptions& options, ThreadPool& pool) {
  const ReplicaOptions& replica = options.replica;
  ASSIGN_OR_RETURN(std::unique_ptr<Collective> host,
                   options.nodes > 1
                       ? JoinGloo(*options.rendezvous, options.rank, replica.ranks)
                       : JoinSharedMemory(options.shared_memory_fd, options.rank, replica.ranks));
  if (replica.gpus == 0) {
    // Through shared memory the cores themselves copy the bytes, so there is nothing to overlap.
    if (options.nodes == 1) return Backend{MakeCpuDevice(pool), std::move(host)};
    ASSIGN_OR_RETURN(const int overlap_rows,
                     AgreeOnTokenCount(*host, "QUAROT_OVERLAP_TOKENS", kCpuOverlapRows));
    return Backend{MakeCpuDevice(pool), std::move(host), overlap_rows};
  }
#ifdef QUAROT_CUDA
  return OpenGpu(options, std::move(host));
#else
  return Invalid("this quarot was built without CUDA");
#endif
}

absl::Status Backend::TuneAllReduce([[maybe_unused]] int hidden_size,
                                    [[maybe_unused]] int wire_bits,
                                    [[maybe_unused]] int activation_bits) const {
#ifdef QUAROT_CUDA
  if (auto* gpu = dynamic_cast<CudaDevice*>(device.get());
      gpu != nullptr && collective->ranks() > 1) {
    return TuneGpuAllReduce(*gpu, *collective, {hidden_size, wire_bits, activation_bits});
  }
#endif
  return absl::OkStatus();
}

absl::StatusOr<int64_t> Backend::QueryFreeBytes() const {
#ifdef QUAROT_CUDA
  if (auto* gpu = dynamic_cast<CudaDevice*>(device.get())) {
    size_t free_bytes = 0, total_bytes = 0;
    gpu->Reached(gpu->Mark(), true);  // also makes it the thread's current GPU
    gpu->Check(cudaMemGetInfo(&free_bytes, &total_bytes), "querying the free memory");
    RETURN_IF_ERROR(StatusOf(*gpu));
    return static_cast<int64_t>(free_bytes) / ranks_per_gpu;
  }
#endif
  return Invalid("%s is not a GPU", device->name());
}

}  // namespace quarot
