#pragma once

#include <memory>

#include "kernels/cpu/kernel_table.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/device.h"

namespace quarot {

// The tuned CPU device. Its results do not depend on the number of threads. `pool` must outlive it.
std::unique_ptr<Device> MakeCpuDevice(ThreadPool& pool,
                                      const KernelTable& kernels = *SupportedKernels().front());

}  // namespace quarot
