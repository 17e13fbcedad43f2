#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <new>
#include <vector>

#include "kernels/layout.h"

namespace quarot {

// Takes each allocation straight from the kernel, in huge pages. Those are zeros already, and are
// cleared by whichever thread first writes to them, with one fault where small pages have 512.
template <typename T>
struct FreshPages {
  // NOLINTBEGIN(readability-identifier-naming): the standard names these
  using value_type = T;

  T* allocate(size_t count) {
    void* memory =
        mmap(nullptr, BytesFor(count), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) throw std::bad_alloc();
    madvise(memory, BytesFor(count), MADV_HUGEPAGE);
    return static_cast<T*>(memory);
  }
  void deallocate(T* memory, size_t count) { munmap(memory, BytesFor(count)); }
  void construct(T* /*element*/) {}
  // NOLINTEND(readability-identifier-naming)

  static size_t BytesFor(size_t count) { return RoundUp(count * sizeof(T), 2 << 20); }
  bool operator==(const FreshPages&) const = default;
};

// For a matrix. It holds zeros when it is made with a size, but not where it shrinks and regrows.
template <typename T>
using LargeVector = std::vector<T, FreshPages<T>>;

}  // namespace quarot
