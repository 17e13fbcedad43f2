#pragma once

#include <atomic>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "server/loadtest/client.h"
#include "server/loadtest/tenant_keys.h"
#include "server/loadtest/workload.h"

namespace quarot::loadtest {

struct Plan {
  Request base;  // all but the key, the messages and max_tokens
  std::vector<Conversation> conversations;
  std::vector<Tenant> tenants;  // at least one; they take turns in proportion to their shares

  // For an open loop, when each conversation is due, in seconds. In a closed loop it is empty, and
  // a conversation is due as soon as there is room for it.
  std::vector<double> arrivals;
  int max_concurrency = 0;  // conversations at once; 0 for no limit
};

// One request. Times are in seconds from the start of the run.
struct Record {
  int tenant = 0;
  double due = 0;
  double sent = 0;
  double end = 0;
  std::vector<double> outputs;  // when each chunk with real output came
  Outcome outcome;
};

// Plays the plan and shows its progress. A conversation ends at its first failure. Once `stop` is
// set, it hangs up and returns the requests that have ended.
std::vector<Record> Drive(Client& client, const Plan& plan, const std::atomic<bool>& stop);

// Searches for the highest rate at which `passes` holds: it doubles or halves from `start` until
// the answer changes, and then bisects to within 10%. It ends early if `passes` returns nothing.
void SweepRates(double start, const std::function<std::optional<bool>(double rate)>& passes);

}  // namespace quarot::loadtest
