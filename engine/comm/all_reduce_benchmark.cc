#include "engine/comm/all_reduce_benchmark.h"

#ifdef QUAROT_CUDA

#include <algorithm>
#include <chrono>
#include <cmath>

#include "absl/cleanup/cleanup.h"
#include "engine/comm/exchange.h"

namespace quarot {
namespace {

constexpr float kEpsilon = 1e-5F;
constexpr int kAllReducesPerGraph = 8;
constexpr int kMinLaunchCount = 2;  // The first also uploads the graph.
constexpr int kMaxLaunchCount = 16;
constexpr double kTimeBudgetSeconds = 0.01;

enum class Route { kSingleRound, kTwoRounds };

// One rank's buffers for an all-reduce of `token_count` tokens by `route`.
class AllReduceRun {
 public:
  AllReduceRun(Device& device, Collective& collective, const AllReduceConfig& config,
               int token_count, Route route)
      : device_(device),
        collective_(collective),
        config_(config),
        token_count_(token_count),
        route_(route),
        output_{.bits = config.activation_bits,
                .integer = config.activation_bits != kFloatBits,
                .depth = config.hidden_size} {
    const int64_t row_count = RankExchange::PaddedRows(token_count, collective.ranks());
    sums_ = device.Allocate(4 * row_count * config.hidden_size);
    residual_ = device.Allocate(4 * row_count * config.hidden_size);
    codes_ = device.Allocate(row_count * output_.row_bytes());
    scratch_ = device.Allocate(
        RankExchange::ScratchBytes(token_count, config.hidden_size, collective.ranks()));
    output_.data = codes_.get();
  }

  // Aborts the collective if this rank has failed.
  absl::Status CheckHealth() const {
    RETURN_IF_ERROR(collective_.status());
    const std::string failure = device_.failure();
    if (failure.empty() && sums_ && residual_ && codes_ && scratch_) return absl::OkStatus();
    collective_.Abort();
    return absl::InternalError(device_.name() + ": " +
                               (failure.empty() ? "out of memory" : failure));
  }

  absl::Status Enqueue() {
    const int saved_limit = collective_.max_single_round_tokens();
    const absl::Cleanup restore = [&] { collective_.set_max_single_round_tokens(saved_limit); };
    collective_.set_max_single_round_tokens(route_ == Route::kSingleRound ? token_count_ : 0);
    return RankExchange(device_, collective_, config_.wire_bits, config_.hidden_size,
                        scratch_.get())
        .AddNorm(reinterpret_cast<float*>(sums_.get()), token_count_,
                 reinterpret_cast<float*>(residual_.get()),
                 {.width = config_.hidden_size, .epsilon = kEpsilon}, output_);
  }

  // `sums` and the dequantized result are [token_count, hidden_size].
  absl::StatusOr<std::vector<float>> Compute(const std::vector<float>& sums) {
    RETURN_IF_ERROR(CheckHealth());
    device_.Upload(sums.data(), 4 * std::ssize(sums), sums_.get());
    RETURN_IF_ERROR(Enqueue());
    std::vector<std::byte> bytes(token_count_ * output_.row_bytes());
    device_.Download(codes_.get(), std::ssize(bytes), bytes.data());
    RETURN_IF_ERROR(CheckHealth());
    Activations output = output_;
    output.data = bytes.data();
    std::vector<float> values;
    for (int token = 0; token < token_count_; ++token) {
      const Activations row = output.From(token);
      for (int i = 0; i < config_.hidden_size; ++i) {
        values.push_back(static_cast<float>(row.codes(0)[i]) * row.scales()->scale);
      }
    }
    return values;
  }

 private:
  Device& device_;
  Collective& collective_;
  AllReduceConfig config_;
  int token_count_;
  Route route_;
  Activations output_;
  DeviceMemory sums_, residual_, codes_, scratch_;
};

// Each is -1, 0 or 1, which every wire format represents exactly.
std::vector<float> MakePartialSums(int rank, size_t count) {
  std::vector<float> sums(count);
  for (size_t i = 0; i < count; ++i)
    sums[i] = static_cast<float>(RandomWord(rank * count + i) % 3) - 1;
  return sums;
}

// The elements of `actual` that are more than half an 8-bit step from the normalized sum.
int64_t CountWrongElements(const std::vector<float>& actual, int rank_count, int hidden_size) {
  std::vector<float> totals(actual.size());
  for (int rank = 0; rank < rank_count; ++rank) {
    std::ranges::transform(totals, MakePartialSums(rank, totals.size()), totals.begin(),
                           std::plus());
  }
  int64_t wrong_count = 0;
  for (size_t first = 0; first < totals.size(); first += hidden_size) {
    double sum_of_squares = 0, max_magnitude = 0;
    for (const double total : std::span(totals).subspan(first, hidden_size)) {
      sum_of_squares += total * total;
      max_magnitude = std::max(max_magnitude, std::abs(total));
    }
    const double rms = std::sqrt(sum_of_squares / hidden_size + kEpsilon);
    const double tolerance = 0.51 * max_magnitude / rms / TopCode(8);
    for (size_t i = first; i < first + hidden_size; ++i) {
      wrong_count += std::abs(actual[i] - totals[i] / rms) <= tolerance ? 0 : 1;
    }
  }
  return wrong_count;
}

// Decode steps run as graphs, and outside one the launches would count against the second round.
absl::StatusOr<double> TimeRoute(CudaDevice& device, Collective& collective,
                                 const AllReduceConfig& config, int token_count, Route route) {
  AllReduceRun run(device, collective, config, token_count, route);
  RETURN_IF_ERROR(run.CheckHealth());
  cudaStream_t stream = device.gpu().stream;
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t instance = nullptr;
  const absl::Cleanup destroy = [&] {
    if (instance != nullptr) cudaGraphExecDestroy(instance);
    if (graph != nullptr) cudaGraphDestroy(graph);
  };
  constexpr char kActivity[] = "timing the all-reduce";
  if (device.Check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed), kActivity)) {
    for (int i = 0; i < kAllReducesPerGraph && run.Enqueue().ok(); ++i) continue;
    if (device.Check(cudaStreamEndCapture(stream, &graph), kActivity)) {
      device.Check(cudaGraphInstantiate(&instance, graph, 0), kActivity);
    }
  }
  RETURN_IF_ERROR(run.CheckHealth());

