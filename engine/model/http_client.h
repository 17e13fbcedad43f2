#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "engine/base/status.h"

namespace quarot {

struct DownloadRequest {
  std::string url;
  std::string bearer_token;  // not sent on where a redirect changes the host, port or scheme
  int64_t offset = 0;        // the first byte wanted
  std::chrono::milliseconds timeout{0};  // for all of it; with 0, only a stall ends it
};

// GET requests through libcurl, which is loaded on first use. For one thread at a time.
class HttpClient {
 public:
  using Sink = std::function<absl::Status(std::string_view)>;

  static absl::StatusOr<std::unique_ptr<HttpClient>> Create();
  HttpClient(const HttpClient&) = delete;
  HttpClient& operator=(const HttpClient&) = delete;
  ~HttpClient();

  // Follows redirects and returns the HTTP status. Only the body of a success goes to `sink`.
  // Fails with the sink's error, with OutOfRange if the server cannot start at the offset, or with
  // Unavailable if the connection fails.
  absl::StatusOr<int> Get(const DownloadRequest& request, const Sink& sink);

  // Of the last response; empty if absent.
  std::string Header(const char* name) const;

 private:
  struct Curl;
  explicit HttpClient(std::unique_ptr<Curl> curl);
  std::unique_ptr<Curl> curl_;
};

}  // namespace quarot
