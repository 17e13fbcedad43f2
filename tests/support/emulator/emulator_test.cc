// The emulator's scheduling, its checks of invalid kernels, and its fault injection.
// tests/gpu/test_ptx_probe.py tests what the instructions compute.

#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <thread>

#include "kernels/cuda/common.h"
#include "kernels/cuda/ptx_sm90.h"

namespace quarot::cuda {
namespace {

constexpr uint32_t kTile = emulator::kSharedBaseAddress;  // 1,024 bytes
constexpr uint32_t kBarrier = kTile + 1024;
constexpr int kSharedBytes = 1024 + 16;
constexpr uint64_t kDescriptor = kTile >> 4 | 64ULL << 32 | 1ULL << 62;
constexpr Gpu kGpu = {.capability = 90, .sm_count = 2, .max_shared_bytes = kSharedBytes};

void RunKernel(const std::function<void()>& kernel, int thread_count = 32, int cta_count = 1,
               int cluster_size = 1) {
  emulator::RunGrid(kGpu, {dim3(cta_count), thread_count, kSharedBytes, cluster_size}, [&] {
    GridDependencySync();
    kernel();
  });
}

// 1,024 bytes of device memory, which the host cannot access.
void* AllocateGlobal() {
  void* memory = nullptr;
  cudaMalloc(&memory, 1024);
  return memory;
}

cudaStream_t GetStream() {
  static cudaStream_t stream = nullptr;
  if (stream == nullptr) cudaStreamCreateWithFlags(&stream, 0);
  return stream;
}

void InitializeBarrier(int count) {
  if (GetThread() == 0) {
    MbarrierInit(kBarrier, count);
    FenceMbarrierInit();
  }
  SyncCluster();
}

void FillTile(int value) {
  SyncBlock();
  std::fill_n(GetSharedMemory(), 1024, std::byte(value));
  SyncBlock();
}

// Returns the first sum of a wgmma of N = 8 on operands of ones.
int RunWgmma() {
  int result = 0;
  RunKernel(
      [&] {
        FillTile(1);
        int32_t c[1][4] = {};
        WgmmaFence();
        Wgmma(c, {0x01010101, 0x01010101, 0x01010101, 0x01010101}, kDescriptor);
        WgmmaCommit();
        WgmmaWait<0>();
        if (GetThread() == 0) result = c[0][0];
      },
      128);
  return result;
}

TEST(Emulator, ResidentCtasWaitForEachOtherInBothDirections) {
  int flags[2] = {}, finished_count = 0;
  RunKernel(
      [&] {
        if (GetLane() == 0) StoreRelease(&flags[blockIdx.x], 1);
        WaitUntilNonzero(GetLane() % 2 == 0 ? &flags[1 - blockIdx.x] : nullptr);
        SyncWarp();
        finished_count += flags[1 - blockIdx.x];
      },
      32, 2);
  EXPECT_EQ(finished_count, 64);
}

TEST(Emulator, CopiesPoisonTheirDestinationUntilWaitedFor) {
  void* zeros = AllocateGlobal();
  std::array<uint32_t, 4> observed = {};
  const auto kernel = [&] {
    FillTile(1);
    InitializeBarrier(1);
    if (GetThread() != 0) return;
    const auto* words = reinterpret_cast<const uint32_t*>(GetSharedMemory());
    MbarrierArriveExpectTx(kBarrier, 16);
    CpAsyncBulk(kTile, zeros, 16, kBarrier, CreateL2Policy(false));
    CpAsync(GetSharedMemory() + 16, zeros);
    CpAsyncCommit();
    CpAsyncWait<1>();
    observed = {words[0], words[4]};
    MbarrierWait(kBarrier, 0);
    CpAsyncWait<0>();
    observed[2] = words[0];
    observed[3] = words[4];
  };
  emulator::Enqueue(GetStream(), [&] { RunKernel(kernel); });
  ASSERT_EQ(cudaStreamSynchronize(GetStream()), cudaSuccess);
  EXPECT_EQ(observed, (std::array{~0U, ~0U, 0U, 0U}));
}

TEST(Emulator, WgmmaCapturesAAtIssueAndReadsBAtCompletion) {
  RunKernel(
      [] {
        int32_t first[1][4] = {}, second[1][4] = {};
        uint32_t a[4] = {1, 1, 1, 1};  // 8 ones in each row
        FillTile(1);
        WgmmaFence();
        Wgmma(first, a, kDescriptor);
        WgmmaCommit();
        Wgmma(second, a, kDescriptor);
        WgmmaCommit();
        std::ranges::fill(a, 0);
        WgmmaWait<1>();
        EXPECT_EQ(first[0][3], 8);
        EXPECT_EQ(second[0][3], 0);
        FillTile(3);
        WgmmaWait<0>();
        EXPECT_EQ(second[0][3], 24);
      },
      128);
}

TEST(Emulator, NanInOneRowOfAnMmaReachesNoOtherRow) {
  RunKernel([] {
    const uint32_t ones = PackHalves(1, 1);
    float c[4] = {};
    MmaF16(c, {GetLane() == 0 ? ~0U : ones, ones, ones, ones}, ones, ones);
    EXPECT_TRUE(GetLane() < 4 ? std::isnan(c[0]) : c[0] == 16);
    EXPECT_EQ(c[2], 16);
  });
}

TEST(Emulator, EventsTimeTheWorkBetweenThem) {
  cudaEvent_t start = nullptr, end = nullptr;
  cudaEventCreate(&start);
  cudaEventCreate(&end);
  cudaEventRecord(start, GetStream());
  emulator::Enqueue(GetStream(), [] { std::this_thread::sleep_for(std::chrono::milliseconds(5)); });
  cudaEventRecord(end, GetStream());
  float milliseconds = 0;
  EXPECT_EQ(cudaEventElapsedTime(&milliseconds, start, end), cudaErrorNotReady);
  cudaEventSynchronize(end);
  EXPECT_EQ(cudaEventElapsedTime(&milliseconds, start, end), cudaSuccess);
  EXPECT_GE(milliseconds, 5);
  cudaEventDestroy(start);
  cudaEventDestroy(end);
}

TEST(EmulatorDeathTest, HostCannotAccessDeviceMemory) {
  EXPECT_DEATH(*static_cast<volatile std::byte*>(AllocateGlobal()) = {}, "");
}

TEST(EmulatorDeathTest, ReportsDeadlocks) {
  EXPECT_DEATH(RunKernel([] { GetLane() < 16 ? SyncWarp() : SyncBlock(); }),
               "0000ffff wait in SyncWarp.*ffff0000 wait in SyncBlock.*deadlock");
  int count = 0, flag = 0;
  const auto wait_for_three_ctas = [&] {
    if (AtomicIncrement(&count) == 3 * 32 - 1) StoreRelease(&flag, 1);
    WaitUntilNonzero(&flag);
  };
  EXPECT_DEATH(RunKernel(wait_for_three_ctas, 32, 3), "1 more clusters do not fit");
  const auto expect_missing_bytes = [] {
    InitializeBarrier(32);
    MbarrierArriveExpectTx(kBarrier, 16);
    MbarrierWait(kBarrier, 0);
  };
  EXPECT_DEATH(RunKernel(expect_missing_bytes), "wait in MbarrierWait");
  const auto take_too_many_registers = [] {
    GetWarp() < 8 ? WarpgroupRegAlloc<240>() : WarpgroupRegDealloc<32>();
  };
  EXPECT_DEATH(RunKernel(take_too_many_registers, 384), "wait in WarpgroupRegAlloc");
}

TEST(EmulatorDeathTest, RejectsInvalidAddresses) {
  uint32_t out[4];
  EXPECT_DEATH(RunKernel([&] { LdMatrixX4(GetSharedMemory() + 8, out); }), "not aligned to 16");
  EXPECT_DEATH(RunKernel([&] { LdMatrixX4(GetSharedMemory() + kSharedBytes, out); }), "outside");
  EXPECT_DEATH(RunKernel([] { GetSharedMemory()[kSharedBytes] = {}; }), "wrote past the end");
  EXPECT_DEATH(RunKernel([] { PrefetchBulkToL2(AllocateGlobal(), 2048); }), "outside");
  EXPECT_DEATH(RunKernel([] { MbarrierArrive(kBarrier); }), "uninitialized");
}

TEST(EmulatorDeathTest, RejectsInvalidSynchronization) {
  EXPECT_DEATH(emulator::RunGrid(kGpu, {dim3(1), 32}, [] {}), "GridDependencySync");
  EXPECT_DEATH(RunKernel([] { GetLane() < 16 ? SyncWarp() : void(VoteAny(true)); }), "divergent");
  int exit_count = 0, exited = 0;
  const auto arrive_after_exit = [&] {
    InitializeBarrier(32);
    if (blockIdx.x == 1) return StoreRelease(&exited, AtomicIncrement(&exit_count) / 31);
    WaitUntilNonzero(&exited);
    MbarrierArriveRemote(kBarrier, 1);
  };
  EXPECT_DEATH(RunKernel(arrive_after_exit, 32, 2, 2), "rank 1 has exited");
  const auto exit_during_copy = [] {
    InitializeBarrier(1);
    CpAsyncBulk(kTile, AllocateGlobal(), 16, kBarrier, CreateL2Policy(false));
  };
  EXPECT_DEATH(RunKernel(exit_during_copy), "bulk copy to it in flight");
}

// Exits with the first sum of the wgmma, or with 0 if the stream reports a launch failure.
void RunWithFaults(const char* faults) {
  setenv("QUAROT_EMULATED_FAULTS", faults, 1);
  const int sum = RunWgmma();
  _exit(cudaStreamSynchronize(GetStream()) == cudaErrorLaunchFailure ? 0 : sum);
}

TEST(EmulatorDeathTest, InjectsFaultsIntoWgmmasOfTheListedN) {
  EXPECT_EXIT(RunWithFaults("wrong:16,fault:32,hang:64"), testing::ExitedWithCode(32), "");
  EXPECT_EXIT(RunWithFaults("hang:16,wrong:8"), testing::ExitedWithCode(33), "");
  EXPECT_EXIT(RunWithFaults("fault:8"), testing::ExitedWithCode(0), "");
  EXPECT_EXIT(RunWithFaults("crash:8"), testing::KilledBySignal(SIGKILL), "");
  EXPECT_EXIT((alarm(1), RunWithFaults("hang:8")), testing::KilledBySignal(SIGALRM), "");
  EXPECT_DEATH(RunWithFaults("slow:8"), "'slow:8' is not");
}

}  // namespace
}  // namespace quarot::cuda
