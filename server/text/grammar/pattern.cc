#include "server/text/grammar/pattern.h"

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <optional>
#include <utility>

#include "server/text/utf8.h"

namespace quarot::grammar {
namespace {

constexpr int kMaxNesting = 64;
constexpr int kUnbounded = -1;

// Thompson's construction. A part's nodes are contiguous, so that a repeat can copy them.
struct Node {
  enum Needs { kNothing, kTextStart, kTextEnd, kChar } needs = kNothing;
  CharSet chars;
  std::vector<int> next;
};

struct Part {
  int in = 0;
  int out = 0;
};

class Pattern {
 public:
  Pattern(std::string_view text, Budget& budget) : text_(text), budget_(budget) {}

  CharDfa Compile() {
    std::vector<CharDfa> conditions;
    if (text_.starts_with("^(?=") || text_.starts_with("^(?!")) Eat("^");
    for (bool wanted = false; at_ > 0 && ((wanted = Eat("(?=")) || Eat("(?!"));) {
      const CharDfa ahead = Determinize(Group(0));
      conditions.push_back(wanted ? ahead : Complement(ahead, budget_));
    }
    const Part whole = conditions.empty() ? Anywhere(Alternatives(0)) : Sequence(0);
    if (Eat("|")) throw Refusal("a look-ahead must apply to every alternative");
    if (at_ < text_.size()) throw Refusal("a ) closes nothing");
    CharDfa dfa = Determinize(whole);
    for (const CharDfa& condition : conditions) dfa = Intersect(dfa, condition, budget_);
    return dfa;
  }

 private:
  bool Eat(std::string_view word) {
    const bool found = text_.substr(at_).starts_with(word);
    if (found) at_ += word.size();
    return found;
  }

  char32_t Take() {
    if (at_ == text_.size()) throw Refusal("it ends too early");
    return NextChar(text_, at_);
  }

  // A decimal number, or a hexadecimal one of exactly `digits`.
  std::optional<uint32_t> Number(size_t digits = 0) {
    const std::string_view rest = text_.substr(at_, digits > 0 ? digits : 9);
    uint32_t value = 0;
    const char* end = std::from_chars(rest.begin(), rest.end(), value, digits > 0 ? 16 : 10).ptr;
    const size_t used = end - rest.begin();
    if (used < digits) throw Refusal("a \\x or \\u lacks its digits");
    at_ += used;
    return used > 0 ? std::optional(value) : std::nullopt;
  }

  int Add(Node node = {}) {
    budget_.Spend(10 + node.chars.size() + node.next.size());
    nodes_.push_back(std::move(node));
    return static_cast<int>(nodes_.size()) - 1;
  }

  void Link(int from, int to) { nodes_[from].next.push_back(to); }

  Part Step(Node::Needs needs, CharSet chars = {}) {
    const int out = Add();
    return {Add({needs, std::move(chars), {out}}), out};
  }

  Part Anywhere(Part part) {
    const Part skip = Step(Node::kChar, {{0, kLastChar}});
    Link(skip.out, skip.in);
    Link(skip.out, part.in);
    return {skip.out, part.out};
  }

  Part Group(int depth) {
    if (depth == kMaxNesting) throw Refusal("groups nest more than 64 deep");
    const Part inside = Alternatives(depth + 1);
    if (!Eat(")")) throw Refusal("a ( is not closed");
    return inside;
  }

  Part Alternatives(int depth) {
    const Part whole = {Add(), Add()};
    do {
      const Part part = Sequence(depth);
      Link(whole.in, part.in);
      Link(part.out, whole.out);
    } while (Eat("|"));
    return whole;
  }

  Part Sequence(int depth) {
    const int in = Add();
    int out = in;
    while (at_ < text_.size() && text_[at_] != '|' && text_[at_] != ')') {
      const int first = static_cast<int>(nodes_.size());
      Part part = Atom(depth);
      if (const auto counts = Quantifier()) {
        part = Repeat(part, first, counts->first, counts->second);
        Eat("?");
      }
      Link(out, part.in);
      out = part.out;
    }
    return {in, out};
  }

  std::optional<std::pair<int, int>> Quantifier() {
    if (Eat("*")) return std::pair(0, kUnbounded);
    if (Eat("+")) return std::pair(1, kUnbounded);
    if (Eat("?")) return std::pair(0, 1);
    if (!Eat("{")) return std::nullopt;
    const auto least = Number();
    const auto most = Eat(",") ? Number() : least;
    if (!least || !Eat("}") || (most && *most < *least)) throw Refusal("a { } count is bad");
    return std::pair<int, int>(*least, most ? static_cast<int>(*most) : kUnbounded);
  }

  Part Repeat(Part part, int first, int least, int most) {
    const std::vector<Node> original(nodes_.begin() + first, nodes_.end());
    budget_.Spend(10 * original.size());
    const Part whole = {Add(), Add()};
    int at = whole.in;
    for (int count = 0; count < (most == kUnbounded ? std::max(least, 1) : most); ++count) {
      const int shift = static_cast<int>(nodes_.size()) - first;
      for (Node node : original) {
        for (int& next : node.next) next += shift;
        Add(std::move(node));
      }
      if (count >= least) Link(at, whole.out);
      Link(at, part.in + shift);
      at = part.out + shift;
      if (most == kUnbounded && count + 1 >= least) Link(at, part.in + shift);
    }
    Link(at, whole.out);
    return whole;
  }

