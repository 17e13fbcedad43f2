#include "engine/tuning/gemm_tuner.h"

#ifdef QUAROT_CUDA

#include <iostream>

#include "engine/base/json.h"
#include "engine/base/log.h"
#include "engine/runtime/gemm_selection.h"
#include "engine/tuning/gemm_benchmark.h"

namespace quarot {
namespace {

// Each stands for the token counts down to the one before it.
constexpr int kTokenCounts[] = {8,   16,  32,  64,  96,   128,  160, 192,
                                256, 384, 512, 768, 1024, 1536, 2048};
constexpr double kSecondsPerCandidate = 2e-3;

// A tiling whose estimated cost is this many times the lowest is not tried.
constexpr double kMaxCostRatio = 1.5;

void Print(const Json& message) { std::cout << message.dump() << std::endl; }

absl::StatusOr<cuda::GemmChoice> FindFastest(CudaDevice& device, GemmBenchmark& benchmark,
                                             const cuda::GemmShape& shape, int token_count) {
  using enum cuda::GemmSchedule;
  const std::vector<const cuda::GemmKernel*> candidates = device.gemm_table().ListCandidates(shape);
  if (candidates.empty())
    return Invalid("every GEMM kernel for %d-bit weights failed its check", shape.bits);
  const auto estimate_cost = [&](const cuda::GemmKernel* kernel) {
    return static_cast<double>(cuda::EstimateGemmCost(*kernel, shape, token_count));
  };
  const double max_cost =
      kMaxCostRatio * estimate_cost(std::ranges::min(candidates, {}, estimate_cost));
  cuda::GemmChoice fastest;
  double min_seconds = HUGE_VAL;
  for (const cuda::GemmKernel* kernel : candidates) {
    if (estimate_cost(kernel) > max_cost) continue;
    Print({{"running", kernel->GetName()}});
    for (const cuda::GemmSchedule schedule : {kDataParallel, kSplitK, kStreamK}) {
      const cuda::GemmChoice choice = {.kernel = kernel, .schedule = schedule};
      const int difference_count =
          benchmark.CountDifferences(choice, token_count - 1);  // with a partial tile
      RETURN_IF_ERROR(StatusOf(device));
      if (difference_count > 0) {
        return absl::InternalError(
            absl::StrFormat("%d output words differ from the simple GEMM's at %d x %d x %d",
                            difference_count, token_count - 1, shape.row_count, shape.k));
      }
      const double seconds = benchmark.Time(choice, token_count, kSecondsPerCandidate);
      RETURN_IF_ERROR(StatusOf(device));
      spdlog::debug("{} x {} x {}: {}, schedule {}: {:.1f} us", token_count, shape.row_count,
                    shape.k, kernel->GetName(), std::to_underlying(schedule), seconds * 1e6);
      if (seconds < min_seconds) fastest = choice, min_seconds = seconds;
    }
  }
  return fastest;
}

absl::Status TuneShapes(const std::string& text) try {
  const Json job = Json::parse(text);
  const int max_token_count = std::max(job.at("max_token_count").get<int>(), kTokenCounts[0]);
  const std::unique_ptr<CudaDevice> device = MakeCudaDevice(0);
  RETURN_IF_ERROR(StatusOf(*device));
  for (const auto& [name, reason] : job.at("rejected").items())
    device->gemm_table().RejectKernel(name);
  for (const Json& encoded_shape : job.at("shapes")) {
    Print({{"running", nullptr}});
    const cuda::GemmShape shape = DecodeGemmShape(encoded_shape);
    GemmBenchmark benchmark(*device, shape, max_token_count);
    RETURN_IF_ERROR(benchmark.status());
    Json choices = Json::array();
    for (const int token_count : kTokenCounts) {
      if (token_count > max_token_count) break;
      ASSIGN_OR_RETURN(const cuda::GemmChoice fastest,
                       FindFastest(*device, benchmark, shape, token_count));
      choices.push_back({token_count, fastest.kernel->GetName(), fastest.schedule});
    }
    Print({{"shape", encoded_shape}, {"choices", choices}});
  }
  return absl::OkStatus();
} catch (const Json::exception& error) {
  return Invalid("the tuning job is malformed: %s", error.what());
}

}  // namespace

void RunGemmTuner(const std::string& job) {
  if (const absl::Status status = TuneShapes(job); !status.ok())
    Print({{"error", std::string(status.message())}});
}

}  // namespace quarot

#endif
