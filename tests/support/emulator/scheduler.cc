// Runs a grid's threads as fibers. A lane that blocks switches directly to another lane of its
// warp, and the last one switches to the scheduler.

#include "tests/support/emulator/scheduler.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <list>
#include <memory>
#include <numeric>
#include <utility>

#include "tests/support/emulator/fiber.h"

namespace quarot::emulator {

constinit thread_local ThreadContext* current_thread = nullptr;

namespace {

constexpr int kMaxThreadCount = 1024;
constexpr int kSmThreadCount = 2048;
constexpr int kSmRegisterCount = 65536;
constexpr size_t kPageBytes = 4096;
constexpr size_t kMaxSharedBytes = size_t{228} * 1024;
// Not a multiple of a page, so that the stacks of a warp use different cache sets.
constexpr size_t kStackBytes = size_t{64} * 1024 + 320;
constexpr size_t kMappedBytes = kMaxSharedBytes + kPageBytes + kMaxThreadCount * kStackBytes;

// A CTA with the memory that it reuses: shared memory, a guard page, and the threads' stacks.
struct CtaSlot : Cta {
  CtaSlot() {
    void* pages = mmap(nullptr, kMappedBytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    Require(pages != MAP_FAILED, "mmap failed for a CTA's stacks");
    guard_page = static_cast<std::byte*>(pages) + kMaxSharedBytes;
    mprotect(guard_page, kPageBytes, PROT_NONE);
  }
  CtaSlot(const CtaSlot&) = delete;
  CtaSlot& operator=(const CtaSlot&) = delete;
  ~CtaSlot() { munmap(guard_page - kMaxSharedBytes, kMappedBytes); }

  std::byte* guard_page;
  Thread threads[kMaxThreadCount];
  Warp warp_storage[kMaxThreadCount / kLaneCount];
};

struct Scheduler {
  const std::function<void()>* kernel = nullptr;
  void* fiber = nullptr;
  int first_lane = 0;  // Ready lanes run in a cyclic order from this one.
};

[[gnu::tls_model("initial-exec")]] constinit thread_local Scheduler scheduler;

// Suspends the running fiber into `suspended`, and resumes a ready lane or else the scheduler.
[[gnu::always_inline]] inline void Yield(Warp& warp, void*& suspended) {
  void* next = scheduler.fiber;
  if (warp.ready_mask != 0) {
    const int lane = (scheduler.first_lane +
                      std::countr_zero(std::rotr(warp.ready_mask, scheduler.first_lane))) &
                     (kLaneCount - 1);
    warp.ready_mask &= ~(1U << lane);
    current_thread = &warp.lanes[lane];
    next = warp.lanes[lane].fiber;
  }
  SwitchFiber(suspended, next);
}

void ReleaseIfComplete(Barrier& barrier) {
  if (barrier.arrived_count < barrier.expected_count) return;
  barrier.arrived_count = 0;
  ++barrier.generation;
}

void CheckCtaExit(const CtaSlot& cta) {
  Require(cta.grid_dependency_synced, "a CTA exited without calling GridDependencySync");
  for (const Mbarrier& mbarrier : cta.mbarriers)
    Require(mbarrier.copies.empty(), "a CTA exited with a bulk copy to it in flight");
  for (size_t i = 0; i < cta.warps.size(); ++i) {
    const Warp &warp = cta.warps[i], &first = cta.warps[i - i % kWarpgroupWarpCount];
    Require(warp.pending_wgmmas.empty(), "a CTA exited with a wgmma in flight");
    Require(warp.wgmma_count == first.wgmma_count && warp.register_count == first.register_count,
            "the warps of a warpgroup executed different wgmma or setmaxnreg instructions");
  }
  Require(std::all_of(std::to_address(cta.shared_memory.end()), cta.guard_page,
                      [](std::byte value) { return value == std::byte{kPoisonByte}; }),
          "a CTA wrote past the end of its shared memory");
}

void RunThread() {
  (*scheduler.kernel)();
  Thread& thread = GetCurrentThread();
  if (--thread.cta->barrier.expected_count == 0) CheckCtaExit(static_cast<CtaSlot&>(*thread.cta));
  ReleaseIfComplete(thread.cta->barrier);
  Yield(*thread.warp, thread.fiber);
}

void StartCta(CtaSlot& cta, const cuda::LaunchConfig& config, unsigned linear_index) {
  const size_t padded_bytes = RoundUp(config.shared_bytes, 1024);
  cta.shared_memory = {cta.guard_page - padded_bytes, static_cast<size_t>(config.shared_bytes)};
  std::memset(cta.shared_memory.data(), kPoisonByte, padded_bytes);
  cta.warps = std::span(cta.warp_storage).first(config.thread_count / kLaneCount);
  cta.barrier = {config.thread_count};
  cta.grid_dependency_synced = false;
  cta.free_register_count = 0;
  cta.mbarriers.clear();
  for (Thread* lanes = cta.threads; Warp& warp : cta.warps) {
    warp.lanes = std::exchange(lanes, lanes + kLaneCount);
    warp.ready_mask = ~0U;
    warp.waiting_mask = warp.arrived_mask = warp.wgmma_count = 0;
    // The most that the compiler can have allocated.
    warp.register_count = std::min(256, kSmRegisterCount / config.thread_count / 8 * 8);
  }
  const dim3 grid = config.grid;
  ThreadContext context = {.block_index = {linear_index % grid.x, linear_index / grid.x % grid.y,
                                           linear_index / grid.x / grid.y},
                           .block_size = dim3(config.thread_count),
                           .grid_size = grid,
                           .shared_memory = cta.shared_memory.data()};
  for (int i = 0; i < config.thread_count; ++i, ++context.thread_index.x) {
    Thread& thread = cta.threads[i];
    static_cast<ThreadContext&>(thread) = context;
    thread.cta = &cta;
    thread.warp = &cta.warps[i / kLaneCount];
    thread.lane = i % kLaneCount;
    thread.cp_async_copies.clear();
    thread.cp_async_group_count = thread.wgmma_group_count = 0;
    thread.wgmma_count = 0;
    thread.wgmma_fenced = false;
    thread.fiber =
        MakeFiber<RunThread>(cta.guard_page + kPageBytes + (i + 1) * kStackBytes, kStackBytes);
  }
}

// These three run until every thread is blocked or has exited, and return whether any ran.
bool RunWarp(Warp& warp) {
  for (bool progressed = false;; progressed = true) {
    for (uint32_t mask = warp.waiting_mask; mask != 0; mask &= mask - 1) {
      const Thread& thread = warp.lanes[std::countr_zero(mask)];
      if (*thread.wait_address != thread.wait_value) warp.ready_mask |= 1U << thread.lane;
    }
    if (warp.ready_mask == 0) return progressed;
    warp.waiting_mask &= ~warp.ready_mask;
    scheduler.first_lane = static_cast<int>(GetRandomEngine()() % kLaneCount);
    Yield(warp, scheduler.fiber);
    current_thread = nullptr;
  }
}

template <typename Items, typename Run>
bool RunInRandomOrder(Items& items, Run run) {
  int order[kMaxThreadCount / kLaneCount];
  const std::span indices(order, items.size());
  std::ranges::iota(indices, 0);
  for (bool progressed = false;; progressed = true) {
    std::ranges::shuffle(indices, GetRandomEngine());
    if (std::ranges::count_if(indices, [&](int i) { return run(items[i]); }) == 0)
      return progressed;
  }
}

bool RunCluster(Cluster& cluster) {
  return RunInRandomOrder(cluster.ctas,
                          [](Cta* cta) { return RunInRandomOrder(cta->warps, RunWarp); });
}

[[noreturn]] void ReportDeadlock(const std::list<Cluster>& clusters, size_t unstarted_count) {
  for (const Cluster& cluster : clusters) {
    for (const Cta* cta : cluster.ctas) {
      for (const Warp& warp : cta->warps) {
        const auto print = [&](uint32_t mask, const char* instruction) {
          const Thread& first = warp.lanes[0];
          std::fprintf(stderr, "CTA (%u, %u, %u), warp %u: lanes %08x wait in %s\n",
                       first.block_index.x, first.block_index.y, first.block_index.z,
                       first.thread_index.x / kLaneCount, mask, instruction);
        };
        if (warp.arrived_mask != 0) print(warp.arrived_mask, warp.instruction->name);
        if (const uint32_t mask = warp.waiting_mask; mask != 0)
          print(mask, warp.lanes[std::countr_zero(mask)].wait_instruction);
      }
    }
  }
  Fail("deadlock: all resident threads are blocked, and %zu more clusters do not fit the GPU",
       unstarted_count);
}

}  // namespace

void Fail(const char* format, ...) {
  std::fputs("CUDA emulator: ", stderr);
  if (const ThreadContext* thread = current_thread) {
    std::fprintf(stderr, "CTA (%u, %u, %u), thread %u: ", thread->block_index.x,
                 thread->block_index.y, thread->block_index.z, thread->thread_index.x);
  }
  va_list arguments;
  va_start(arguments, format);
  std::vfprintf(stderr, format, arguments);
  va_end(arguments);
  std::fputc('\n', stderr);
  std::abort();
}

std::minstd_rand& GetRandomEngine() {
  thread_local std::minstd_rand engine;
  return engine;
}

// Another cluster becomes resident only when all resident ones are blocked.
void RunGrid(const cuda::Gpu& gpu, const cuda::LaunchConfig& config,
             const std::function<void()>& kernel) {
  if (config.thread_count <= 0 || config.thread_count > kMaxThreadCount ||
      config.thread_count % kLaneCount != 0)
    Fail("thread_count %d is not 1 to 32 whole warps", config.thread_count);
  Require(config.grid.y <= 65535 && config.grid.z <= 65535, "grid.y or grid.z exceeds 65535");
  const int64_t ctas_per_sm = std::min<int64_t>(
      kSmThreadCount / config.thread_count,
      (gpu.max_shared_bytes + kSharedBaseAddress) / (config.shared_bytes + kSharedBaseAddress));
  const int64_t max_resident_count =
      std::max<int64_t>(1, gpu.sm_count * ctas_per_sm / config.cluster_size);

  thread_local std::vector<std::unique_ptr<CtaSlot>> free_slots;
  scheduler.kernel = &kernel;
  const char* faults = std::getenv("QUAROT_EMULATED_FAULTS");
  std::vector<unsigned> unstarted(size_t{config.grid.x} * config.grid.y * config.grid.z /
                                  config.cluster_size);
  std::ranges::iota(unstarted, 0U);
  std::ranges::shuffle(unstarted, GetRandomEngine());
  std::list<Cluster> resident;
  while (!unstarted.empty() || !resident.empty()) {
    if (std::ranges::count_if(resident, RunCluster) > 0) {
      resident.remove_if([](const Cluster& cluster) {
        const auto is_running = [](const Cta* cta) { return cta->barrier.expected_count > 0; };
        if (std::ranges::any_of(cluster.ctas, is_running)) return false;
        for (Cta* cta : cluster.ctas) free_slots.emplace_back(static_cast<CtaSlot*>(cta));
        return true;
      });
      continue;
    }
    if (unstarted.empty() || std::ssize(resident) == max_resident_count)
      ReportDeadlock(resident, unstarted.size());
    Cluster& cluster = resident.emplace_back();
    cluster.barrier = {config.cluster_size * config.thread_count};
    for (int rank = 0; rank < config.cluster_size; ++rank) {
      if (free_slots.empty()) free_slots.push_back(std::make_unique<CtaSlot>());
      CtaSlot& cta = *free_slots.back().release();
      free_slots.pop_back();
      cta.cluster = &cluster;
      cta.capability = gpu.capability;
      cta.faults = faults;
      StartCta(cta, config, unstarted.back() * config.cluster_size + rank);
      cluster.ctas.push_back(&cta);
    }
    unstarted.pop_back();
  }
}

void WaitWhileEqual(const uint32_t& word, uint32_t value, const char* instruction) {
  Thread& thread = GetCurrentThread();
  while (word == value) {
    thread.wait_address = &word;
    thread.wait_value = value;
    thread.wait_instruction = instruction;
    thread.warp->waiting_mask |= 1U << thread.lane;
    Yield(*thread.warp, thread.fiber);
  }
}

void ExecuteWarpInstruction(const WarpInstruction& instruction) {
  Thread& thread = GetCurrentThread();
  Warp& warp = *thread.warp;
  if (warp.arrived_mask == 0) warp.instruction = &instruction;
  if (warp.instruction != &instruction)
    Fail("divergent warp: lanes reached %s and %s", warp.instruction->name, instruction.name);
  warp.arrived_mask |= 1U << thread.lane;
  if (warp.arrived_mask != ~0U) return Yield(warp, thread.fiber);
  warp.arrived_mask = 0;
  warp.ready_mask = ~(1U << thread.lane);
  if (instruction.execute != nullptr) instruction.execute(warp);
}

void ArriveAndWait(Barrier& barrier, const char* instruction) {
  const uint32_t generation = barrier.generation;
  ++barrier.arrived_count;
  ReleaseIfComplete(barrier);
  WaitWhileEqual(barrier.generation, generation, instruction);
}

}  // namespace quarot::emulator
