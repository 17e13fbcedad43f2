#pragma once

#include <vector>

#include "engine/runtime/device_arena.h"

namespace quarot {

// To nearest, ties to even.
float RoundToType(float value, DataType type);

// Operands in a device's memory, for checks and benchmarks. Two instances that get the same calls
// make the same random values, on any device. If memory runs out, nothing is copied and the
// arena's status says so.
class CheckOperands {
 public:
  explicit CheckOperands(Device& device) : device_(device), arena_(device) {}

  Device& device() const { return device_; }
  DeviceArena& arena() { return arena_; }

  // Close to a standard normal distribution, in steps that fp16 and bf16 hold exactly.
  std::vector<float> MakeNormal(int64_t count);

  // `sizes` with uniform codes and a bias, in the checkpoint's layout. Its outputs are about as
  // large as its inputs.
  Matrix MakeRandomMatrix(Matrix sizes);

  // Integer ones have a power of two for each token's scale, so that fp32 sums of segments are
  // exact.
  Activations MakeRandomActivations(Activations sizes, int token_count);
  Activations AllocateActivations(Activations sizes, int token_count);
  std::vector<float> Dequantize(Activations x, int token_count);

  template <typename T>
  T* Copy(const std::vector<T>& host) {
    const int64_t bytes = std::ssize(host) * int64_t{sizeof(T)};
    T* data = arena_.Zeros<T>(std::ssize(host));
    if (data != nullptr) device_.Upload(host.data(), bytes, data);
    return data;
  }
  Rotation Copy(Rotation host);

  // Of `narrow_type` if `integer` and the device has 16-bit tensors, and otherwise fp32.
  FloatTensor CopyTensor(const std::vector<float>& host, bool integer, DataType narrow_type);

  template <typename T>
  std::vector<T> Read(const T* data, int64_t count) {
    std::vector<T> host(count);
    device_.Download(data, count * int64_t{sizeof(T)}, host.data());
    return host;
  }
  std::vector<float> ReadTensor(const FloatTensor& tensor, int64_t count);

  // Random words under `mask`, made on the device.
  std::byte* MakeRandomBytes(int64_t byte_count, uint32_t mask);

 private:
  float DrawNormal();

  Device& device_;
  DeviceArena arena_;
  uint64_t random_index_ = 0;
};

}  // namespace quarot
