#pragma once

// Between the messages of proto/inference.proto and the bodies of the HTTP API.

#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "engine/base/status.h"
#include "server/openai/http.h"

namespace quarot {

struct RpcMethod {
  const char* name;  // in full, as on the wire

  // The HTTP request that means the same as a serialized request message.
  absl::StatusOr<HttpRequest> (*to_request)(const std::string& message);

  // The serialized message for a response's body, or for one event of a stream. An event that
  // holds an error gives Unavailable.
  absl::StatusOr<std::string> (*to_message)(std::string_view json);
};

std::span<const RpcMethod> RpcMethods();

// An HTTP error in gRPC's terms.
struct RpcError {
  absl::Status status;
  std::string code;  // the error's `code` and `param`; each may be empty
  std::string param;
};
RpcError ToRpcError(int http_status, std::string_view body);

}  // namespace quarot
