#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <vector>

#include "server/text/grammar/matcher.h"
#include "server/text/tokenizer.h"
#include "server/text/tool_use.h"

namespace quarot {

// Compiles schemas for one model, and keeps the latest grammars with the masks found so far. Any
// number of threads may share one. A large schema takes a while, so compile where you tokenize.
//
// Every method gives a matcher at the start of an answer. A keyword that is not enforced, a schema
// that nothing satisfies or one past a limit is an InvalidArgument that names the place.
class GrammarCompiler {
 public:
  struct Options {
    int vocab_size = 0;               // the logits in a row, and so the bits in a mask
    std::vector<int32_t> end_tokens;  // the model's end-of-turn ids; at least one
    size_t cached_grammars = 32;
    size_t bytes_per_grammar = size_t{8} << 20;  // of states and masks; past it they are dropped
  };

  // Indexes the vocabulary. `tokenizer` must outlive the compiler and its matchers.
  GrammarCompiler(const Tokenizer& tokenizer, Options options);
  ~GrammarCompiler();

  // For `json_object`, the schema is {"type": "object"}.
  absl::StatusOr<Matcher> ForSchema(const nlohmann::ordered_json& schema) const;

  // `use.tools` must not be empty.
  absl::StatusOr<Matcher> ForTools(const ToolUse& use) const;

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace quarot
