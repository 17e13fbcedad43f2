#include "engine/comm/collective.h"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <future>
#include <thread>

#include "engine/comm/gloo.h"
#include "tests/support/board.h"

namespace quarot {
namespace {

std::byte Pattern(int from, int to, int64_t i) {
  return std::byte((i % 251 + from * 7 + to * 31) & 255);
}

std::vector<std::unique_ptr<Collective>> Join(int ranks, bool gloo) {
  const int fd = memfd_create("ranks", 0);
  Board board;
  std::vector<std::unique_ptr<Collective>> all(ranks);
  std::vector<std::jthread> threads(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    threads[rank] = std::jthread([&, rank] {
      all[rank] = (gloo ? JoinGloo(board, rank, ranks) : JoinSharedMemory(fd, rank, ranks)).value();
    });
  }
  threads.clear();
  close(fd);
  return all;
}

// Its parameter says whether the ranks use Gloo.
using CollectiveTest = testing::TestWithParam<bool>;
INSTANTIATE_TEST_SUITE_P(OverGloo, CollectiveTest, testing::Bool());

void ExchangeMessages(Collective* collective) {
  const int rank = collective->rank(), ranks = collective->ranks();
  for (int64_t bytes : {1, 0, 4097, 700001, 64}) {  // One takes several rounds.
    std::vector<std::byte> parts(ranks * bytes), sent = parts, received = parts;
    std::vector<std::byte> all_parts = parts, all_received = parts;
    for (int64_t i = 0; i < ranks * bytes; ++i) {
      const auto peer = static_cast<int>(i / bytes);
      all_parts[i] = Pattern(peer, 0, i % bytes);
      if (peer == rank) parts[i] = all_parts[i];
      sent[i] = Pattern(rank, peer, i % bytes);
      all_received[i] = Pattern(peer, rank, i % bytes);
    }
    EXPECT_TRUE(collective->AllGather(parts.data(), bytes).ok());
    EXPECT_TRUE(collective->AllToAll(sent.data(), received.data(), bytes).ok());
    EXPECT_TRUE(parts == all_parts && received == all_received) << bytes << " bytes";
  }
}

TEST_P(CollectiveTest, DeliversEveryByte) {
  for (int ranks : {1, 2, 3, 8}) {
    const auto all = Join(ranks, GetParam());
    std::vector<std::jthread> threads(ranks);
    for (int rank = 0; rank < ranks; ++rank)
      threads[rank] = std::jthread(ExchangeMessages, all[rank].get());
  }
}

// The message is larger than the sockets' buffers, and rank 0 does nothing until rank 1 has it.
TEST(Gloo, AStartedCallGoesOnByItself) {
  constexpr int64_t kBytes = int64_t{16} << 20;
  const auto all = Join(2, true);
  std::vector<std::byte> first(2 * kBytes, std::byte{1}), second(2 * kBytes, std::byte{2});
  all[0]->StartAllGather(first.data(), kBytes);
  ASSERT_TRUE(all[1]->AllGather(second.data(), kBytes).ok());
  ASSERT_TRUE(all[0]->Await().ok());
  EXPECT_TRUE(first == second && first.front() != first.back());
}

TEST_P(CollectiveTest, AnAbortEndsEveryWait) {
  for (int aborter : {0, 2}) {  // One is waiting, and the other is waited for.
    const auto all = Join(3, GetParam());
    const auto gather = [&](int rank) {
      std::byte parts[3] = {};
      return all[rank]->AllGather(parts, 1).ok();
    };
    auto first = std::async(std::launch::async, gather, 0);
    auto second = std::async(std::launch::async, gather, 1);
    EXPECT_EQ(first.wait_for(std::chrono::milliseconds(100)), std::future_status::timeout);
    all[aborter]->Abort();
    EXPECT_FALSE(first.get());
    if (aborter == 0) all[2]->Abort();  // Rank 1 may have rank 0's part already.
    EXPECT_FALSE(second.get());
    EXPECT_FALSE(gather(2));
  }
}

}  // namespace
}  // namespace quarot
