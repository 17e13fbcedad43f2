#include <algorithm>
#include <atomic>
#include <chrono>

#include "absl/strings/str_replace.h"
#include "kernels/cpu/cpu_device.h"
#include "tests/kernels/devices.h"

namespace quarot {

#ifdef __x86_64__
extern const KernelTable kEmulatedAvxVnniKernels;
extern const KernelTable kEmulatedAvx512Kernels;
#endif

std::vector<NamedDevice> DevicesUnderTest() {
  std::vector<NamedDevice> devices;
  const auto add = [&](const std::string& prefix, const KernelTable* kernels) {
    devices.push_back({prefix + absl::StrReplaceAll(kernels->name, {{"-", "_"}}), [kernels] {
                         static ThreadPool pool(3);
                         return MakeCpuDevice(pool, *kernels);
                       }});
  };
  for (const KernelTable* kernels : SupportedKernels()) add("", kernels);
#ifdef __x86_64__
  if (SupportedKernels().size() > 1) {
    add("emulated_", &kEmulatedAvxVnniKernels);
    add("emulated_", &kEmulatedAvx512Kernels);
  }
#endif
  return devices;
}

namespace {

TEST(ThreadPool, RunsEachTaskOnceAlsoAfterSleeping) {
  ThreadPool pool(4);
  for (int round = 0; round < 3000; ++round) {
    std::vector<int> runs(round % 23);
    pool.For(std::ssize(runs), [&](int64_t i) {
      if (round % 500 == 7) std::this_thread::sleep_for(std::chrono::milliseconds(2));
      ++runs[i];
    });
    ASSERT_EQ(runs, std::vector(runs.size(), 1));
    if (round % 500 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

TEST(ThreadPool, TakesOverTheShareOfAThreadThatIsStuck) {
  ThreadPool pool(2);
  std::atomic<int> others = 0;
  for (int stuck : {0, 5}) {
    others = 0;
    pool.For(10, [&](int64_t i) {
      if (i != stuck) ++others;
      while (i == stuck && others < 9) std::this_thread::yield();
    });
    EXPECT_EQ(others, 9);
  }
}

TEST(ThreadPool, HasAPulseInsideOneLongLoop) {
  ThreadPool pool(1);
  pool.For(5, [&](int64_t i) { EXPECT_EQ(pool.pulse(), i); });
}

TEST(Layout, HalvesRoundToNearestEven) {
  for (uint16_t half = 0; half < 0x7bff; ++half) {
    const float value = HalfToFloat(half), next = HalfToFloat(half + 1);
    const int exponent = half >> 10, mantissa = half & 1023;
    ASSERT_EQ(value, exponent == 0 ? std::ldexp(mantissa, -24)
                                   : std::ldexp(1024 + mantissa, exponent - 25));
    ASSERT_EQ(FloatToHalf(-value), half | 0x8000);
    ASSERT_EQ(FloatToHalf((value + next) / 2), half + half % 2);
    ASSERT_EQ(FloatToHalf(std::nextafter((value + next) / 2, next)), half + 1);
  }
  EXPECT_EQ(FloatToHalf(1e9F), 0x7bff);
  EXPECT_EQ(FloatToHalf(NAN) & 0x7fff, 0x7bff);
}

// Checkpoints store this layout, so the bytes are spelt out.
TEST(Layout, CodesAreWhereTheFormatSays) {
  const auto bytes_set = [](int bits, int row, int column, uint8_t code) {
    std::vector<std::byte> tile(TileBytes(bits, 64));
    std::vector<uint8_t> codes(64);
    codes[column] = code;
    PutRow(bits, tile.data(), row, 64, codes.data());
    EXPECT_EQ(CodeAt(bits, tile.data(), row, column), code);
    std::vector<std::pair<int, int>> set;
    for (int i = 0; i < std::ssize(tile); ++i) {
      if (tile[i] != std::byte{0}) set.emplace_back(i, static_cast<int>(tile[i]));
    }
    return set;
  };
  using Set = std::vector<std::pair<int, int>>;
  EXPECT_EQ(bytes_set(8, 2, 37, 200), (Set{{512 + 64 + 9, 200}}));
  EXPECT_EQ(bytes_set(4, 2, 37, 11), (Set{{256 + 9, 0xb0}}));
  EXPECT_EQ(bytes_set(2, 2, 53, 3), (Set{{128 + 64 + 9, 0x0c}}));
  EXPECT_EQ(bytes_set(3, 2, 53, 6), (Set{{192 + 64 + 9, 0x08}, {192 + 128 + 9, 0x20}}));
  EXPECT_EQ(bytes_set(5, 2, 53, 27), (Set{{320 + 128 + 9, 0xb0}, {320 + 256 + 9, 0x20}}));
  EXPECT_EQ(bytes_set(6, 2, 37, 45), (Set{{384 + 64 + 9, 45}}));
  EXPECT_EQ(bytes_set(6, 0, 29, 0b111001), (Set{{193, 0x40}, {257, 0x80}, {321, 0xc0}}));
}

TEST(Kernels, HalvesAreThoseOfTheLayout) {
  std::mt19937 random;
  std::vector<float> values = {0, -0.0F, 65519, 65520, -1e9F, INFINITY, 0x1p-25F, 0x1.8p-24F};
  while (values.size() < 4096) {
    values.push_back(std::ldexp(static_cast<float>(random() % 8192) - 4096,
                                static_cast<int>(random() % 44) - 38));
  }
  std::vector<uint16_t> expected(values.size()), halves(values.size());
  std::ranges::transform(values, expected.begin(), [](float x) { return FloatToHalf(x); });
  for (const KernelTable* kernels : SupportedKernels()) {
    kernels->round_weights(values.data(), 4096, kFloatBits, 1, halves.data());
    EXPECT_EQ(halves, expected) << kernels->name;
  }
}

TEST(Kernels, SearchedScaleIsNearTheBest) {
  std::mt19937 random;
  std::student_t_distribution<float> heavy_tails(6);
  std::vector<float> w(2048);
  for (float& value : w) value = heavy_tails(random);
  for (const KernelTable* kernels : SupportedKernels()) {
    for (int bits : kWeightWidths) {
      const auto loss = [&](double scale) {
        double sum = 0;
        const double offset = CodeOffset(bits), step = CodeStep(bits), top = (1 << bits) - 1;
        for (float value : w) {
          const double code = std::clamp(std::round((value / scale + offset) / step), 0.0, top);
          sum += std::pow(value - scale * (code * step - offset), 2);
        }
        return sum;
      };
      double best = INFINITY;
      for (double scale = 0.005; scale < 3; scale *= 1.01) best = std::min(best, loss(scale));
      EXPECT_LT(loss(kernels->search_scale(w.data(), 2048, bits)), 1.05 * best) << kernels->name;
    }
  }
}

}  // namespace
}  // namespace quarot
