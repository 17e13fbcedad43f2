#include <gtest/gtest.h>

#include "engine/base/json.h"
#include "server/loadtest/summary.h"

namespace quarot::loadtest {
namespace {

TEST(Summarize, FollowsTheDefinitions) {
  const std::vector<Record> records = {
      {.due = 0,
       .sent = 0.05,
       .end = 1,
       .outputs = {0.1, 0.3, 0.9},
       .outcome = {.usage = Usage{5, 10}}},
      {.due = 1, .sent = 1, .end = 2, .outputs = {1.3}, .outcome = {.usage = Usage{5, 1}}},
      {.due = 1, .sent = 1, .end = 4, .outputs = {3, 3.5}, .outcome = {.error = "cut"}}};
  const Json json = Summarize(records, {{}}, {{"ttft", 200}, {"tpot", 101}});
  const auto near = [](const Json& value, double wanted) {
    EXPECT_NEAR(value.get<double>(), wanted, 1e-6);
  };
  near(json["ttft_ms"]["p50"], 200);
  near(json["ttft_ms"]["p99"], 298);
  near(json["itl_ms"]["mean"], 400);
  near(json["tpot_ms"]["max"], 100);
  near(json["output_tokens_per_s"], 11.0 / 4);
  near(json["goodput_per_s"], 1.0 / 4);
  near(json["good_fraction"], 1.0 / 3);
  near(Summarize(records, {{}}, {{"itl", 500}})["good_fraction"], 1.0 / 3);
}

TEST(ArrivalTimes, GapsHaveTheGammaMoments) {
  constexpr int kGaps = 100000;
  for (const double burstiness : {0.25, 1.0, 4.0}) {
    Random random(1);
    const std::vector<double> times = ArrivalTimes(kGaps + 1, 10, burstiness, random);
    double squares = 0;
    for (int i = 0; i < kGaps; ++i) squares += std::pow(times[i + 1] - times[i] - 0.1, 2);
    EXPECT_NEAR(times.back() / kGaps, 0.1, 0.003);
    EXPECT_NEAR(squares / kGaps * burstiness, 0.01, 0.0007);
  }
}

TEST(SweepRates, EndsWithinTenPercentOfTheCapacity) {
  for (const double capacity : {0.13, 0.9, 1.0, 7.7, 900.0}) {
    double best = 0;
    SweepRates(1, [&](double rate) {
      if (rate <= capacity) best = rate;
      return rate <= capacity;
    });
    EXPECT_GE(best * 1.1, capacity);
  }
}

TEST(Address, ReadsBaseUrls) {
  const Address proxied = *Address::Parse("HTTPS://example.com/openai/v1/");
  EXPECT_EQ(std::tie(proxied.tls, proxied.port, proxied.root), std::tuple(true, 443, "/openai"));
  const Address rpc = *Address::Parse("grpc://[::1]:9000");
  EXPECT_EQ(std::tie(rpc.grpc, rpc.host, rpc.port), std::tuple(true, "::1", 9000));
  for (const char* url : {"", "ftp://a", "a:0", "a:b", "http://a/b c", "http://u:p@a"}) {
    EXPECT_FALSE(Address::Parse(url).ok()) << url;
  }
}

}  // namespace
}  // namespace quarot::loadtest
