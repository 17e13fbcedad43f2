// NCCL's start and the all-reduce benchmark, with a thread for each emulated GPU.

#include <gmock/gmock.h>
#include <sys/mman.h>
#include <unistd.h>

#include <future>

#include "engine/comm/all_reduce_benchmark.h"
#include "engine/comm/nccl.h"
#include "tests/support/scoped_environment.h"

namespace quarot {
namespace {

using testing::Contains;
using testing::Each;
using testing::HasSubstr;

// Returns each rank's status as text.
std::vector<std::string> RunOnRanks(
    int rank_count, const std::function<absl::Status(CudaDevice&, Collective&)>& run,
    const NcclOptions& options = {}) {
  const ScopedEnvironment gpus("QUAROT_EMULATED_GPUS", "3,90,8");
  const int fd = memfd_create("ranks", 0);
  const auto run_rank = [&](int rank) -> absl::Status {
    const std::unique_ptr<CudaDevice> device = MakeCudaDevice(rank);
    ASSIGN_OR_RETURN(auto host, JoinSharedMemory(fd, rank, rank_count));
    ASSIGN_OR_RETURN(const auto collective, JoinNccl(*device, std::move(host), options));
    return run(*device, *collective);
  };
  std::vector<std::future<absl::Status>> ranks(rank_count);
  for (int rank = 0; rank < rank_count; ++rank)
    ranks[rank] = std::async(std::launch::async, run_rank, rank);
  std::vector<std::string> statuses(rank_count);
  for (int rank = 0; rank < rank_count; ++rank) statuses[rank] = ranks[rank].get().ToString();
  close(fd);
  return statuses;
}

TEST(CheckAllReduce, PassesEveryWireFormat) {
  EXPECT_THAT(RunOnRanks(3,
                         [](CudaDevice& device, Collective& collective) {
                           for (const int wire_bits : {4, 8, 32}) {
                             RETURN_IF_ERROR(CheckAllReduce(device, collective, {256, wire_bits}));
                           }
                           return absl::OkStatus();
                         }),
              Each("OK"));
}

TEST(CheckAllReduce, FailsOnEveryRankForOneWrongByte) {
  const ScopedEnvironment fault("QUAROT_EMULATED_NCCL_FAULT", "corrupt");
  EXPECT_THAT(
      RunOnRanks(2,
                 [](CudaDevice& device, Collective& collective) {
                   return CheckAllReduce(device, collective, {256});
                 }),
      Each(testing::ContainsRegex("all-reduce is wrong .* [1-9][0-9]* differ from the host's")));
}

TEST(TimeAllReduce, GivesEveryRankTheSameTimesAndKeepsTheRoute) {
  AllReduceTiming few[2], many[2];
  const auto measure = [&](CudaDevice& device, Collective& collective) -> absl::Status {
    collective.set_max_single_round_tokens(7);
    ASSIGN_OR_RETURN(few[collective.rank()], TimeAllReduce(device, collective, {64, 8, 4}, 1));
    ASSIGN_OR_RETURN(many[collective.rank()], TimeAllReduce(device, collective, {64}, 65));
    EXPECT_EQ(collective.max_single_round_tokens(), 7);
    return absl::OkStatus();
  };
  ASSERT_THAT(RunOnRanks(2, measure), Each("OK"));
  EXPECT_GT(few[0].single_round_seconds, 0);
  EXPECT_EQ(few[0].single_round_seconds, few[1].single_round_seconds);
  EXPECT_EQ(few[0].two_round_seconds, few[1].two_round_seconds);
  EXPECT_EQ(many[0].single_round_seconds, std::nullopt);
  EXPECT_GT(many[0].two_round_seconds, 0);
}

TEST(ChooseMaxSingleRoundTokens, StopsAtTheCrossover) {
  for (const auto& [crossover, expected] : {std::pair{0.5, 0}, {1.5, 1}, {11.0, 8}, {1000.0, 64}}) {
    const auto measure = [&](int token_count) { return AllReduceTiming{token_count, crossover}; };
    EXPECT_EQ(ChooseMaxSingleRoundTokens(measure).value(), expected);
  }
}

TEST(JoinNccl, TimesOutWithTheLikelyCause) {
  const auto succeed = [](CudaDevice&, Collective&) { return absl::OkStatus(); };
  for (const auto& [name, cause] :
       {std::pair{"hang_init", "cannot reach each other with NCCL_SOCKET_IFNAME"},
        {"hang_kernel", "NCCL_P2P_DISABLE=1"},
        {"hang_call", "NCCL_P2P_DISABLE=1"}}) {
    const ScopedEnvironment fault("QUAROT_EMULATED_NCCL_FAULT", name);
    const auto statuses = RunOnRanks(2, succeed, {.start_timeout = std::chrono::seconds(1)});
    EXPECT_THAT(statuses, Each(testing::Ne("OK"))) << name;
    EXPECT_THAT(statuses,
                Contains(testing::AllOf(HasSubstr("did not start within 1 s"), HasSubstr(cause))))
        << name;
  }
}

}  // namespace
}  // namespace quarot
