#pragma once

#include <map>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

#include "engine/base/files.h"
#include "server/text/added_tokens.h"

namespace quarot {

// What we use of tokenizer_config.json.
struct TokenizerConfig {
  std::map<std::string, std::string> named_tokens;    // "bos_token" to "<s>", and the like
  std::map<std::string, std::string> chat_templates;  // a lone template is named "default"

  // These matter only to tokenizer.model: tokenizer.json says all of it itself.
  std::vector<AddedToken> added_tokens;
  bool add_bos = true;
  bool add_eos = false;
  bool legacy = true;
  std::optional<bool> add_prefix_space;
};

// A folder without the file has the defaults.
absl::StatusOr<TokenizerConfig> ReadTokenizerConfig(const Path& folder);

// An entry of either file's list of added tokens. Throws Json::exception on a wrong type.
AddedToken ParseAddedToken(int32_t id, const nlohmann::ordered_json& entry);

}  // namespace quarot
