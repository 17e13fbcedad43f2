#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>

#include "absl/functional/function_ref.h"
#include "server/text/regex.h"

namespace quarot {

// The three steps that every supported pre-tokenizer is made of.

struct SplitStep {
  enum class Behavior { kRemoved, kIsolated, kMergedWithPrevious, kMergedWithNext, kContiguous };
  Regex pattern;
  Behavior behavior = Behavior::kIsolated;  // what becomes of the matches
  bool invert = false;
};

// Writes each space as `space`, and starts a piece with one if it has none.
struct SpaceStep {
  enum class Prepend { kNever, kFirst, kAlways };
  std::string space;
  Prepend prepend;
};

// Writes each byte as the printable character that stands for it in a byte-level vocabulary.
struct ByteAlphabetStep {};

using PreTokenizerStep = std::variant<SplitStep, SpaceStep, ByteAlphabetStep>;

// Calls `word` for each word of `text`, in order. `first` says that `text` starts the input.
absl::Status PreTokenize(std::span<const PreTokenizerStep> steps, std::string_view text, bool first,
                         absl::FunctionRef<void(std::string_view)> word);

// Undoes ByteAlphabetStep. Nothing if `token` has a character outside that alphabet.
std::optional<std::string> FromByteAlphabet(std::string_view token);

}  // namespace quarot
