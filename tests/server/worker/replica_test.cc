// Real worker processes and gRPC, around a scripted runner. The workers are this program itself.

#include <fcntl.h>
#include <gmock/gmock.h>
#include <netinet/in.h>
#include <spawn.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <future>
#include <numeric>
#include <thread>

#include "absl/strings/str_cat.h"
#include "engine/base/files.h"
#include "proto/worker.pb.h"
#include "server/worker/dial.h"
#include "server/worker/launch.h"
#include "server/worker/local_replica.h"
#include "server/worker/mailbox.h"
#include "server/worker/rank_process.h"
#include "tests/support/scratch_folder.h"

namespace quarot {
namespace {

using namespace std::chrono_literals;
using testing::AllOf;
using testing::HasSubstr;

constexpr int kVocab = 1 << 16;
constexpr int kDivergingStep = 777;
constexpr auto kPatient = 60s;
constexpr auto kImpatient = 2s;

// The checkpoint's name is the script. It samples the sum of a sequence's tokens.
class ScriptedRunner final : public Runner {
 public:
  explicit ScriptedRunner(RunnerOptions options) : options_(std::move(options)) {}

  static absl::StatusOr<std::unique_ptr<Runner>> Load(const RunnerOptions& options) {
    const std::string& script = options.replica.checkpoint;
    if (script == "bad shard" && options.rank == 1) return absl::DataLossError("bad shard");
    if (script == "exit" && options.rank == 2) std::_Exit(7);
    if (script == "slow") std::this_thread::sleep_for(kImpatient + 500ms);
    return std::make_unique<ScriptedRunner>(options);
  }

  absl::Status Submit(const Step& step) override {
    const std::string& script = options_.replica.checkpoint;
    if (script == "refuse") return Invalid("malformed step");
    if (script == "hang") {
      if (options_.rank != 1) ++progress_;
      aborted_.wait(false);
      return absl::AbortedError("aborted");
    }
    for (int layer = 0; script == "slow" && layer < 25; ++layer) {
      std::this_thread::sleep_for(100ms);
      ++progress_;
    }
    ++progress_;
    StepResult& result = result_.emplace(StepResult{.number = step.number});
    for (const StepSequence& in : step.sequences) {
      SequenceResult& out = result.sequences.emplace_back();
      out.sampled = ScoredToken{.token = std::reduce(in.tokens.begin(), in.tokens.end())};
      if (step.number == kDivergingStep && options_.rank == 3) ++out.sampled->token;
      if (options_.rank == 0) out.logits.assign(static_cast<size_t>(in.logit_rows) * kVocab, 1.5F);
    }
    masked_ = step.sequences.at(0).masked;
    return absl::OkStatus();
  }

  // The mask's slot and last word are added to the sum.
  absl::Status SubmitMasks(const StepMasks& masks) override {
    result_->sequences[0].sampled->token += masks.masks.at(0).slot + masks.masks[0].words.back();
    masked_ = false;
    return absl::OkStatus();
  }

  bool Ready() override { return !masked_; }
  absl::StatusOr<StepResult> Collect() override { return std::move(*result_); }

  void Abort() override {
    aborted_ = true;
    aborted_.notify_all();
  }
  uint64_t progress() const override { return progress_; }
  std::string device_name() const override { return absl::StrCat(options_.threads, " threads"); }
  const ReplicaOptions& replica() const override { return options_.replica; }

