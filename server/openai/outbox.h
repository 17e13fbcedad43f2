#pragma once

#include <cstddef>
#include <functional>
#include <mutex>
#include <optional>
#include <string>

#include "server/openai/http.h"

namespace quarot {

// Carries one response from the threads that make it to the network thread.
class Outbox : public Exchange {
 public:
  // What has been added since the last Take.
  struct Batch {
    std::optional<HttpResponse> head;  // its body has been moved to `bytes`
    std::string bytes;
    bool streamed = false;
    bool complete = false;

    bool empty() const { return !head && bytes.empty() && !complete; }
  };

  // `wake` is called for each addition that follows a Take, but only the first; and once more when
  // over `max_backlog` bytes are waiting. It runs under the lock, and never after Close.
  Outbox(std::function<void()> wake, size_t max_backlog);

  void Send(HttpResponse response) override;
  void Start(HttpResponse response) override;
  void Write(std::string_view piece) override;
  void End(std::string_view last_piece) override;
  void OnHangUp(std::function<void()> callback) override;

  Batch Take();

  // Whether over `max_backlog` bytes are waiting.
  bool Overflowing();

  // Drops whatever is added from now on. Reports a hang-up if the response is not complete.
  void Close();

 private:
  void Add(std::optional<HttpResponse> head, std::string_view bytes, bool complete);

  const size_t max_backlog_;
  std::mutex mutex_;  // guards all below
  std::function<void()> wake_;
  std::function<void()> on_hang_up_;
  Batch batch_;
  bool streamed_ = false;
  bool complete_ = false;
  bool closed_ = false;
};

}  // namespace quarot
