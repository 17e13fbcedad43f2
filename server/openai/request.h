#pragma once

// From the bodies of the POST routes to plain data. Types are checked here, and the ranges of
// sampling values in the coordinator. Every error is one for ErrorResponse.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "server/coordinator/request.h"
#include "server/openai/served_model.h"
#include "server/text/tool_use.h"

namespace quarot {

// The most sequences in one request: its prompts times `n`.
inline constexpr int kMaxRequestSequences = 1024;

enum class Endpoint { kChat, kCompletions, kResponses };

// A request to any endpoint that generates: what to generate, and how to word the reply.
struct ApiRequest {
  Endpoint endpoint = Endpoint::kChat;
  GenerationRequest generation;
  bool stream = false;
  bool include_usage = false;
  bool continuous_usage = false;
  std::vector<std::string> echo;  // each prompt's text, if the reply is to begin with it
  ToolUse tools;
  std::string settings;  // what a /v1/responses reply repeats, as JSON members
};

// Renders and tokenizes the prompts, and compiles the schemas, too.
absl::StatusOr<ApiRequest> ParseApiRequest(Endpoint endpoint, std::string_view body,
                                           const ServedModel& model);

// The tokens of /tokenize's `prompt` or `messages`.
absl::StatusOr<std::vector<int32_t>> ParseTokenizeRequest(std::string_view body,
                                                          const ServedModel& model);

// /detokenize's `tokens`, each of which is in the vocabulary.
absl::StatusOr<std::vector<int32_t>> ParseDetokenizeRequest(std::string_view body,
                                                            const ServedModel& model);

// NotFound unless `name` is one of the model's names.
absl::Status CheckModelName(const std::string& name, const ServedModel& model);

}  // namespace quarot