 private:
  RunnerOptions options_;
  std::optional<StepResult> result_;
  bool masked_ = false;
  std::atomic<uint64_t> progress_ = 0;
  std::atomic<bool> aborted_ = false;
};

absl::StatusOr<std::unique_ptr<Replica>> Start(const std::string& script, int ranks,
                                               std::chrono::milliseconds timeout = kPatient) {
  const ReplicaOptions options{.checkpoint = script, .ranks = ranks};
  if (ranks > 1) return LaunchReplica(options, /*threads=*/4, timeout);
  return StartLocalReplica(std::make_unique<ScriptedRunner>(RunnerOptions{options}), timeout);
}

Step Sum(int number) {
  return {.number = static_cast<uint64_t>(number), .sequences = {{.tokens = {number, 1000}}}};
}

std::string AwaitFault(const Replica& replica) {
  while (replica.Health().ok()) std::this_thread::sleep_for(10ms);
  return std::string(replica.Health().message());
}

std::string ProcFile(int pid, const char* name) { return absl::StrCat("/proc/", pid, "/", name); }

class ReplicaTest : public testing::TestWithParam<int> {
  void TearDown() override { EXPECT_EQ(waitpid(-1, nullptr, WNOHANG), -1) << "a child is left"; }
};
INSTANTIATE_TEST_SUITE_P(Ranks, ReplicaTest, testing::Values(1, 3));
using WorkersTest = ReplicaTest;

TEST(Replica, RanksOnOneHostThatSampleDifferentTokensFail) {
  const auto replica = Start("", 4).value();
  replica->Submit(Sum(kDivergingStep - 1));
  EXPECT_EQ(replica->Receive().status(), absl::OkStatus());
  replica->Submit(Sum(kDivergingStep));
  EXPECT_THAT(replica->Receive().status().ToString(), HasSubstr("rank 3 drew other tokens"));
}

TEST_P(ReplicaTest, MasksReachTheirStep) {
  const auto replica = Start("", GetParam()).value();
  Step step = Sum(1);
  step.sequences[0].masked = true;
  replica->Submit(step);
  replica->SubmitMasks({{{20, {9, 300}}}});
  EXPECT_EQ(replica->Receive().value().sequences.at(0).sampled->token, 1321);
}

TEST_P(ReplicaTest, AnswersInOrderWithTwoInFlight) {
  const auto replica = Start("", GetParam()).value();
  replica->Submit(Sum(0));
  for (int number = 0; number < 300; ++number) {
    replica->Submit(Sum(number + 1));
    const StepResult result = replica->Receive().value();
    ASSERT_EQ(result.number, number);
    ASSERT_EQ(result.sequences.at(0).sampled.value().token, number + 1000);
  }
}

TEST_P(ReplicaTest, AFailedStepNamesARankAndStays) {
  const auto replica = Start("refuse", GetParam()).value();
  replica->Submit(Sum(0));
  const absl::Status error = replica->Receive().status();
  EXPECT_THAT(error.ToString(), testing::ContainsRegex("rank [0-2]: malformed step"));
  replica->Submit(Sum(1));
  EXPECT_EQ(replica->Receive().status(), error);
  EXPECT_EQ(replica->Health(), error);
}

TEST_P(ReplicaTest, SlowLoadingAndSlowStepsAreNotStalls) {
  const auto replica = Start("slow", GetParam(), kImpatient).value();
  replica->Submit(Sum(0));
  EXPECT_EQ(replica->Receive().status(), absl::OkStatus());
}

TEST_P(ReplicaTest, NamesTheRankThatHangs) {
  const auto replica = Start("hang", GetParam(), kImpatient).value();
  replica->Submit(Sum(0));
  EXPECT_EQ(replica->Receive().status().message(),
            absl::StrCat("rank ", GetParam() == 1 ? 0 : 1, " made no progress for 2 s"));
}

TEST_F(WorkersTest, CarriesLargeResults) {
  const auto replica = Start("", 2).value();
  replica->Submit({.sequences = {{.tokens = std::vector<int32_t>(5 << 20), .logit_rows = 512}}});
  const StepResult result = replica->Receive().value();
  EXPECT_EQ(std::ranges::count(result.sequences.at(0).logits, 1.5F), 512 * kVocab);
}

TEST_F(WorkersTest, ShareThreadsAndOneFileAndInheritNothingElse) {
  const int socket_stand_in = fcntl(STDERR_FILENO, F_DUPFD, 500);
  const auto replica = Start("", 3).value();
  close(socket_stand_in);
  std::vector<std::string> devices;
  std::set<ino_t> files;
  for (const RankInfo& rank : replica->ranks()) {
    devices.push_back(rank.device);
    struct stat file = {};
    ASSERT_EQ(stat(ProcFile(rank.pid, "fd/3").c_str(), &file), 0);
    files.insert(file.st_ino);
    EXPECT_NE(stat(ProcFile(rank.pid, "fd/500").c_str(), &file), 0);
    EXPECT_NE(getpgid(rank.pid), getpgrp());
  }
  EXPECT_THAT(devices, testing::ElementsAre("2 threads", "1 threads", "1 threads"));
  EXPECT_EQ(files.size(), 1);
}

TEST_F(WorkersTest, PassOnStartUpFaults) {
  EXPECT_EQ(Start("bad shard", 3).status(), absl::DataLossError("rank 1: bad shard"));
  EXPECT_THAT(Start("exit", 3).status().ToString(),
              AllOf(HasSubstr("rank 2"), HasSubstr("exited with status 7")));
}

TEST_F(WorkersTest, AnIdleWorkersDeathIsNoticed) {
  const auto replica = Start("", 3).value();
  kill(replica->ranks()[2].pid, SIGKILL);
  EXPECT_THAT(AwaitFault(*replica), AllOf(HasSubstr("rank 2"), HasSubstr("signal 9")));
}

TEST_F(WorkersTest, AStoppedWorkerIsNamedAndDoesNotBlockSubmit) {
  const auto replica = Start("", 3, kImpatient).value();
  kill(replica->ranks()[2].pid, SIGSTOP);
  for (int i = 0; i < 2; ++i) {
    replica->Submit({.sequences = {{.tokens = std::vector<int32_t>(8 << 20)}}});
  }
  EXPECT_EQ(AwaitFault(*replica), "rank 2 made no progress for 2 s");
}

TEST_F(WorkersTest, AWrongTokenOrATakenRankIsRefusedAndHarmsNothing) {
  const auto replica = Start("", 2).value();
  wire::RankSetup setup;
  ASSERT_TRUE(setup.ParseFromString(ReadFile(ProcFile(replica->ranks()[0].pid, "fd/4")).value()));
  const auto join = [&](const std::string& token) {
    wire::CoordinatorMessage answer;
    return Uplink::Dial(setup.route(), token, setup.summons().replica(), 0)
        ->Read(answer)
        .ToString();
  };
  EXPECT_THAT(join(""), HasSubstr("wrong token"));
  EXPECT_THAT(join(setup.summons().token()), HasSubstr("rank 0 is not vacant"));
  replica->Submit(Sum(0));
  EXPECT_EQ(replica->Receive().status(), absl::OkStatus());
}

int FreePort() {
  const int fd = socket(AF_INET, SOCK_STREAM, 0);
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  EXPECT_EQ(bind(fd, reinterpret_cast<sockaddr*>(&address), size), 0);
  getsockname(fd, reinterpret_cast<sockaddr*>(&address), &size);
  close(fd);
  return ntohs(address.sin_port);
}

// Replicas of four ranks on two hosts.
class FleetTest : public testing::Test {
 protected:
  ~FleetTest() override {
    for (const pid_t pid : workers_) {
      kill(pid, SIGKILL);
      waitpid(pid, nullptr, 0);
    }
  }

