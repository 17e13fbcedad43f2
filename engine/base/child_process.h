#pragma once

#include <sys/types.h>

#include <chrono>
#include <memory>
#include <string>
#include <vector>

#include "engine/base/status.h"

namespace quarot {

// Runs this program again with `arguments`. The child has each of `descriptors` as its 1 + index,
// so the first is its standard output; it inherits only standard input besides.
absl::StatusOr<pid_t> SpawnSelf(std::vector<std::string> arguments,
                                const std::vector<int>& descriptors);

// Such as "exited with status 1", from waitpid's status.
std::string DescribeExit(int status);

// A run of this program whose standard output is read here. It is killed on destruction.
class ChildProcess {
 public:
  static absl::StatusOr<std::unique_ptr<ChildProcess>> Start(std::vector<std::string> arguments);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess();

  // An error if the child prints nothing for `timeout`, or ends first.
  absl::StatusOr<std::string> ReadLine(std::chrono::seconds timeout);

 private:
  explicit ChildProcess(int output) : output_(output) {}

  int output_;
  pid_t pid_ = 0;  // 0 once reaped
  std::string buffer_;
};

}  // namespace quarot
