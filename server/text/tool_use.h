#pragma once

// A chat request with tools goes through these steps:
//   1. use = ReadToolUse(chat_template.tool_format(), ...)
//   2. AdaptConversation(use.format, messages, tools), then ChatTemplate::Render. Under
//      tool_choice "none", set `tools` to null first. Do it without tools too: earlier turns may
//      hold calls.
//   3. Unless use.tools is empty: GrammarCompiler::ForTools(use) masks the tokens, a TextStream
//      with kept_special_tokens = MarkerTokens(...) gives the text, and a ToolCallParser splits it.
//      Without calls, a response format needs only GrammarCompiler::ForSchema.

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/text/tokenizer.h"

namespace quarot {

enum class ToolFormat {
  kPlain,    // the template knows no tools; calls are written as in kHermes
  kHermes,   // <tool_call>{"name": ..., "arguments": ...}</tool_call>, also Qwen's
  kLlama3,   // {"name": ..., "parameters": ...}, one call a turn
  kMistral,  // [TOOL_CALLS] [{"name": ..., "arguments": ...}, ...]
};

// What one request lets the model call.
struct ToolUse {
  struct Tool {
    std::string name;
    std::string parameters;  // a schema, as JSON text
  };

  ToolFormat format = ToolFormat::kPlain;
  std::vector<Tool> tools;  // empty if no call is allowed; the one tool of a forced call
  bool required = false;
  bool parallel = false;
  // The caller sets this from `response_format`, as JSON text. An answer that is not a call is
  // then held to it.
  std::optional<std::string> answer_schema;
};

// Checks the chat request's `tools` and `tool_choice`, either of which may be null.
absl::StatusOr<ToolUse> ReadToolUse(ToolFormat format, const nlohmann::ordered_json& tools,
                                    const nlohmann::ordered_json& tool_choice,
                                    bool parallel_tool_calls);

// Rewrites a request so that a template of this format accepts it. For kPlain, the definitions,
// earlier calls and results become text and `tools` becomes null. A conversation with none of
// those is left as it is.
absl::Status AdaptConversation(ToolFormat format, nlohmann::ordered_json& messages,
                               nlohmann::ordered_json& tools);

// The special tokens that this format's calls are written with; often none.
std::vector<int32_t> MarkerTokens(ToolFormat format, const Tokenizer& tokenizer);

// The format that a chat template's source writes calls in.
ToolFormat DetectToolFormat(std::string_view template_source);

}  // namespace quarot
