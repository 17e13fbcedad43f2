#include "engine/runtime/kv_cache_sizing.h"

#include <gmock/gmock.h>

namespace quarot {
namespace {

constexpr int64_t kMegabyte = 1'000'000;

// Rank 1 has the most free memory, but holds more slices: 200 pages fit there, and 300 on rank 0.
constexpr KvCacheBudget kBudgets[] = {{400 * kMegabyte, 100 * kMegabyte, kMegabyte},
                                      {500 * kMegabyte, 100 * kMegabyte, 2 * kMegabyte}};

TEST(ChooseKvPageCount, TakesWhatFitsTheTightestRankUpToTheBound) {
  EXPECT_EQ(ChooseKvPageCount(kBudgets, {.kv_pages = 1000, .min_kv_pages = 200}).value(), 200);
  EXPECT_EQ(ChooseKvPageCount(kBudgets, {.kv_pages = 150, .min_kv_pages = 10}).value(), 150);
}

TEST(ChooseKvPageCount, ReportsTheShortfall) {
  EXPECT_THAT(
      ChooseKvPageCount(kBudgets, {.kv_pages = 1000, .min_kv_pages = 210}).status().ToString(),
      testing::ContainsRegex("is 20(\\.0)? MB too large for the GPU of rank 1: 6720 tokens"));
}

}  // namespace
}  // namespace quarot
