#include "server/openai/responses_request.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "engine/base/json.h"
#include "server/openai/errors.h"
#include "server/openai/fields.h"

namespace quarot {
namespace {

void RefuseState(Fields& fields) {
  for (const char* name :
       {"previous_response_id", "conversation", "prompt", "context_management"}) {
    if (const Json* value = fields.Find(name); value && !value->empty()) {
      fields.Fail(name, "is not supported: nothing is stored, so send all the turns as input");
    }
  }
  if (fields.Bool("background").value_or(false)) fields.Fail("background", "is not supported");
  if (const std::string* mode = fields.String("truncation"); mode && *mode != "disabled") {
    fields.Fail("truncation", R"(must be "disabled")");
  }
  if (fields.Int("n").value_or(1) != 1) fields.Fail("n", "must be 1");
  if (fields.Find("max_tool_calls")) fields.Fail("max_tool_calls", "is not supported");
}

// The field `name`, a string or a list of parts, as a chat message's content.
Json ReadContent(Fields& item, const char* name) {
  const Json* content = item.Find(name);
  if (content && content->is_string()) return *content;
  if (!content || !content->is_array()) {
    item.Fail(name, "must be a string or a list of parts");
    return {};
  }
  Json parts = Json::array();
  for (const Json& part : *content) {
    const Json& type = JsonMember(part, "type");
    const Json& text = JsonMember(part, "text");
    if ((type != "input_text" && type != "output_text" && type != "text") || !text.is_string()) {
      item.Fail(absl::StrCat(name, "[", parts.size(), "]"),
                "must be input_text or output_text: the model reads only text");
      return {};
    }
    parts.push_back({{"type", "text"}, {"text", text}});
  }
  return parts;
}

absl::Status AddItem(const Json& item, const std::string& path, Json& messages) {
  if (!item.is_object()) return BadField(path, "must be an object");
  Fields fields(item, path + ".");
  const auto required = [&fields](const char* name) {
    const std::string* text = fields.String(name);
    if (!text) fields.Fail(name, "is required");
    return text ? *text : "";
  };
  const std::string* type = fields.String("type");
  if (!type || *type == "message") {
    const std::string role = required("role");
    if (role != "system" && role != "developer" && role != "user" && role != "assistant") {
      fields.Fail("role", "must be system, developer, user or assistant");
    }
    messages.push_back({{"role", role}, {"content", ReadContent(fields, "content")}});
  } else if (*type == "function_call") {
    if (messages.empty() || messages.back()["role"] != "assistant") {
      messages.push_back(Json::object({{"role", "assistant"}}));
    }
    messages.back()["tool_calls"].push_back(
        {{"id", required("call_id")},
         {"type", "function"},
         {"function", {{"name", required("name")}, {"arguments", required("arguments")}}}});
  } else if (*type == "function_call_output") {
    messages.push_back({{"role", "tool"},
                        {"tool_call_id", required("call_id")},
                        {"content", ReadContent(fields, "output")}});
  } else {
    fields.Fail("type", "must be message, function_call or function_call_output");
  }
  return fields.status();
}

absl::StatusOr<Json> ReadMessages(Fields& fields) {
  Json messages = Json::array();
  if (const std::string* text = fields.String("instructions"); text && !text->empty()) {
    messages.push_back({{"role", "system"}, {"content", *text}});
  }
  const Json* input = fields.Find("input");
  if (input && input->is_string()) {
    messages.push_back({{"role", "user"}, {"content", *input}});
  } else if (input && input->is_array() && !input->empty()) {
    for (size_t i = 0; i < input->size(); ++i) {
      RETURN_IF_ERROR(AddItem((*input)[i], absl::StrCat("input[", i, "]"), messages));
    }
  } else {
    return BadField("input", "must be a string or a list of at least one item");
  }
  return messages;
}

// {"type": T, ...} becomes {"type": T, T: {...}}, as chat has its tools and formats.
Json Nest(const Json& flat) {
  const Json& type = JsonMember(flat, "type");
  if (!type.is_string()) return flat;
  Json inner = Json::object();
  for (const char* name : {"name", "description", "parameters", "schema"}) {
    if (const Json& value = JsonMember(flat, name); !value.is_null()) inner[name] = value;
  }
  return {{"type", type}, {type.get<std::string>(), std::move(inner)}};
}

// A tool or a format, cut down to the members that a response may repeat.
Json EchoDefinition(const Json& given, Json echo) {
  using Type = Json::value_t;
  static constexpr std::pair<const char*, Type> kMembers[] = {
      {"type", Type::string},       {"name", Type::string},   {"description", Type::string},
      {"parameters", Type::object}, {"schema", Type::object}, {"strict", Type::boolean}};
  for (const auto& [name, type] : kMembers) {
    if (const Json& value = JsonMember(given, name); value.type() == type) echo[name] = value;
  }
  return echo;
}

std::string EchoSettings(const Json& body) {
  Json settings = {{"instructions", nullptr}, {"max_output_tokens", nullptr},
                   {"temperature", 1.0},      {"top_p", 1.0},
                   {"tool_choice", "auto"},   {"parallel_tool_calls", true}};
  for (const auto& [name, value] : settings.items()) {
    if (const Json& given = JsonMember(body, name); !given.is_null()) value = given;
  }
  settings["store"] = false;

  const Json& metadata = JsonMember(body, "metadata");
  const auto is_string = [](const Json& value) { return value.is_string(); };
  const bool plain = metadata.is_object() && std::ranges::all_of(metadata, is_string);
  settings["metadata"] = plain ? metadata : Json::object();

  Json& tools = settings["tools"] = Json::array();
  for (const Json& tool : JsonMember(body, "tools")) {
    tools.push_back(EchoDefinition(tool, {{"parameters", nullptr}, {"strict", nullptr}}));
  }

  const Json& format = JsonMember(JsonMember(body, "text"), "format");
  settings["text"]["format"] =
      EchoDefinition(format, JsonMember(format, "type") == "json_schema"
                                 ? Json{{"name", "response"}, {"schema", Json::object()}}
                                 : Json::object({{"type", "text"}}));
  const std::string text = settings.dump();
  return text.substr(1, text.size() - 2);
}

}  // namespace

absl::StatusOr<std::string> RewriteResponsesRequest(Json& body) {
  Fields fields(body);
  RefuseState(fields);
  fields.Object("text");
  fields.Object("reasoning");
  const Json* include = fields.Array("include");
  const Json* tools = fields.Array("tools");
  const int top_logprobs = fields.Int("top_logprobs").value_or(0);
  const std::optional<int> limit = fields.Int("max_output_tokens");
  if (limit.value_or(1) < 1) fields.Fail("max_output_tokens", "must be at least 1");
  ASSIGN_OR_RETURN(Json messages, ReadMessages(fields));
  RETURN_IF_ERROR(fields.status());

  const Json& text = JsonMember(body, "text");
  Json chat = {
      {"max_completion_tokens", JsonMember(body, "max_output_tokens")},
      {"logprobs", top_logprobs != 0 || (include && std::count(include->begin(), include->end(),
                                                               "message.output_text.logprobs"))},
      {"response_format", Nest(JsonMember(text, "format"))},
      {"verbosity", JsonMember(text, "verbosity")},
      {"reasoning_effort", JsonMember(JsonMember(body, "reasoning"), "effort")},
      {"tool_choice", Nest(JsonMember(body, "tool_choice"))},
      {"tools", Json::array()}};
  chat["messages"] = std::move(messages);
  for (size_t i = 0; tools && i < tools->size(); ++i) chat["tools"].push_back(Nest((*tools)[i]));
  std::string settings = EchoSettings(body);
  for (const auto& [name, value] : chat.items()) body[name] = std::move(value);
  return settings;
}

}  // namespace quarot
