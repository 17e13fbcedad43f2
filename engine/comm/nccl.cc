#include "engine/comm/nccl.h"

#ifdef QUAROT_CUDA

#include <nccl.h>
#include <unistd.h>

#include <atomic>
#include <condition_variable>
#include <future>
#include <mutex>
#include <thread>

#include "engine/base/host.h"
#include "engine/base/log.h"
#include "engine/base/shared_library.h"

namespace quarot {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kPollInterval{20};

// After a failure, the time that a call in progress has to return.
constexpr std::chrono::milliseconds kGracePeriod{500};

// For each rank. NCCL chooses an algorithm by size, and connects each algorithm on first use.
constexpr int64_t kMinWarmUpBytes = 1 << 10;
constexpr int64_t kMaxWarmUpBytes = 16 << 20;

struct Nccl {
  absl::Status Load() {
    ASSIGN_OR_RETURN(const SharedLibrary library, SharedLibrary::Open("libnccl.so.2", "libnccl2"));
    if (!library.Find("ncclAlltoAll", all_to_all).ok())
      return Invalid("libnccl.so.2 is older than NCCL 2.28; upgrade it");
    RETURN_IF_ERROR(library.Find("ncclAllGather", all_gather));
    RETURN_IF_ERROR(library.Find("ncclGetVersion", get_version));
    RETURN_IF_ERROR(library.Find("ncclGetUniqueId", unique_id));
    RETURN_IF_ERROR(library.Find("ncclCommInitRank", init));
    RETURN_IF_ERROR(library.Find("ncclCommGetAsyncError", async_error));
    RETURN_IF_ERROR(library.Find("ncclCommAbort", abort));
    RETURN_IF_ERROR(library.Find("ncclGetErrorString", error_string));
    return library.Find("ncclGetLastError", last_error);
  }

  absl::Status ToStatus(ncclResult_t result) const {
    if (result == ncclSuccess) return absl::OkStatus();
    return absl::UnavailableError(
        absl::StrFormat("NCCL: %s: %s", error_string(result), last_error(nullptr)));
  }

  decltype(&ncclAllGather) all_gather = nullptr;
  decltype(&ncclAllGather) all_to_all = nullptr;  // the same signature
  decltype(&ncclGetVersion) get_version = nullptr;
  decltype(&ncclGetUniqueId) unique_id = nullptr;
  decltype(&ncclCommInitRank) init = nullptr;
  decltype(&ncclCommGetAsyncError) async_error = nullptr;
  decltype(&ncclCommAbort) abort = nullptr;
  decltype(&ncclGetErrorString) error_string = nullptr;
  decltype(&ncclGetLastError) last_error = nullptr;
};

// NCCL reads these once, at its first call in a process.
void ConfigureEnvironment(const NcclOptions& options) {
  static std::once_flag once;
  std::call_once(once, [&] {
    setenv("NCCL_SOCKET_IFNAME", ("=" + options.interface_name).c_str(), /*replace=*/0);
    setenv("NCCL_COMM_BLOCKING", "1", /*replace=*/1);
    if (!options.shares_gpus) return;
    // NCCL rejects two ranks on one GPU, unless it takes them for different hosts.
    setenv("NCCL_HOSTID", absl::StrFormat("quarot-%d", getpid()).c_str(), 1);
    setenv("NCCL_NET", "Socket", 1);
    setenv("NCCL_IB_DISABLE", "1", 1);
  });
}

// The communicator is blocking, because a non-blocking one creates a thread for every call. A call
// then returns once its kernel is queued. Only the first calls wait for other ranks, to connect, so
// those run on a thread that can be abandoned.
class NcclCollective final : public Collective {
 public:
  NcclCollective(CudaDevice& device, std::unique_ptr<Collective> host)
      : device_(device), host_(std::move(host)) {}

  // A collective that has been queued is left to finish, since the other ranks may need it.
  ~NcclCollective() override {
    if (!watchdog_.joinable()) return;
    device_.Reached(device_.Mark(), true);
    device_.ClearGraphCache();
    {
      const std::lock_guard lock(mutex_);
      closing_ = true;
    }
    wake_.notify_one();
    watchdog_.join();
  }

