#include "server/text/added_tokens.h"

#include <utf8proc.h>

#include "server/text/utf8.h"

namespace quarot {
namespace {

uint64_t Edge(uint32_t node, char byte) { return uint64_t{node} << 8 | static_cast<uint8_t>(byte); }

// Letters, marks, decimal and letter numbers, connectors, and the two joiners.
bool IsWordChar(char32_t code) {
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
         category == UTF8PROC_CATEGORY_PC || code == 0x200C || code == 0x200D;
}

bool TouchesWord(std::string_view text, size_t begin, size_t end) {
  return (begin > 0 && IsWordChar(PreviousChar(text, begin))) ||
         (end < text.size() && IsWordChar(NextChar(text, end)));
}

}  // namespace

void AddedTokenMatcher::Add(const AddedToken& token, const std::string& spelling) {
  if (spelling.empty()) return;
  first_bytes_.set(static_cast<uint8_t>(spelling[0]));
  uint32_t node = 0;
  for (const char byte : spelling) {
    node = edges_.try_emplace(Edge(node, byte), edges_.size() + 1).first->second;
  }
  tokens_[node] = token;
}

uint32_t AddedTokenMatcher::Longest(const MarkedText& text, size_t begin, size_t& end) const {
  uint32_t longest = 0;
  uint32_t node = 0;
  for (size_t at = begin; at < text.size();) {
    const auto edge = edges_.find(Edge(node, text.str()[at++]));
    if (edge == edges_.end()) break;
    node = edge->second;
    const auto token = tokens_.find(node);
    if (token == tokens_.end()) continue;
    if (token->second.special && text.AnyMarked(begin, at - begin)) continue;
    longest = node;
    end = at;
  }
  return longest;
}

std::optional<AddedTokenMatcher::Match> AddedTokenMatcher::Find(const MarkedText& text,
                                                                size_t from) const {
  if (tokens_.empty()) return std::nullopt;
  const std::string_view bytes = text.str();
  for (size_t begin = from; begin < bytes.size(); ++begin) {
    if (!first_bytes_[static_cast<uint8_t>(bytes[begin])]) continue;
    size_t end = 0;
    const uint32_t node = Longest(text, begin, end);
    if (node == 0) continue;
    const AddedToken& token = tokens_.at(node);
    if (token.single_word && TouchesWord(bytes, begin, end)) {
      begin = end - 1;
      continue;
    }
    for (size_t at = begin; token.lstrip && at > from && IsWhiteSpace(PreviousChar(bytes, at));) {
      begin = at;
    }
    for (size_t at = end; token.rstrip && at < bytes.size() && IsWhiteSpace(NextChar(bytes, at));) {
      end = at;
    }
    return Match{begin, end, token.id};
  }
  return std::nullopt;
}

}  // namespace quarot
