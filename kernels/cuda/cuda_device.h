#pragma once

#include <vector>

#include "kernels/cuda/gemm_table.h"
#include "kernels/device.h"

namespace quarot {
namespace cuda {

// The CUDA graphs that a device keeps. The KV cache leaves memory for them.
inline constexpr int kMaxGraphCount = 44;

// Capturing a graph takes as long as many launches of it save, so a batch size must recur first.
inline constexpr int kRunsBeforeCapture = 3;

}  // namespace cuda

// A GPU and its stream, which libraries that work between the kernels also use.
class CudaDevice : public Device {
 public:
  virtual const cuda::Gpu& gpu() const = 0;
  virtual int index() const = 0;

  // Makes `error` the device's failure, if it is one and the first. Returns whether all is well.
  virtual bool Check(cudaError_t error, const char* doing) = 0;

  // Returns a second stream, whose work follows all that is queued so far, and runs beside what
  // comes later. Join makes later operations wait for it. They come in pairs, and a pair is either
  // all inside a Replay or all outside.
  virtual cudaStream_t Fork() = 0;
  virtual void Join() = 0;

  // Drops what Replay has recorded. NCCL does not let go of a communicator that a graph uses.
  virtual void ClearGraphCache() = 0;

  // Which kernel Linear runs for each shape. Change it only while no graph is recorded.
  virtual cuda::GemmTable& gemm_table() = 0;
};

// See its failure() before using it.
std::unique_ptr<CudaDevice> MakeCudaDevice(int index);

}  // namespace quarot
