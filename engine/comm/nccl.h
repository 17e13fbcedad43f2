#pragma once

#ifdef QUAROT_CUDA

#include <chrono>
#include <string>

#include "engine/comm/collective.h"
#include "kernels/cuda/cuda_device.h"

namespace quarot {

struct NcclOptions {
  std::string interface_name = "lo";  // for NCCL's sockets, unless NCCL_SOCKET_IFNAME is set
  bool shares_gpus = false;           // several ranks on one GPU, over sockets; only for testing
  std::chrono::duration<double> start_timeout = std::chrono::minutes(2);
};

// Such as "2.28.9", or why the library cannot be used.
absl::StatusOr<std::string> GetNcclVersion();

// For GPU ranks, which may be processes or, without `shares_gpus`, threads. `host` joins the same
// ranks' host memory, and carries the start-up and any abort. On return, NCCL has connected and
// allocated its buffers.
//
// A watchdog aborts the communicator when NCCL reports an error or any rank calls Abort. That ends
// the kernels that wait for a lost rank. The device must outlive the result.
absl::StatusOr<std::unique_ptr<Collective>> JoinNccl(CudaDevice& device,
                                                     std::unique_ptr<Collective> host,
                                                     const NcclOptions& options = {});

}  // namespace quarot

#endif
