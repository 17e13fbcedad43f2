#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/files.h"

namespace quarot {

class MarkedText;

// Text to token ids and back, as the model's own tokenizer files define it. Immutable once loaded,
// so any number of threads may share one.
class Tokenizer {
 public:
  // Reads tokenizer.json, or else tokenizer.model, and tokenizer_config.json if there is one.
  static absl::StatusOr<std::unique_ptr<Tokenizer>> Load(const Path& folder);
  ~Tokenizer();

  // A special token's spelling in `text` becomes that token. `add_special_tokens` adds what the
  // model expects around a text, usually BOS, unless the text already starts with it. Invalid
  // UTF-8 is an InvalidArgument.
  absl::StatusOr<std::vector<int32_t>> Encode(std::string_view text, bool add_special_tokens) const;

  // Adds nothing, and a spelling that touches a marked byte stays text.
  absl::StatusOr<std::vector<int32_t>> EncodeMarked(const MarkedText& text) const;

  // Always valid UTF-8: a broken sequence becomes U+FFFD. Ids without a token give nothing.
  std::string Decode(std::span<const int32_t> ids, bool keep_special_tokens) const;

  // What the token adds in the middle of a text, which may be part of a character. Empty for an id
  // without a token, such as a padding row of the embedding. Lives as long as the tokenizer.
  std::string_view TokenBytes(int32_t id) const;

  // Whether the token is a control token, which answers leave out.
  bool IsSpecial(int32_t id) const;

  // Whether decoding drops one space from the start of a text, because encoding put one there.
  bool strips_leading_space() const;

  // One more than the highest id. The model's embedding may be larger or smaller.
  int size() const;

  // Set only if Encode with `add_special_tokens` puts it first.
  std::optional<int32_t> bos() const;

  // The `eos_token` of tokenizer_config.json.
  std::optional<int32_t> eos() const;

 private:
  struct Impl;
  explicit Tokenizer(std::unique_ptr<const Impl> impl);
  std::unique_ptr<const Impl> impl_;
};

}  // namespace quarot
