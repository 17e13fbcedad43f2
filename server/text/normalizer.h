#pragma once

#include <span>
#include <string>
#include <variant>

#include "server/text/marked_text.h"
#include "server/text/regex.h"

namespace quarot {

struct PrependStep {
  std::string prefix;
};

struct ReplaceStep {
  Regex pattern;
  std::string content;
};

// NFD, NFC, NFKD or NFKC.
struct UnicodeFormStep {
  bool compatibility;
  bool compose;
};

using NormalizerStep = std::variant<PrependStep, ReplaceStep, UnicodeFormStep>;

// What a step makes out of marked bytes is marked. `text` must be valid UTF-8.
absl::StatusOr<MarkedText> Normalize(std::span<const NormalizerStep> steps, MarkedText text);

}  // namespace quarot
