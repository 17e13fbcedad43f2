#include "server/openai/router.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "engine/base/log.h"
#include "server/openai/errors.h"
#include "server/tenants/tenant.h"

namespace quarot {
namespace {

HttpResponse WrongKey() {
  return ErrorResponse(401, "The API key is missing or wrong. Send \"Authorization: Bearer KEY\".",
                       "invalid_api_key");
}

}  // namespace

Router::Router(std::span<const Route> routes, Access access, bool log_refusals)
    : routes_(routes), access_(std::move(access)), log_refusals_(log_refusals) {}

const Route* Router::Find(const std::string& path) const {
  const auto found = std::ranges::find_if(routes_, [&path](const Route& route) {
    const bool prefix = route.path.size() > 1 && route.path.ends_with('/');
    return prefix ? path.starts_with(route.path) : path == route.path;
  });
  return found == routes_.end() ? nullptr : &*found;
}

// Neither the message nor an unknown path: they may quote a prompt or a key.
void Router::Log(const HttpRequest& request, int status) const {
  const Route* route = Find(request.path);
  if (!log_refusals_ || !route || route->probe) return;
  const Tenant* tenant = Authenticate(access_, request);
  spdlog::info("request_id={} tenant={:?} outcome=refused status={} route={}", request.id,
               tenant ? tenant->name() : "", status, route->path);
}

std::optional<HttpResponse> Router::Screen(const HttpRequest& request) {
  std::optional<HttpResponse> refusal = Check(request);
  if (refusal) Log(request, refusal->status);
  return refusal;
}

std::optional<HttpResponse> Router::Check(const HttpRequest& request) const {
  if (auto refusal = CheckSite(access_, request)) return refusal;
  const Route* route = Find(request.path);
  if (access_.tenants && !(route && route->probe) && !Authenticate(access_, request)) {
    return WrongKey();
  }
  if (!route) {
    return ErrorResponse(404, absl::StrCat("There is no route ", Excerpt(request.path), "."),
                         "unknown_url");
  }
  if ((request.method == "HEAD" ? "GET" : request.method) != route->method) {
    const std::string method(route->method);
    HttpResponse refusal = ErrorResponse(405, absl::StrCat("This route takes ", method, "."));
    refusal.headers.emplace_back("Allow", method);
    return refusal;
  }
  return std::nullopt;
}

void Router::Handle(HttpRequest request, std::shared_ptr<Exchange> exchange) {
  const Route& route = *Find(request.path);
  Tenant* tenant = route.probe ? nullptr : Authenticate(access_, request);
  if (!route.probe && !tenant) return exchange->Send(WrongKey());  // withdrawn since Screen
  const Call call{request, model_, tenant, exchange};
  const absl::Status status = call.model || route.probe ? route.handle(call) : StillLoading();
  if (status.ok()) return;
  HttpResponse refusal = ErrorResponse(status);
  if (tenant) AddRateLimitHeaders(*tenant, refusal.headers);
  Log(request, refusal.status);
  exchange->Send(std::move(refusal));
}

HttpResponse Router::Refusal(const HttpRequest& request, int status, const std::string& message) {
  Log(request, status);
  return ErrorResponse(status, message);
}

absl::Status SendPage(const Call& call, const char* html) {
  call.exchange->Send(
      {.body = html,
       .content_type = "text/html; charset=utf-8",
       .headers = {{"Content-Security-Policy",
                    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; "
                    "connect-src 'self'; form-action 'none'; frame-ancestors 'none'"}}});
  return absl::OkStatus();
}

absl::Status StillLoading() { return absl::UnavailableError("The model is still loading."); }

}  // namespace quarot
