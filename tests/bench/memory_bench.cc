// Prints the most bytes a second that THREADS threads can read from memory: the limit of one
// stream.

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <string>

#include "kernels/cpu/cpu_device.h"

namespace {

constexpr int64_t kBytes = int64_t{1} << 30;

// Takes one word of each line, from several places at once. The processor prefetches for each.
uint64_t Read(const uint64_t* words, int64_t count, int places) {
  uint64_t sum = 0;
  for (int64_t i = 0; i < count / places; i += 8) {
    for (int place = 0; place < places; ++place) sum += words[count / places * place + i];
  }
  return sum;
}

}  // namespace

int main(int argc, char** argv) {
  quarot::ThreadPool pool(argc > 1 ? std::stoi(argv[1]) : 1);
  const quarot::DeviceMemory memory = quarot::MakeCpuDevice(pool)->Allocate(kBytes);
  if (memory == nullptr) return 1;
  std::memset(memory.get(), 1, kBytes);
  const int64_t each = kBytes / 8 / pool.threads();
  std::atomic<uint64_t> sum = 0;
  double best = 0;
  for (int places : {1, 2, 4, 8}) {
    constexpr int kPasses = 5;
    const auto start = std::chrono::steady_clock::now();
    for (int pass = 0; pass < kPasses; ++pass) {
      pool.For(pool.threads(), [&](int64_t i) {
        sum += Read(reinterpret_cast<const uint64_t*>(memory.get()) + i * each, each, places);
      });
    }
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    best = std::max(best, kPasses * kBytes / time.count());
  }
  std::printf("%.0f\n", best);
  return sum == 0 ? 1 : 0;
}
