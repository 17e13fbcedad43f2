#pragma once

#ifdef QUAROT_CUDA
#include <nvtx3/nvToolsExt.h>
#endif

namespace quarot {

// Names a scope in Nsight's timelines. It costs nanoseconds unless a profiler is attached.
class NvtxRange {
 public:
#ifdef QUAROT_CUDA
  explicit NvtxRange(const char* name) { nvtxRangePushA(name); }
  ~NvtxRange() { nvtxRangePop(); }
#else
  explicit NvtxRange(const char* /*name*/) {}
#endif
  NvtxRange(const NvtxRange&) = delete;
  NvtxRange& operator=(const NvtxRange&) = delete;
};

}  // namespace quarot
