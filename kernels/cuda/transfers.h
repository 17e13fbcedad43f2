#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <deque>
#include <vector>

namespace quarot::cuda {

// Copies between any host memory and a GPU through a ring of pinned memory, so that the host does
// not wait for the stream unless the ring is full.
class Transfers {
 public:
  Transfers() = default;
  Transfers(const Transfers&) = delete;
  Transfers& operator=(const Transfers&) = delete;
  ~Transfers();

  cudaError_t Open(cudaStream_t stream);
  cudaError_t Upload(const std::byte* host, int64_t bytes, std::byte* out);
  cudaError_t Download(const std::byte* in, int64_t bytes, std::byte* host);

  // Marks the stream's end. The mark is then queued().
  cudaError_t Mark() { return Queue(0, nullptr); }
  uint64_t queued() const { return finished_ + pending_.size(); }

  // Delivers the downloads up to `mark`. Without `wait`, it may return cudaErrorNotReady.
  cudaError_t Finish(uint64_t mark, bool wait);

 private:
  struct Pending {
    cudaEvent_t done;
    int64_t start;  // in the ring, counting every turn
    int64_t bytes;
    std::byte* host;  // where a download goes
  };

  cudaError_t MakeRoom(int64_t bytes);
  cudaError_t Queue(int64_t bytes, std::byte* host);
  std::byte* At(int64_t position) const;

  cudaStream_t stream_ = nullptr;
  std::byte* ring_ = nullptr;
  int64_t end_ = 0;
  uint64_t finished_ = 0;
  std::deque<Pending> pending_;
  std::vector<cudaEvent_t> spare_events_;
};

}  // namespace quarot::cuda
