#pragma once

#include <compare>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "server/text/grammar/budget.h"

namespace quarot::grammar {

inline constexpr char32_t kLastChar = 0x10FFFF;

struct CharRange {
  char32_t first = 0;
  char32_t last = 0;
  auto operator<=>(const CharRange&) const = default;
};

// Ascending and disjoint, unless said otherwise.
using CharSet = std::vector<CharRange>;

CharSet Normalized(CharSet ranges);  // from ranges in any order
CharSet Negated(const CharSet& set);
CharSet Common(const CharSet& a, const CharSet& b);

// A set of texts, as a deterministic automaton over Unicode scalar values. State 0 is the start,
// and every edge leads towards acceptance.
struct CharDfa {
  struct Edge {
    CharRange range;
    int to = 0;
  };
  struct State {
    std::vector<Edge> edges;  // ascending
    bool accepts = false;

    void AddEdge(CharRange range, int to);
  };

  bool Matches(std::string_view utf8) const;

  // For each state, the characters in its shortest way to acceptance; -1 if there is none.
  std::vector<int> Distances() const;

  // Drops the edges that cannot lead to acceptance.
  void Trim();

  std::vector<State> states;
};

// The automaton whose states are the keys reached from `start`. `expand(key, edge)` calls
// `edge(range, next_key)` in ascending order, and returns whether `key` accepts.
template <typename Key, typename Expand>
CharDfa Explore(const Key& start, Budget& budget, Expand expand) {
  std::map<Key, int> ids = {{start, 0}};
  std::vector<const Key*> keys = {&ids.begin()->first};
  CharDfa dfa;
  while (dfa.states.size() < keys.size()) {
    budget.Spend(30);
    CharDfa::State state;
    state.accepts = expand(*keys[dfa.states.size()], [&](CharRange range, const Key& key) {
      budget.Spend(6);
      const auto [entry, added] = ids.try_emplace(key, static_cast<int>(keys.size()));
      if (added) keys.push_back(&entry->first);
      state.AddEdge(range, entry->second);
    });
    dfa.states.push_back(std::move(state));
  }
  dfa.Trim();
  return dfa;
}

CharDfa AtLeast(int length, Budget& budget);
CharDfa OneOf(const std::vector<std::string>& words, Budget& budget);
CharDfa Intersect(const CharDfa& a, const CharDfa& b, Budget& budget);
CharDfa Complement(const CharDfa& dfa, Budget& budget);

}  // namespace quarot::grammar
