#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "engine/base/status.h"

namespace quarot {

namespace grammar {
class Automaton;
class Grammar;
}  // namespace grammar

// Token `id` is allowed if bit `id % 32` of word `id / 32` is set.
using TokenMask = std::vector<uint32_t>;

// One answer's place in a grammar. Cheap to copy: keep a copy of the first state, and Accept an
// answer's tokens again to rebuild a later one. One matcher is not thread-safe. Different matchers
// may be used at once; those of one grammar take turns at its lock.
class Matcher {
 public:
  // GrammarCompiler makes these.
  explicit Matcher(std::shared_ptr<grammar::Grammar> grammar);

  // The tokens that may come next: at least one, and the end tokens only if the answer is complete.
  // Equal masks of one grammar are usually the same pointer. A schema too ambiguous to follow
  // within the work limit of one step is an InvalidArgument.
  absl::StatusOr<std::shared_ptr<const TokenMask>> Mask();

  // Moves past `token`. One that Mask does not allow is an InvalidArgument and changes nothing. An
  // end token leaves the state as it is.
  absl::Status Accept(int32_t token);

 private:
  void FollowGrammar();

  std::shared_ptr<grammar::Grammar> grammar_;
  std::shared_ptr<grammar::Automaton> automaton_;  // the one that `state_` belongs to
  int32_t state_ = 0;
};

}  // namespace quarot
