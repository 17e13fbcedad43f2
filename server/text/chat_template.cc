#include "server/text/chat_template.h"

#include <map>

#include "engine/base/json.h"
#include "server/text/conversation.h"
#include "server/text/jinja/builtins.h"
#include "server/text/jinja/interpreter.h"
#include "server/text/tokenizer_config.h"
#include "server/text/utf8.h"

namespace quarot {
namespace {

using jinja::Value;

constexpr size_t kMaxTemplateBytes = size_t{1} << 20;
constexpr size_t kMaxReasonBytes = 500;

// A template can put a whole message into its reason.
std::string Reason(const jinja::Error& error) {
  std::string reason;
  AppendRepairedUtf8(std::string_view(error.what()).substr(0, kMaxReasonBytes), false, reason);
  return reason;
}

struct Compiled {
  jinja::Node body;
  ToolFormat tool_format = ToolFormat::kPlain;
  std::string source;
};

absl::StatusOr<Compiled> Compile(const std::string& source, const Path& file) {
  const auto refuse = [&](const std::string& reason) {
    return Invalid("%s: the chat template %s; give another with --chat-template", file.string(),
                   reason);
  };
  if (source.size() > kMaxTemplateBytes) return refuse("is over the limit of 1 MiB");
  if (ValidUtf8Prefix(source) < source.size() || source.find('\0') != std::string::npos) {
    return refuse("is not UTF-8 text");
  }
  if (source.find("{{") == std::string::npos) return refuse("has no {{ }} to print a message");
  int line = 0;
  try {
    return Compiled{jinja::Parse(source, line), DetectToolFormat(source), source};
  } catch (const jinja::Error& error) {
    return refuse(absl::StrFormat("is bad at line %d (%s)", line, Reason(error)));
  }
}

absl::StatusOr<Compiled> CompileFile(const Path& file) {
  ASSIGN_OR_RETURN(const std::string source, ReadTextFile(file));
  return Compile(source, file);
}

// "messages[2]: ", or nothing.
std::string Culprit(const jinja::Position& position) {
  const int index = position.loop_tag == Value::kUntagged ? position.read_tag : position.loop_tag;
  return index == Value::kUntagged ? "" : absl::StrFormat("messages[%d]: ", index);
}

absl::StatusOr<Value> ReadMessages(const Json& messages, jinja::Position& position) {
  jinja::List list;
  for (const Json& json : messages) {
    position.read_tag = static_cast<int>(list.size());
    auto message = ToTemplateMessage(json, position.read_tag);
    if (!message.ok()) return Invalid("%s%s", Culprit(position), message.status().message());
    list.push_back(*std::move(message));
  }
  position.read_tag = Value::kUntagged;
  return Value::Sequence(std::move(list));
}

}  // namespace

struct ChatTemplate::Impl {
  std::map<std::string, std::string> named_tokens;
  std::map<std::string, Compiled> templates;  // "default", and "tool_use" for tools
};

ChatTemplate::ChatTemplate(std::unique_ptr<const Impl> impl) : impl_(std::move(impl)) {}
ChatTemplate::~ChatTemplate() = default;

absl::StatusOr<std::unique_ptr<ChatTemplate>> ChatTemplate::Load(
    const Path& folder, const std::optional<Path>& override_file) {
  ASSIGN_OR_RETURN(TokenizerConfig config, ReadTokenizerConfig(folder));
  auto impl = std::make_unique<Impl>();
  impl->named_tokens = std::move(config.named_tokens);
  const Path file = override_file.value_or(folder / "chat_template.jinja");
  const Path tool_file = folder / "additional_chat_templates" / "tool_use.jinja";
  if (override_file || Exists(file)) {
    ASSIGN_OR_RETURN(impl->templates["default"], CompileFile(file));
    if (!override_file && Exists(tool_file)) {
      ASSIGN_OR_RETURN(impl->templates["tool_use"], CompileFile(tool_file));
    }
  } else {
    for (const auto& [name, source] : config.chat_templates) {
      if (source.empty() || (name != "default" && name != "tool_use")) continue;
      ASSIGN_OR_RETURN(impl->templates[name], Compile(source, folder / "tokenizer_config.json"));
    }
  }
  return std::unique_ptr<ChatTemplate>(new ChatTemplate(std::move(impl)));
}

ToolFormat ChatTemplate::tool_format() const {
  const auto chosen =
      impl_->templates.find(impl_->templates.contains("tool_use") ? "tool_use" : "default");
  return chosen == impl_->templates.end() ? ToolFormat::kPlain : chosen->second.tool_format;
}

std::string_view ChatTemplate::source(const std::string& name) const {
  const auto found = impl_->templates.find(name);
  return found == impl_->templates.end() ? std::string_view() : found->second.source;
}

const std::map<std::string, std::string>& ChatTemplate::named_tokens() const {
  return impl_->named_tokens;
}

absl::StatusOr<MarkedText> ChatTemplate::Render(const Json& messages, const Json& tools,
                                                bool add_generation_prompt) const {
  const auto chosen = impl_->templates.find(
      !tools.empty() && impl_->templates.contains("tool_use") ? "tool_use" : "default");
  if (chosen == impl_->templates.end()) {
    return Invalid(
        "this model has no chat template; use /v1/completions, or serve it with --chat-template");
  }
  if (!messages.is_array() || messages.empty()) {
    return Invalid("messages must be a list of at least one message");
  }
  const jinja::Sandbox sandbox;
  jinja::Position position;
  try {
    jinja::Variables variables;
    for (const auto& [name, token] : impl_->named_tokens) variables[name] = Value::String(token);
    ASSIGN_OR_RETURN(variables["messages"], ReadMessages(messages, position));
    variables["tools"] = tools.empty() ? Value::None() : ToTemplateValue(tools);
    variables["documents"] = Value::None();
    variables["add_generation_prompt"] = Value::Bool(add_generation_prompt);
    return jinja::Interpret(chosen->second.body, std::move(variables), position);
  } catch (const jinja::Rejection& rejection) {
    return Invalid("%sthe chat template refuses this conversation: %s", Culprit(position),
                   Reason(rejection));
  } catch (const jinja::Error& error) {
    if (position.line == 0) return Invalid("%s%s", Culprit(position), Reason(error));
    return Invalid("%sthe chat template failed at line %d: %s", Culprit(position), position.line,
                   Reason(error));
  }
}

}  // namespace quarot
