#pragma once

#include <string>

#include "server/worker/replica.h"

namespace quarot {

// Ends a worker's stream if its replica failed before it was ready. The worker then slows down.
inline constexpr absl::StatusCode kCouldNotStart = absl::StatusCode::kAborted;

// A hash of the step's number and of the tokens that were drawn in it.
uint64_t DigestOfDraws(const StepResult& result);

// This process's host and pid.
RankInfo ThisProcess();

// What part `index` of `parts` gets of `threads`: at least one.
int ShareOfThreads(int threads, int index, int parts);

// `error`, with "rank N: " before its message.
absl::Status RankError(int rank, const absl::Status& error);

}  // namespace quarot
