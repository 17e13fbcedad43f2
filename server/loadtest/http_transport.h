#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "server/loadtest/client.h"

namespace quarot::loadtest {

// HTTP/1.1, plain or over TLS, on the caller's thread. Each request has its own connection: one
// that is reused may have been closed meanwhile, and only a retry would hide that.
class HttpTransport {
 public:
  struct Call {
    std::string path;  // below the address's root
    std::string api_key;
    std::string body;  // JSON to POST; without it, a GET

    // Gets the body as it arrives. Returns false to hang up, which ends the call with no error.
    std::function<bool(int status, std::string_view bytes)> on_body;

    // `status` is 0 if no response came, and `error` is empty unless the connection failed.
    std::function<void(int status, const std::string& error)> on_end;
  };

  // Looks the host up, once.
  static absl::StatusOr<std::unique_ptr<HttpTransport>> Create(const Address& address,
                                                               Clock::duration timeout);
  virtual ~HttpTransport() = default;

  // As in Client.
  virtual void Send(Call call) = 0;
  virtual void Poll(Clock::time_point deadline) = 0;
  virtual void CancelAll() = 0;
};

}  // namespace quarot::loadtest
