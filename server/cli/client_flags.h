#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "server/cli/command.h"
#include "server/loadtest/client.h"

namespace quarot {

// What `loadtest` and `chat` share.
struct ClientFlags {
  std::string base_url = "http://127.0.0.1:8000";
  TlsFiles tls;
  absl::Duration timeout = absl::Seconds(600);
  loadtest::Request request;
};

void AddClientFlags(CLI::App& command, ClientFlags& flags);

// Also asks the server for its first model, if the flags name none.
absl::StatusOr<std::unique_ptr<loadtest::Client>> Connect(ClientFlags& flags);

// While it lives, the first Ctrl-C sets `flag` in place of ending the program. One at a time.
class CatchInterrupt {
 public:
  CatchInterrupt();
  ~CatchInterrupt();

  static inline std::atomic<bool> flag = false;
};

}  // namespace quarot