  Part Atom(int depth) {
    if (Eat("^")) return Step(Node::kTextStart);
    if (Eat("$")) return Step(Node::kTextEnd);
    if (Eat(".")) return Step(Node::kChar, Negated({{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}}));
    if (Eat("[")) return Step(Node::kChar, Class());
    if (Eat("(?=") || Eat("(?!") || Eat("(?<=") || Eat("(?<!")) {
      throw Refusal("look-around is enforced only as a look-ahead right after a leading ^");
    }
    if (Eat("(?<") || Eat("(?P<")) {
      while (Take() != '>') continue;
      return Group(depth);
    }
    if (Eat("(?:")) return Group(depth);
    if (Eat("(?")) throw Refusal("flags are not enforced");
    if (Eat("(")) return Group(depth);
    if (Eat("*") || Eat("+") || Eat("?")) throw Refusal("a quantifier repeats nothing");
    return Step(Node::kChar, Chars());
  }

  CharSet Class() {
    const bool negated = Eat("^");
    CharSet set;
    const auto single = [](const CharSet& s) { return s.size() == 1 && s[0].first == s[0].last; };
    while (!Eat("]")) {
      CharSet item = Chars();
      if (single(item) && !text_.substr(at_).starts_with("-]") && Eat("-")) {
        const CharSet last = Chars();
        if (!single(last) || last[0].last < item[0].first) throw Refusal("a [ ] range is bad");
        item[0].last = last[0].last;
      }
      budget_.Spend(item.size());
      set.insert(set.end(), item.begin(), item.end());
    }
    set = Normalized(std::move(set));
    return negated ? Negated(set) : set;
  }

  // One character or escape.
  CharSet Chars() {
    static const std::map<char32_t, CharSet> kEscapes = {
        {'d', {{'0', '9'}}},
        {'w', {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}}},
        {'s',
         {{'\t', '\r'},
          {' ', ' '},
          {0xA0, 0xA0},
          {0x1680, 0x1680},
          {0x2000, 0x200A},
          {0x2028, 0x2029},
          {0x202F, 0x202F},
          {0x205F, 0x205F},
          {0x3000, 0x3000},
          {0xFEFF, 0xFEFF}}},
        {'t', {{'\t', '\t'}}},
        {'n', {{'\n', '\n'}}},
        {'v', {{'\v', '\v'}}},
        {'f', {{'\f', '\f'}}},
        {'r', {{'\r', '\r'}}},
        {'0', {{0, 0}}}};
    const bool escaped = Eat("\\");
    char32_t code = Take();
    if (!escaped) return {{code, code}};
    if (kEscapes.contains(code)) return kEscapes.at(code);
    if (code == 'D' || code == 'W' || code == 'S') return Negated(kEscapes.at(code - 'A' + 'a'));
    if (code == 'x' || code == 'u') {
      code = Number(code == 'x' ? 2 : 4).value_or(0);
      if (code >= 0xD800 && code <= 0xDFFF) throw Refusal("a \\u escape is half a character");
    } else if (code < 0x80 && std::isalnum(static_cast<int>(code)) != 0) {
      throw Refusal(std::string("the escape \\") + static_cast<char>(code) + " is not enforced");
    }
    return {{code, code}};
  }

  // The nodes that wait for input, or only `goal` once a match is certain.
  std::vector<int> Closure(std::vector<int> work, int goal, bool at_start, bool at_end) {
    std::vector<int> waiting;
    ++visit_;
    while (!work.empty()) {
      const int id = work.back();
      work.pop_back();
      budget_.Spend(1);
      if (id == goal) return {goal};
      if (std::exchange(visited_[id], visit_) == visit_) continue;
      const Node& node = nodes_[id];
      if (node.needs == Node::kChar || (node.needs == Node::kTextEnd && !at_end)) {
        waiting.push_back(id);
      } else if (node.needs != Node::kTextStart || at_start) {
        work.insert(work.end(), node.next.begin(), node.next.end());
      }
    }
    std::sort(waiting.begin(), waiting.end());
    return waiting;
  }

  // The texts that start with a match of `part`.
  CharDfa Determinize(Part part) {
    visited_.resize(nodes_.size());
    const std::vector<int> matched = {part.out};
    using Key = std::pair<bool, std::vector<int>>;  // whether at the start; the waiting nodes
    const Key start = {true, Closure({part.in}, part.out, true, false)};
    return Explore(start, budget_, [&](const Key& key, auto edge) {
      if (key.second == matched) {
        edge({0, kLastChar}, {false, matched});
        return true;
      }
      // Sweep over the places where the set of nodes that take a character changes.
      std::map<char32_t, std::vector<int>> changes;
      for (const int id : key.second) {
        budget_.Spend(4 * nodes_[id].chars.size());
        for (const CharRange range : nodes_[id].chars) {
          changes[range.first].push_back(nodes_[id].next[0]);
          changes[range.last + 1].push_back(nodes_[id].next[0]);
        }
      }
      std::vector<int> taken;
      char32_t first = 0;
      for (auto& [code, ids] : changes) {
        if (!taken.empty())
          edge({first, code - 1}, {false, Closure(taken, part.out, false, false)});
        budget_.Spend(taken.size());
        std::sort(ids.begin(), ids.end());
        std::vector<int> toggled;
        std::ranges::set_symmetric_difference(taken, ids, std::back_inserter(toggled));
        taken = std::move(toggled);
        first = code;
      }
      return Closure(key.second, part.out, key.first, true) == matched;
    });
  }

  std::string_view text_;
  Budget& budget_;
  size_t at_ = 0;
  std::vector<Node> nodes_;
  std::vector<int> visited_;  // the last `visit_` that reached each node
  int visit_ = 0;
};

}  // namespace

CharDfa CompilePattern(std::string_view pattern, Budget& budget) {
  return Pattern(pattern, budget).Compile();
}

}  // namespace quarot::grammar
