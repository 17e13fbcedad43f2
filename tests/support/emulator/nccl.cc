// A stand-in for NCCL, between threads or processes. It checks that the ranks make the same calls
// with the same counts, and keeps the real library's rules: an abort frees a waiting collective,
// and the abort itself does not return while a graph holds the communicator. The first all-to-all
// allocates QUAROT_EMULATED_NCCL_MIB for each peer.
//
// QUAROT_EMULATED_NCCL_FAULT is read at each call, and strikes the last rank:
//   hang_init    ncclCommInitRank never returns, on any rank
//   hang_kernel  a collective's kernel runs until an abort
//   hang_call    a collective's call blocks until an abort, as behind a full launch queue
//   corrupt      an all-to-all receives one wrong byte
//
// A call begins as early as its stream allows, when it spoils its output, and ends as late. Nothing
// may change its buffers meanwhile.

#include <fcntl.h>
#include <nccl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstring>
#include <memory>
#include <string_view>
#include <thread>
#include <vector>

#include "tests/support/emulator/runtime.h"

namespace {

using quarot::emulator::Require;

struct Post {
  std::atomic<uint64_t> turns;
  bool all_to_all;
  size_t count;
  std::byte data[size_t{16} << 20];
};

void Nap() { std::this_thread::sleep_for(std::chrono::microseconds(50)); }

bool HasFault(std::string_view name) {
  const char* fault = std::getenv("QUAROT_EMULATED_NCCL_FAULT");
  return fault != nullptr && name == fault;
}

struct Link {
  Link(Post* posts, int rank, int ranks) : posts(posts), rank(rank), ranks(ranks) {}

  Post* posts;
  int rank, ranks;
  std::atomic<bool> aborted = false;
  std::atomic<ncclResult_t> error = ncclSuccess;
  void* peer_buffers = nullptr;
  std::vector<std::byte> spoiled;  // the output of the call that has begun

  bool IsFaulty(std::string_view name) const { return rank == ranks - 1 && HasFault(name); }

  void WaitForAbort() const {
    while (!aborted) Nap();
  }

  bool MeetAll() {
    const uint64_t turn = ++posts[rank].turns;
    for (int peer = 0; peer < ranks; ++peer) {
      while (posts[peer].turns < turn && !aborted) Nap();
    }
    return !aborted;
  }

  void Begin(bool all_to_all, const std::byte* in, std::byte* out, size_t count) {
    Require(spoiled.empty(), "an NCCL call began before the last one had ended");
    posts[rank].all_to_all = all_to_all;
    posts[rank].count = count;
    std::memcpy(posts[rank].data, in, count * (all_to_all ? ranks : 1));
    for (std::byte* part = out; part < out + ranks * count; part += count) {
      if (part != in) std::memset(part, 0xff, count);
    }
    spoiled.assign(out, out + ranks * count);
  }

  void End(bool all_to_all, const std::byte* in, std::byte* out, size_t count) {
    Require(std::equal(in, in + count * (all_to_all ? ranks : 1), posts[rank].data) &&
                std::equal(spoiled.begin(), spoiled.end(), out),
            "a buffer was changed while NCCL had it");
    spoiled.clear();
    if (IsFaulty("hang_kernel")) WaitForAbort();
    if (!MeetAll()) return;
    for (int peer = 0; peer < ranks; ++peer) {
      if (posts[peer].all_to_all != all_to_all || posts[peer].count != count) {
        error = ncclInvalidUsage;
        return WaitForAbort();  // as the real kernels would hang
      }
      std::memcpy(out + peer * count, posts[peer].data + (all_to_all ? rank * count : 0), count);
    }
    if (all_to_all && IsFaulty("corrupt")) *out ^= std::byte{0x44};
    MeetAll();
  }
};

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
struct ncclComm {
  std::shared_ptr<Link> link;
};

namespace {

ncclResult_t Queue(bool all_to_all, const void* in, void* out, size_t count, ncclDataType_t type,
                   ncclComm_t comm, cudaStream_t stream) {
  Link& link = *comm->link;
  const size_t sent = count * (all_to_all ? link.ranks : 1);
  Require(!link.aborted, "NCCL was called after an abort");
  const std::shared_ptr<Link> held = comm->link;
  if (link.IsFaulty("hang_call")) {
    link.WaitForAbort();
    return ncclInternalError;
  }
  if (const char* mib = std::getenv("QUAROT_EMULATED_NCCL_MIB");
      mib != nullptr && all_to_all && link.peer_buffers == nullptr) {
    const size_t bytes = (link.ranks - 1) * (std::strtoul(mib, nullptr, 10) << 20);
    if (cudaMalloc(&link.peer_buffers, bytes) != cudaSuccess) return ncclUnhandledCudaError;
  }
  Require(type == ncclUint8 && sent <= sizeof Post::data,
          "the NCCL stand-in takes up to 16 MiB of bytes");
  quarot::emulator::RequireDeviceMemory(in, sent);
  quarot::emulator::RequireDeviceMemory(out, count * link.ranks);
  const auto* from = static_cast<const std::byte*>(in);
  auto* to = static_cast<std::byte*>(out);
  const bool apart = from + sent <= to || to + count * link.ranks <= from;
  Require(apart || (!all_to_all && from == to + link.rank * count), "NCCL's buffers overlap");
  quarot::emulator::EnqueueEarly(stream, [=] { held->Begin(all_to_all, from, to, count); });
  quarot::emulator::Enqueue(stream, [=] { held->End(all_to_all, from, to, count); });
  return ncclSuccess;
}

}  // namespace

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclInvalidUsage ? "invalid usage" : "an emulated error";
}
const char* ncclGetLastError(ncclComm_t /*comm*/) { return "the ranks' calls differ"; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  std::snprintf(id->internal, sizeof id->internal, "/proc/%d/fd/%d", getpid(),
                memfd_create("nccl", 0));
  return ncclSuccess;
}

ncclResult_t ncclGetVersion(int* version) {
  *version = NCCL_VERSION(2, 28, 9);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int ranks, ncclUniqueId id, int rank) {
  if (HasFault("hang_init")) {
    while (true) pause();
  }
  const int fd = open(id.internal, O_RDWR);
  if (fd < 0 || ftruncate(fd, ranks * off_t{sizeof(Post)}) != 0) return ncclSystemError;
  void* posts = mmap(nullptr, ranks * sizeof(Post), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  close(fd);
  *comm = new ncclComm{std::make_shared<Link>(static_cast<Post*>(posts), rank, ranks)};
  return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* result) {
  *result = comm->link->error;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  comm->link->aborted = true;
  while (comm->link.use_count() > 1) Nap();
  munmap(comm->link->posts, comm->link->ranks * sizeof(Post));
  if (comm->link->peer_buffers != nullptr) cudaFree(comm->link->peer_buffers);
  delete comm;
  return ncclSuccess;
}

ncclResult_t ncclAllGather(const void* in, void* out, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
  return Queue(false, in, out, count, type, comm, stream);
}

ncclResult_t ncclAlltoAll(const void* in, void* out, size_t count, ncclDataType_t type,
                          ncclComm_t comm, cudaStream_t stream) {
  return Queue(true, in, out, count, type, comm, stream);
}
// NOLINTEND(readability-identifier-naming)
