#include "server/coordinator/ledger.h"

#include "absl/time/clock.h"
#include "engine/base/log.h"
#include "server/tenants/usage_log.h"

namespace quarot {

TenantShare Ledger::share() const {
  const TenantLimits limits = tenant_.limits();
  TenantShare share{.weight = limits.weight, .max_kv_share = limits.max_kv_share};
  share.max_running = static_cast<int>(limits.max_parallel_requests.value_or(share.max_running));
  return share;
}

void Ledger::Flush(SteadyTime now) {
  if (unspent_ > 0) tenant_.SpendTokens(std::exchange(unspent_, 0), now);
  meter_->Flush();
}

void Ledger::Record(const RequestSummary& request, SteadyTime now) {
  Flush(now);
  meter_->Ended(request.outcome, request.in_all);
  tenant_.AddUsage(request.usage);
  const char* outcome = OutcomeName(request.outcome);
  if (options_.usage_log) {
    options_.usage_log->Append({absl::Now(), request.id, tenant_.name(), outcome, request.usage});
  }
  if (!options_.log_requests) return;
  const auto first = request.to_first_token;
  spdlog::info(
      "request_id={} tenant={:?} outcome={} prompt_tokens={} cached_tokens={} "
      "completion_tokens={}{} seconds={:.3f}",
      request.id, tenant_.name(), outcome, request.usage.prompt_tokens, request.usage.cached_tokens,
      request.usage.completion_tokens,
      first ? fmt::format(" first_token_seconds={:.3f}", first->count()) : "",
      request.in_all.count());
}

}  // namespace quarot
