// AdaptConversation. Whatever is malformed and not needed here is left for the template to refuse.

#include <utility>

#include "absl/strings/str_cat.h"
#include "engine/base/json.h"
#include "server/text/tool_syntax.h"
#include "server/text/tool_use.h"

namespace quarot {
namespace {

constexpr char kIntroduction[] = "You can call these functions:\n";
constexpr char kInstructions[] = R"(
To call one, write its name and arguments as JSON in this form, and then stop:
<tool_call>
{"name": "the function's name", "arguments": {"parameter": "value"}}
</tool_call>
Its result will come back inside <tool_response> tags. If no function helps, answer in plain text.)";

bool HasRole(const Json& message, const char* role) { return JsonMember(message, "role") == role; }

std::string TextOf(const Json& json) {
  return json.is_string() ? json.get<std::string>() : json.dump();
}

bool IsBlank(const Json& json) {
  return json.is_null() || (json.is_string() && json.get_ref<const std::string&>().empty());
}

// Adds a paragraph to a message's content, in whichever form that has.
void Append(const std::string& text, Json& message) {
  Json& content = message["content"];
  if (content.is_array()) {
    content.push_back(Json::object({{"type", "text"}, {"text", text}}));
  } else if (IsBlank(content)) {
    content = text;
  } else if (content.is_string()) {
    content.get_ref<std::string&>() += "\n" + text;
  }
}

absl::StatusOr<std::string> ContentOf(const Json& message, size_t index) {
  const Json& content = JsonMember(message, "content");
  if (content.is_null() || content.is_string()) return content.is_null() ? "" : TextOf(content);
  std::string text;
  for (const Json& part : content) {
    const Json& piece = JsonMember(part, "text");
    if (!piece.is_string())
      return Invalid("messages[%d]: content must be a string or a list of text parts", index);
    absl::StrAppend(&text, text.empty() ? "" : "\n", TextOf(piece));
  }
  return text;
}

absl::Status WriteCalls(Json& message, size_t index) {
  constexpr ToolSyntax kSyntax = SyntaxOf(ToolFormat::kPlain);
  const Json calls = JsonMember(message, "tool_calls");
  for (const Json& call : calls) {
    const Json& name = JsonMember(JsonMember(call, "function"), "name");
    const Json& arguments = JsonMember(JsonMember(call, "function"), "arguments");
    if (!name.is_string()) return Invalid("messages[%d]: a tool call needs function.name", index);
    Append(absl::StrFormat("%s\n%s%s %s}\n%s", kSyntax.open, kCallStarts[0],
                           AfterCallStart(ToolFormat::kPlain, TextOf(name)),
                           IsBlank(arguments) ? "{}" : TextOf(arguments), kSyntax.close),
           message);
  }
  if (!calls.is_null()) message.erase("tool_calls");
  return absl::OkStatus();
}

// Results become a user's turn, together with the user's words after them, since plain templates
// demand that user and assistant alternate.
absl::Status WritePlain(Json& messages, Json& tools) {
  Json plain = Json::array();
  bool after_result = false;
  for (size_t i = 0; i < messages.size(); ++i) {
    Json& message = messages[i];
    const bool result = HasRole(message, "tool");
    if (result || (after_result && HasRole(message, "user"))) {
      ASSIGN_OR_RETURN(const std::string text, ContentOf(message, i));
      if (!after_result) plain.push_back(Json::object({{"role", "user"}}));
      Append(result ? "<tool_response>\n" + text + "\n</tool_response>" : text, plain.back());
    } else {
      RETURN_IF_ERROR(WriteCalls(message, i));
      plain.push_back(std::move(message));
    }
    after_result = result;
  }
  if (!tools.empty() && plain[0].is_object()) {
    std::string text = kIntroduction;
    for (const Json& tool : tools) text += JsonMember(tool, "function").dump() + "\n";
    // The first message takes them, whatever its role: not every template has a system turn.
    ASSIGN_OR_RETURN(const std::string own, ContentOf(plain[0], 0));
    plain[0]["content"] = text + kInstructions + "\n\n" + own;
  }
  messages = std::move(plain);
  tools = nullptr;
  return absl::OkStatus();
}

// Ids from another server or a client's own are replaced, alike in calls and results.
void FitCallIds(Json& messages) {
  const auto fit = [](Json& object, const char* key) {
    const Json& id = JsonMember(object, key);
    if (id.is_string() && TextOf(id).size() != kCallIdLength)
      object[key] = MakeCallId(TextOf(id), 0);
  };
  for (Json& message : messages) {
    fit(message, "tool_call_id");
    if (!JsonMember(message, "tool_calls").is_array()) continue;
    for (Json& call : message["tool_calls"]) fit(call, "id");
  }
}

// Llama 3's template takes one call a message, and prints no content beside it.
void SplitCalls(Json& messages) {
  Json split = Json::array();
  for (Json& message : messages) {
    const Json& calls = JsonMember(message, "tool_calls");
    if (!calls.is_array() || calls.size() < 2) {
      split.push_back(std::move(message));
      continue;
    }
    for (const Json& call : calls) {
      split.push_back(Json::object({{"role", "assistant"}, {"tool_calls", Json::array({call})}}));
    }
  }
  messages = std::move(split);
}

}  // namespace

absl::Status AdaptConversation(ToolFormat format, Json& messages, Json& tools) {
  if (!messages.is_array() || messages.empty()) return absl::OkStatus();
  if (format == ToolFormat::kPlain) return WritePlain(messages, tools);
  if (format == ToolFormat::kMistral) FitCallIds(messages);
  if (format == ToolFormat::kLlama3) SplitCalls(messages);
  return absl::OkStatus();
}

}  // namespace quarot
