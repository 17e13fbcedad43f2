#include "server/cli/serve_flags.h"

#include "server/cli/config_file.h"
#include "server/cli/speculation.h"

namespace quarot {
namespace {

void AddLimitFlags(CLI::App& command, ServeFlags& flags) {
  const auto count = [&command](const char* name, int& value, int most, const char* help) {
    return command.add_option(name, value, help)->check(Between(1, most));
  };
  count("--max-model-len", flags.context, 1 << 30, "Tokens in a prompt plus its answer");
  count("--max-num-seqs", flags.sequences, 1 << 12,
        "Sequences that run at once: 64, or 256 on GPUs");
  count("--max-num-batched-tokens", flags.step_tokens, 1 << 16,
        "Tokens in one step: 512, or 2048 on GPUs");
  count("--max-queued", flags.max_queued, 1 << 20, "Sequences that may wait")
      ->capture_default_str();
  count("--max-queued-per-tenant", flags.max_queued_per_tenant, 1 << 20,
        "The default of max_queued, once there are several tenants")
      ->capture_default_str();
  AddSize(command, "--kv-cache-memory", flags.kv_bytes, "The KV cache, over all ranks");
  HttpLimits& limits = flags.limits;
  AddSize(command, "--max-body-size", limits.max_body_bytes, "Of a request")->default_str("8MiB");
  AddSize(command, "--max-unread-size", limits.max_unread_bytes, "Of a stream that is not read")
      ->default_str("1MiB");
  AddSeconds(command, "--queue-timeout", flags.queue_timeout, "To wait in the queue", 0);
  AddSeconds(command, "--preempt-after", flags.preempt_after,
             "For a tenant under its share to wait before another gives way", 0.01);
  AddSeconds(command, "--header-timeout", limits.header_timeout, "To send a request's headers",
             0.01);
  AddSeconds(command, "--idle-timeout", limits.idle_timeout, "Between a connection's requests", 0);
  AddSeconds(command, "--client-timeout", limits.client_timeout, "To send a body, or to read on",
             0.01);
  AddSeconds(command, "--shutdown-timeout", flags.shutdown_timeout, "To finish after SIGTERM", 0);
}

void CheckExposure(const ServeFlags& flags) {
  if (!flags.api_key.empty() || !flags.tenants.empty() || flags.allow_anonymous) return;
  const absl::StatusOr<bool> loopback = ResolvesToLoopback(flags.host);
  if (!loopback.ok())
    throw CLI::ValidationError("--host", std::string(loopback.status().message()));
  if (!*loopback) {
    throw CLI::ValidationError(
        "--host", flags.host + " is not loopback: give --api-key, --tenants or --allow-anonymous");
  }
}

}  // namespace

void AddServeFlags(CLI::App& command, ServeFlags& flags) {
  const auto not_empty = [](const std::string& text) { return text.empty() ? "is empty" : ""; };
  command.add_option("model", flags.model, "A folder, GGUF or org/repo, with an optional :SCHEME")
      ->capture_default_str();
  AddModelFlags(command, flags.model_flags);
  AddQualityFlag(command, flags.model_flags);
  command
      .add_option("--speculation", flags.speculation,
                  "auto guesses from the text so far; a draft MODEL guesses too; or off")
      ->check(not_empty)
      ->capture_default_str();
  command.add_option("--host", flags.host, "The address to listen on")
      ->check(not_empty)
      ->capture_default_str();
  command.add_option("--port", flags.port, "0 picks a free one")
      ->check(Between(0, 65535))
      ->capture_default_str();
  command.add_option("--admin-host", flags.admin_host, "The admin port's address. It takes no key")
      ->check(not_empty)
      ->capture_default_str();
  command.add_option("--admin-port", flags.admin_port, "For /metrics, /status and the status page")
      ->check(Between(0, 65535))
      ->default_str(std::to_string(kDefaultAdminPort));
  command.add_option("--grpc-port", flags.grpc_port, "Also serve gRPC; off unless given")
      ->check(Between(0, 65535));
  AddApiKeyFlag(command, flags.api_key, "The key that requests must bear")->check(not_empty);
  command.add_option("--tenants", flags.tenants, "A tenants.yaml; reloaded when it changes")
      ->type_name("FILE")
      ->check(not_empty);
  command.add_option("--usage-log", flags.usage_log, "Appends a JSON line for each request")
      ->type_name("FILE")
      ->check(not_empty);
  command.add_flag("--disable-log-requests", flags.disable_log_requests,
                   "Do not log a line for each request");
  command.add_flag("--allow-anonymous", flags.allow_anonymous,
                   "Serve other machines without a key");
  command.add_option("--served-model-name", flags.served_name, "The model's name in the API");
  command.add_option("--chat-template", flags.chat_template, "Replaces the model's template")
      ->check(CLI::ExistingFile);
  AddLimitFlags(command, flags);
  AddFleetFlags(command, flags.fleet, flags.model_flags);
  AddConfigFlag(command);
  command.final_callback([&flags] {
    CheckExposure(flags);
    CheckFleetFlags(flags.fleet, flags.model_flags);
    if (flags.fleet.worker_port && NamesDraftModel(flags.speculation)) {
      throw CLI::ValidationError("--speculation", "a draft model cannot serve with --worker-port");
    }
  });
}

}  // namespace quarot
