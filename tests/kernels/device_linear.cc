#include <algorithm>

#include "tests/kernels/devices.h"

namespace quarot {
namespace {

struct HostMatrix {
  // Every code is `fill`, or random if that is negative.
  HostMatrix(Matrix sizes, std::mt19937& random, int fill = -1)
      : view(sizes), codes(sizes.code_bytes()), scales(sizes.rows), bias(sizes.rows) {
    view.codes = codes.data();
    view.scales = scales.data();
    view.bias = bias.data();
    for (int i = 0; i < view.group_bytes(); ++i) {
      const int top = TopGroupScale(view.bits);
      group_scales.push_back(fill >= 0 ? top : 1 + random() % top);
    }
    view.group_scales = group_scales.data();
    std::uniform_real_distribution<float> uniform(-1, 1);
    std::vector<uint8_t> bytes(view.depth);
    std::vector<uint16_t> halves(view.depth);
    for (int row = 0; row < view.rows; ++row) {
      scales[row] = uniform(random) + 2;
      bias[row] = uniform(random);
      for (int segment = 0; segment < view.segments; ++segment) {
        for (uint8_t& code : bytes) code = fill >= 0 ? fill : random() % (1U << view.bits);
        for (uint16_t& half : halves) half = FloatToHalf(uniform(random));
        PutRow(view.bits, &codes[view.Tile(segment, row / kTileRows) - view.codes], row % kTileRows,
               view.depth, view.bits == 16 ? static_cast<void*>(halves.data()) : bytes.data());
      }
    }
  }

  Matrix view;
  std::vector<std::byte> codes;
  std::vector<float> scales, bias;
  std::vector<uint8_t> group_scales;
};

// Widths, and columns in a group.
constexpr std::pair<int, int> kFormats[] = {{2, 0},   {2, 64}, {3, 0},   {3, 32}, {4, 0},
                                            {4, 128}, {5, 0},  {5, 256}, {6, 0},  {8, 0}};

std::vector<float> Product(Bench& bench, const std::vector<float>& values, int bits,
                           const Matrix& w) {
  const int rows = static_cast<int>(values.size()) / (w.depth * w.segments);
  const Activations x = bench.Input(bits, bits < 16 && w.bits < 16, w.depth, w.segments, rows);
  float* out = bench.Zeros<float>(rows * w.rows);
  bench->RotateQuantize(bench.Copy(values), rows, {}, x);
  bench->Linear(x, rows, bench.Place(w), out);
  return bench.Read(out, rows * w.rows);
}

TEST_P(DeviceTest, IntegerLinearIsExact) {
  struct Size {
    int tokens, rows, depth, segments;
  };
  for (auto [bits, group] : kFormats) {
    for (Size s : {Size{1, 16, 32, 1},
                   {2, 48, 96, 3},
                   {7, 80, 576, 1},
                   {19, 144, 160, 2},
                   {35, 32, 64, 5},
                   {131, 48, 192, 1},
                   {130, 272, 96, 1},
                   {67, 16, 416, 3}}) {
      const HostMatrix w(Matrix{0, s.rows, s.depth, s.segments}.At(bits, group), random_);
      const std::vector<float> x = Normal(s.tokens * s.depth * s.segments);
      const int activation_bits = s.tokens % 3 == 1 ? 8 : std::max(4, bits / 2 * 2);
      EXPECT_EQ(Product(tested_, x, activation_bits, w.view),
                Product(reference_, x, activation_bits, w.view))
          << bits << " bits in groups of " << group << ", " << s.tokens << " tokens";
    }
  }
}

TEST_P(DeviceTest, ExtremeCodesDoNotOverflow) {
  for (auto [bits, group] : kFormats) {
    for (int fill : {0, (1 << bits) - 1}) {
      const HostMatrix w(Matrix{0, 16, 24576}.At(bits, group), random_, fill);
      std::vector<float> x(2 * 24576, 1);
      std::fill(x.begin(), x.begin() + 24576, -1);
      EXPECT_EQ(Product(tested_, x, 8, w.view), Product(reference_, x, 8, w.view)) << bits;
    }
  }
}

// Between the usual and the worst case, narrow sums come near their limits by many ways.
TEST_P(DeviceTest, LopsidedInputsStayExact) {
  for (auto [bits, group] : kFormats) {
    for (int fill : {-1, (1 << bits) - 1}) {
      const HostMatrix w(Matrix{0, 48, 416, 2}.At(bits, group), random_, fill);
      std::vector<float> x = Normal(21 * 832);
      for (int i = 0; i < std::ssize(x); ++i) {
        const int row = i / 832;
        x[i] += static_cast<float>(row * (row % 3 == 0 || (i >> row % 7) % 2 == 0 ? 1 : -1)) / 3;
      }
      EXPECT_EQ(Product(tested_, x, 8, w.view), Product(reference_, x, 8, w.view))
          << bits << " bits in groups of " << group;
    }
  }
}

TEST_P(DeviceTest, FloatLinearMatchesAndIgnoresItsBatch) {
  for (auto [bits, activation_bits] :
       {std::pair{16, 16}, {16, 4}, {2, 16}, {3, 16}, {4, 16}, {5, 16}, {6, 16}, {8, 16}}) {
    const HostMatrix w(Matrix{0, 48, 96, 2}.At(bits, bits % 2 * 64), random_);
    const std::vector<float> x = Normal(23 * 192);
    const std::vector<float> all = Product(tested_, x, activation_bits, w.view);
    EXPECT_LT(RelativeError(all, Product(reference_, x, activation_bits, w.view)), 2e-6) << bits;
    EXPECT_EQ(Product(tested_, {&x[5 * 192], &x[6 * 192]}, activation_bits, w.view),
              std::vector(&all[5 * 48], &all[6 * 48]));
  }
}

TEST_P(DeviceTest, EmbedAndGatherPickRows) {
  for (int bits : {3, 5, 8, 16}) {
    const HostMatrix table({bits, 48, 192}, random_);
    float* rows = tested_.Zeros<float>(3 * 192);
    float* picked = tested_.Zeros<float>(2 * 192);
    tested_->Embed(tested_.Place(table.view), tested_.Copy<int32_t>({47, 0, -2}),
                   tested_.Copy<int32_t>({5, 17}), 3, rows);
    tested_->Gather(reinterpret_cast<std::byte*>(rows), 4 * 192, tested_.Copy<int32_t>({2, 0}), 2,
                    reinterpret_cast<std::byte*>(picked));
    const std::vector<float> got = tested_.Read(picked, 2 * 192);

    // A table's entry is also its product with a unit vector.
    Matrix unbiased = table.view;
    unbiased.bias = nullptr;
    for (int column : {0, 77, 191}) {
      std::vector<float> unit(192);
      unit[column] = 1;
      const std::vector<float> expected = Product(reference_, unit, 16, unbiased);
      EXPECT_EQ(got[column], expected[17]);
      EXPECT_EQ(got[192 + column], expected[47]);
    }
  }
}

}  // namespace
}  // namespace quarot
