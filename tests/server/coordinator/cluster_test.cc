// Several replicas and several tenants.

#include "tests/server/coordinator/fixture.h"

namespace quarot {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;
using testing::StartsWith;

TEST_F(CoordinatorTest, StreamsMoveToAnotherReplicaWhileTheirOwnIsRebuilt) {
  fleet.local = 2;
  faults.steps_before_death = 5;
  Start();
  faults.launches_hang = true;
  const Sampling sampling{.presence_penalty = 1, .seed = 3};
  const Reply& reply = Answered({.choices = 4, .sampling = sampling, .max_tokens = 50});
  for (int choice = 0; choice < 4; ++choice) {
    EXPECT_EQ(reply.text[choice],
              Expected(50, {.presence_penalty = 1, .seed = 3, .choice = choice}));
  }
  EXPECT_EQ(coordinator->Health(), absl::OkStatus());
  EXPECT_EQ(coordinator->Snapshot().replicas[0].state, "rebuilding");
}

// The fake replica fails on a page beyond its own count.
TEST_F(CoordinatorTest, UsesThePageCountThatAReplicaReportsAtEachStart) {
  options.replica.kv_pages = 1000;
  fleet.launch = [this](int) {
    faults.dead = false;
    return std::make_unique<FaultyReplica>(
        ReplicaOptions{.kv_pages = ++faults.launches == 1 ? 9 : 7, .slots = 4}, faults);
  };
  Start();
  for (const int page_count : {9, 7}) {
    WaitUntil([&] { return coordinator->Snapshot().replicas[0].kv_pages == page_count; });
    EXPECT_EQ(Answered({.choices = 4, .max_tokens = 150}).text[0], Expected(150));
    faults.dead = page_count == 9;
  }
}

TEST_F(CoordinatorTest, ReplicasJoinAndLeave) {
  fleet.local = 0;
  Start();
  EXPECT_FALSE(coordinator->Health().ok());
  Reply& reply = Ask({.max_tokens = 50});
  other.steps_before_death = 9;
  fleet.arrive(Launch(other).value());
  WaitUntil([&] { return coordinator->Snapshot().faults == 1; });
  EXPECT_TRUE(coordinator->Snapshot().replicas.empty());
  EXPECT_THAT(coordinator->Health().ToString(), HasSubstr("rank 1 died"));
  fleet.arrive(Launch(faults).value());
  EXPECT_EQ(reply.Wait(), absl::OkStatus());
  EXPECT_EQ(reply.text[0], Expected(50));
}

TEST_F(CoordinatorTest, WithNoReplicaEveryRequestMeetsItsDeadline) {
  fleet.local = 0;
  options.queue_timeout = 300ms;
  Start();
  EXPECT_THAT(Ask({}).Wait().ToString(), HasSubstr("waited 0.3 s"));
  other.steps_before_death = 9;
  fleet.arrive(Launch(other).value());
  WaitUntil([&] { return coordinator->Health().ok(); });
  Reply& begun = Ask({});
  EXPECT_EQ(begun.Wait(), absl::UnavailableError("rank 1 died"));
  EXPECT_EQ(begun.text[0], Expected(9));
}

TEST_F(CoordinatorTest, AReplicaThatCannotBeRebuiltIsNotFatalWhileAnotherServes) {
  fleet.local = 2;
  options.rebuild_pause = 1ms;
  Start();
  other.launches_fail = other.dead = true;
  WaitUntil([&] { return coordinator->Snapshot().replicas[1].state == "failed"; });
  EXPECT_EQ(Answered({.max_tokens = 5}).text[0], Expected(5));
  other.launches_fail = false;
  WaitUntil([&] { return coordinator->Snapshot().replicas[1].state == "ready"; });
}

TEST_F(CoordinatorTest, AFirstLaunchThatFailsEndsTheStart) {
  fleet.local = 2;
  other.launches_fail = true;
  EXPECT_EQ(Coordinator::Start(options).status(), absl::NotFoundError("rank 0: no shard"));
  EXPECT_EQ(other.launches, 1);
}

TEST_F(CoordinatorTest, DeadlinesHoldWhileAStepIsStuck) {
  options.queue_timeout = 200ms;
  faults.steps_hang = true;
  Start();
  Reply& stuck = Ask({});
  WaitUntil([&] { return coordinator->Snapshot().running == 1; });
  EXPECT_THAT(Ask({}).Wait().ToString(), HasSubstr("waited 0.2 s"));
  coordinator->Drain(10ms, [] {});
  EXPECT_THAT(stuck.Wait().ToString(), HasSubstr("shutting down"));
}

TEST_F(CoordinatorTest, DeadlinesHoldWhileARebuildIsStuck) {
  options.queue_timeout = 200ms;
  Reply& endless = StartBusy();
  faults.launches_hang = faults.dead = true;
  WaitUntil([&] { return faults.launches == 2; });
  EXPECT_THAT(Ask({}).Wait().ToString(), HasSubstr("waited 0.2 s"));
  coordinator->Drain(10ms, [] {});
  EXPECT_THAT(endless.Wait().ToString(), HasSubstr("shutting down"));
}

TEST_F(CoordinatorTest, EachTenantHasAQueueOfItsOwnAndAFewCannotFillTheWhole) {
  fleet.local = 0;
  options.max_queued = 16;
  options.max_queued_per_tenant = 8;
  ASSERT_TRUE(tenants.Replace({{"a"}, {"b"}, {"c", {}, {.max_queued = 1}}}).ok());
  Start();
  const auto fill = [&](const char* name) {
    for (int count = 0;; ++count) {
      Reply& reply = Ask({.tenant = &tenants.Named(name)});
      if (!reply.ticket) return std::pair(count, reply.Wait().code());
    }
  };
  EXPECT_THAT(Ask({.choices = 9, .tenant = &tenants.Named("a")}).Wait().ToString(),
              StartsWith("INVALID_ARGUMENT: prompt and n make 9"));
  EXPECT_EQ(fill("a"), std::pair(8, absl::StatusCode::kResourceExhausted));
  EXPECT_EQ(fill("b"), std::pair(6, absl::StatusCode::kUnavailable));
  EXPECT_EQ(fill("c"), std::pair(1, absl::StatusCode::kResourceExhausted));
}

TEST_F(CoordinatorTest, UsageCountsEachPromptOnceAndCancelledTokensToo) {
  Reply& endless = StartBusy();
  Reply& queued = Ask({});
  queued.ticket.reset();
  endless.ticket.reset();
  WaitUntil([&] { return anyone.usage().requests == 2; });
  const auto cut = std::ssize(endless.text[0]);
  EXPECT_THAT(anyone.usage(), testing::FieldsAre(2, 40, 0, cut));
  Answered({.choices = 3, .max_tokens = 5, .cache_salt = "new"});
  EXPECT_THAT(anyone.usage(), testing::FieldsAre(3, 80, 0, cut + 15));
}

}  // namespace
}  // namespace quarot