  double min_seconds = HUGE_VAL, total_seconds = 0;
  for (int launch = 0;
       launch < kMaxLaunchCount && (launch < kMinLaunchCount || total_seconds < kTimeBudgetSeconds);
       ++launch) {
    const auto start = std::chrono::steady_clock::now();
    device.Check(cudaGraphLaunch(instance, stream), kActivity);
    device.Reached(device.Mark(), true);
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    RETURN_IF_ERROR(run.CheckHealth());
    // The ranks finish together, so the shortest time is that of the rank that waited for no other.
    ASSIGN_OR_RETURN(const auto rank_seconds, AllGatherValue(collective.host(), elapsed.count()));
    const double seconds = std::ranges::min(rank_seconds);
    min_seconds = std::min(min_seconds, seconds);
    total_seconds += seconds;
  }
  return min_seconds / kAllReducesPerGraph;
}

}  // namespace

absl::Status CheckAllReduce(Device& device, Collective& collective, const AllReduceConfig& config) {
  // The owners' shares are then uneven.
  const int token_count = std::min(2 * collective.ranks() - 1, RankExchange::kMaxSingleRoundTokens);
  const std::vector<float> sums =
      MakePartialSums(collective.rank(), static_cast<size_t>(token_count) * config.hidden_size);
  const auto compute = [&](Route route) {
    return AllReduceRun(device, collective, {config.hidden_size, config.wire_bits}, token_count,
                        route)
        .Compute(sums);
  };
  ASSIGN_OR_RETURN(const std::vector<float> single_round, compute(Route::kSingleRound));
  ASSIGN_OR_RETURN(const std::vector<float> two_rounds, compute(Route::kTwoRounds));

  struct Mismatches {
    int64_t with_host = 0;
    int64_t between_routes = 0;
  };
  Mismatches own{.with_host =
                     CountWrongElements(two_rounds, collective.ranks(), config.hidden_size)};
  for (size_t i = 0; i < sums.size(); ++i)
    own.between_routes += single_round[i] == two_rounds[i] ? 0 : 1;
  ASSIGN_OR_RETURN(const std::vector<Mismatches> all, AllGatherValue(collective.host(), own));
  for (size_t rank = 0; rank < all.size(); ++rank) {
    if (all[rank].with_host == 0 && all[rank].between_routes == 0) continue;
    return absl::DataLossError(absl::StrFormat(
        "the all-reduce is wrong on rank %d: of %d elements, %d differ from the host's result and "
        "%d between the two routes; if NCCL_P2P_DISABLE=1 helps, the GPUs' peer access is faulty",
        rank, sums.size(), all[rank].with_host, all[rank].between_routes));
  }
  return absl::OkStatus();
}

absl::StatusOr<AllReduceTiming> TimeAllReduce(CudaDevice& device, Collective& collective,
                                              const AllReduceConfig& config, int token_count) {
  AllReduceTiming timing;
  if (token_count <= RankExchange::kMaxSingleRoundTokens) {
    ASSIGN_OR_RETURN(timing.single_round_seconds,
                     TimeRoute(device, collective, config, token_count, Route::kSingleRound));
  }
  ASSIGN_OR_RETURN(timing.two_round_seconds,
                   TimeRoute(device, collective, config, token_count, Route::kTwoRounds));
  return timing;
}

absl::StatusOr<int> ChooseMaxSingleRoundTokens(
    const std::function<absl::StatusOr<AllReduceTiming>(int token_count)>& measure) {
  int token_count = 1;
  for (; token_count <= RankExchange::kMaxSingleRoundTokens; token_count *= 2) {
    ASSIGN_OR_RETURN(const AllReduceTiming timing, measure(token_count));
    if (timing.single_round_seconds.value_or(HUGE_VAL) >= timing.two_round_seconds) break;
  }
  return token_count / 2;
}

}  // namespace quarot

#endif
