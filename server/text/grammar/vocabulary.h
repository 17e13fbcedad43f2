#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "server/text/grammar/matcher.h"
#include "server/text/tokenizer.h"

namespace quarot::grammar {

inline void Allow(int32_t token, TokenMask& mask) { mask[token / 32] |= 1U << (token % 32); }

// Tokens by their bytes, in preorder, so that a walk runs forward through memory.
class TokenTrie {
 public:
  TokenTrie() = default;
  TokenTrie(const Tokenizer& tokenizer, std::vector<int32_t> tokens);

  // Allows the tokens whose bytes never take `next(state, byte)` from `start` to state 0.
  template <typename Next>
  void Walk(int32_t start, Next next, TokenMask& mask) const {
    std::vector<int32_t> states(longest_ + 1, start);
    for (uint32_t i = 0; i + 1 < nodes_.size();) {
      const Entry& node = nodes_[i];
      if ((states[node.depth + 1] = next(states[node.depth], node.byte)) == 0) {
        i = node.after_subtree;
        continue;
      }
      const uint32_t end = nodes_[++i].first_token;
      for (uint32_t t = node.first_token; t < end; ++t) Allow(tokens_[t], mask);
    }
  }

 private:
  struct Entry {
    uint32_t after_subtree = 0;
    uint32_t first_token = 0;  // in `tokens_`; its tokens end at the next entry's first
    uint32_t depth : 24 = 0;
    uint32_t byte : 8 = 0;
  };

  std::vector<Entry> nodes_;  // and one past the end
  std::vector<int32_t> tokens_;
  size_t longest_ = 0;
};

// One model's tokens, indexed for masks. Immutable.
struct Vocabulary {
  // The most characters in a plain token: one that holds only whole PlainChars.
  static constexpr int kPlainLength = 24;

  Vocabulary(const Tokenizer& model_tokenizer, int vocab_size, std::vector<int32_t> ends);

  bool IsEnd(int32_t token) const;

  // Whether a grammar takes the token for its bytes.
  bool IsText(int32_t token) const;

  const Tokenizer& tokenizer;
  int size;
  std::vector<int32_t> end_tokens;
  std::vector<TokenMask> plain;  // [n]: the plain tokens of at most n characters
  TokenTrie all;
  TokenTrie not_plain;
};

}  // namespace quarot::grammar
