#pragma once

// What the HTTP server and its handlers know of each other. No Beast type appears here.

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace quarot {

struct HttpRequest {
  std::string method;
  std::string path;  // percent-decoded, without its query
  std::string host;  // this header and the next two are empty when absent
  std::string origin;
  std::string authorization;
  std::string body;
  std::string id;  // its x-request-id: a plain word, also in the response
};

using HttpHeaders = std::vector<std::pair<std::string, std::string>>;

struct HttpResponse {
  int status = 200;
  std::string body;
  std::string content_type = "application/json";
  HttpHeaders headers;  // never text from a request
};

// The way back to one request's client. Safe from any thread, and no call waits for the network.
// Calls do nothing once the response is complete or the client is gone.
class Exchange {
 public:
  virtual ~Exchange() = default;

  // The whole response.
  virtual void Send(HttpResponse response) = 0;

  // A response in pieces, of which `response.body` is the first. Pieces that pile up while the
  // socket is busy leave in one write.
  virtual void Start(HttpResponse response) = 0;
  virtual void Write(std::string_view piece) = 0;
  virtual void End(std::string_view last_piece) = 0;

  // Calls `callback` if the client leaves or is dropped before the response is complete: at once
  // if that has happened, or else on the network thread. No lock is held during the call.
  virtual void OnHangUp(std::function<void()> callback) = 0;
};

// Called from several threads at once.
class HttpHandler {
 public:
  virtual ~HttpHandler() = default;

  // Answers from the headers alone, before any body is read, or returns nothing to go on to
  // Handle. Runs on the network thread, so it must be quick.
  virtual std::optional<HttpResponse> Screen(const HttpRequest& request) = 0;

  // Must see that `exchange` is completed, now or later. Runs on a helper thread, where it may take
  // time in proportion to the body. Small bodies never wait for large ones.
  virtual void Handle(HttpRequest request, std::shared_ptr<Exchange> exchange) = 0;

  // The response to a request that the server itself refuses, of which it may have read little.
  virtual HttpResponse Refusal(const HttpRequest& request, int status,
                               const std::string& message) = 0;
};

}  // namespace quarot
