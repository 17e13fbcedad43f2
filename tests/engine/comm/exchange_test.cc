#include "engine/comm/exchange.h"

#include <gtest/gtest.h>

#include "kernels/cpu/cpu_device.h"

namespace quarot {
namespace {

// Rank 0 of several, which moves nothing and counts the bytes that it would send.
struct Counter : Collective {
  explicit Counter(int count) : count(count) {}
  int rank() const override { return 0; }
  int ranks() const override { return count; }
  absl::Status AllGather(std::byte* /*parts*/, int64_t bytes) override { return Send(bytes); }
  absl::Status AllToAll(const std::byte* /*in*/, std::byte* /*out*/, int64_t bytes) override {
    return Send(bytes);
  }
  void Abort() override {}
  absl::Status status() const override { return absl::OkStatus(); }

  absl::Status Send(int64_t bytes) {
    sent += bytes * (count - 1);
    return status();
  }

  int count;
  int64_t sent = 0;
};

// How many times fewer bytes than a ring all-reduce in bf16, at Llama-2-70B's width.
double Saving(int ranks, int rows, int wire_bits, int activation_bits) {
  constexpr int kWidth = 8192;
  ThreadPool pool(1);
  const std::unique_ptr<Device> device = MakeCpuDevice(pool);
  Counter counter(ranks);
  const DeviceMemory scratch = device->Allocate(RankExchange::ScratchBytes(rows, kWidth, ranks));
  Activations out{activation_bits, true, kWidth};
  const DeviceMemory codes =
      device->Allocate(RankExchange::PaddedRows(rows, ranks) * out.row_bytes());
  out.data = codes.get();
  std::vector<float> sums(rows * kWidth), residual = sums;
  RankExchange exchange(*device, counter, wire_bits, kWidth, scratch.get());
  EXPECT_TRUE(exchange.AddNorm(sums.data(), rows, residual.data(), {kWidth, 1}, out).ok());
  const double saving = 2.0 * (ranks - 1) / ranks * rows * kWidth * 2 / counter.sent;
  std::printf("%d ranks, %d tokens, int%d wire, a%d: %.2fx\n", ranks, rows, wire_bits,
              activation_bits, saving);
  return saving;
}

TEST(Exchange, SendsFewerBytesThanAnAllReduce) {
  for (int ranks : {2, 3, 4, 8}) {
    EXPECT_GT(Saving(ranks, 256, 8, 8), 1.9);
    EXPECT_GT(Saving(ranks, 256, 8, 4), 2.5);
    EXPECT_GT(Saving(ranks, 256, 4, 4), 3.6);

    // For few tokens every rank sends all its sums to every other, in one round.
    EXPECT_NEAR(Saving(ranks, 1, 8, 8), 4 / (1.0625 * ranks), 1e-9);
  }
}

}  // namespace
}  // namespace quarot
