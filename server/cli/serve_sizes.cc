#include "server/cli/serve_sizes.h"

#include <algorithm>
#include <limits>

#include "engine/base/host.h"
#include "engine/base/log.h"
#include "engine/runtime/pages.h"

namespace quarot {
namespace {

constexpr int64_t kMaxPageCount = std::numeric_limits<int>::max() / kPageTokens;

}  // namespace

absl::StatusOr<int> ChooseServeSizes(PreparedModel& model, int context, int64_t kv_bytes,
                                     bool share_gpus) {
  if (context > model.config.context) {
    return Invalid("--max-model-len %d is over the model's context of %d", context,
                   model.config.context);
  }
  const int wanted = context > 0 ? context : model.config.context;
  const int64_t pages_each = PagesFor(wanted);
  int64_t pages = kv_bytes / model.page_bytes;
  ReplicaOptions& replica = model.replica;
  ASSIGN_OR_RETURN(const int64_t room,
                   model.room_for_pages(replica, std::max(pages, context > 0 ? pages_each : 1)));
  const bool measured = kv_bytes == 0 && replica.gpus > 0;
  if (kv_bytes == 0) pages = std::min(measured ? room : room / 2, pages_each * replica.slots);
  // The ranks must find memory for the lowered context, so it allows for an error in the estimate.
  if (measured && pages < pages_each) pages -= pages / 10;
  pages = std::min(pages, kMaxPageCount);
  const int tokens = static_cast<int>(pages) * kPageTokens;
  if (pages == 0 || context > tokens) {
    return Invalid(
        "the KV cache holds %d tokens, and a context of %d needs %s: raise --kv-cache-memory or "
        "lower --max-model-len",
        tokens, wanted, FormatSize(pages_each * model.page_bytes));
  }
  if (wanted > tokens) {
    spdlog::warn("Lowering the context from {} to {} tokens to fit --kv-cache-memory", wanted,
                 tokens);
  }
  const int chosen_context = std::min(wanted, tokens);
  const int64_t context_pages = PagesFor(chosen_context);
  if (measured && !share_gpus) pages = std::min(context_pages * replica.slots, kMaxPageCount);
  replica.kv_pages = static_cast<int>(pages);
  replica.min_kv_pages = static_cast<int>(kv_bytes > 0 ? pages : context_pages);
  return chosen_context;
}

}  // namespace quarot
