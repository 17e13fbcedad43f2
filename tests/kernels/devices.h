#pragma once

// What the tests of a Device share.

#include <gtest/gtest.h>

#include <cmath>
#include <functional>
#include <random>
#include <vector>

#include "kernels/device.h"

namespace quarot {

struct NamedDevice {
  std::string name;
  std::function<std::unique_ptr<Device>()> make;
};

// Each test program defines this.
std::vector<NamedDevice> DevicesUnderTest();

// A device, and the memory that a test has taken from it.
class Bench {
 public:
  explicit Bench(std::unique_ptr<Device> device) : device_(std::move(device)) {}
  Device* operator->() const { return device_.get(); }
  Device& operator*() const { return *device_; }

  template <typename T>
  T* Zeros(int64_t count) {
    memory_.push_back(device_->Allocate(count * sizeof(T)));
    return reinterpret_cast<T*>(memory_.back().get());
  }

  template <typename T>
  T* Copy(const std::vector<T>& host) {
    T* data = Zeros<T>(std::ssize(host));
    device_->Upload(host.data(), std::ssize(host) * sizeof(T), data);
    return data;
  }

  template <typename T>
  std::vector<T> Read(const T* data, int64_t count) {
    std::vector<T> host(count);
    device_->Download(data, count * sizeof(T), host.data());
    return host;
  }

  Matrix Place(Matrix w) {
    const auto place = [&](const void* host, int64_t bytes) {
      return memory_.emplace_back(device_->Place(host, bytes)).get();
    };
    w.codes = place(w.codes, w.code_bytes());
    w.scales = reinterpret_cast<const float*>(place(w.scales, 4 * w.rows));
    if (w.bias != nullptr) w.bias = reinterpret_cast<const float*>(place(w.bias, 4 * w.rows));
    if (w.group != 0)
      w.group_scales = reinterpret_cast<const uint8_t*>(place(w.group_scales, w.group_bytes()));
    return w;
  }

  Activations Input(int bits, bool integer, int depth, int segments, int rows) {
    Activations x{bits, integer, depth, segments};
    x.data = Zeros<std::byte>(rows * x.row_bytes());
    return x;
  }

  // The values that the codes stand for. Also checks their sums.
  std::vector<float> Values(Activations x, int rows);

 private:
  std::unique_ptr<Device> device_;
  std::vector<DeviceMemory> memory_;
};

// Runs each test on every device, beside the reference.
class DeviceTest : public testing::TestWithParam<NamedDevice> {
 protected:
  DeviceTest();
  void TearDown() override { EXPECT_EQ(tested_->failure(), ""); }
  std::vector<float> Normal(int64_t count, float deviation = 1);

  // A random orthogonal matrix that is not symmetric.
  std::vector<float> Orthogonal(int order);

  std::mt19937 random_;
  Bench tested_;
  Bench reference_;
};

// |a - b| / |b|.
double RelativeError(const std::vector<float>& a, const std::vector<float>& b);

}  // namespace quarot
