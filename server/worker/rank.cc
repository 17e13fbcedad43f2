#include "server/worker/rank.h"

#include <sys/utsname.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>

namespace quarot {

uint64_t DigestOfDraws(const StepResult& result) {
  uint64_t hash = result.number;
  for (const SequenceResult& sequence : result.sequences) {
    const int32_t token = sequence.sampled ? sequence.sampled->token : -1;
    hash = XXH3_64bits_withSeed(&token, sizeof token, hash);
    for (const ScoredToken& next : sequence.further) {
      hash = XXH3_64bits_withSeed(&next.token, sizeof token, hash);
    }
  }
  return hash;
}

RankInfo ThisProcess() {
  utsname names{};
  uname(&names);
  return {.host = names.nodename, .pid = getpid()};
}

int ShareOfThreads(int threads, int index, int parts) {
  return std::max(threads / parts + (index < threads % parts ? 1 : 0), 1);
}

absl::Status RankError(int rank, const absl::Status& error) {
  return {error.code(), absl::StrFormat("rank %d: %s", rank, error.message())};
}

}  // namespace quarot
