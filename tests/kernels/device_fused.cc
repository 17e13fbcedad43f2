#include "tests/kernels/devices.h"

namespace quarot {
namespace {

// Rounding may put a rare code on the other side of a tie.
double Tolerance(int bits) { return bits == 16 ? 2e-6 : 0.3 / (1 << bits); }

TEST_P(DeviceTest, RotationsAndGateMatch) {
  for (Rotation rotation : {Rotation{32, 1, 1},
                            {512, 1, 1},
                            {576, 36, 1},
                            {448, 7, 1},
                            {192, 3, 64},
                            {1024, 1, 128},
                            {384, 3, 32},
                            {64, 1, 64},
                            {0, 1, 1}}) {
    const int depth = rotation.size == 0 ? 96 : rotation.size;
    const std::vector<float> factor = Orthogonal(rotation.order);
    const std::vector<float> x = Normal(3 * 2 * 2 * depth, 3);
    for (int bits : {4, 6, 8, 16}) {
      for (const bool gated : {false, true}) {
        const auto run = [&](Bench& bench) {
          rotation.factor = bench.Copy(factor);
          const Activations out = bench.Input(bits, bits < 16 && depth != 96, depth, 2, 3);
          gated ? bench->GateQuantize(bench.Copy(x), 3, rotation, out)
                : bench->RotateQuantize(bench.Copy(x), 3, rotation, out);
          return bench.Values(out, 3);
        };
        EXPECT_LT(RelativeError(run(tested_), run(reference_)), Tolerance(bits))
            << rotation.size << " values, " << bits << " bits";
      }
    }
  }
}

TEST_P(DeviceTest, ZerosAndHugeGatesStayFinite) {
  std::vector<float> x(2 * 128);
  std::fill(x.begin() + 128, x.end(), 1);
  x[128] = -1e4F;
  x[129] = 1e4F;
  const Activations out = tested_.Input(8, true, 64, 1, 2);
  tested_->GateQuantize(tested_.Copy(x), 2, {}, out);
  std::vector<float> expected(128);
  expected[65] = 1e4F;
  EXPECT_LT(RelativeError(tested_.Values(out, 2), expected), 1e-6);
}

TEST_P(DeviceTest, PartialSumsAndNormMatch) {
  constexpr int kRows = 5, kWidth = 192;
  const std::vector<float> gain = Normal(kWidth), factor = Orthogonal(12);
  for (int wire : {4, 8, 32}) {
    for (int ranks : {0, 1, 3}) {
      const std::vector<float> sums = Normal(ranks * kRows * kWidth);
      const std::vector<float> before = Normal(kRows * kWidth);
      const int bits = wire == 32 ? 16 : wire;
      const auto run = [&](Bench& bench) {
        Partials partials{wire, kWidth, ranks};
        partials.rank_bytes = kRows * partials.row_bytes();
        partials.data = bench.Zeros<std::byte>(ranks * partials.rank_bytes);
        if (ranks > 0) bench->PackPartials(bench.Copy(sums), ranks * kRows, partials);
        Norm norm{180, 1e-2F, ranks > 0 ? bench.Copy(gain) : nullptr};
        if (ranks == 3) norm.basis = {kWidth, 12, 1, bench.Copy(factor)};
        float* residual = bench.Copy(before);
        const Activations out = bench.Input(bits, bits < 16, kWidth, 1, kRows);
        bench->AddNorm(partials, kRows, residual, norm, out);
        return std::pair(bench.Read(residual, kRows * kWidth), bench.Values(out, kRows));
      };
      const auto [residual, normed] = run(tested_);
      const auto [expected_residual, expected_normed] = run(reference_);
      EXPECT_EQ(residual, expected_residual) << wire << " bits, " << ranks << " ranks";
      EXPECT_LT(RelativeError(normed, expected_normed), Tolerance(bits));

      std::vector<float> exact = before;
      for (size_t i = 0; i < sums.size(); ++i) exact[i % exact.size()] += sums[i];
      EXPECT_LT(RelativeError(residual, exact), wire == 32 ? 1e-6 : 2.0 / (1 << wire));
    }
  }
}

TEST_P(DeviceTest, NibblesSurviveTheWire) {
  const std::vector<float> values = Normal(3 * 192);
  const auto pack = [&](Bench& bench) {
    const Activations x = bench.Input(4, true, 64, 3, 3), back = bench.Input(4, true, 64, 3, 3);
    auto* wire = bench.Zeros<std::byte>(3 * x.nibble_row_bytes());
    bench->RotateQuantize(bench.Copy(values), 3, {}, x);
    bench->PackNibbles(x, 3, wire);
    bench->UnpackNibbles(wire, 3, back);
    EXPECT_EQ(bench.Values(back, 3), bench.Values(x, 3));
    return bench.Read(wire, 3 * x.nibble_row_bytes());
  };
  EXPECT_EQ(pack(tested_), pack(reference_));
}

TEST_P(DeviceTest, RandomWordsAreTheSameEverywhere) {
  auto* words = tested_.Zeros<uint32_t>(5001);
  tested_->FillRandom(7, 0xfff0, 5000, words);
  std::vector<uint32_t> expected(5001);
  for (int i = 0; i < 5000; ++i) expected[i] = RandomWord(7 + i) & 0xfff0;
  EXPECT_EQ(tested_.Read(words, 5001), expected);
}

}  // namespace
}  // namespace quarot
