#include "server/openai/prompt.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "engine/base/json.h"
#include "server/openai/errors.h"
#include "server/openai/fields.h"
#include "server/text/chat_template.h"
#include "server/text/tokenizer.h"
#include "server/text/utf8.h"

namespace quarot {
namespace {

constexpr int64_t kFirstProbeBytes = 64 << 10;

// Tokenizes ever longer starts of `text`, which together cost at most a third of the whole. Cutting
// a text changes only its last few tokens, so a start of twice the context settles the matter.
absl::Status RefuseFarTooLong(const MarkedText& text, const Tokenizer& tokenizer, int context) {
  const int64_t size = std::ssize(text.str());
  const int64_t far = int64_t{2} * context;
  for (int64_t bytes = std::max(kFirstProbeBytes, far); bytes * 4 <= size; bytes *= 4) {
    const size_t whole = ValidUtf8Prefix(std::string_view(text.str()).substr(0, bytes));
    ASSIGN_OR_RETURN(const auto tokens, tokenizer.EncodeMarked(text.Substr(0, whole)));
    if (std::ssize(tokens) <= far) continue;
    return absl::OutOfRangeError(absl::StrFormat(
        "This model's maximum context length is %d tokens, but the prompt has about %d. Shorten "
        "the prompt.",
        context, std::ssize(tokens) * size / bytes));
  }
  return absl::OkStatus();
}

absl::Status CheckPart(const Json& part, const std::string& path) {
  if (!part.is_object()) return BadField(path, "must be an object");
  Fields fields(part, path + ".");
  const std::string* type = fields.String("type");
  if (!type || *type != "text") fields.Fail("type", R"(must be "text": the model reads only text)");
  if (!fields.String("text")) fields.Fail("text", "is required");
  return fields.status();
}

absl::Status CheckMessage(const Json& message, const std::string& path) {
  static constexpr std::string_view kRoles[] = {"system", "developer", "user", "assistant", "tool"};
  if (!message.is_object()) return BadField(path, "must be an object");
  Fields fields(message, path + ".");
  const std::string* role = fields.String("role");
  if (!role || std::ranges::count(kRoles, *role) == 0) {
    fields.Fail("role", "must be system, developer, user, assistant or tool");
    return fields.status();
  }
  fields.Array("tool_calls");
  const Json* content = fields.Find("content");
  if (!content) {
    if (*role != "assistant") fields.Fail("content", "is required");
  } else if (content->is_array()) {
    for (size_t i = 0; i < content->size(); ++i) {
      RETURN_IF_ERROR(CheckPart((*content)[i], absl::StrCat(path, ".content[", i, "]")));
    }
  } else if (!content->is_string()) {
    fields.Fail("content", "must be a string or a list of parts");
  }
  return fields.status();
}

absl::Status CheckMessages(const Json& messages) {
  if (!messages.is_array() || messages.empty()) {
    return BadField("messages", "must be a list of at least one message");
  }
  for (size_t i = 0; i < messages.size(); ++i) {
    RETURN_IF_ERROR(CheckMessage(messages[i], absl::StrCat("messages[", i, "]")));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<int32_t>> EncodeConversation(Json messages, Json tools,
                                                        bool add_generation_prompt,
                                                        const ServedModel& model, int context) {
  RETURN_IF_ERROR(AdaptConversation(model.chat_template->tool_format(), messages, tools));
  ASSIGN_OR_RETURN(const MarkedText text,
                   model.chat_template->Render(messages, tools, add_generation_prompt));
  RETURN_IF_ERROR(RefuseFarTooLong(text, *model.tokenizer, context));
  return model.tokenizer->EncodeMarked(text);
}

}  // namespace

absl::StatusOr<std::vector<int32_t>> EncodeText(const std::string& text, bool add_special_tokens,
                                                const ServedModel& model, int context) {
  RETURN_IF_ERROR(
      WithParam(RefuseFarTooLong(MarkedText(text), *model.tokenizer, context), "prompt"));
  auto tokens = model.tokenizer->Encode(text, add_special_tokens);
  if (!tokens.ok()) return WithParam(tokens.status(), "prompt");
  return tokens;
}

absl::StatusOr<ChatPrompt> EncodeChat(Json& body, const ServedModel& model, int context) {
  Fields fields(body);
  const bool add_generation_prompt = fields.Bool("add_generation_prompt").value_or(true);
  const bool parallel = fields.Bool("parallel_tool_calls").value_or(true);
  RETURN_IF_ERROR(fields.status());
  Json messages = std::move(body["messages"]);
  Json tools = std::move(body["tools"]);
  RETURN_IF_ERROR(CheckMessages(messages));
  absl::StatusOr<ToolUse> use = ReadToolUse(model.chat_template->tool_format(), tools,
                                            JsonMember(body, "tool_choice"), parallel);
  if (!use.ok()) return BlameFirstWord(use.status());
  if (use->tools.empty()) tools = nullptr;
  auto tokens = EncodeConversation(std::move(messages), std::move(tools), add_generation_prompt,
                                   model, context);
  if (!tokens.ok()) return WithParam(tokens.status(), "messages");
  return ChatPrompt{*std::move(tokens), *std::move(use)};
}

}  // namespace quarot
