#pragma once

#include <atomic>
#include <span>
#include <string_view>

#include "engine/base/status.h"
#include "server/openai/access.h"
#include "server/openai/http.h"
#include "server/openai/served_model.h"

namespace quarot {

struct Call {
  const HttpRequest& request;
  const ServedModel* model;  // null while it loads, which only a probe sees
  Tenant* tenant;            // null for a probe
  const std::shared_ptr<Exchange>& exchange;
};

struct Route {
  std::string_view method;  // GET takes HEAD too
  std::string_view path;    // a prefix, if it ends with a slash and is not "/"

  // Completes the exchange, now or later, unless it returns an error.
  absl::Status (*handle)(const Call& call);

  // Needs no key, and answers while the model loads. Other routes give 503 until then.
  bool probe = false;
};

// One port's routes, behind its access rules.
class Router : public HttpHandler {
 public:
  // `routes` must outlive the router.
  Router(std::span<const Route> routes, Access access, bool log_refusals = false);

  // Ends the loading. `model` must outlive every request. Safe from any thread.
  void SetModel(const ServedModel& model) { model_ = &model; }

  std::optional<HttpResponse> Screen(const HttpRequest& request) override;
  void Handle(HttpRequest request, std::shared_ptr<Exchange> exchange) override;
  HttpResponse Refusal(const HttpRequest& request, int status, const std::string& message) override;

 private:
  const Route* Find(const std::string& path) const;
  std::optional<HttpResponse> Check(const HttpRequest& request) const;
  void Log(const HttpRequest& request, int status) const;

  const std::span<const Route> routes_;
  const Access access_;
  const bool log_refusals_;
  std::atomic<const ServedModel*> model_ = nullptr;
};

// Answers with a page that may load nothing, and may call only its own server.
absl::Status SendPage(const Call& call, const char* html);

// The error that stands for a model that is still loading.
absl::Status StillLoading();

}  // namespace quarot
