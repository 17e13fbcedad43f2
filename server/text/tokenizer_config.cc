#include "server/text/tokenizer_config.h"

#include "absl/strings/numbers.h"
#include "engine/base/json.h"

namespace quarot {
namespace {

absl::Status ReadField(const std::string& key, const Json& value, TokenizerConfig& config) {
  if (key == "add_bos_token") {
    config.add_bos = value.get<bool>();
  } else if (key == "add_eos_token") {
    config.add_eos = value.get<bool>();
  } else if (key == "legacy") {
    config.legacy = value.get<bool>();
  } else if (key == "add_prefix_space") {
    config.add_prefix_space = value.get<bool>();
  } else if (key.ends_with("_token") && (value.is_string() || value.is_object())) {
    config.named_tokens[key] = (value.is_object() ? value.at("content") : value).get<std::string>();
  } else if (key == "chat_template" && value.is_array()) {
    for (const Json& entry : value) {
      config.chat_templates[entry.at("name").get<std::string>()] =
          entry.at("template").get<std::string>();
    }
  } else if (key == "chat_template") {
    config.chat_templates["default"] = value.get<std::string>();
  } else if (key == "added_tokens_decoder") {
    for (const auto& [number, entry] : value.items()) {
      int32_t id = 0;
      if (!absl::SimpleAtoi(number, &id)) return Invalid("\"%s\" is not a token id", number);
      config.added_tokens.push_back(ParseAddedToken(id, entry));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<TokenizerConfig> ReadTokenizerConfig(const Path& folder) {
  const Path path = folder / "tokenizer_config.json";
  TokenizerConfig config;
  if (std::error_code error; !std::filesystem::exists(path, error)) return config;
  ASSIGN_OR_RETURN(const Json json, ReadJsonFile(path));
  if (!json.is_object()) return Invalid("%s must hold a JSON object", path.string());
  for (const auto& [key, value] : json.items()) {
    absl::Status status;
    try {
      if (!value.is_null()) status = ReadField(key, value, config);
    } catch (const Json::exception& error) {
      status = Invalid("%s", error.what());
    }
    if (!status.ok()) return Invalid("%s: bad \"%s\": %s", path.string(), key, status.message());
  }
  return config;
}

AddedToken ParseAddedToken(int32_t id, const Json& entry) {
  const bool special = entry.value("special", false);
  return {.id = id,
          .content = entry.at("content").get<std::string>(),
          .special = special,
          .normalized = entry.value("normalized", !special),
          .lstrip = entry.value("lstrip", false),
          .rstrip = entry.value("rstrip", false),
          .single_word = entry.value("single_word", false)};
}

}  // namespace quarot
