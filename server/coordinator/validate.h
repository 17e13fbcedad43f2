#pragma once

#include "server/coordinator/coordinator.h"

namespace quarot {

// Checks every id, length and range, with the errors of Coordinator::Submit, and puts the request
// in the form that the ranks expect. `stop_token_ids` then holds every token that ends the answer,
// sorted.
absl::Status ValidateRequest(const CoordinatorOptions& options, GenerationRequest& request);

// The most tokens in a prompt plus its answer: the context, or the KV pool if that is smaller.
int LongestSequence(const CoordinatorOptions& options);

}  // namespace quarot
