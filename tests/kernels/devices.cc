#include "tests/kernels/devices.h"

#include <numeric>

#include "kernels/reference/reference_device.h"

namespace quarot {

std::vector<float> Bench::Values(Activations x, int rows) {
  std::vector<std::byte> bytes = Read(x.data, rows * x.row_bytes());
  x.data = bytes.data();
  std::vector<float> values;
  for (int i = 0; i < rows * x.segments; ++i) {
    const Activations row = x.From(i / x.segments);
    const int segment = i % x.segments;
    if (!x.integer) {
      values.insert(values.end(), row.floats(segment), row.floats(segment + 1));
      continue;
    }
    const SegmentScale scale = row.scales()[segment];
    EXPECT_EQ(scale.code_sum, std::accumulate(row.codes(segment), row.codes(segment + 1), 0));
    for (int k = 0; k < x.depth; ++k) values.push_back(row.codes(segment)[k] * scale.scale);
  }
  return values;
}

DeviceTest::DeviceTest() : tested_(GetParam().make()), reference_(MakeReferenceDevice()) {}

std::vector<float> DeviceTest::Normal(int64_t count, float deviation) {
  std::normal_distribution<float> normal(0, deviation);
  std::vector<float> values(count);
  for (float& value : values) value = normal(random_);
  return values;
}

std::vector<float> DeviceTest::Orthogonal(int order) {
  std::vector<float> matrix = Normal(order * order);
  for (float* row = matrix.data(); row < matrix.data() + matrix.size(); row += order) {
    for (const float* earlier = matrix.data(); earlier < row; earlier += order) {
      const double overlap = std::inner_product(row, row + order, earlier, 0.0);
      for (int j = 0; j < order; ++j) row[j] -= overlap * earlier[j];
    }
    const double length = std::sqrt(std::inner_product(row, row + order, row, 0.0));
    for (int j = 0; j < order; ++j) row[j] /= length;
  }
  return matrix;
}

double RelativeError(const std::vector<float>& a, const std::vector<float>& b) {
  EXPECT_EQ(a.size(), b.size());
  double error = 0, size = 0;
  for (size_t i = 0; i < std::min(a.size(), b.size()); ++i) {
    error += std::pow(a[i] - b[i], 2);
    size += std::pow(b[i], 2);
  }
  return std::sqrt(error / size);
}

INSTANTIATE_TEST_SUITE_P(, DeviceTest, testing::ValuesIn(DevicesUnderTest()),
                         [](const auto& test) { return test.param.name; });

}  // namespace quarot