  absl::Status Join(std::chrono::duration<double> timeout) {
    RETURN_IF_ERROR(nccl_.Load());
    ncclUniqueId id = {};
    if (rank() == 0) RETURN_IF_ERROR(nccl_.ToStatus(nccl_.unique_id(&id)));
    ASSIGN_OR_RETURN(const std::vector<ncclUniqueId> ids, AllGatherValue(*host_, id));

    watchdog_ = std::thread([this, timeout] { Watch(timeout); });
    const auto comm = std::make_shared<ncclComm_t>();
    RETURN_IF_ERROR(CallOnThread(std::bind_front(
        [comm](auto init, auto... arguments) { return init(comm.get(), arguments...); }, nccl_.init,
        ranks(), ids[0], rank())));
    comm_ = *comm;
    RETURN_IF_ERROR(WarmUp());
    started_ = true;
    return status();
  }

  int rank() const override { return host_->rank(); }
  int ranks() const override { return host_->ranks(); }
  Collective& host() override { return *host_; }

  absl::Status AllGather(std::byte* parts, int64_t bytes) override {
    return Call(BindAllGather(device_.gpu().stream, parts, bytes));
  }

  absl::Status AllToAll(const std::byte* in, std::byte* out, int64_t bytes) override {
    return Call(BindAllToAll(device_.gpu().stream, in, out, bytes));
  }

  // The communicator then serves two streams, but never two calls at once, and every rank's calls
  // keep one order.
  void StartAllGather(std::byte* parts, int64_t bytes) override {
    Call(BindAllGather(device_.Fork(), parts, bytes)).IgnoreError();
  }

  void StartAllToAll(const std::byte* in, std::byte* out, int64_t bytes) override {
    Call(BindAllToAll(device_.Fork(), in, out, bytes)).IgnoreError();
  }

  absl::Status Await() override {
    device_.Join();
    return status();
  }

  void Abort() override { host_->Abort(); }

  absl::Status status() const override {
    const std::lock_guard lock(mutex_);
    return error_.ok() ? host_->status() : error_;
  }

 private:
  // It refers to no member, so it may outlive this object.
  using NcclCall = std::function<ncclResult_t()>;

  NcclCall BindAllGather(cudaStream_t stream, std::byte* parts, int64_t bytes) const {
    return std::bind_front(nccl_.all_gather, parts + rank() * bytes, parts, bytes, ncclUint8,
                           comm_.load(), stream);
  }

  NcclCall BindAllToAll(cudaStream_t stream, const std::byte* in, std::byte* out,
                        int64_t bytes) const {
    return std::bind_front(nccl_.all_to_all, in, out, bytes, ncclUint8, comm_.load(), stream);
  }

  absl::Status RecordError(const absl::Status& error) {
    const std::lock_guard lock(mutex_);
    error_.Update(error);
    return error_;
  }

  absl::Status Call(const NcclCall& call) {
    const std::lock_guard lock(call_mutex_);
    RETURN_IF_ERROR(status());
    return RecordError(nccl_.ToStatus(call()));
  }

  // An abandoned call keeps the communicator, which is then never aborted or freed.
  absl::Status CallOnThread(NcclCall call) {
    const std::lock_guard lock(call_mutex_);
    RETURN_IF_ERROR(status());
    std::packaged_task task([call = std::move(call), gpu_index = device_.index()] {
      return cudaSetDevice(gpu_index) == cudaSuccess ? call() : ncclUnhandledCudaError;
    });
    std::future<ncclResult_t> result = task.get_future();
    std::thread(std::move(task)).detach();
    while (result.wait_for(kPollInterval) == std::future_status::timeout) {
      if (status().ok() || result.wait_for(kGracePeriod) == std::future_status::ready) continue;
      comm_ = nullptr;
      return status();
    }
    return RecordError(nccl_.ToStatus(result.get()));
  }

