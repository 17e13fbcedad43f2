#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>

#include "absl/container/flat_hash_set.h"
#include "server/text/tokenizer_spec.h"
#include "server/text/utf8.h"
#include "text/sentencepiece.pb.h"

namespace quarot {
namespace {

using sentencepiece::Model;
using sentencepiece::Piece;

constexpr const char* kSpace = "\u2581";
constexpr size_t kMaxPieceBytes = 512;  // Finding a piece's merges is quadratic in its length.

absl::Status CheckSupported(const Model& model) {
  if (model.training().algorithm() != sentencepiece::Training::BPE) {
    return Invalid("the model type %s is not supported, only BPE",
                   sentencepiece::Training::Algorithm_Name(model.training().algorithm()));
  }
  if (!model.normalization().character_map().empty()) {
    return Invalid("the normalization rule %s is not supported", model.normalization().name());
  }
  if (model.training().treat_whitespace_as_suffix()) {
    return Invalid("treat_whitespace_as_suffix is not supported");
  }
  if (!model.normalization().escape_whitespaces()) {
    return Invalid("a model without escape_whitespaces is not supported");
  }
  for (const Piece& piece : model.pieces()) {
    if (ValidUtf8Prefix(piece.text()) < piece.text().size() || std::isnan(piece.score())) {
      return Invalid("a piece is damaged; download the file again");
    }
    if (piece.kind() == Piece::NORMAL && piece.text().size() > kMaxPieceBytes) {
      return Invalid("a piece is over the limit of %d bytes", kMaxPieceBytes);
    }
  }
  return absl::OkStatus();
}

// SentencePiece joins any two neighbours that spell a piece, the best score first.
std::vector<BpeSpec::Merge> MergesByScore(const Model& model) {
  absl::flat_hash_set<std::string_view> normal;
  std::vector<float> scores;
  for (const Piece& piece : model.pieces()) {
    if (piece.kind() != Piece::NORMAL) continue;
    normal.insert(piece.text());
    scores.push_back(piece.score());
  }
  std::sort(scores.begin(), scores.end(), std::greater<>());
  std::vector<BpeSpec::Merge> merges;
  for (const Piece& piece : model.pieces()) {
    if (piece.kind() != Piece::NORMAL) continue;
    const std::string_view text = piece.text();
    const auto rank = static_cast<uint32_t>(
        std::lower_bound(scores.begin(), scores.end(), piece.score(), std::greater<>()) -
        scores.begin());
    for (uint32_t split = 1; split < text.size(); ++split) {
      if (normal.contains(text.substr(0, split)) && normal.contains(text.substr(split))) {
        merges.push_back({piece.text(), split, rank});
      }
    }
  }
  return merges;
}

absl::Status AddSpaceHandling(const Model& model, const TokenizerConfig& config,
                              TokenizerSpec& spec) {
  const auto replace = [&](const char* pattern, const char* content) -> absl::Status {
    ASSIGN_OR_RETURN(Regex regex, Regex::Compile(pattern));
    spec.normalizer.emplace_back(ReplaceStep{std::move(regex), content});
    return absl::OkStatus();
  };
  if (model.normalization().remove_extra_whitespaces()) {
    RETURN_IF_ERROR(replace(" +", " "));
    RETURN_IF_ERROR(replace(R"(\A |(?<![ ▁])[ ▁]++\z)", ""));
  }
  RETURN_IF_ERROR(replace(" ", kSpace));
  if (!config.add_prefix_space.value_or(model.normalization().add_dummy_prefix())) {
    return absl::OkStatus();
  }
  spec.decoder.strip_leading_space = true;
  // Llama 2 was trained with a space after each control token. Models with control tokens beyond
  // BOS and EOS, such as Mistral's [INST], have templates that write that space themselves.
  const auto is_control = [](const Piece& piece) { return piece.kind() == Piece::CONTROL; };
  if (!config.legacy && std::ranges::count_if(model.pieces(), is_control) > 2) {
    spec.pre_tokenizer.emplace_back(SpaceStep{kSpace, SpaceStep::Prepend::kFirst});
  } else {
    spec.normalizer.emplace_back(PrependStep{kSpace});
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<TokenizerSpec> ParseSentencePiece(const std::string& contents,
                                                 const TokenizerConfig& config) {
  Model model;
  if (!model.ParseFromString(contents) || !model.has_training()) {
    return Invalid("it is not a whole SentencePiece model; add the model's tokenizer.json");
  }
  RETURN_IF_ERROR(CheckSupported(model));
  TokenizerSpec spec;
  for (int32_t id = 0; id < model.pieces_size(); ++id) {
    const Piece& piece = model.pieces(id);
    spec.bpe.vocabulary.emplace_back(piece.text(), id);
    if (piece.kind() == Piece::UNKNOWN) spec.bpe.unknown = piece.text();
    if (piece.kind() == Piece::UNKNOWN || piece.kind() == Piece::CONTROL) {
      spec.added_tokens.push_back({.id = id, .content = piece.text(), .special = true});
    } else if (piece.kind() == Piece::USER_DEFINED) {
      spec.whole_pieces.push_back({.id = id, .content = piece.text()});
    }
  }
  spec.added_tokens.insert(spec.added_tokens.end(), config.added_tokens.begin(),
                           config.added_tokens.end());
  spec.bpe.merges = MergesByScore(model);
  spec.bpe.fuse_unknown = true;
  spec.bpe.byte_fallback = model.training().byte_fallback();
  spec.decoder = {.byte_fallback = spec.bpe.byte_fallback, .space = kSpace};
  RETURN_IF_ERROR(AddSpaceHandling(model, config, spec));
  if (config.add_bos && model.training().bos_id() >= 0) spec.prefix = {model.training().bos_id()};
  if (config.add_eos && model.training().eos_id() >= 0) spec.suffix = {model.training().eos_id()};
  return spec;
}

}  // namespace quarot
