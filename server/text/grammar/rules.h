#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "server/text/grammar/char_dfa.h"

namespace quarot::grammar {

inline constexpr int32_t kNone = -1;
inline constexpr int32_t kNoLimit = std::numeric_limits<int32_t>::max();

// A grammar over bytes is a graph of these. A rule is named by its first node and ends at the node
// after that. Rule 0 is the whole answer, and no rule that a link names may match the empty text.
// Each use of a rule has one counter, from 0, for a string's length or an array's.
struct Node {
  struct Edge {
    uint8_t first = 0;
    uint8_t last = 0;
    int32_t to = 0;
  };
  struct Link {
    int32_t to = 0;
    int32_t rule = kNone;      // what to match on the way
    int32_t limit = kNoLimit;  // if set: open while the counter is below it, and adds 1
  };

  std::vector<Edge> edges;
  std::vector<Link> links;
  bool ends_rule = false;

  // Where it is known without a walk: the runs of PlainChars that may follow are exactly those that
  // meet all of these.
  struct Plain {
    int32_t length = kNoLimit;  // the most characters
    int32_t limit = kNoLimit;   // of the counter, with a character adding 1
    int32_t rule = kNone;       // one that they match, if not every plain character will do
  };
  std::optional<Plain> plain;
};

inline constexpr int32_t kRootRule = 0;
constexpr int32_t EndOf(int32_t rule) { return rule + 1; }

// Characters that stand for themselves in a string, match a pattern's dot, and end no tool marker.
// Most tokens hold nothing else, so a mask can take them all at once.
const CharSet& PlainChars();

// Builds a grammar, with JSON's words. A method that takes `from` extends the graph there, and
// returns the node that follows unless it is given one as `to`.
class RuleBuilder {
 public:
  explicit RuleBuilder(Budget& budget) : budget_(budget) { AddRule(); }

  int32_t AddNode();
  int32_t AddRule();
  Node& node(int32_t id) { return nodes_[id]; }
  int32_t size() const { return static_cast<int32_t>(nodes_.size()); }
  void Bytes(int32_t from, uint8_t first, uint8_t last, int32_t to);
  void Link(int32_t from, int32_t to, int32_t rule = kNone, int32_t limit = kNoLimit);
  int32_t Call(int32_t from, int32_t rule);
  int32_t Text(int32_t from, std::string_view text);

  // Like Text, but shares prefixes. Only Branch may have added edges at `from`.
  int32_t Branch(int32_t from, std::string_view text);

  // Nothing, a space, or one or two newlines and a bounded indent.
  int32_t Space(int32_t from);

  // Rules for the ASCII texts of `dfa` as they are, and for its texts as JSON strings.
  int32_t AsciiRule(const CharDfa& dfa);
  int32_t StringRule(const CharDfa& dfa, int32_t max_length);

  // Removes every way into a dead end from the nodes since `first`, and tells for each of them
  // whether its rule can end from it. Earlier rules are taken to be sound.
  std::vector<bool> Prune(int32_t first);

  std::vector<Node> Finish() && { return std::move(nodes_); }

 private:
  int32_t CharRule(const CharSet& set);
  int32_t RunRule(const CharSet& set);
  void AddUtf8(int32_t from, CharRange range, int32_t to);
  void AddHex(int32_t from, CharRange range, int32_t to);

  Budget& budget_;
  std::vector<Node> nodes_;
  std::map<CharSet, int32_t> char_rules_;
  std::map<CharSet, int32_t> run_rules_;
  int32_t space_rule_ = kNone;
};

}  // namespace quarot::grammar
