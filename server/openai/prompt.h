#pragma once

// From a request's text or messages to tokens, for every route.

#include <cstdint>
#include <limits>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "engine/base/status.h"
#include "server/openai/served_model.h"
#include "server/text/tool_use.h"

namespace quarot {

// As a `context`. With any other, a text that is far longer is an OutOfRange after only its start
// has been tokenized.
inline constexpr int kAnyLength = std::numeric_limits<int>::max();

absl::StatusOr<std::vector<int32_t>> EncodeText(const std::string& text, bool add_special_tokens,
                                                const ServedModel& model, int context);

struct ChatPrompt {
  std::vector<int32_t> tokens;
  ToolUse tools;
};

// Reads `messages`, `tools`, `tool_choice`, `parallel_tool_calls` and `add_generation_prompt` from
// a request's body, and moves the first two out of it.
absl::StatusOr<ChatPrompt> EncodeChat(nlohmann::ordered_json& body, const ServedModel& model,
                                      int context);

}  // namespace quarot
