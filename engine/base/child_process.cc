#include "engine/base/child_process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"

namespace quarot {

absl::StatusOr<pid_t> SpawnSelf(std::vector<std::string> arguments,
                                const std::vector<int>& descriptors) {
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  int target = 1;
  for (const int descriptor : descriptors)
    posix_spawn_file_actions_adddup2(&files, descriptor, target++);
  // A child that held a client's socket would keep that connection from closing.
  posix_spawn_file_actions_addclosefrom_np(&files, target);

  // In a process group of its own, a child does not get the terminal's Ctrl-C. If it is stopped
  // when its parent dies, the kernel hangs up that orphaned group.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK);

  arguments.insert(arguments.begin(), program_invocation_name);
  std::vector<char*> argv(arguments.size() + 1);
  for (size_t i = 0; i < arguments.size(); ++i) argv[i] = arguments[i].data();
  pid_t pid = 0;
  const int error = posix_spawn(&pid, "/proc/self/exe", &files, &attributes, argv.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (error != 0) return absl::ErrnoToStatus(error, "cannot start a child process");
  return pid;
}

std::string DescribeExit(int status) {
  if (!WIFSIGNALED(status)) return absl::StrCat("exited with status ", WEXITSTATUS(status));
  return absl::StrFormat("died of signal %d (%s)", WTERMSIG(status), strsignal(WTERMSIG(status)));
}

absl::StatusOr<std::unique_ptr<ChildProcess>> ChildProcess::Start(
    std::vector<std::string> arguments) {
  int pipe_ends[2];
  if (pipe2(pipe_ends, O_CLOEXEC) != 0) return absl::ErrnoToStatus(errno, "cannot create a pipe");
  std::unique_ptr<ChildProcess> child(new ChildProcess(pipe_ends[0]));
  const absl::StatusOr<pid_t> pid = SpawnSelf(std::move(arguments), {pipe_ends[1], STDERR_FILENO});
  close(pipe_ends[1]);
  ASSIGN_OR_RETURN(child->pid_, pid);
  return child;
}

ChildProcess::~ChildProcess() {
  close(output_);
  if (pid_ == 0) return;
  kill(pid_, SIGKILL);
  TEMP_FAILURE_RETRY(waitpid(pid_, nullptr, 0));
}

absl::StatusOr<std::string> ChildProcess::ReadLine(std::chrono::seconds timeout) {
  while (!buffer_.contains('\n')) {
    pollfd readable = {.fd = output_, .events = POLLIN};
    if (TEMP_FAILURE_RETRY(poll(&readable, 1, static_cast<int>(1000 * timeout.count()))) == 0) {
      return absl::DeadlineExceededError(
          absl::StrFormat("its process made no progress in %d s", timeout.count()));
    }
    char bytes[4096];
    const ssize_t count = TEMP_FAILURE_RETRY(read(output_, bytes, sizeof bytes));
    if (count <= 0) {
      int status = 0;
      const pid_t pid = std::exchange(pid_, 0);
      TEMP_FAILURE_RETRY(waitpid(pid, &status, 0));
      return absl::UnavailableError("its process " + DescribeExit(status));
    }
    buffer_.append(bytes, count);
  }
  std::string line = buffer_.substr(0, buffer_.find('\n'));
  buffer_.erase(0, line.size() + 1);
  return line;
}

}  // namespace quarot
