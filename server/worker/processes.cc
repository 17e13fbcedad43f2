#include "server/worker/processes.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "engine/base/child_process.h"
#include "proto/worker.pb.h"

namespace quarot {
namespace {

// Its descriptor is above the worker's, so that moving one file into place cannot close the other.
absl::StatusOr<int> AnonymousFile(const char* name) {
  const int created = memfd_create(name, MFD_CLOEXEC);
  if (created < 0) return absl::ErrnoToStatus(errno, "cannot create the workers' shared memory");
  const absl::Cleanup close_created = [created] { close(created); };
  const int moved = fcntl(created, F_DUPFD_CLOEXEC, kSetupFd + 1);
  if (moved < 0) return absl::ErrnoToStatus(errno, "cannot create the workers' shared memory");
  return moved;
}

}  // namespace

absl::Status RankProcesses::Spawn(const wire::RankSetup& setup) {
  ASSIGN_OR_RETURN(const int shared_memory, AnonymousFile("quarot-exchange"));
  const absl::Cleanup close_shared_memory = [shared_memory] { close(shared_memory); };
  ASSIGN_OR_RETURN(const int setup_file, AnonymousFile("quarot-setup"));
  const absl::Cleanup close_setup = [setup_file] { close(setup_file); };
  if (!setup.SerializeToFileDescriptor(setup_file)) {
    return absl::ErrnoToStatus(errno, "cannot write the ranks' settings");
  }

  static_assert(kSharedMemoryFd == 3 && kSetupFd == 4, "they follow the standard streams");
  first_rank_ = setup.summons().first_rank();
  for (int i = 0; i < setup.replica().ranks() / setup.nodes(); ++i) {
    ASSIGN_OR_RETURN(const pid_t pid,
                     SpawnSelf({"rank", absl::StrCat(first_rank_ + i)},
                               {STDOUT_FILENO, STDERR_FILENO, shared_memory, setup_file}));
    pids_.push_back(pid);
  }
  return absl::OkStatus();
}

absl::Status RankProcesses::Poll() {
  for (size_t i = 0; i < pids_.size(); ++i) {
    int status = 0;
    if (pids_[i] == 0 || waitpid(pids_[i], &status, WNOHANG) == 0) continue;
    const pid_t pid = std::exchange(pids_[i], 0);
    return absl::UnavailableError(
        absl::StrFormat("rank %d (pid %d) %s", first_rank_ + i, pid, DescribeExit(status)));
  }
  return absl::OkStatus();
}

void RankProcesses::Kill() {
  std::erase(pids_, 0);
  for (const pid_t pid : pids_) kill(pid, SIGKILL);
  for (const pid_t pid : pids_) TEMP_FAILURE_RETRY(waitpid(pid, nullptr, 0));
  pids_.clear();
}

}  // namespace quarot
