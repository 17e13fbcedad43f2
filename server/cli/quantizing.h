#pragma once

// What `quantize` shares with the commands that quantize a MODEL:SCHEME on the way.

#include "engine/quantize/quantize.h"
#include "server/cli/models.h"

namespace quarot {

// Resolves `auto`, and logs why.
absl::StatusOr<QuantizeOptions> ChooseScheme(const OpenedModel& model, const ModelFlags& flags,
                                             const std::string& default_scheme,
                                             const Hardware& hardware);

// How much text a result is measured on. That takes a pass of the float model, which would be the
// largest part of the wait for a first `serve`, so a model that is converted on the way gets less.
inline constexpr int kHeldOutTokens = 512;
inline constexpr int kHeldOutTokensOnTheWay = 128;

// Quantize, with what it needs from the tokenizer. `dataset` may be empty.
absl::Status QuantizeModel(const OpenedModel& model, QuantizeOptions options, const Path& dataset,
                           int held_out_tokens, const Path& out);

}  // namespace quarot
