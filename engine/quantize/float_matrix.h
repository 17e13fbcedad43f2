#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "engine/checkpoint/shard.h"
#include "engine/runtime/device_arena.h"
#include "kernels/cpu/thread_pool.h"

namespace quarot {

// A matrix in fp32 in a device's memory, such as a linear on its way to being packed. The device
// must outlive it.
class FloatMatrix {
 public:
  // Keeps the memory if it is large enough. The values are then unspecified.
  absl::Status Resize(Device& device, const Matrix& dimensions) {
    dimensions_ = dimensions;
    if (size() <= capacity_) return absl::OkStatus();
    arena_ = std::make_unique<DeviceArena>(device);  // frees the old memory first
    data_ = arena_->Zeros<float>(size());
    capacity_ = data_ == nullptr ? 0 : size();
    return arena_->status();
  }

  const Matrix& dimensions() const { return dimensions_; }
  int rows() const { return dimensions_.rows; }
  int width() const { return dimensions_.segments * dimensions_.depth; }
  int64_t size() const { return int64_t{rows()} * width(); }

  float* Row(int64_t row) { return data_ + row * width(); }
  const float* Row(int64_t row) const { return data_ + row * width(); }

  std::vector<float> bias;  // [rows] on the host, or empty

 private:
  Matrix dimensions_;
  std::unique_ptr<DeviceArena> arena_;
  float* data_ = nullptr;
  int64_t capacity_ = 0;
};

template <typename T>
const T* DataOrNull(const std::vector<T>& values) {
  return values.empty() ? nullptr : values.data();
}

// Calls visit(first, count) on the pool for each block of up to `size` items.
template <typename Visit>
void ForBlocks(ThreadPool& pool, int64_t items, int64_t size, const Visit& visit) {
  pool.For(CeilDiv(items, size), [&](int64_t block) {
    visit(static_cast<int>(block * size), static_cast<int>(std::min(size, items - block * size)));
  });
}

}  // namespace quarot
