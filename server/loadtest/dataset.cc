
#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "engine/base/json.h"
#include "engine/base/log.h"
#include "server/loadtest/workload.h"

namespace quarot::loadtest {
namespace {

constexpr int kBytesPerToken = 4;  // of English; sizes an answer like the recorded one

absl::StatusOr<std::string> ReadContent(const Json& content) {
  if (content.is_string()) return content.get<std::string>();
  if (!content.is_array()) return Invalid("a message has no text");
  std::string text;
  for (const Json& part : content) {
    const Json& piece = JsonMember(part, "text");
    if (!piece.is_string()) return Invalid("a message has a part that is not text");
    text += piece.get_ref<const std::string&>();
  }
  return text;
}

// Takes OpenAI's role and content, or ShareGPT's from and value.
absl::StatusOr<Message> ReadMessage(const Json& json) {
  static constexpr std::pair<const char*, const char*> kRoles[] = {
      {"user", "user"},         {"human", "user"},     {"assistant", "assistant"},
      {"gpt", "assistant"},     {"bing", "assistant"}, {"bard", "assistant"},
      {"chatgpt", "assistant"}, {"system", "system"},  {"developer", "system"}};
  const bool sharegpt = json.contains("from");
  const Json& speaker = JsonMember(json, sharegpt ? "from" : "role");
  const std::string name =
      speaker.is_string() ? absl::AsciiStrToLower(speaker.get<std::string>()) : "";
  for (const auto& [spelling, role] : kRoles) {
    if (name != spelling) continue;
    ASSIGN_OR_RETURN(std::string text,
                     ReadContent(JsonMember(json, sharegpt ? "value" : "content")));
    return Message{role, std::move(text)};
  }
  return Invalid("the role '%s' is not user, assistant or system", Printable(name));
}

absl::StatusOr<std::vector<Message>> ReadMessages(const Json& entry) {
  if (const Json& prompt = JsonMember(entry, "prompt"); prompt.is_string()) {
    return std::vector<Message>{{"user", prompt.get<std::string>()}};
  }
  const Json& list = JsonMember(entry, entry.contains("messages") ? "messages" : "conversations");
  if (!list.is_array()) {
    return Invalid(R"(it needs a "prompt" string, or a "messages" or "conversations" list)");
  }
  std::vector<Message> messages;
  for (const Json& message : list) {
    ASSIGN_OR_RETURN(messages.emplace_back(), ReadMessage(message));
  }
  return messages;
}

absl::StatusOr<std::optional<int>> ReadOutputLength(const Json& entry) {
  for (const char* key : {"max_tokens", "max_completion_tokens", "output_tokens", "output_len"}) {
    const Json& value = JsonMember(entry, key);
    if (value.is_null()) continue;
    const double tokens = value.is_number() ? value.get<double>() : 0;
    if (tokens < 1 || tokens > 1e9 || tokens != std::floor(tokens)) {
      return Invalid("%s must be a whole number above 0", key);
    }
    return static_cast<int>(tokens);
  }
  return std::nullopt;
}

// It has no turns if the user never speaks.
absl::StatusOr<Conversation> ReadEntry(const Json& entry, const WorkloadShape& shape) {
  ASSIGN_OR_RETURN(std::vector<Message> messages, ReadMessages(entry));
  ASSIGN_OR_RETURN(const std::optional<int> stated, ReadOutputLength(entry));
  const auto from_user = [](const Message& m) { return m.role == "user" && !m.content.empty(); };

  // `messages` is a request, so its history is sent as it is. ShareGPT is played from its start.
  const bool request = entry.contains("messages");
  int history = request ? std::ranges::count_if(messages, from_user) - shape.turns : 0;
  Conversation conversation;
  for (size_t i = 0; i < messages.size() && std::ssize(conversation.turns) < shape.turns; ++i) {
    if (from_user(messages[i]) && history-- <= 0) {
      const bool answered = i + 1 < messages.size() && messages[i + 1].role == "assistant";
      const int recorded =
          answered ? messages[i + 1].content.size() / kBytesPerToken + 1 : kDefaultOutputTokens;
      conversation.turns.push_back(
          {std::move(messages[i].content), shape.output_len.value_or(stated.value_or(recorded))});
    } else if (conversation.turns.empty() && (request || messages[i].role == "system")) {
      conversation.opening.push_back(std::move(messages[i]));
    }
  }
  return conversation;
}

}  // namespace

absl::StatusOr<std::vector<Conversation>> ReadConversations(const Path& file,
                                                            const WorkloadShape& shape) {
  ASSIGN_OR_RETURN(const std::string text, ReadTextFile(file));
  RETURN_IF_ERROR(RefuseLfsPointer(file, text));
  std::vector<Conversation> conversations;
  int place = 0;
  const bool array = absl::StartsWith(absl::StripLeadingAsciiWhitespace(text), "[");
  const auto blame = [&](const absl::Status& error) {
    return Invalid("%s, %s %d: %s", file.string(), array ? "entry" : "line", place,
                   error.message());
  };
  const auto add = [&](const Json& entry) {
    absl::StatusOr<Conversation> conversation = ReadEntry(entry, shape);
    if (!conversation.ok()) return blame(conversation.status());
    conversations.push_back(*std::move(conversation));
    return absl::OkStatus();
  };
  if (array) {
    const absl::StatusOr<Json> entries = ParseJson(text);
    if (!entries.ok()) return Invalid("%s: %s", file.string(), entries.status().message());
    for (const Json& entry : *entries) {
      ++place;
      RETURN_IF_ERROR(add(entry));
    }
  } else {
    for (const absl::string_view line : absl::StrSplit(text, '\n')) {
      ++place;
      if (absl::StripAsciiWhitespace(line).empty()) continue;
      const absl::StatusOr<Json> entry = ParseJson({line.data(), line.size()});
      if (!entry.ok()) {
        return blame(Invalid("each line must be a JSON object: %s", entry.status().message()));
      }
      RETURN_IF_ERROR(add(*entry));
    }
  }
  const size_t silent = std::erase_if(conversations, [](auto& c) { return c.turns.empty(); });
  if (conversations.empty()) return Invalid("%s has no prompts", file.string());
  if (silent > 0) spdlog::warn("{}: skipped {} entries with no user text", file.string(), silent);
  return conversations;
}

}  // namespace quarot::loadtest
