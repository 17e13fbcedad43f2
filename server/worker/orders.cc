#include "server/worker/orders.h"

#include <sys/prctl.h>

namespace quarot {
namespace {

// An order ends the wait at once, so polling delays only results. With a second step queued, the
// GPU keeps running meanwhile. Without one, it is idle until the result is delivered.
constexpr std::chrono::microseconds kPollInterval{100};
constexpr std::chrono::microseconds kLastStepPollInterval{20};
constexpr unsigned long kTimerSlackNanoseconds = 1000;  // Linux adds 50,000 by default

}  // namespace

absl::Status RunOrders(Runner& runner, Mailbox<Order>& orders,
                       const std::function<void(StepResult)>& deliver) {
  prctl(PR_SET_TIMERSLACK, kTimerSlackNanoseconds);
  for (int open_steps = 0;;) {
    if (open_steps > 0 && runner.Ready()) {
      ASSIGN_OR_RETURN(StepResult result, runner.Collect());
      deliver(std::move(result));
      --open_steps;
    } else if (open_steps == 0 ||
               orders.Wait(open_steps == 1 ? kLastStepPollInterval : kPollInterval)) {
      ASSIGN_OR_RETURN(const Order order, orders.Take());
      const Step* step = std::get_if<Step>(&order);
      RETURN_IF_ERROR(step != nullptr ? runner.Submit(*step)
                                      : runner.SubmitMasks(std::get<StepMasks>(order)));
      open_steps += step != nullptr ? 1 : 0;
    }
  }
}

}  // namespace quarot