  // NCCL must allocate now, before the KV cache is sized, and not inside a step or a graph. Each
  // kernel ends before the next call, so that an abandoned call leaves none running.
  absl::Status WarmUp() {
    const DeviceMemory memory = device_.Allocate(ranks() * kMaxWarmUpBytes);
    if (!memory) return absl::ResourceExhaustedError(device_.name() + " is out of memory");
    const auto run = [&](NcclCall call) {
      RETURN_IF_ERROR(CallOnThread(std::move(call)));
      device_.Reached(device_.Mark(), true);
      return status();
    };
    cudaStream_t stream = device_.gpu().stream;
    for (int64_t bytes = kMinWarmUpBytes; bytes <= kMaxWarmUpBytes; bytes *= 2) {
      RETURN_IF_ERROR(run(BindAllGather(stream, memory.get(), bytes)));
      if (ranks() * bytes > kMaxWarmUpBytes) continue;
      RETURN_IF_ERROR(
          run(BindAllToAll(stream, memory.get(), memory.get() + ranks() * bytes, bytes)));
    }
    return absl::OkStatus();
  }

  absl::Status MakeTimeoutError(std::chrono::duration<double> timeout) const {
    const std::string cause =
        comm_ == nullptr
            ? absl::StrFormat(
                  "the ranks probably cannot reach each other with NCCL_SOCKET_IFNAME='%s'; set it "
                  "to an interface that connects the hosts, and allow all TCP ports there",
                  Environment("NCCL_SOCKET_IFNAME"))
            : "the ranks connected, but a collective hangs; the usual causes are PCIe peer access "
              "under ACS or an IOMMU (try NCCL_P2P_DISABLE=1) and InfiniBand (try "
              "NCCL_IB_DISABLE=1)";
    return absl::DeadlineExceededError(absl::StrFormat(
        "NCCL did not start within %g s: %s. NCCL_DEBUG=INFO logs details, and QUAROT_NCCL_TIMEOUT "
        "sets the timeout",
        timeout.count(), cause));
  }

  void Watch(std::chrono::duration<double> start_timeout) {
    const Clock::time_point start = Clock::now();
    while (status().ok()) {
      ncclResult_t state = ncclSuccess;
      if (ncclComm_t comm = comm_) nccl_.async_error(comm, &state);
      RecordError(nccl_.ToStatus(state)).IgnoreError();
      if (!started_ && Clock::now() - start > start_timeout) {
        RecordError(MakeTimeoutError(start_timeout)).IgnoreError();
      }
      std::unique_lock lock(mutex_);
      if (wake_.wait_for(lock, kPollInterval, [this] { return closing_; })) break;
    }
    if (!status().ok()) host_->Abort();

    // No call begins from now on. One that does not return is blocked behind a kernel that waits
    // for a lost rank, and only the abort releases it. NCCL does not promise that the process
    // survives that, so the reason is logged first.
    if (!std::unique_lock(call_mutex_, 2 * kGracePeriod)) {
      spdlog::warn("rank {} aborts NCCL during a call: {}", rank(),
                   std::string(status().message()));
    }
    // It stops the kernels at once, but returns only when the graphs are destroyed.
    if (ncclComm_t comm = comm_) nccl_.abort(comm);
  }

  CudaDevice& device_;
  const std::unique_ptr<Collective> host_;
  Nccl nccl_;
  std::atomic<ncclComm_t> comm_ = nullptr;
  std::atomic<bool> started_ = false;
  std::timed_mutex call_mutex_;  // held during a call
  mutable std::mutex mutex_;     // guards `error_` and `closing_`
  std::condition_variable wake_;
  absl::Status error_;
  bool closing_ = false;
  std::thread watchdog_;
};

}  // namespace

absl::StatusOr<std::string> GetNcclVersion() {
  Nccl nccl;
  RETURN_IF_ERROR(nccl.Load());
  int version = 0;
  RETURN_IF_ERROR(nccl.ToStatus(nccl.get_version(&version)));
  return absl::StrFormat("%d.%d.%d", version / 10000, version / 100 % 100, version % 100);
}

absl::StatusOr<std::unique_ptr<Collective>> JoinNccl(CudaDevice& device,
                                                     std::unique_ptr<Collective> host,
                                                     const NcclOptions& options) {
  ConfigureEnvironment(options);
  auto collective = std::make_unique<NcclCollective>(device, std::move(host));
  if (absl::Status status = collective->Join(options.start_timeout); !status.ok()) {
    collective->Abort();
    return status;
  }
  return collective;
}

}  // namespace quarot

#endif
