#include "server/text/grammar/char_dfa.h"

#include <algorithm>
#include <utility>

#include "server/text/utf8.h"

namespace quarot::grammar {

CharSet Normalized(CharSet ranges) {
  std::sort(ranges.begin(), ranges.end());
  CharSet set;
  for (const CharRange range : ranges) {
    if (set.empty() || range.first > set.back().last + 1) set.push_back(range);
    set.back().last = std::max(set.back().last, range.last);
  }
  return set;
}

CharSet Negated(const CharSet& set) {
  CharSet rest;
  char32_t next = 0;
  for (const CharRange range : set) {
    if (range.first > next) rest.push_back({next, range.first - 1});
    next = range.last + 1;
  }
  if (next <= kLastChar) rest.push_back({next, kLastChar});
  return rest;
}

CharSet Common(const CharSet& a, const CharSet& b) {
  CharSet common;
  for (size_t i = 0, j = 0; i < a.size() && j < b.size(); ++(a[i].last < b[j].last ? i : j)) {
    const CharRange both = {std::max(a[i].first, b[j].first), std::min(a[i].last, b[j].last)};
    if (both.first <= both.last) common.push_back(both);
  }
  return common;
}

void CharDfa::State::AddEdge(CharRange range, int to) {
  const CharRange below_surrogates = {range.first, std::min<char32_t>(range.last, 0xD7FF)};
  const CharRange above_surrogates = {std::max<char32_t>(range.first, 0xE000), range.last};
  for (const CharRange part : {below_surrogates, above_surrogates}) {
    if (part.first > part.last) continue;
    if (!edges.empty() && edges.back().to == to && edges.back().range.last + 1 == part.first) {
      edges.back().range.last = part.last;
    } else {
      edges.push_back({part, to});
    }
  }
}

bool CharDfa::Matches(std::string_view utf8) const {
  int state = 0;
  for (size_t at = 0; at < utf8.size();) {
    const char32_t code = NextChar(utf8, at);
    const std::vector<Edge>& edges = states[state].edges;
    const auto edge = std::partition_point(edges.begin(), edges.end(),
                                           [&](const Edge& e) { return e.range.last < code; });
    if (edge == edges.end() || edge->range.first > code) return false;
    state = edge->to;
  }
  return states[state].accepts;
}

std::vector<int> CharDfa::Distances() const {
  std::vector<std::vector<int>> sources(states.size());
  std::vector<int> distances(states.size(), -1);
  std::vector<int> queue;
  for (int i = 0; i < std::ssize(states); ++i) {
    for (const Edge& edge : states[i].edges) sources[edge.to].push_back(i);
    if (!states[i].accepts) continue;
    distances[i] = 0;
    queue.push_back(i);
  }
  for (size_t i = 0; i < queue.size(); ++i) {
    for (const int source : sources[queue[i]]) {
      if (distances[source] >= 0) continue;
      distances[source] = distances[queue[i]] + 1;
      queue.push_back(source);
    }
  }
  return distances;
}

void CharDfa::Trim() {
  const std::vector<int> distances = Distances();
  for (State& state : states) {
    std::erase_if(state.edges, [&](const Edge& edge) { return distances[edge.to] < 0; });
  }
}

CharDfa AtLeast(int length, Budget& budget) {
  return Explore(0, budget, [&](int count, auto edge) {
    edge({0, kLastChar}, std::min(count + 1, length));
    return count == length;
  });
}

CharDfa OneOf(const std::vector<std::string>& words, Budget& budget) {
  std::vector<std::map<char32_t, int>> trie(1);
  std::vector<bool> ends(1);
  for (const std::string& word : words) {
    budget.Spend(10 * word.size());
    int node = 0;
    for (size_t at = 0; at < word.size();) {
      node =
          trie[node].try_emplace(NextChar(word, at), static_cast<int>(trie.size())).first->second;
      if (node == std::ssize(trie)) trie.emplace_back();
    }
    ends.resize(trie.size());
    ends[node] = true;
  }
  return Explore(0, budget, [&](int node, auto edge) -> bool {
    for (const auto& [code, child] : trie[node]) edge({code, code}, child);
    return ends[node];
  });
}

CharDfa Intersect(const CharDfa& a, const CharDfa& b, Budget& budget) {
  return Explore(std::pair(0, 0), budget, [&](std::pair<int, int> key, auto edge) {
    const std::vector<CharDfa::Edge>& x = a.states[key.first].edges;
    const std::vector<CharDfa::Edge>& y = b.states[key.second].edges;
    budget.Spend(x.size() + y.size());
    for (size_t i = 0, j = 0; i < x.size() && j < y.size();) {
      const CharRange both = {std::max(x[i].range.first, y[j].range.first),
                              std::min(x[i].range.last, y[j].range.last)};
      if (both.first <= both.last) edge(both, {x[i].to, y[j].to});
      ++(x[i].range.last < y[j].range.last ? i : j);
    }
    return a.states[key.first].accepts && b.states[key.second].accepts;
  });
}

CharDfa Complement(const CharDfa& dfa, Budget& budget) {
  static constexpr int kOutside = -1;
  return Explore(0, budget, [&](int state, auto edge) {
    char32_t next = 0;
    if (state != kOutside) {
      for (const CharDfa::Edge& known : dfa.states[state].edges) {
        if (known.range.first > next) edge({next, known.range.first - 1}, kOutside);
        edge(known.range, known.to);
        next = known.range.last + 1;
      }
    }
    if (next <= kLastChar) edge({next, kLastChar}, kOutside);
    return state == kOutside || !dfa.states[state].accepts;
  });
}

}  // namespace quarot::grammar
