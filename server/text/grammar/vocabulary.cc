#include "server/text/grammar/vocabulary.h"

#include <algorithm>
#include <utility>

#include "server/text/grammar/rules.h"
#include "server/text/utf8.h"

namespace quarot::grammar {
namespace {

// The characters in `bytes`, or kNoLimit unless all are plain.
int PlainLength(std::string_view bytes) {
  if (ValidUtf8Prefix(bytes) < bytes.size()) return kNoLimit;
  int length = 0;
  for (size_t at = 0; at < bytes.size(); ++length) {
    const char32_t code = NextChar(bytes, at);
    const auto holds = [&](CharRange range) { return range.first <= code && code <= range.last; };
    if (std::ranges::none_of(PlainChars(), holds)) return kNoLimit;
  }
  return length;
}

}  // namespace

TokenTrie::TokenTrie(const Tokenizer& tokenizer, std::vector<int32_t> tokens)
    : tokens_(std::move(tokens)) {
  std::ranges::sort(tokens_, {}, [&](int32_t token) { return tokenizer.TokenBytes(token); });
  std::vector<uint32_t> path;
  std::string_view previous;
  for (uint32_t t = 0; t <= tokens_.size(); ++t) {
    const std::string_view bytes = t < tokens_.size() ? tokenizer.TokenBytes(tokens_[t]) : "";
    const size_t shared = std::ranges::mismatch(bytes, previous).in1 - bytes.begin();
    for (; path.size() > shared; path.pop_back()) nodes_[path.back()].after_subtree = nodes_.size();
    for (uint32_t depth = shared; depth < bytes.size(); ++depth) {
      path.push_back(nodes_.size());
      nodes_.push_back({0, t, depth, static_cast<uint8_t>(bytes[depth])});
    }
    longest_ = std::max(longest_, bytes.size());
    previous = bytes;
  }
  nodes_.push_back({0, static_cast<uint32_t>(tokens_.size()), 0, 0});
}

Vocabulary::Vocabulary(const Tokenizer& model_tokenizer, int vocab_size, std::vector<int32_t> ends)
    : tokenizer(model_tokenizer),
      size(vocab_size),
      end_tokens(std::move(ends)),
      plain(kPlainLength + 1, TokenMask((size + 31) / 32)) {
  std::erase_if(end_tokens, [&](int32_t token) { return token < 0 || token >= size; });
  std::vector<int32_t> text;
  std::vector<int32_t> others;
  for (int32_t token = 0; token < size; ++token) {
    if (!IsText(token)) continue;
    text.push_back(token);
    const int length = PlainLength(tokenizer.TokenBytes(token));
    if (length > kPlainLength) others.push_back(token);
    for (int room = length; room <= kPlainLength; ++room) Allow(token, plain[room]);
  }
  all = TokenTrie(tokenizer, std::move(text));
  not_plain = TokenTrie(tokenizer, std::move(others));
}

bool Vocabulary::IsEnd(int32_t token) const { return std::ranges::count(end_tokens, token) > 0; }

bool Vocabulary::IsText(int32_t token) const {
  return token < size && !tokenizer.TokenBytes(token).empty() && !tokenizer.IsSpecial(token) &&
         !IsEnd(token);
}

}  // namespace quarot::grammar
