
#include <ctime>
#include <future>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "engine/base/host.h"
#include "engine/base/host_port.h"
#include "engine/base/log.h"
#include "server/admin/admin_routes.h"
#include "server/cli/serve_flags.h"
#include "server/cli/serve_process.h"
#include "server/cli/serve_sizes.h"
#include "server/cli/speculation.h"
#include "server/coordinator/coordinator.h"
#include "server/openai/http_server.h"
#include "server/openai/json_text.h"
#include "server/openai/routes.h"
#include "server/rpc/rpc_server.h"
#include "server/tenants/tenants_watcher.h"
#include "server/tenants/usage_log.h"
#include "server/text/chat_template.h"
#include "server/text/grammar/compiler.h"
#include "server/text/tokenizer.h"

namespace quarot {
namespace {

std::string Url(const std::string& host, int port, bool tls = false) {
  return (tls ? "https://" : "http://") + HostPort(host, port);
}

std::string ApiUrl(const ServeFlags& flags, int port) {
  return Url(flags.host, port, !flags.fleet.tls.certificate.empty());
}

std::string CurlLine(const ServeFlags& flags, int port, const std::string& name) {
  const std::string body =
      absl::StrCat(R"({"model": )", JsonString(name),
                   R"(, "messages": [{"role": "user", "content": "Hello!"}], "max_tokens": 32})");
  return absl::StrCat("curl ", ApiUrl(flags, port),
                      "/v1/chat/completions -H 'Content-Type: application/json'",
                      flags.api_key.empty() && flags.tenants.empty()
                          ? ""
                          : R"( -H "Authorization: Bearer $QUAROT_API_KEY")",
                      " -d '", absl::StrReplaceAll(body, {{"'", R"('\'')"}}), "'");
}

// The model and what runs it, in the order in which they depend on each other.
struct Backend {
  TenantTable tenants;
  std::unique_ptr<TenantsWatcher> tenants_file;
  std::unique_ptr<UsageLog> usage_log;
  std::unique_ptr<Tokenizer> tokenizer;
  std::unique_ptr<ChatTemplate> chat_template;
  std::unique_ptr<GrammarCompiler> grammars;
  std::promise<absl::Status> fatal;
  std::promise<void> drained;
  std::unique_ptr<Fleet> fleet;
  std::unique_ptr<Coordinator> coordinator;
  ServedModel served;
};

absl::Status OpenTenants(const ServeFlags& flags, Backend& backend) {
  if (!flags.tenants.empty()) {
    ASSIGN_OR_RETURN(backend.tenants_file, TenantsWatcher::Start(flags.tenants, backend.tenants));
  }
  if (!flags.usage_log.empty()) {
    ASSIGN_OR_RETURN(backend.usage_log, UsageLog::Open(flags.usage_log, backend.tenants));
  }
  return absl::OkStatus();
}

absl::Status Load(const ServeFlags& flags, Backend& backend) {
  const RequestedSizes sizes{.slots = flags.sequences,
                             .max_step_tokens = flags.step_tokens,
                             .context = flags.context,
                             .kv_bytes = flags.kv_bytes};
  ASSIGN_OR_RETURN(PreparedModel model,
                   PrepareModel(flags.model, flags.model_flags, "auto", sizes));
  ASSIGN_OR_RETURN(const SpeculationOptions speculation,
                   ChooseSpeculation(flags.speculation, flags.model_flags, model));
  ASSIGN_OR_RETURN(const int context, ChooseServeSizes(model, flags.context, flags.kv_bytes,
                                                       flags.model_flags.share_gpus));
  ASSIGN_OR_RETURN(backend.tokenizer, Tokenizer::Load(model.folder));
  std::optional<Path> template_file;
  if (!flags.chat_template.empty()) template_file = flags.chat_template;
  ASSIGN_OR_RETURN(backend.chat_template, ChatTemplate::Load(model.folder, template_file));

  const Tokenizer& tokenizer = *backend.tokenizer;
  CoordinatorOptions options;
  options.replica = model.replica;
  options.speculation = speculation;
  if (tokenizer.size() < model.config.vocab) options.replica.sampled_vocab = tokenizer.size();
  ASSIGN_OR_RETURN(backend.fleet,
                   StartFleet(flags.fleet, flags.model_flags, model, options.replica, flags.host));
  options.fleet = backend.fleet.get();
  options.on_fatal = [&backend](absl::Status error) {
    backend.fatal.set_value(std::move(error));
    RequestStop();
  };
  options.tenants = &backend.tenants;
  options.usage_log = backend.usage_log.get();
  options.log_requests = !flags.disable_log_requests;
  options.tokenizer = &tokenizer;
  options.end_tokens = model.config.end_tokens;
  if (const auto eos = tokenizer.eos(); eos && *eos < model.config.vocab) {
    options.end_tokens.push_back(*eos);
  }
  if (!options.end_tokens.empty()) {
    backend.grammars = std::make_unique<GrammarCompiler>(
        tokenizer, GrammarCompiler::Options{model.config.vocab, options.end_tokens});
  }
  options.vocab = model.config.vocab;
  options.context = context;
  options.max_queued = flags.max_queued;
  options.max_queued_per_tenant = flags.max_queued_per_tenant;
  options.preempt_after = absl::ToChronoMilliseconds(flags.preempt_after);
  options.queue_timeout = absl::ToChronoMilliseconds(flags.queue_timeout);
  ASSIGN_OR_RETURN(backend.coordinator, Coordinator::Start(std::move(options)));

  backend.served = {.names = {model.name, flags.model},
                    .context = context,
                    .vocab = model.config.vocab,
                    .created = std::time(nullptr),
                    .tokenizer = &tokenizer,
                    .chat_template = backend.chat_template.get(),
                    .grammars = backend.grammars.get(),
                    .coordinator = backend.coordinator.get(),
                    .tenants = &backend.tenants,
                    .tenants_file = backend.tenants_file.get(),
                    .usage_log = backend.usage_log.get()};
  if (!flags.served_name.empty()) backend.served.names = {flags.served_name};
  const std::vector<ReplicaStatus> replicas = backend.coordinator->Snapshot().replicas;
  const int kv_pages = replicas.empty() ? model.replica.kv_pages : replicas.front().kv_pages;
  spdlog::info("{} as {}: a context of {} tokens, and up to {} of KV cache", model.name,
               model.scheme, context, FormatSize(kv_pages * model.page_bytes));
  if (!model.quality.empty()) spdlog::info("Its quality: {}", model.quality);
  return absl::OkStatus();
}

// The default port gives way, so that a second server starts too.
absl::StatusOr<int> ListenForAdmin(const ServeFlags& flags, HttpServer& server, Router& admin) {
  if (flags.admin_port) return server.Listen(flags.admin_host, *flags.admin_port, admin);
  if (flags.port != 0) {
    if (auto port = server.Listen(flags.admin_host, kDefaultAdminPort, admin); port.ok())
      return port;
  }
  return server.Listen(flags.admin_host, 0, admin);
}

absl::Status Serve(const ServeFlags& flags) {
  RaiseOpenFileLimit();
  ExitDeadline exit_deadline;
  const BackgroundLog log;
  Backend backend{TenantTable(flags.api_key)};
  RETURN_IF_ERROR(OpenTenants(flags, backend));
  ASSIGN_OR_RETURN(const bool private_admin, ResolvesToLoopback(flags.admin_host));
  Router api(
      ApiRoutes(),
      {.tenants = &backend.tenants, .own_host = flags.host, .any_host = flags.allow_anonymous},
      !flags.disable_log_requests);
  Router admin(AdminRoutes(), {.own_host = flags.admin_host, .any_host = !private_admin});
  ASSIGN_OR_RETURN(const Tls tls, Tls::Load(flags.fleet.tls));
  ASSIGN_OR_RETURN(const auto https, tls.ServerContext(flags.fleet.http_clients));
  HttpServer server(flags.limits);
  ASSIGN_OR_RETURN(const int port, server.Listen(flags.host, flags.port, api, https));
  ASSIGN_OR_RETURN(const int admin_port, ListenForAdmin(flags, server, admin));
  spdlog::info("Listening on {}", ApiUrl(flags, port));
  spdlog::info("Status at {}/status", Url(flags.admin_host, admin_port));
  std::unique_ptr<RpcServer> rpc;
  if (flags.grpc_port) {
    ASSIGN_OR_RETURN(
        rpc, RpcServer::Start(flags.host, *flags.grpc_port, api, server, flags.limits, tls));
    spdlog::info("gRPC on port {}", rpc->port());
  }

  std::future<absl::Status> fatal = backend.fatal.get_future();
  RETURN_IF_ERROR(Load(flags, backend));
  CatchStopSignals();
  api.SetModel(backend.served);
  admin.SetModel(backend.served);
  spdlog::info("Ready. Chat at {}/ or try:\n{}", ApiUrl(flags, port),
               CurlLine(flags, port, backend.served.names.front()));

  WaitForStop();
  const auto failed = [&fatal] {
    return fatal.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  };
  absl::Duration to_flush = absl::Seconds(1);
  if (!failed()) {
    spdlog::info("Stopping: open requests have {}", absl::FormatDuration(flags.shutdown_timeout));
    const absl::Time deadline = absl::Now() + flags.shutdown_timeout;
    const std::future<void> drained = backend.drained.get_future();
    backend.coordinator->Drain(absl::ToChronoMilliseconds(flags.shutdown_timeout),
                               [&backend] { backend.drained.set_value(); });
    drained.wait();
    to_flush = std::max(to_flush, deadline - absl::Now());
  }
  server.WaitUntilIdle(to_flush);
  absl::Status result = failed() ? fatal.get() : absl::OkStatus();
  exit_deadline.Arm(result);
  return result;
}

}  // namespace

Action AddServeCommand(CLI::App& command) {
  auto flags = std::make_shared<ServeFlags>();
  AddServeFlags(command, *flags);
  return [flags] { return Serve(*flags); };
}

}  // namespace quarot
