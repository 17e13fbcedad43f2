// Ranks as threads, on emulated GPUs and the emulator's NCCL.

#include <gmock/gmock.h>
#include <net/if.h>

#include "engine/runtime/backend.h"
#include "tests/support/ranks.h"
#include "tests/support/scoped_environment.h"

namespace quarot {
namespace {

using testing::HasSubstr;

// Start-up timings would make the routes differ from run to run.
class Nccl : public testing::Test {
  ScopedEnvironment route_{"QUAROT_SINGLE_ROUND_TOKENS", "16"};
};

// Rank 1 gives up, and never starts the step.
void ExpectAnAbortToEnd(Ranks& gpus, const Step& step) {
  ASSERT_TRUE(gpus[0].Submit(step).ok());
  auto waiting = std::async(std::launch::async, [&] { return gpus[0].Collect().status(); });
  gpus[1].Abort();
  EXPECT_TRUE(absl::IsAborted(waiting.get()));
}

TEST_F(Nccl, TwoRanksMatchTheCpuByBothRoutes) {
  const RandomModel model;
  const std::vector<float> original = Ranks(model.Checkpoint("float"), 1, 8).Logits(kLength, 0);
  for (auto [scheme, wire] : {std::pair{"w8a8kv8", 8}, {"w4a4kv4", 4}}) {
    const Path checkpoint = model.Checkpoint(scheme);
    Ranks gpus(checkpoint, 2, wire, 1, 2);
    const std::vector<float> whole = gpus.Logits(kLength, 0);
    EXPECT_NEAR(Distance(whole, original) /
                    Distance(Ranks(checkpoint, 2, wire).Logits(kLength, 0), original),
                1, 0.1)
        << scheme;
    EXPECT_TRUE(gpus.Logits(16, 0) == whole) << scheme;
  }
}

TEST_F(Nccl, OverlapKeepsEveryBit) {
  const RandomModel model;
  setenv("QUAROT_EMULATED_GPUS", "3,90,8", 1);
  const Step step{1,
                  {{.slot = 0, .tokens = {1, 2}, .pages = {0}, .logit_rows = 2},
                   {.slot = 1, .tokens = {3, 4, 5, 6, 7, 8, 9}, .pages = {1}, .logit_rows = 7}}};
  for (auto [scheme, ranks, wire] :
       {std::tuple{"w8a8kv8", 2, 8}, {"w4a4kv4", 3, 4}, {"w4a16kv16", 2, 32}}) {
    const Path checkpoint = model.Checkpoint(scheme);
    const StepResult plain = Ranks(checkpoint, ranks, wire, 1, ranks).Run(step);
    const OverlapFrom always("1");
    const StepResult halves = Ranks(checkpoint, ranks, wire, 1, ranks).Run(step);
    for (int i : {0, 1}) {
      EXPECT_TRUE(halves.sequences[i].logits == plain.sequences[i].logits) << scheme;
    }
  }
  unsetenv("QUAROT_EMULATED_GPUS");
}

// The third run is recorded, and the fourth replays both streams with other tokens.
TEST_F(Nccl, AGraphHoldsAnOverlapAndAnAbortEndsIt) {
  const RandomModel model;
  const OverlapFrom pairs("2");
  Ranks gpus(model.Checkpoint("w8a8kv8"), 2, 8, 1, 2);
  const auto step = [](int32_t first, int32_t second) {
    return Step{1,
                {{.slot = 0, .tokens = {first}, .pages = {0}, .logit_rows = 1},
                 {.slot = 1, .tokens = {second}, .pages = {1}, .logit_rows = 1}}};
  };
  const StepResult launched = gpus.Run(step(1, 2));
  for (int i = 0; i < 2; ++i) gpus.Run(step(3, 4));
  const StepResult replayed = gpus.Run(step(2, 1));
  for (int i : {0, 1}) EXPECT_EQ(replayed.sequences[i].logits, launched.sequences[1 - i].logits);
  ExpectAnAbortToEnd(gpus, step(1, 2));
}

TEST_F(Nccl, AnAbortEndsAnOverlappedPrefill) {
  const RandomModel model;
  const OverlapFrom pairs("2");
  Ranks gpus(model.Checkpoint("w8a8kv8"), 2, 8, 1, 2);
  ExpectAnAbortToEnd(gpus, {1, {{.tokens = {1, 2, 3}, .pages = {0}}}});
}

TEST_F(Nccl, AnAbortEndsAGraphThatWaitsForALostRank) {
  const RandomModel model;
  Ranks gpus(model.Checkpoint("w8a8kv8"), 2, 8, 1, 2);
  const Step step{1, {{.tokens = {1}, .pages = {0}, .logit_rows = 1}}};
  const std::vector<float> first = gpus.Run(step).sequences[0].logits;
  for (int i = 0; i < 3; ++i) EXPECT_EQ(gpus.Run(step).sequences[0].logits, first);
  ExpectAnAbortToEnd(gpus, step);
}

TEST_F(Nccl, AnAbortEndsABlockedCall) {
  const RandomModel model;
  Ranks gpus(model.Checkpoint("w8a8kv8"), 2, 8, 1, 2);
  const ScopedEnvironment fault("QUAROT_EMULATED_NCCL_FAULT", "hang_call");
  const uint64_t progress = gpus[1].progress();
  auto blocked = std::async(std::launch::async, [&] {
    return gpus[1].Run({1, {{.tokens = {1}, .pages = {0}}}}).status();
  });
  ASSERT_EQ(blocked.wait_for(std::chrono::milliseconds(300)), std::future_status::timeout);
  ASSERT_EQ(gpus[1].progress(), progress);
  gpus[0].Abort();
  EXPECT_FALSE(blocked.get().ok());
}

TEST_F(Nccl, UsesTheInterfaceOfGloo) {
  Board board;
  const auto start_rank = [&](int rank) {
    ThreadPool pool(1);
    ASSIGN_OR_RETURN(const Backend backend, Backend::Open({.replica = {.ranks = 2, .gpus = 2},
                                                           .rank = rank,
                                                           .first_gpu = rank,
                                                           .nodes = 2,
                                                           .rendezvous = &board},
                                                          pool));
    return backend.TuneAllReduce(/*hidden_size=*/64, /*wire_bits=*/8, /*activation_bits=*/8);
  };
  auto other = std::async(std::launch::async, start_rank, 1);
  EXPECT_EQ(start_rank(0), absl::OkStatus());
  EXPECT_EQ(other.get(), absl::OkStatus());
  char loopback[IF_NAMESIZE];
  ASSERT_NE(if_indextoname(1, loopback), nullptr);
  EXPECT_STREQ(std::getenv("NCCL_SOCKET_IFNAME"), ("=" + std::string(loopback)).c_str());
}

TEST(NcclRoutes, GiveTheSameBitsWhicheverIsChosen) {
  const RandomModel model;
  const Path checkpoint = model.Checkpoint("w4a4kv4");
  const Step step{1, {{.tokens = {1, 2, 3}, .pages = {0}, .logit_rows = 3}}};
  const StepResult timed = Ranks(checkpoint, 2, 8, 1, 2).Run(step);
  for (const char* token_count : {"0", "1000"}) {
    const ScopedEnvironment route("QUAROT_SINGLE_ROUND_TOKENS", token_count);
    EXPECT_TRUE(Ranks(checkpoint, 2, 8, 1, 2).Run(step).sequences[0].logits ==
                timed.sequences[0].logits)
        << token_count;
  }
}

TEST_F(Nccl, RanksThatDisagreeFailAndDoNotHang) {
  const RandomModel model;
  Ranks gpus(model.Checkpoint("w8a8kv8"), 2, 8, 1, 2);
  auto other = std::async(std::launch::async, [&] {
    return gpus[1].Run({1, {{.tokens = {1, 2}, .pages = {0}}}}).status();
  });
  const absl::Status own = gpus[0].Run({1, {{.tokens = {1}, .pages = {0}}}}).status();
  const absl::Status theirs = other.get();
  EXPECT_FALSE(own.ok() || theirs.ok());
  EXPECT_THAT(own.ToString() + theirs.ToString(), HasSubstr("NCCL: invalid usage"));
}

}  // namespace
}  // namespace quarot