  std::unique_ptr<Fleet> Open(int local_replicas) {
    for (const char* name : {"config.json", "token"}) {
      folder_.Write(name, "{}");
    }
    auto fleet =
        OpenFleet({.terms = {.replica = {.checkpoint = folder_.path(), .ranks = 4}, .nodes = 2},
                   .local_replicas = local_replicas,
                   .threads = 2 * local_replicas,
                   .rank_timeout = kPatient,
                   .workers = WorkerPort{"127.0.0.1", port_, folder_.path() / "token"}})
            .value();
    fleet->Admit([this](std::unique_ptr<Replica> replica) { arrivals_.Put(std::move(replica)); });
    return fleet;
  }

  // Each of its ranks has `node_rank` threads, and so can be recognized.
  void AddWorker(const std::string& group, int node_rank) {
    std::string arguments[] = {"test",
                               "worker",
                               absl::StrCat("127.0.0.1:", port_),
                               folder_.path() / "token",
                               group,
                               absl::StrCat(node_rank)};
    char* argv[std::size(arguments) + 1] = {};
    for (int i = 0; std::string& argument : arguments) argv[i++] = argument.data();
    ASSERT_EQ(
        posix_spawn(&workers_.emplace_back(), "/proc/self/exe", nullptr, nullptr, argv, environ),
        0);
  }

