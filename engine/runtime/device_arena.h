#pragma once

#include <functional>
#include <vector>

#include "engine/base/status.h"
#include "engine/checkpoint/shape.h"
#include "engine/checkpoint/weights.h"
#include "kernels/device.h"

namespace quarot {

// Owns pieces of a device's memory, and hands out views of them. The device must outlive it.
class DeviceArena {
 public:
  explicit DeviceArena(Device& device) : device_(device) {}

  // An error if any piece could not be had. Its view is then null.
  absl::Status status() const;

  template <typename T>
  T* Zeros(int64_t count) {
    const int64_t bytes = count * static_cast<int64_t>(sizeof(T));
    return reinterpret_cast<T*>(Keep(device_.Allocate(bytes), bytes));
  }

  // From now on, Place makes copies, side by side. They may come to `most_bytes`.
  void StartCopying(int64_t most_bytes) { next_copy_ = Zeros<std::byte>(most_bytes); }

  // Device::Place, so the originals must otherwise outlive the arena. Null stays null.
  template <typename T>
  const T* Place(const T* host, int64_t count) {
    const int64_t bytes = count * static_cast<int64_t>(sizeof(T));
    return host == nullptr ? nullptr : reinterpret_cast<const T*>(PlaceBytes(host, bytes));
  }
  Matrix Place(Matrix host);
  Rotations Place(Rotations host);

  // Weights for Device::Linear under `scheme`. `gate_rows` is as for Device::RepackWeight. `load`
  // returns them in the checkpoint's layout, in new pieces of this arena, which are freed if the
  // device makes a copy.
  Matrix PrepareWeight(const std::function<Matrix()>& load, const Scheme& scheme,
                       int gate_rows = 0);
  Matrix PrepareWeight(const Matrix& host, const Scheme& scheme, int gate_rows = 0) {
    return PrepareWeight([&] { return Place(host); }, scheme, gate_rows);
  }
  LayerWeights PrepareLayer(LayerWeights host, const Shape& shape, const Scheme& scheme);

 private:
  std::byte* Keep(DeviceMemory memory, int64_t bytes);
  const std::byte* PlaceBytes(const void* host, int64_t bytes);

  Device& device_;
  std::byte* next_copy_ = nullptr;
  std::vector<DeviceMemory> pieces_;
  int64_t missing_bytes_ = 0;
};

// The device's failure, if it has one.
absl::Status StatusOf(const Device& device);

}  // namespace quarot
