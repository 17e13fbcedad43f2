#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "absl/time/time.h"
#include "engine/base/status.h"
#include "server/openai/http.h"
#include "server/tls/tls.h"

namespace quarot {

struct HttpLimits {
  int64_t max_body_bytes = 8 << 20;
  int64_t max_waiting_bytes = 256 << 20;  // of all bodies that wait for Handle; past it, 503
  int64_t max_unread_bytes = 1 << 20;     // of one stream, behind a socket that takes no more
  absl::Duration header_timeout = absl::Seconds(10);
  absl::Duration idle_timeout = absl::Seconds(75);    // between requests on one connection
  absl::Duration client_timeout = absl::Seconds(60);  // to send a body, or to read on
};

// What to tell a client whose request Offload has not taken.
inline constexpr char kTooManyLargeRequests[] =
    "Too many large requests are waiting. Try again soon.";

// Whether `host`, a name or an address, is this machine's loopback interface.
absl::StatusOr<bool> ResolvesToLoopback(const std::string& host);

// HTTP/1.1 on one network thread, which sleeps whenever no socket is ready. Every response carries
// an x-request-id: the request's own if it is a plain word, or else a new one.
class HttpServer {
 public:
  explicit HttpServer(const HttpLimits& limits);

  // Closes every connection, and waits for the calls to Handle that are under way.
  ~HttpServer();

  // Serves `handler`, which must outlive the server, from now on. Port 0 picks a free one. Returns
  // the port. `tls` is null, or from Tls::ServerContext.
  absl::StatusOr<int> Listen(const std::string& host, int port, HttpHandler& handler,
                             std::shared_ptr<ssl_ctx_st> tls = nullptr);

  // Runs `work` on the helper threads for a body of that size. False if too many bytes are waiting.
  bool Offload(int64_t bytes, std::function<void()> work);

  // Waits until every request that has been read is answered, down to its last byte. Returns false
  // if `timeout` passes first.
  bool WaitUntilIdle(absl::Duration timeout);

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace quarot
