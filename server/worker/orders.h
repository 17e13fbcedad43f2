#pragma once

#include <functional>
#include <variant>

#include "engine/runtime/runner.h"
#include "server/worker/mailbox.h"

namespace quarot {

using Order = std::variant<Step, StepMasks>;

// Gives a rank each order as it comes, and hands on each result as soon as it is ready. So a GPU
// has its next step queued before the last one ends. Returns the first error, the mailbox's too.
absl::Status RunOrders(Runner& runner, Mailbox<Order>& orders,
                       const std::function<void(StepResult)>& deliver);

}  // namespace quarot
