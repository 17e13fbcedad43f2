#include "server/cli/doctor_gpu.h"

#ifdef QUAROT_CUDA

#include <sys/mman.h>
#include <unistd.h>

#include <future>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_join.h"
#include "engine/base/json.h"
#include "engine/base/log.h"
#include "engine/comm/all_reduce_benchmark.h"
#include "engine/comm/nccl.h"
#include "engine/runtime/device_arena.h"
#include "engine/runtime/gemm_selection.h"
#include "engine/runtime/self_check.h"
#include "engine/tuning/kernel_benchmarks.h"
#include "engine/tuning/kernel_selection.h"

namespace quarot {
namespace {

using enum Report::Style;

// Runs selection afresh: on the model's shapes, and on a small uneven one for each weight format.
absl::StatusOr<std::string> CheckGemmKernels(const DoctorOptions& options, DoctorResults& results) {
  std::vector<cuda::GemmShape> shapes = ListGemmShapes(options.shape, options.scheme, 1);
  for (const int bits : kWeightWidths) {
    shapes.push_back({.bits = bits, .row_count = 144, .k = 544});
    if (bits <= kWidestGroupedBits)
      shapes.push_back({.bits = bits, .grouped = true, .row_count = 144, .k = 544});
  }
  ASSIGN_OR_RETURN(const int max_token_count, GetMaxTunedTokenCount());
  ASSIGN_OR_RETURN(std::string selection, SelectGemmKernels("", shapes, max_token_count));
  const Json rejected = Json::parse(selection).at("rejected");
  results.checks.push_back(
      {.name = absl::StrFormat("GEMM tilings on %d shapes, against the simple GEMM", shapes.size()),
       .metric = "rejected kernels",
       .error = static_cast<double>(rejected.size())});
  for (const auto& [name, reason] : rejected.items())
    results.checks.push_back({.name = name, .metric = reason, .error = 1});
  return selection;
}

// The model's operations, and attention for each cache that has its own kernels.
void CheckOperations(Device& device, const DoctorOptions& options, DoctorResults& results) {
  results.checks.append_range(RunKernelChecks(device, options.shape, options.scheme, 8));
  for (const auto& [key_bits, value_bits] : {std::pair{4, 4}, {8, 4}, {6, 6}, {8, 8}, {16, 16}}) {
    for (const int head_dim : {64, 128}) {
      results.checks.push_back(CheckAttention(
          device, {.kv_heads = 1, .group = 3, .head_dim = head_dim, .score_scale = 0.1F},
          {.key_bits = key_bits, .value_bits = value_bits, .head_dim = head_dim}, true, 140, 18));
    }
  }
}

absl::Status ReportSpeeds(CudaDevice& device, const DoctorOptions& options, Report& report) {
  ASSIGN_OR_RETURN(const double bandwidth, MeasureCopyBandwidth(device, options.min_seconds));
  const absl::StatusOr<double> int8_rate = MeasureCublasInt8Rate(device, options.min_seconds);
  if (!int8_rate.ok())
    spdlog::warn("The int8 limit is not measured: {}", std::string(int8_rate.status().message()));
  report.facts.push_back({"copy_tb_per_s", bandwidth / 1e12});
  report.facts.push_back({"cublas_int8_top_per_s",
                          int8_rate.ok() ? Report::Value(*int8_rate / 1e12) : Report::Value(),
                          kTenths});
  ASSIGN_OR_RETURN(const std::vector<KernelTiming> timings,
                   TimeKernels(device, options.shape, options.scheme, options.token_counts,
                               options.context_length, options.min_seconds));
  Report::Table& table = report.tables.emplace_back("speeds");
  for (const KernelTiming& timing : timings) {
    const double limit_seconds = std::max(timing.byte_count / bandwidth,
                                          timing.operation_count / int8_rate.value_or(HUGE_VAL));
    table.rows.push_back({{"tokens", int64_t{timing.token_count}},
                          {"operation", timing.operation},
                          {"microseconds", timing.seconds * 1e6, kTenths},
                          {"tb_per_s", timing.byte_count / timing.seconds / 1e12},
                          {"top_per_s", timing.operation_count / timing.seconds / 1e12, kTenths},
                          {"share_of_limit", limit_seconds / timing.seconds, kPercent},
                          {"kernel", timing.kernel}});
  }
  return absl::OkStatus();
}

absl::StatusOr<Report::Table> TimeAllReduceOnRank(int rank, int rank_count, int shared_memory,
                                                  const DoctorOptions& options) {
  ASSIGN_OR_RETURN(std::unique_ptr<Collective> host,
                   JoinSharedMemory(shared_memory, rank, rank_count));
  const std::unique_ptr<CudaDevice> device = MakeCudaDevice(rank);
  if (!device->failure().empty()) host->Abort();
  RETURN_IF_ERROR(StatusOf(*device));
  ASSIGN_OR_RETURN(const std::unique_ptr<Collective> collective,
                   JoinNccl(*device, std::move(host)));
  const AllReduceConfig config = {.hidden_size = options.shape.hidden,
                                  .activation_bits = options.scheme.activation_bits};
  RETURN_IF_ERROR(CheckAllReduce(*device, *collective, config));
  Report::Table table{"all_reduce"};
  for (const int token_count : options.token_counts) {
    ASSIGN_OR_RETURN(const AllReduceTiming timing,
                     TimeAllReduce(*device, *collective, config, token_count));
    table.rows.push_back({{"gpus", int64_t{rank_count}},
                          {"tokens", int64_t{token_count}},
                          {"one_round_microseconds",
                           Report::Optional(timing.single_round_seconds.transform(
                               [](double seconds) { return seconds * 1e6; })),
                           kTenths},
                          {"two_round_microseconds", timing.two_round_seconds * 1e6, kTenths}});
  }
  return table;
}

// With a thread for each of the first GPUs that are usable and alike.
absl::Status ReportAllReduce(const DoctorOptions& options, DoctorResults& results) {
  const std::vector<GpuInfo>& gpus = GetGpus().gpus;
  const auto is_unlike = [&](const GpuInfo& gpu) {
    return !gpu.error.empty() || gpu.is_mig || gpu.name != gpus[0].name;
  };
  const auto rank_count = static_cast<int>(std::ranges::find_if(gpus, is_unlike) - gpus.begin());
  if (rank_count < 2) return absl::OkStatus();
  const int shared_memory = memfd_create("quarot-doctor", MFD_CLOEXEC);
  if (shared_memory < 0)
    return absl::ErrnoToStatus(errno, "cannot create the ranks' shared memory");
  const absl::Cleanup close_shared_memory = [&] { close(shared_memory); };
  std::vector<std::future<absl::StatusOr<Report::Table>>> ranks(rank_count);
  for (int rank = 0; rank < rank_count; ++rank)
    ranks[rank] = std::async(std::launch::async, TimeAllReduceOnRank, rank, rank_count,
                             shared_memory, std::cref(options));
  absl::Status status;
  for (int rank = 0; rank < rank_count; ++rank) {
    absl::StatusOr<Report::Table> table = ranks[rank].get();
    if (status.ok() || absl::IsAborted(status)) status = table.ok() ? status : table.status();
    if (table.ok() && rank == 0) results.report.tables.push_back(*std::move(table));
  }
  results.checks.push_back({.name = absl::StrFormat("all-reduce on %d GPUs", rank_count),
                            .metric = status.ok() ? "errors" : std::string(status.message()),
                            .error = status.ok() ? 0.0 : 1.0});
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<bool> ReportGpus(DoctorResults& results) {
  const auto& [driver, gpus] = GetGpus();
  Report& report = results.report;
  const absl::StatusOr<std::string> nccl = GetNcclVersion();
  report.facts.push_back({"cuda_runtime", FormatCudaVersion(driver.runtime_version)});
  report.facts.push_back(
      {"cuda_driver", gpus.empty() ? driver.error : FormatCudaVersion(driver.driver_version)});
  report.facts.push_back({"nccl", nccl.value_or(std::string(nccl.status().message()))});
  if (driver.is_driver_unusable)
    return Invalid("the NVIDIA driver cannot be used: %s", driver.error);
  if (gpus.empty()) return false;
  Report::Table& table = report.tables.emplace_back("gpus");
  for (const GpuInfo& gpu : gpus) {
    table.rows.push_back({{"index", int64_t{gpu.index}},
                          {"name", gpu.name},
                          {"architecture", absl::StrFormat("sm_%d", gpu.compute_capability)},
                          {"sms", int64_t{gpu.sm_count}},
                          {"memory", gpu.total_bytes, kSize},
                          {"free", gpu.free_bytes, kSize},
                          {"mig", gpu.is_mig},
                          {"peers", absl::StrJoin(gpu.peer_indices, " ")},
                          {"error", gpu.error}});
  }
  if (!gpus[0].error.empty()) return Invalid("cuda:0 cannot be used: %s", gpus[0].error);
  return true;
}

absl::Status DiagnoseGpus(const DoctorOptions& options, DoctorResults& results) {
  ASSIGN_OR_RETURN(const std::string selection, CheckGemmKernels(options, results));
  {
    const std::unique_ptr<CudaDevice> device = MakeCudaDevice(0);
    RETURN_IF_ERROR(StatusOf(*device));
    RETURN_IF_ERROR(ApplyGemmSelection(selection, device->gemm_table()));
    spdlog::info("Checking each operation against the reference");
    CheckOperations(*device, options, results);
    RETURN_IF_ERROR(StatusOf(*device));
    spdlog::info("Timing the kernels");
    RETURN_IF_ERROR(ReportSpeeds(*device, options, results.report));
  }
  return ReportAllReduce(options, results);
}

}  // namespace quarot

#else

absl::StatusOr<bool> quarot::ReportGpus(DoctorResults& results) {
  results.report.facts.push_back({"cuda_runtime", "this quarot was built without CUDA"});
  return false;
}

absl::Status quarot::DiagnoseGpus(const DoctorOptions&, DoctorResults&) { return absl::OkStatus(); }

#endif
