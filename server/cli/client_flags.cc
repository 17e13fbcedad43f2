#include "server/cli/client_flags.h"

#include <csignal>

namespace quarot {

void AddClientFlags(CLI::App& command, ClientFlags& flags) {
  const auto problem = [](const absl::Status& status) { return std::string(status.message()); };
  command.add_option("--base-url", flags.base_url, "An http, https, grpc or grpcs address")
      ->type_name("URL")
      ->check(
          [=](const std::string& url) { return problem(loadtest::Address::Parse(url).status()); })
      ->capture_default_str();
  command.add_option("--model", flags.request.model, "By default, the server's first");
  AddApiKeyFlag(command, flags.request.api_key, "Sent as a bearer token");
  command.add_option("--temperature", flags.request.temperature, "By default, the server's")
      ->check(Within(0, 100));
  command.add_option("--extra-body", flags.request.extra_body, "Fields to merge into each request")
      ->type_name("JSON")
      ->check([=](const std::string& json) { return problem(loadtest::CheckExtraBody(json)); });
  AddSeconds(command, "--timeout", flags.timeout, "For a request to end", 0.001);
  AddTlsFlags(command, "--ssl-", flags.tls, "Trust these authorities, in place of the system's");
}

absl::StatusOr<std::unique_ptr<loadtest::Client>> Connect(ClientFlags& flags) {
  ASSIGN_OR_RETURN(auto address, loadtest::Address::Parse(flags.base_url));
  ASSIGN_OR_RETURN(address.credentials, Tls::Load(flags.tls));
  if (!address.tls && !address.credentials.empty()) {
    return Invalid("the --ssl- flags need a --base-url that starts with https:// or grpcs://");
  }
  ASSIGN_OR_RETURN(auto client,
                   loadtest::Client::Create(address, absl::ToChronoMilliseconds(flags.timeout)));
  if (!flags.request.model.empty()) return client;
  absl::StatusOr<std::string> model = client->FirstModel(flags.request);
  if (!model.ok()) {
    return Invalid(
        "cannot list the models at %s (check --base-url and --api-key, or give --model): %s",
        flags.base_url, model.status().message());
  }
  flags.request.model = *std::move(model);
  return client;
}

CatchInterrupt::CatchInterrupt() {
  flag = false;
  std::signal(SIGINT, [](int) {
    flag = true;
    std::signal(SIGINT, SIG_DFL);
  });
}

CatchInterrupt::~CatchInterrupt() { std::signal(SIGINT, SIG_DFL); }

}  // namespace quarot
