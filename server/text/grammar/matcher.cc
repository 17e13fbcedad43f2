#include "server/text/grammar/matcher.h"

#include <utility>

#include "server/text/grammar/automaton.h"

namespace quarot {

using grammar::Automaton;

Matcher::Matcher(std::shared_ptr<grammar::Grammar> grammar) : grammar_(std::move(grammar)) {
  const std::lock_guard lock(grammar_->mutex);
  automaton_ = grammar_->automaton;
  state_ = automaton_->Start();
}

void Matcher::FollowGrammar() {
  std::shared_ptr<Automaton>& latest = grammar_->automaton;
  if (latest->bytes() > grammar_->cache_bytes) latest = std::make_shared<Automaton>(*grammar_);
  if (automaton_ == latest) return;
  state_ = latest->Import(*automaton_, state_);
  automaton_ = latest;
}

absl::StatusOr<std::shared_ptr<const TokenMask>> Matcher::Mask() try {
  const std::lock_guard lock(grammar_->mutex);
  FollowGrammar();
  return automaton_->Mask(state_);
} catch (const grammar::Refusal& refusal) {
  return Invalid("%s", refusal.what());
}

absl::Status Matcher::Accept(int32_t token) try {
  const std::lock_guard lock(grammar_->mutex);
  FollowGrammar();
  const int32_t next = automaton_->After(state_, token);
  if (next == Automaton::kDead) return Invalid("the grammar does not allow token %d here", token);
  state_ = next;
  return absl::OkStatus();
} catch (const grammar::Refusal& refusal) {
  return Invalid("%s", refusal.what());
}

}  // namespace quarot
