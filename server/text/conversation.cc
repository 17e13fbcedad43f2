#include "server/text/conversation.h"

#include "engine/base/json.h"
#include "server/text/jinja/operators.h"
#include "server/text/jinja/strings.h"
#include "server/text/utf8.h"

namespace quarot {
namespace {

using jinja::Value;

Value Marked(const std::string& text) {
  if (ValidUtf8Prefix(text) < text.size()) throw jinja::Error("a string is not valid UTF-8");
  return Value::String(text, /*marked=*/true);
}

// The usual roles are not marked, because templates build control tokens such as <|user|> from
// them.
Value Role(const std::string& role) {
  if (role == "developer") return Value::String("system");
  const bool usual = role == "system" || role == "user" || role == "assistant" || role == "tool";
  return usual ? Value::String(role) : Marked(role);
}

absl::StatusOr<Value> Content(const Json& content) {
  if (content.is_string()) return ToTemplateValue(content);
  if (!content.is_array()) return Invalid("content must be a string or a list of text parts");
  jinja::List texts;
  for (const Json& part : content) {
    if (!part.contains("text") || !part["text"].is_string()) {
      return Invalid("content may hold only text parts");
    }
    texts.push_back(ToTemplateValue(part["text"]));
  }
  return jinja::Join(Marked("\n"), texts);
}

Value With(const Value& dict, const Value& key, const Value& value) {
  jinja::Entries entries = dict.entries();
  jinja::Put(entries, key, value);
  return Value::Dict(std::move(entries));
}

absl::StatusOr<Value> ToolCalls(const Json& json) {
  if (!json.is_array()) return Invalid("tool_calls must be a list");
  const Value function_key = Value::String("function");
  const Value arguments_key = Value::String("arguments");
  jinja::List calls = ToTemplateValue(json).items();
  for (size_t i = 0; i < calls.size(); ++i) {
    const Value function = jinja::GetItem(calls[i], function_key);
    const Value text = function.is_dict() ? jinja::GetItem(function, arguments_key) : Value();
    if (!text.is_string()) continue;
    const auto parsed = ParseJson(text.Truthy() ? text.str() : "{}");
    if (!parsed.ok()) {
      return Invalid("tool_calls[%d].function.arguments: %s", i, parsed.status().message());
    }
    calls[i] =
        With(calls[i], function_key, With(function, arguments_key, ToTemplateValue(*parsed)));
  }
  return Value::Sequence(std::move(calls));
}

}  // namespace

Value ToTemplateValue(const Json& json) {
  thread_local int depth = 0;
  const jinja::Nesting nesting(depth, Value::kMaxDepth);
  if (json.is_string()) return Marked(json.get_ref<const std::string&>());
  if (json.is_boolean()) return Value::Bool(json.get<bool>());
  const bool too_large = json.is_number_unsigned() && json.get<uint64_t>() > INT64_MAX;
  if (json.is_number_integer() && !too_large) return Value::Int(json.get<int64_t>());
  if (json.is_number()) return Value::Float(json.get<double>());
  if (json.is_array()) {
    jinja::Sandbox::Charge(json.size());
    jinja::List items;
    items.reserve(json.size());
    for (const Json& item : json) items.push_back(ToTemplateValue(item));
    return Value::Sequence(std::move(items));
  }
  if (!json.is_object()) return Value::None();
  jinja::Entries entries;
  for (const auto& [key, item] : json.get_ref<const Json::object_t&>()) {
    entries.emplace_back(Marked(key), ToTemplateValue(item));
  }
  return Value::Dict(std::move(entries));
}

absl::StatusOr<Value> ToTemplateMessage(const Json& message, int index) {
  if (!message.contains("role") || !message["role"].is_string()) {
    return Invalid("a message must be an object with a role");
  }
  jinja::Entries entries;
  bool has_content = false;
  for (const auto& [key, item] : message.get_ref<const Json::object_t&>()) {
    if (item.is_null() || (key == "tool_calls" && item.empty())) continue;
    has_content |= key == "content";
    ASSIGN_OR_RETURN(Value value, key == "role"         ? Role(item.get<std::string>())
                                  : key == "content"    ? Content(item)
                                  : key == "tool_calls" ? ToolCalls(item)
                                                        : ToTemplateValue(item));
    entries.emplace_back(Marked(key), std::move(value));
  }
  if (!has_content) entries.emplace_back(Value::String("content"), Value::String(""));
  return Value::Dict(std::move(entries), index);
}

}  // namespace quarot
