#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/status.h"
#include "server/tls/tls.h"

namespace quarot::loadtest {

using Clock = std::chrono::steady_clock;

// Where a server is, from a base URL.
struct Address {
  // Takes http, https, grpc and grpcs URLs, with or without /v1. With no scheme it is http.
  static absl::StatusOr<Address> Parse(const std::string& url);

  bool grpc = false;
  bool tls = false;
  std::string authority;  // as it was written
  std::string host;
  int port = 0;
  std::string root;  // the path before /v1, with no slash at its end
  Tls credentials;   // for `tls`; with no authorities, the system's are trusted
};

struct Message {
  std::string role;
  std::string content;
};

struct Request {
  std::string api_key;
  std::string model;
  std::vector<Message> messages;
  bool chat = true;  // otherwise a completion of the messages' text
  std::optional<int> max_tokens;
  std::optional<double> temperature;
  bool ignore_eos = false;
  std::string extra_body;  // a JSON object to merge in, or empty
};

// The request's fields as a JSON object. With `stream`, also those that ask for a stream.
std::string RequestBody(const Request& request, bool stream);

// InvalidArgument unless `text` is a JSON object.
absl::Status CheckExtraBody(const std::string& text);

struct Usage {
  int prompt_tokens = 0;
  int output_tokens = 0;
  int cached_tokens = 0;
};

struct Outcome {
  std::string error;  // empty if the stream gave a finish reason and then ended properly
  std::string finish_reason;
  std::optional<Usage> usage;
};

// Both are called from Client::Poll alone, and may call Client::Send.
struct Listener {
  // For each chunk with real output. `text` is empty if that is reasoning or a tool call.
  std::function<void(std::string_view text)> on_output;
  std::function<void(const Outcome&)> on_end;
};

// Any number of streams to one server, on the caller's thread. It never retries.
class Client {
 public:
  // A request that lasts longer than `timeout` fails.
  static absl::StatusOr<std::unique_ptr<Client>> Create(const Address& address,
                                                        Clock::duration timeout);
  virtual ~Client() = default;

  virtual void Send(const Request& request, Listener listener) = 0;

  // Returns after it has handled some network event, and at the latest at `deadline`.
  virtual void Poll(Clock::time_point deadline) = 0;

  // Hangs up on every open stream. Their listeners hear nothing more.
  virtual void CancelAll() = 0;

  // These two wait for their answers, and take the key and the model from `base`.
  virtual absl::StatusOr<std::string> FirstModel(const Request& base) = 0;
  virtual absl::StatusOr<int> CountTokens(const Request& base, const std::string& text) = 0;
};

// Create's two kinds.
absl::StatusOr<std::unique_ptr<Client>> MakeOpenAiClient(const Address& address,
                                                         Clock::duration timeout);
std::unique_ptr<Client> MakeGrpcClient(const Address& address, Clock::duration timeout);

// Text from a server, less the control characters that a terminal would act on. Newlines and tabs
// stay, and broken UTF-8 becomes U+FFFD.
std::string Printable(std::string_view text);

}  // namespace quarot::loadtest
