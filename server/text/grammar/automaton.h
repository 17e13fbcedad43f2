#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "server/text/grammar/rules.h"
#include "server/text/grammar/vocabulary.h"

namespace quarot::grammar {

// A compiled schema, shared by the matchers of every request that gave it.
class Grammar {
 public:
  std::shared_ptr<const Vocabulary> vocabulary;
  std::vector<Node> nodes;       // pruned
  std::vector<int32_t> markers;  // special tokens that may spell the root rule's own text
  size_t cache_bytes = 0;

  std::mutex mutex;                      // guards `automaton`, and the inside of every automaton
  std::shared_ptr<Automaton> automaton;  // replaced when it outgrows `cache_bytes`
};

// A grammar's deterministic automaton, built as answers reach its states. A state is a set of
// Earley items. An item points at the set of callers that began its rule instead of at a place in
// the text, so equal situations are one state, and ambiguity never multiplies stacks.
//
// Mask and After throw a Refusal past their work limit, and leave the automaton usable.
class Automaton {
 public:
  static constexpr int32_t kDead = 0;

  explicit Automaton(const Grammar& grammar);

  int32_t Start();
  int32_t After(int32_t state, int32_t token);
  const std::shared_ptr<const TokenMask>& Mask(int32_t state);

  // This automaton's name for a state of another of the same grammar.
  int32_t Import(const Automaton& other, int32_t state);

  // Leaves out what was imported, since dropping that frees nothing.
  size_t bytes() const { return bytes_; }

 private:
  // `frame` is an index in `frames_`, or one of these.
  static constexpr int32_t kRootFrame = -1;
  static constexpr int32_t kThisFrame = -2;

  struct Item {
    int32_t node;
    int32_t count;
    int32_t frame;
    int32_t callee = kNone;  // in a frame: the rule after which it goes on at `node`

    auto operator<=>(const Item&) const = default;
    template <typename H>
    friend H AbslHashValue(H hash, const Item& item) {
      return H::combine(std::move(hash), item.node, item.count, item.frame, item.callee);
    }
  };
  using Items = std::vector<Item>;
  using Index = std::unordered_map<Items, int32_t, absl::Hash<Items>>;  // keys never move

  struct State {
    const Items* items = nullptr;  // those that take a byte, or end the answer
    bool complete = false;
    // The plain tokens allowed are those of up to `plain_room` characters that match `plain_rule`.
    // The room is -1 if only a walk can tell.
    int plain_room = -1;
    int32_t plain_rule = kNone;
    std::shared_ptr<const TokenMask> mask = nullptr;
  };

  int32_t Next(int32_t state, uint8_t byte) {
    const int32_t next = next_[state][byte];
    return next != kNone ? next : Extend(state, byte);
  }
  int32_t Extend(int32_t state, uint8_t byte);
  int32_t Follow(int32_t state, int32_t token);
  int32_t Begin(int32_t rule);
  int32_t Close(Items& work);
  int32_t AddFrame(Items callers);
  int32_t AddState(Items items, State state);

  const Grammar& grammar_;
  Budget budget_{0};
  size_t bytes_ = 0;
  Index frame_ids_;
  Index state_ids_;
  std::vector<const Items*> frames_;  // a frame's callers are in earlier frames, or in itself
  std::vector<State> states_;
  std::vector<std::array<int32_t, 256>> next_;                           // kNone until known
  absl::flat_hash_map<size_t, std::shared_ptr<const TokenMask>> masks_;  // by their hash
  absl::flat_hash_set<Item> seen_;                                       // scratch of Close
};

}  // namespace quarot::grammar
