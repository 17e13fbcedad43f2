#pragma once

#include "kernels/device.h"

namespace quarot {

// What the devices that compute in the host's memory have in common.
class HostDevice : public Device {
 public:
  std::string failure() const final { return ""; }

  bool has_16_bit_tensors() const final { return false; }

  // The memory is committed as it is first written.
  DeviceMemory Allocate(int64_t bytes) final;
  DeviceMemory Place(const void* host, int64_t bytes) final;
  void Upload(const void* host, int64_t bytes, void* out) final;
  void StartDownload(const void* in, int64_t bytes, void* host) final { Upload(in, bytes, host); }
  uint64_t Mark() final { return 0; }
  bool Reached(uint64_t /*mark*/, bool /*wait*/) final { return true; }
  std::optional<DeviceWeight> RepackWeight(const Matrix& /*w*/, int /*gate_rows*/) final {
    return std::nullopt;
  }
  int GetPaddedRowCount(const Batch& batch) const final { return batch.rows; }
  int64_t GetBatchBytes(int max_row_count, const Heads& /*heads*/) const final {
    return max_row_count * int64_t{sizeof(TokenRun)};
  }
  Batch PrepareBatch(std::span<const TokenRun> host_runs, int row_count, const Heads& heads,
                     std::byte* storage) final;
  void ComputeRopeAngles(const Batch& batch, int head_dim, const float* frequencies,
                         int frequency_count, float* out) final;
  void Replay(const Batch& /*batch*/, const std::function<void()>& operations) final {
    operations();
  }
  void FillRandom(uint64_t first, uint32_t mask, int64_t count, uint32_t* out) final;
  void Gather(const std::byte* in, int64_t row_bytes, const int32_t* indices, int rows,
              std::byte* out) final;
  void Embed(const Matrix& table, const int32_t* tokens, const int32_t* last_tokens, int rows,
             float* out) final;
  void PackNibbles(const Activations& x, int rows, std::byte* out) final;
  void UnpackNibbles(const std::byte* in, int rows, const Activations& out) final;
};

}  // namespace quarot
