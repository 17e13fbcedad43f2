#pragma once

#include <optional>
#include <string>

#include "server/openai/request.h"
#include "server/text/tool_call_parser.h"

namespace quarot {

// Splits one assistant message's events into its content and its calls. Not thread-safe.
class MessageReader {
 public:
  explicit MessageReader(const ApiRequest& request);

  ToolCallParser::Delta Read(const GenerationEvent& event);

  // Whether there are calls, and the last has all its arguments.
  bool calls_are_whole() const { return parser_ && parser_->calls() > 0 && !parser_->in_call(); }

 private:
  std::optional<ToolCallParser> parser_;  // if the model may call
};

// A token as a JSON string. Part of a character is spelled "bytes:\xe2\x80", so that different
// parts stay different keys.
std::string TokenName(std::string_view bytes);

// An element of a message's logprobs.
void AppendLogprobs(std::string& out, const ScoredToken& token, const Tokenizer& tokenizer);

}  // namespace quarot
