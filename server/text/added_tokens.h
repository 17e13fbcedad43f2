#pragma once

#include <bitset>
#include <cstdint>
#include <optional>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "server/text/marked_text.h"

namespace quarot {

// A token that is found by its spelling, before the text is split into words.
struct AddedToken {
  int32_t id = 0;
  std::string content;
  bool special = false;      // a control token
  bool normalized = false;   // looked for after the normalizer has run
  bool lstrip = false;       // swallows the white space before it
  bool rstrip = false;       // swallows the white space after it
  bool single_word = false;  // not inside a word
};

// Finds added tokens: the leftmost, and there the longest.
class AddedTokenMatcher {
 public:
  struct Match {
    size_t begin;
    size_t end;
    int32_t id;
  };

  void Add(const AddedToken& token, const std::string& spelling);

  // The first token at or after `from`. A special token never matches a marked byte.
  std::optional<Match> Find(const MarkedText& text, size_t from) const;

 private:
  // The node of the longest token that starts at `begin`, or 0. Sets `end` to where it ends.
  uint32_t Longest(const MarkedText& text, size_t begin, size_t& end) const;

  // A trie whose root is node 0.
  absl::flat_hash_map<uint64_t, uint32_t> edges_;  // node << 8 | byte, to the child
  absl::flat_hash_map<uint32_t, AddedToken> tokens_;
  std::bitset<256> first_bytes_;
};

}  // namespace quarot