  static std::string Threads(const Replica& replica) {
    std::string digits;
    for (const RankInfo& rank : replica.ranks()) digits += rank.device.at(0);
    return digits;
  }

  ScratchFolder folder_;
  int port_ = FreePort();
  std::vector<pid_t> workers_;
  Mailbox<std::unique_ptr<Replica>> arrivals_;
};

TEST_F(FleetTest, GroupsAndOrdersWorkers) {
  const auto fleet = Open(/*local_replicas=*/2);
  for (const auto& [group, node_rank] :
       {std::pair("a", 3), {"b", 5}, {"", 7}, {"", 7}, {"b", 4}, {"a", 2}}) {
    AddWorker(group, node_rank);
  }
  const auto first = arrivals_.Take().value(), second = arrivals_.Take().value();
  EXPECT_THAT((std::array{Threads(*first), Threads(*second)}),
              testing::UnorderedElementsAre("2233", "4455"));
  for (int index : {0, 1}) EXPECT_EQ(Threads(*fleet->LaunchLocal(index).value()), "1177");
}

TEST_F(FleetTest, RanksThatDrawDifferentTokensFailAndTheirWorkersComeBack) {
  const auto fleet = Open(/*local_replicas=*/0);
  for (int node_rank : {1, 2}) AddWorker("", node_rank);
  for (int life = 0; life < 2; ++life) {
    const auto replica = arrivals_.Take().value();
    replica->Submit(Sum(kDivergingStep - 1));
    EXPECT_EQ(replica->Receive().status(), absl::OkStatus());
    replica->Submit(Sum(kDivergingStep));
    EXPECT_THAT(replica->Receive().status().ToString(), HasSubstr("rank 3 drew other tokens"));
  }
  fleet->Stop();
}

TEST_F(FleetTest, StopEndsTheWaitForWorkers) {
  const auto fleet = Open(/*local_replicas=*/1);
  auto launch = std::async(std::launch::async, [&] { return fleet->LaunchLocal(0).status(); });
  EXPECT_EQ(launch.wait_for(200ms), std::future_status::timeout);
  fleet->Stop();
  EXPECT_TRUE(absl::IsCancelled(launch.get()));
}

TEST_F(WorkersTest, StopEndsTheWaitForWeights) {
  const auto fleet = OpenFleet({.terms = {.replica = {.checkpoint = "slow", .ranks = 2}}}).value();
  auto launch = std::async(std::launch::async, [&] { return fleet->LaunchLocal(0).status(); });
  EXPECT_EQ(launch.wait_for(200ms), std::future_status::timeout);
  fleet->Stop();
  EXPECT_TRUE(absl::IsCancelled(launch.get()));
}

}  // namespace
}  // namespace quarot

int main(int argc, char** argv) {
  if (argc == 3 && std::string_view(argv[1]) == "rank") {
    std::cerr << quarot::RunRank(std::stoi(argv[2]), quarot::ScriptedRunner::Load) << '\n';
    return 1;
  }
  if (argc == 6 && std::string_view(argv[1]) == "worker") {
    std::cerr << quarot::RunWorker({.coordinator = argv[2],
                                    .token_file = argv[3],
                                    .group = argv[4],
                                    .node_rank = std::stoi(argv[5]),
                                    .threads = 2 * std::stoi(argv[5]),
                                    .prepare = [](quarot::Terms terms) { return terms; }})
              << '\n';
    return 1;
  }
  // Nothing can listen on port 0, so a worker that obeyed this would never join.
  setenv("grpc_proxy", "http://127.0.0.1:0", 1);
  unsetenv("no_proxy");
  testing::InitGoogleMock(&argc, argv);
  return RUN_ALL_TESTS();
}
