// The CUDA device as a whole, on a GPU or on the emulator.

#include <gmock/gmock.h>

#include <numeric>

#include "kernels/cuda/cuda_device.h"
#include "tests/support/ranks.h"

namespace quarot {
namespace {

TEST(Cuda, TransfersKeepTheirOrderAroundTheRing) {
  const std::unique_ptr<Device> device = MakeCudaDevice(0);
  constexpr int64_t kWords = 5'000'001;
  const DeviceMemory memory = device->Allocate(4 * kWords);
  std::vector<std::vector<uint32_t>> received(3, std::vector<uint32_t>(kWords));
  std::vector<uint32_t> words(kWords);
  for (uint32_t round = 0; round < 3; ++round) {
    std::iota(words.begin(), words.end(), round);
    device->Upload(words.data(), 4 * kWords, memory.get());
    device->StartDownload(memory.get(), 4 * kWords, received[round].data());
  }
  for (const uint64_t mark = device->Mark(); !device->Reached(mark, false);) continue;
  for (uint32_t round = 0; round < 3; ++round) {
    std::iota(words.begin(), words.end(), round);
    EXPECT_TRUE(received[round] == words) << round;
  }
  EXPECT_EQ(device->Allocate(int64_t{1} << 45), nullptr);
  EXPECT_EQ(device->failure(), "");
}

TEST(Cuda, AModelMatchesTheCpuAndIgnoresItsBatch) {
  const RandomModel model;
  const std::vector<float> original = Ranks(model.Checkpoint("float"), 1, 8).Logits(kLength, 0);
  EXPECT_LT(Distance(Ranks(model.folder() / "float", 1, 8, 1, 1).Logits(kLength, 0), original),
            1e-3);
  for (const char* scheme : {"w8a8kv8", "w4a4kv4"}) {
    const Path checkpoint = model.Checkpoint(scheme);
    Ranks gpu(checkpoint, 1, 8, 1, 1);
    const std::vector<float> whole = gpu.Logits(kLength, 0);
    EXPECT_NEAR(
        Distance(whole, original) / Distance(Ranks(checkpoint, 1, 8).Logits(kLength, 0), original),
        1, 0.1)
        << scheme;
    EXPECT_TRUE(gpu.Logits(25, 1) == whole) << scheme;
  }
}

// The decode steps run as a graph, each queued before the one before it has returned.
TEST(Cuda, DecodingAheadEqualsOnePrefill) {
  const RandomModel model;
  Ranks gpu(model.Checkpoint("w4a8kv4"), 1, 8, 1, 1);
  StepSequence prompt{
      0, SlotBinding{{.frequency_penalty = 1, .top_logprobs = 1}, 1, {7}}, 0, {7}, {0}, true};
  ASSERT_TRUE(gpu[0].Submit({0, {prompt}}).ok());
  std::vector<float> logprobs;
  for (int position = 1; position <= 7; ++position) {
    ASSERT_TRUE(gpu[0].Submit({0, {{0, std::nullopt, position, {kLastSampled}, {0}, true}}}).ok());
    const ScoredToken drawn = *gpu[0].Collect().value().sequences[0].sampled;
    prompt.tokens.push_back(drawn.token);
    prompt.targets.push_back(drawn.token);
    logprobs.push_back(drawn.logprob);
  }
  ASSERT_TRUE(gpu[0].Collect().ok());
  const StepResult scored = gpu.Run({0, {prompt}});
  EXPECT_THAT(scored.sequences[0].targets, testing::Pointwise(testing::Truly([](const auto& pair) {
                                                                return std::get<0>(pair).logprob ==
                                                                       std::get<1>(pair);
                                                              }),
                                                              logprobs));
}

// A later decoder may get an earlier one's addresses, as in the self-check of a mixed scheme.
TEST(Cuda, AGraphDoesNotOutliveItsMemory) {
  const std::unique_ptr<Device> device = MakeCudaDevice(0);
  for (uint32_t mask : {0xffU, 0xff00U}) {
    const DeviceMemory memory = device->Allocate(4);
    auto* word = reinterpret_cast<uint32_t*>(memory.get());
    int calls = 0;
    for (int i = 0; i < 5; ++i) {
      device->Replay({1, 1, 1, 1}, [&] {
        ++calls;
        device->FillRandom(0, mask, 1, word);
      });
    }
    ASSERT_EQ(calls, 3);
    uint32_t result = 0;
    device->Download(word, 4, &result);
    EXPECT_EQ(result, RandomWord(0) & mask);
  }
}

}  // namespace
}  // namespace quarot
