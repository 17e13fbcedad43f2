#include "kernels/cuda/transfers.h"

#include <algorithm>
#include <cstring>

#include "kernels/layout.h"

#define RETURN_IF_FAILED(call) \
  if (const cudaError_t error = (call); error != cudaSuccess) return error

namespace quarot::cuda {
namespace {

constexpr int64_t kRingBytes = int64_t{32} << 20;
constexpr int64_t kPieceBytes = kRingBytes / 8;
constexpr size_t kMostPending = 1024;

}  // namespace

Transfers::~Transfers() {
  if (ring_ == nullptr) return;
  cudaStreamSynchronize(stream_);
  for (const Pending& pending : pending_) cudaEventDestroy(pending.done);
  for (cudaEvent_t event : spare_events_) cudaEventDestroy(event);
  cudaFreeHost(ring_);
}

cudaError_t Transfers::Open(cudaStream_t stream) {
  stream_ = stream;
  void* ring = nullptr;
  RETURN_IF_FAILED(cudaMallocHost(&ring, kRingBytes));
  ring_ = static_cast<std::byte*>(ring);
  return cudaSuccess;
}

cudaError_t Transfers::Upload(const std::byte* host, int64_t bytes, std::byte* out) {
  for (int64_t at = 0; at < bytes; at += kPieceBytes) {
    const int64_t size = std::min(kPieceBytes, bytes - at);
    RETURN_IF_FAILED(MakeRoom(size));
    std::memcpy(At(end_), host + at, size);
    RETURN_IF_FAILED(cudaMemcpyAsync(out + at, At(end_), size, cudaMemcpyHostToDevice, stream_));
    RETURN_IF_FAILED(Queue(size, nullptr));
  }
  return cudaSuccess;
}

cudaError_t Transfers::Download(const std::byte* in, int64_t bytes, std::byte* host) {
  for (int64_t at = 0; at < bytes; at += kPieceBytes) {
    const int64_t size = std::min(kPieceBytes, bytes - at);
    RETURN_IF_FAILED(MakeRoom(size));
    RETURN_IF_FAILED(cudaMemcpyAsync(At(end_), in + at, size, cudaMemcpyDeviceToHost, stream_));
    RETURN_IF_FAILED(Queue(size, host + at));
  }
  return cudaSuccess;
}

cudaError_t Transfers::Finish(uint64_t mark, bool wait) {
  for (; finished_ < mark; ++finished_) {
    const Pending& oldest = pending_.front();
    RETURN_IF_FAILED(wait ? cudaEventSynchronize(oldest.done) : cudaEventQuery(oldest.done));
    if (oldest.host != nullptr) std::memcpy(oldest.host, At(oldest.start), oldest.bytes);
    spare_events_.push_back(oldest.done);
    pending_.pop_front();
  }
  return cudaSuccess;
}

cudaError_t Transfers::MakeRoom(int64_t bytes) {
  if (end_ % kRingBytes + bytes > kRingBytes) end_ = RoundUp(end_, kRingBytes);
  while (!pending_.empty() &&
         (end_ + bytes - pending_.front().start > kRingBytes || pending_.size() >= kMostPending)) {
    RETURN_IF_FAILED(Finish(finished_ + 1, true));
  }
  return cudaSuccess;
}

cudaError_t Transfers::Queue(int64_t bytes, std::byte* host) {
  if (spare_events_.empty()) {
    cudaEvent_t event = nullptr;
    RETURN_IF_FAILED(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    spare_events_.push_back(event);
  }
  RETURN_IF_FAILED(cudaEventRecord(spare_events_.back(), stream_));
  pending_.push_back({spare_events_.back(), end_, bytes, host});
  spare_events_.pop_back();
  end_ += RoundUp(bytes, kLineBytes);
  return cudaSuccess;
}

std::byte* Transfers::At(int64_t position) const { return ring_ + position % kRingBytes; }

}  // namespace quarot::cuda
