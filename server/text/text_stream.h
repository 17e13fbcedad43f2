#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "server/text/tokenizer.h"

namespace quarot {

// Turns one answer's tokens into text as they arrive. Every piece that it returns is valid UTF-8
// and holds no part of a stop string. Linear in the answer's length. Not thread-safe.
class TextStream {
 public:
  struct Options {
    // The text ends before the first of these to be completed. Empty strings are ignored.
    std::vector<std::string> stop;
    bool keep_special_tokens = false;
    // True for a completion, whose first token keeps its leading space so that prompt + text reads
    // right. False for a chat message, which is a text of its own, as Tokenizer::Decode gives it.
    bool continues_text = false;
    // Special tokens that are written out even without `keep_special_tokens`.
    std::vector<int32_t> kept_special_tokens = {};
  };

  // `tokenizer` must outlive the stream.
  TextStream(const Tokenizer& tokenizer, Options options);

  // The text that `token` makes safe to send; often empty. Nothing once stopped().
  std::string Push(int32_t token);

  // The text still held back. Call it once, when the answer ends. It may set stopped().
  std::string Finish();

  // Whether a stop string has ended the text.
  bool stopped() const { return stopped_; }

 private:
  // Knuth-Morris-Pratt state for one stop string.
  struct Stop {
    explicit Stop(std::string stop);
    void Advance(char byte);

    std::string text;
    std::vector<uint32_t> border;  // [i]: the longest proper border of text[0..i]
    size_t matched = 0;
  };

  // Appends whole characters to `held_`, and returns what can no longer begin a stop string.
  std::string Release(std::string_view text);

  const Tokenizer* tokenizer_;
  std::vector<Stop> stops_;
  std::vector<int32_t> kept_special_tokens_;
  bool keep_special_tokens_;
  bool strip_space_;
  bool stopped_ = false;
  std::string partial_;  // the first bytes of a character
  std::string held_;
  size_t released_ = 0;  // bytes at the front of `held_` that were already returned
};

}  // namespace quarot
