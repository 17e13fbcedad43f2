#pragma once

#include <algorithm>
#include <vector>

#include "server/text/tokenizer.h"

namespace quarot {

// A text file's tokens, with the tokenizer's usual special ones. There is at least one, and
// all are below `vocab`.
inline absl::StatusOr<std::vector<int32_t>> ReadDataset(const Path& path,
                                                        const Tokenizer& tokenizer, int vocab) {
  ASSIGN_OR_RETURN(const std::string text, ReadTextFile(path));
  absl::StatusOr<std::vector<int32_t>> tokens = tokenizer.Encode(text, true);
  if (!tokens.ok()) return Invalid("%s: %s", path.string(), tokens.status().message());
  if (tokens->empty()) return Invalid("%s is empty", path.string());
  if (const int32_t highest = std::ranges::max(*tokens); highest >= vocab) {
    return Invalid("%s has token %d, and the model has only %d", path.string(), highest, vocab);
  }
  return tokens;
}

}  // namespace quarot
