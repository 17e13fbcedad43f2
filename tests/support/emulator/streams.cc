// The CUDA runtime's streams, events and graphs.

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <deque>
#include <memory>
#include <mutex>
#include <set>
#include <utility>

#include "tests/support/emulator/runtime.h"

using Work = std::function<void()>;
using Clock = std::chrono::steady_clock;

// NOLINTBEGIN(readability-identifier-naming): the runtime's headers choose these names.

// A graph is the captured calls, which a launch repeats.
struct CUgraph_st {
  cudaStream_t origin = nullptr;
  std::vector<Work> calls;
};

struct CUgraphExec_st : CUgraph_st {};

struct CUevent_st {
  bool reached() const;

  cudaStream_t stream = nullptr;
  uint64_t position = 0;
  cudaGraph_t capture = nullptr;  // that it was recorded in; `position` then counts `captured`
  std::shared_ptr<Clock::time_point> timestamp;  // null if timing is disabled
};

struct CUstream_st {
  struct Item {
    Work work;
    bool early = false;
    CUevent_st after;
  };

  int device = 0;
  std::deque<Item> queue;
  uint64_t completed_count = 0;
  std::set<cudaStream_t>
      linked_streams;  // streams that it has waited for, or that have waited for it

  cudaGraph_t capture = nullptr;
  uint64_t captured = 0;
  uint64_t joined = 0;  // how many of the captured items another stream has waited for
};

bool CUevent_st::reached() const {
  return stream == nullptr || stream->completed_count >= position;
}
// NOLINTEND(readability-identifier-naming)

namespace quarot::emulator {
namespace {

std::atomic<cudaError_t> sticky_error = cudaSuccess;

void AddItem(cudaStream_t stream, const CUstream_st::Item& item) {
  Require(stream->device == CurrentDevice(), "a stream was used while another GPU was current");
  if (stream->capture == nullptr) return stream->queue.push_back(item);
  ++stream->captured;
  stream->capture->calls.emplace_back([=] { AddItem(stream, item); });
}

void RunFirstItem(cudaStream_t stream) {
  if (stream->queue.front().work) stream->queue.front().work();
  stream->queue.pop_front();
  ++stream->completed_count;
}

void RunEarlyWork(cudaStream_t stream) {
  const auto& queue = stream->queue;
  while (!queue.empty() && queue.front().early && queue.front().after.reached())
    RunFirstItem(stream);
}

void RunUntil(const CUevent_st& event) {
  while (!event.reached()) {
    std::ranges::for_each(event.stream->linked_streams, RunEarlyWork);
    const CUevent_st after = event.stream->queue.front().after;
    after.reached() ? RunFirstItem(event.stream) : RunUntil(after);
  }
}

cudaError_t Synchronize(const CUevent_st& event) {
  static std::mutex device_mutexes[64];
  Require(event.capture == nullptr && event.stream->capture == nullptr,
          "the host waited for a stream that is being captured");
  if (event.reached()) return sticky_error;
  const std::lock_guard lock(device_mutexes[event.stream->device]);
  Protect(event.stream->device, PROT_READ | PROT_WRITE);
  const int host_device = CurrentDevice();
  cudaSetDevice(event.stream->device);
  RunUntil(event);
  cudaSetDevice(host_device);
  Protect(event.stream->device, PROT_NONE);
  return sticky_error;
}

CUevent_st MakeEventAtEnd(cudaStream_t stream) {
  if (stream->capture != nullptr) return {stream, stream->captured, stream->capture};
  return {stream, stream->completed_count + stream->queue.size()};
}

}  // namespace

void SetStickyError(cudaError_t error) { sticky_error = error; }
void Enqueue(cudaStream_t stream, Work work) { AddItem(stream, {std::move(work)}); }
void EnqueueEarly(cudaStream_t stream, Work work) { AddItem(stream, {std::move(work), true}); }

}  // namespace quarot::emulator

namespace e = quarot::emulator;

// NOLINTBEGIN(readability-identifier-naming)
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  *stream = new CUstream_st{e::CurrentDevice()};
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int /*priority*/) {
  return cudaStreamCreateWithFlags(stream, flags);
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  *status =
      stream->capture != nullptr ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return e::Synchronize(e::MakeEventAtEnd(stream));
}

// To wait for a captured event is to join its capture.
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  stream->linked_streams.insert(event->stream);
  event->stream->linked_streams.insert(stream);
  if (event->capture == nullptr) {
    e::Require(stream->capture == nullptr, "a captured stream waited for work outside its graph");
    e::AddItem(stream, {nullptr, true, *event});
    return cudaSuccess;
  }
  e::Require(event->stream->capture == event->capture, "an event of an ended capture was used");
  event->stream->joined = event->position;
  stream->capture = event->capture;
  stream->capture->calls.emplace_back([=] { cudaStreamWaitEvent(stream, event, 0); });
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  for (cudaStream_t other : stream->linked_streams) other->linked_streams.erase(stream);
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  *event = new CUevent_st;
  if ((flags & cudaEventDisableTiming) == 0)
    (*event)->timestamp = std::make_shared<Clock::time_point>();
  return cudaSuccess;
}

cudaError_t cudaEventCreate(cudaEvent_t* event) {
  return cudaEventCreateWithFlags(event, cudaEventDefault);
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const std::shared_ptr<Clock::time_point> timestamp = event->timestamp;
  if (timestamp != nullptr && stream->capture == nullptr)
    e::Enqueue(stream, [=] { *timestamp = Clock::now(); });
  *event = e::MakeEventAtEnd(stream);
  event->timestamp = timestamp;
  if (stream->capture != nullptr)
    stream->capture->calls.emplace_back([=] { cudaEventRecord(event, stream); });
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) { return e::Synchronize(*event); }

// The stream runs between one query and the next.
cudaError_t cudaEventQuery(cudaEvent_t event) {
  if (event->reached()) return e::sticky_error;
  cudaEventSynchronize(event);
  return cudaErrorNotReady;
}

// By the host's clock, when the streams reached the events.
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  for (cudaEvent_t event : {start, end}) {
    if (event->timestamp == nullptr || event->stream == nullptr || event->capture != nullptr)
      return cudaErrorInvalidResourceHandle;
    if (!event->reached()) return cudaErrorNotReady;
  }
  *milliseconds =
      std::chrono::duration<float, std::milli>(*end->timestamp - *start->timestamp).count();
  return e::sticky_error;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  stream->capture = new CUgraph_st{stream};
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  for (cudaStream_t other : stream->linked_streams) {
    e::Require(other->joined == other->captured, "a capture ended with a stream not joined");
    other->capture = nullptr;
  }
  *graph = std::exchange(stream->capture, nullptr);
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* instance, cudaGraph_t graph,
                                 unsigned long long /*flags*/) {
  *instance = new CUgraphExec_st{*graph};
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t instance, cudaStream_t stream) {
  e::Require(stream == instance->origin,
             "a graph was launched on a stream other than the one that captured it");
  for (const Work& call : instance->calls) call();
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t instance) {
  delete instance;
  return cudaSuccess;
}
// NOLINTEND(readability-identifier-naming)
