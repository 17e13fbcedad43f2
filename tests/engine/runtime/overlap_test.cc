// Steps that run as two halves, each one's exchanges beside the other's work.

#include <gmock/gmock.h>

#include "engine/runtime/backend.h"
#include "engine/runtime/decoder.h"
#include "engine/runtime/rank_weights.h"
#include "kernels/cpu/cpu_device.h"
#include "tests/support/ranks.h"

namespace quarot {
namespace {

TEST(Overlap, KeepsEveryBitOverGloo) {
  const RandomModel model;
  for (const char* scheme : {"float", "w8a8kv8", "w4a4kv4", "w4a16kv16"}) {
    const Path checkpoint = model.Checkpoint(scheme);
    for (auto [ranks, wire] : {std::pair{2, 4}, {2, 8}, {2, 32}, {3, 4}, {3, 8}, {3, 32}}) {
      SCOPED_TRACE(testing::Message() << scheme << " on " << ranks << ", wire " << wire);
      const std::vector<float> plain = Ranks(checkpoint, ranks, wire).Logits(kLength, 0);
      const OverlapFrom always("1");
      Ranks hosts(checkpoint, ranks, wire, 1, 0, ranks);
      EXPECT_TRUE(hosts.Logits(kLength, 2) == plain);  // the largest step there is room for
      EXPECT_TRUE(hosts.Logits(30, 2) == plain);
      EXPECT_TRUE(hosts.Logits(5, 0) == plain);  // fewer rows in a half than there are ranks
    }
  }
}

// Runs `visit(rank, its backend)` on a thread for each of two CPU ranks.
template <typename Visit>
void OnTwoRanks(int nodes, Visit visit) {
  const int fd = memfd_create("ranks", 0);
  Board board;
  const auto run = [&](int rank) {
    ThreadPool pool(1);
    visit(rank, Backend::Open({{.ranks = 2}, rank, 1, fd, 0, nodes, &board}, pool));
  };
  auto other = std::async(std::launch::async, run, 1);
  run(0);
  other.get();
  close(fd);
}

TEST(Overlap, IsOnBetweenHostsUnlessTurnedOff) {
  OnTwoRanks(1, [](int /*rank*/, auto backend) { EXPECT_EQ(backend->overlap_rows, 0); });
  OnTwoRanks(2, [](int /*rank*/, auto backend) { EXPECT_GT(backend->overlap_rows, 16); });
  {
    const OverlapFrom never("0");
    OnTwoRanks(2, [](int /*rank*/, auto backend) { EXPECT_EQ(backend->overlap_rows, 0); });
  }
  for (const char* text : {"many", "-1"}) {
    const OverlapFrom wrong(text);
    OnTwoRanks(2, [](int /*rank*/, auto backend) {
      EXPECT_THAT(backend.status().ToString(), testing::HasSubstr("QUAROT_OVERLAP_TOKENS is"));
    });
  }
}

// Watches the calls that are started. It aborts just after start number `fatal`.
struct Watcher : Collective {
  Watcher(Collective& inner, const ThreadPool& pool, int fatal)
      : inner(inner), pool(pool), fatal(fatal) {}

  int rank() const override { return inner.rank(); }
  int ranks() const override { return inner.ranks(); }
  absl::Status AllGather(std::byte* parts, int64_t bytes) override {
    return inner.AllGather(parts, bytes);
  }
  absl::Status AllToAll(const std::byte* in, std::byte* out, int64_t bytes) override {
    return inner.AllToAll(in, out, bytes);
  }
  void StartAllGather(std::byte* parts, int64_t bytes) override {
    inner.StartAllGather(parts, bytes);
    Started();
  }
  void StartAllToAll(const std::byte* in, std::byte* out, int64_t bytes) override {
    inner.StartAllToAll(in, out, bytes);
    Started();
  }
  absl::Status Await() override {
    EXPECT_EQ(++awaited, started);
    if (pool.pulse() != pulse_at_start) ++hidden;
    return inner.Await();
  }
  void Abort() override { inner.Abort(); }
  absl::Status status() const override { return inner.status(); }

  void Started() {
    EXPECT_EQ(started++, awaited);
    pulse_at_start = pool.pulse();
    if (started == fatal) Abort();
  }

  Collective& inner;
  const ThreadPool& pool;
  int fatal;
  uint32_t pulse_at_start = 0;
  int started = 0, awaited = 0;
  int hidden = 0;  // calls during which the device worked
};

constexpr int kOverlapRows = 33;
constexpr int kCalls = 3 * 2 * 2 * 2;  // layers, exchanges, halves, legs

// One step on two hosts. Rank 0 aborts after its start number `fatal`.
void WatchStep(const Checkpoint& checkpoint, int rows, int fatal,
               const std::function<void(const Watcher&, const absl::Status&)>& check) {
  OnTwoRanks(2, [&](int rank, auto backend) {
    ThreadPool pool(1);
    const std::unique_ptr<Device> device = MakeCpuDevice(pool);
    Watcher watcher(*backend->collective, pool, rank == 0 ? fatal : 0);
    RankWeights weights(*device);
    ASSERT_TRUE(weights.Load(checkpoint, rank, 2, true, pool).ok());
    const Decoder::Options options{checkpoint.config,
                                   checkpoint.shape,
                                   checkpoint.manifest.scheme,
                                   weights.outer.rotations,
                                   rows,
                                   1,
                                   2,
                                   8,
                                   kOverlapRows};
    const auto decoder = Decoder::Create(*device, watcher, options).value();
    const TokenRun run{.count = rows};
    decoder->Begin({&run, 1}, ConsecutivePages(0, 2));
    const absl::Status status =
        decoder->Forward(weights.outer, weights.layers, std::vector(rows, 1), nullptr,
                         [&] { return watcher.status().ok(); });
    EXPECT_EQ(watcher.started, watcher.awaited);
    check(watcher, status);
  });
}

TEST(Overlap, HidesAllButTheLastExchangeOfALargeStep) {
  const RandomModel model;
  const Checkpoint checkpoint = Checkpoint::Open(model.Checkpoint("w4a4kv4")).value();
  WatchStep(checkpoint, kOverlapRows, 0, [](const Watcher& watcher, const absl::Status& status) {
    EXPECT_EQ(status, absl::OkStatus());
    EXPECT_EQ(watcher.started, kCalls);
    EXPECT_EQ(watcher.hidden, kCalls - 2);
  });
  WatchStep(checkpoint, kOverlapRows - 1, 0,
            [](const Watcher& watcher, const absl::Status& status) {
              EXPECT_EQ(status, absl::OkStatus());
              EXPECT_EQ(watcher.started, 0);
            });
}

TEST(Overlap, AnAbortAtAnyCallEndsBothRanksWithNothingUnderWay) {
  const RandomModel model;
  const Checkpoint checkpoint = Checkpoint::Open(model.Checkpoint("w4a4kv4")).value();
  for (int fatal = 1; fatal < kCalls; ++fatal) {
    WatchStep(checkpoint, kOverlapRows, fatal, [&](const Watcher&, const absl::Status& status) {
      EXPECT_FALSE(status.ok()) << fatal;
    });
  }
}

}  // namespace
}  // namespace quarot
