#include "server/text/grammar/rules.h"

#include <algorithm>
#include <utility>

#include "absl/functional/function_ref.h"

namespace quarot::grammar {
namespace {

constexpr int kMaxIndent = 32;

using Digits = std::vector<CharRange>;  // the values of each digit, the highest first

// Covers `range` with products of ranges of `count` digits of `bits` each; the first may be wider.
void SplitDigits(CharRange range, int bits, int count, absl::FunctionRef<void(const Digits&)> use) {
  for (int i = 1; i < count; ++i) {
    const char32_t low = (1U << (bits * i)) - 1;
    if ((range.first | low) == (range.last | low)) break;
    if ((range.first & low) == 0 && (range.last & low) == low) continue;
    const char32_t cut = (range.first & low) != 0 ? range.first | low : (range.last & ~low) - 1;
    SplitDigits({range.first, cut}, bits, count, use);
    return SplitDigits({cut + 1, range.last}, bits, count, use);
  }
  Digits digits;
  for (int i = count - 1; i >= 0; --i) {
    const char32_t mask = i == count - 1 ? ~0U : (1U << bits) - 1;
    digits.push_back({range.first >> (bits * i) & mask, range.last >> (bits * i) & mask});
  }
  use(digits);
}

// For each state, whether any run of plain characters may follow.
std::vector<bool> TakesPlainText(const CharDfa& dfa) {
  std::vector<bool> takes(dfa.states.size(), true);
  std::vector<std::vector<int>> sources(dfa.states.size());
  std::vector<int> work;
  for (int i = 0; i < std::ssize(dfa.states); ++i) {
    CharSet chars;
    for (const CharDfa::Edge& edge : dfa.states[i].edges) {
      chars.push_back(edge.range);
      sources[edge.to].push_back(i);
    }
    if (!Common(Negated(chars), PlainChars()).empty()) work.push_back(i);
  }
  while (!work.empty()) {
    const int state = work.back();
    work.pop_back();
    if (takes[state]) work.insert(work.end(), sources[state].begin(), sources[state].end());
    takes[state] = false;
  }
  return takes;
}

// The characters that lead from `state` to each next one.
std::map<int, CharSet> Successors(const CharDfa::State& state) {
  std::map<int, CharSet> sets;
  for (const auto& [range, to] : state.edges) sets[to].push_back(range);
  return sets;
}

}  // namespace

const CharSet& PlainChars() {
  static const CharSet kPlain =
      Negated({{0, 0x1F}, {'"', '"'}, {'>', '>'}, {'\\', ']'}, {0x2028, 0x2029}, {0xD800, 0xDFFF}});
  return kPlain;
}

int32_t RuleBuilder::AddNode() {
  budget_.Spend(20);
  nodes_.emplace_back();
  return size() - 1;
}

int32_t RuleBuilder::AddRule() {
  const int32_t rule = AddNode();
  node(AddNode()).ends_rule = true;
  return rule;
}

void RuleBuilder::Bytes(int32_t from, uint8_t first, uint8_t last, int32_t to) {
  budget_.Spend(2);
  nodes_[from].edges.push_back({first, last, to});
}

void RuleBuilder::Link(int32_t from, int32_t to, int32_t rule, int32_t limit) {
  budget_.Spend(2);
  nodes_[from].links.push_back({to, rule, limit});
}

int32_t RuleBuilder::Call(int32_t from, int32_t rule) {
  const int32_t to = AddNode();
  Link(from, to, rule);
  return to;
}

int32_t RuleBuilder::Text(int32_t from, std::string_view text) {
  for (const char byte : text) {
    const int32_t to = AddNode();
    Bytes(std::exchange(from, to), byte, byte, to);
  }
  return from;
}

int32_t RuleBuilder::Branch(int32_t from, std::string_view text) {
  budget_.Spend(text.size());
  for (; !text.empty(); text.remove_prefix(1)) {
    const std::vector<Node::Edge>& edges = nodes_[from].edges;
    const auto edge = std::ranges::find(edges, static_cast<uint8_t>(text[0]), &Node::Edge::first);
    if (edge == edges.end()) break;
    from = edge->to;
  }
  return Text(from, text);
}

int32_t RuleBuilder::Space(int32_t from) {
  if (space_rule_ == kNone) {
    space_rule_ = AddRule();
    const int32_t indent = AddNode();
    const int32_t more = AddNode();
    Bytes(space_rule_, ' ', ' ', EndOf(space_rule_));
    Bytes(space_rule_, '\n', '\n', indent);
    Bytes(Text(space_rule_, "\n"), '\n', '\n', indent);
    Link(indent, more, kNone, kMaxIndent);
    Bytes(more, ' ', ' ', indent);
    Bytes(more, '\t', '\t', indent);
    Link(indent, EndOf(space_rule_));
  }
  const int32_t to = Call(from, space_rule_);
  Link(from, to);
  return to;
}

int32_t RuleBuilder::AsciiRule(const CharDfa& dfa) {
  const int32_t rule = AddRule();
  const int32_t first = size();
  Link(rule, first);
  for (const CharDfa::State& state : dfa.states) {
    const int32_t at = AddNode();
    if (state.accepts) Link(at, EndOf(rule));
    for (const auto& [range, to] : state.edges) Bytes(at, range.first, range.last, first + to);
  }
  return rule;
}

int32_t RuleBuilder::StringRule(const CharDfa& dfa, int32_t max_length) {
  const int32_t rule = AddRule();
  const int32_t first = size();
  for (size_t i = 0; i < dfa.states.size(); ++i) AddNode();
  const std::vector<int> distances = dfa.Distances();
  if (distances[0] > max_length) return rule;
  Bytes(rule, '"', '"', first);
  const bool bounded = max_length != kNoLimit;
  const std::vector<bool> takes_any = TakesPlainText(dfa);
  for (int i = static_cast<int>(dfa.states.size()) - 1; i >= 0; --i) {
    if (dfa.states[i].accepts) Bytes(first + i, '"', '"', EndOf(rule));
    const std::map<int, CharSet> sets = Successors(dfa.states[i]);
    // A character is taken only if the shortest way on from it still fits.
    for (const auto& [to, set] : sets) {
      Link(first + i, first + to, CharRule(set), bounded ? max_length - distances[to] : kNoLimit);
    }
    if (takes_any[i] && !bounded) {
      nodes_[first + i].plain = Node::Plain{};
    } else if (sets.size() == 1) {
      // The rest of the string may be a run of one class, as at the end of [a-z]{1,50}.
      const auto& [to, set] = *sets.begin();
      if (distances[to] != std::max(distances[i] - 1, 0)) continue;
      Node::Plain plain = {kNoLimit, max_length, RunRule(set)};
      const std::optional<Node::Plain>& next = nodes_[first + to].plain;
      if (dfa.states[to].edges.empty()) {
        plain.length = 1;
      } else if (next && next->rule == plain.rule) {
        plain.length = std::min(next->length, kNoLimit - 1) + 1;
      } else if (to != i) {
        continue;
      }
      nodes_[first + i].plain = plain;
    }
  }
  return rule;
}

// Any run of members of `set`, or kNone if it holds every plain character.
int32_t RuleBuilder::RunRule(const CharSet& set) {
  if (Common(Negated(set), PlainChars()).empty()) return kNone;
  const auto [entry, added] = run_rules_.try_emplace(set, kNone);
  if (added) {
    entry->second = AddRule();
    Link(entry->second, entry->second, CharRule(set));
    Link(entry->second, EndOf(entry->second));
  }
  return entry->second;
}

// Every way to spell a member of `set` inside a JSON string.
int32_t RuleBuilder::CharRule(const CharSet& set) {
  const auto [entry, added] = char_rules_.try_emplace(set, kNone);
  if (!added) return entry->second;
  const int32_t rule = entry->second = AddRule();
  const int32_t end = EndOf(rule);
  for (const CharRange range : Common(set, Negated({{0, 0x1F}, {'"', '"'}, {'\\', '\\'}}))) {
    AddUtf8(rule, range, end);
  }
  const int32_t escape = Text(rule, "\\");
  constexpr std::string_view kEscaped = "\"\\/\b\f\n\r\t";
  constexpr std::string_view kLetters = "\"\\/bfnrt";
  for (size_t i = 0; i < kEscaped.size(); ++i) {
    const char32_t code = kEscaped[i];
    if (!Common(set, {{code, code}}).empty()) Bytes(escape, kLetters[i], kLetters[i], end);
  }
  // A model has no reason to write printable ASCII as \u00XX, and would lose its way if it did.
  const int32_t hex = Text(escape, "u");
  for (const CharRange range : Common(set, {{0, 0x1F}, {0x7F, 0xFFFF}})) AddHex(hex, range, end);
  for (const CharRange range : Common(set, {{0x10000, kLastChar}})) {
    SplitDigits({range.first - 0x10000, range.last - 0x10000}, 10, 2, [&](const Digits& halves) {
      const int32_t middle = AddNode();
      AddHex(hex, {0xD800 + halves[0].first, 0xD800 + halves[0].last}, middle);
      AddHex(Text(middle, "\\u"), {0xDC00 + halves[1].first, 0xDC00 + halves[1].last}, end);
    });
  }
  return rule;
}

void RuleBuilder::AddUtf8(int32_t from, CharRange range, int32_t to) {
  constexpr CharRange kByLength[] = {
      {0, 0x7F}, {0x80, 0x7FF}, {0x800, 0xFFFF}, {0x10000, kLastChar}};
  constexpr uint8_t kLead[] = {0, 0xC0, 0xE0, 0xF0};
  for (int more = 0; more < 4; ++more) {
    for (const CharRange part : Common({range}, {kByLength[more]})) {
      SplitDigits(part, 6, more + 1, [&](const Digits& digits) {
        for (int i = 0, at = from; i <= more; ++i) {
          const uint8_t tag = i == 0 ? kLead[more] : 0x80;
          const int32_t next = i == more ? to : AddNode();
          Bytes(std::exchange(at, next), tag | digits[i].first, tag | digits[i].last, next);
        }
      });
    }
  }
}

void RuleBuilder::AddHex(int32_t from, CharRange range, int32_t to) {
  SplitDigits(range, 4, 4, [&](const Digits& digits) {
    for (int i = 0, at = from; i < 4; ++i) {
      const int32_t next = i == 3 ? to : AddNode();
      const auto [first, last] = digits[i];
      if (first < 10) Bytes(at, '0' + first, '0' + std::min<char32_t>(last, 9), next);
      for (const char32_t ten : {U'a', U'A'}) {
        if (last >= 10) Bytes(at, ten + std::max<char32_t>(first, 10) - 10, ten + last - 10, next);
      }
      at = next;
    }
  });
}

std::vector<bool> RuleBuilder::Prune(int32_t first) {
  std::vector<bool> live(size() - first);
  const auto is_live = [&](int32_t id) { return id < first || live[id - first]; };  // kNone too
  // [node]: once it is live, a source is too, provided that the other node of the pair is.
  std::vector<std::vector<std::pair<int32_t, int32_t>>> waiting(live.size());
  std::vector<int32_t> work;
  for (int32_t id = first; id < size(); ++id) {
    if (nodes_[id].ends_rule) work.push_back(id);
    for (const Node::Edge& edge : nodes_[id].edges)
      waiting[edge.to - first].emplace_back(id, kNone);
    for (const Node::Link& link : nodes_[id].links) {
      waiting[link.to - first].emplace_back(id, link.rule);
      if (link.rule >= first) waiting[link.rule - first].emplace_back(id, link.to);
    }
  }
  while (!work.empty()) {
    const int32_t id = work.back();
    work.pop_back();
    if (is_live(id)) continue;
    live[id - first] = true;
    for (const auto& [source, other] : waiting[id - first]) {
      if (is_live(other)) work.push_back(source);
    }
  }
  for (int32_t id = first; id < size(); ++id) {
    std::erase_if(nodes_[id].edges, [&](const Node::Edge& edge) { return !is_live(edge.to); });
    std::erase_if(nodes_[id].links,
                  [&](const Node::Link& link) { return !is_live(link.to) || !is_live(link.rule); });
  }
  return live;
}

}  // namespace quarot::grammar
