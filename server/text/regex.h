#pragma once

#include <cstddef>
#include <memory>
#include <string_view>

#include "engine/base/status.h"

struct pcre2_real_code_8;

namespace quarot {

// A compiled pattern of tokenizer.json. Copies share it, and any thread may search.
class Regex {
 public:
  struct Match {
    size_t begin;
    size_t end;
  };

  static absl::StatusOr<Regex> Compile(std::string_view pattern);
  static absl::StatusOr<Regex> Literal(std::string_view text);

  // The first match at or after `from` that is not empty; with none, the empty range at the end.
  // `text` must be valid UTF-8. Fails if the pattern backtracks past PCRE2's limits.
  absl::StatusOr<Match> Find(std::string_view text, size_t from) const;

 private:
  static absl::StatusOr<Regex> Build(std::string_view pattern, unsigned options);
  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace quarot
