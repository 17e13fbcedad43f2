#include "kernels/cpu/kernel_table.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace quarot {

extern const KernelTable kPortableKernels;

#ifdef __x86_64__
extern const KernelTable kAvx2Kernels;
extern const KernelTable kAvxVnniKernels;
extern const KernelTable kAvx512Kernels;

namespace {

void AddX86Kernels(std::vector<const KernelTable*>& tables) {
  unsigned a = 0, b = 0, c = 0, d = 0;
  const bool f16c = __get_cpuid(1, &a, &b, &c, &d) != 0 && (c & bit_F16C) != 0;
  if (!f16c || !__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return;
  if (__builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq")) {
    tables.push_back(&kAvx512Kernels);
  }
  if (__get_cpuid_count(7, 1, &a, &b, &c, &d) != 0 && (a & bit_AVXVNNI) != 0) {
    tables.push_back(&kAvxVnniKernels);
  }
  tables.push_back(&kAvx2Kernels);
}

}  // namespace
#endif

const std::vector<const KernelTable*>& SupportedKernels() {
  static const std::vector<const KernelTable*> supported = [] {
    std::vector<const KernelTable*> tables;
#ifdef __x86_64__
    AddX86Kernels(tables);
#endif
    tables.push_back(&kPortableKernels);
    return tables;
  }();
  return supported;
}

std::byte* Scratch::AtLeast(int64_t bytes) {
  if (bytes_ < bytes) {
    const int64_t grown = bytes + bytes / 2;
    lines_ = std::make_unique_for_overwrite<Line[]>(grown / kLineBytes + 1);
    bytes_ = grown;
  }
  return lines_[0].bytes;
}

float* ThreadScratch(int64_t floats) {
  thread_local Scratch scratch;
  return reinterpret_cast<float*>(scratch.AtLeast(4 * floats));
}

}  // namespace quarot
