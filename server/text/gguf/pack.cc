#include <algorithm>
#include <cstdint>

#include "absl/container/flat_hash_map.h"
#include "engine/base/json.h"
#include "server/text/chat_template.h"
#include "server/text/gguf/gguf_text.h"
#include "server/text/gguf/splitters.h"
#include "server/text/tokenizer_spec.h"
#include "text/sentencepiece.pb.h"

namespace quarot {
namespace {

using sentencepiece::Piece;  // GGUF numbers the kinds of token as SentencePiece does.

// The words that a tokenizer makes of a text on which no two splitters' patterns agree.
absl::StatusOr<std::vector<std::string>> WordsOfProbe(const TokenizerSpec& spec) {
  const MarkedText probe(
      "It's camelCase, I'LL say (twice):\n\n  1234567 + 89=x2 .../\r\n/a\tna\u00efve \u4e2d\u6587 "
      "\ufb01 \U0001f600!  ");
  ASSIGN_OR_RETURN(const MarkedText text, Normalize(spec.normalizer, probe));
  std::vector<std::string> words;
  RETURN_IF_ERROR(PreTokenize(spec.pre_tokenizer, text.str(), true,
                              [&](std::string_view word) { words.emplace_back(word); }));
  return words;
}

absl::StatusOr<std::string_view> SplitterNameOf(const TokenizerSpec& spec) {
  ASSIGN_OR_RETURN(const std::vector<std::string> words, WordsOfProbe(spec));
  for (const GgufSplitter& splitter : GgufSplitter::All()) {
    ASSIGN_OR_RETURN(const TokenizerSpec known, ParseTokenizerJson(splitter.Stages().dump()));
    ASSIGN_OR_RETURN(const std::vector<std::string> known_words, WordsOfProbe(known));
    if (known_words == words && splitter.ignore_merges == spec.bpe.ignore_merges) {
      return splitter.names[0];
    }
  }
  return Invalid("it splits text in a way that has no known name in GGUF");
}

class Packer {
 public:
  Packer(TokenizerSpec spec, int vocab) : spec_(std::move(spec)), kinds_(vocab, Piece::UNUSED) {
    for (int id = 0; id < vocab; ++id) tokens_.push_back(absl::StrFormat("[PAD%d]", id));
    for (const auto& [token, id] : spec_.bpe.vocabulary) Define(id, token, Piece::NORMAL);
    for (const auto* added : {&spec_.whole_pieces, &spec_.added_tokens}) {
      for (const AddedToken& token : *added) {
        Define(token.id, token.content, token.special ? Piece::CONTROL : Piece::USER_DEFINED);
      }
    }
  }

  absl::Status AddVocabulary(GgufMetadata& metadata) {
    RETURN_IF_ERROR(spec_.decoder.byte_alphabet ? AddMerges(metadata) : AddScores(metadata));
    metadata.SetTexts("tokenizer.ggml.tokens", tokens_);
    metadata.SetIntegers("tokenizer.ggml.token_type", kinds_);
    return absl::OkStatus();
  }

  absl::Status AddSpecialTokens(const std::map<std::string, std::string>& named,
                                std::vector<int32_t> end_tokens, GgufMetadata& metadata) const {
    const auto find = [&](const char* name) {
      return named.contains(name) ? IdOf(named.at(name)) : -1;
    };
    const auto set = [&](const char* name, int id) {
      if (id < 0 || id >= std::ssize(tokens_)) return;
      metadata.SetInteger(absl::StrFormat("tokenizer.ggml.%s_token_id", name), id);
    };
    if (const int eos = find("eos_token"); eos >= 0) {
      std::erase(end_tokens, eos);
      end_tokens.insert(end_tokens.begin(), eos);
    }
    end_tokens.resize(3, -1);
    if (spec_.prefix.size() > 1 ||
        (!spec_.suffix.empty() && spec_.suffix != std::vector{end_tokens[0]})) {
      return Invalid("it adds more than a BOS and an EOS to a text");
    }
    set("bos", spec_.prefix.empty() ? find("bos_token") : spec_.prefix[0]);
    set("eos", end_tokens[0]);
    set("eot", end_tokens[1]);
    set("eom", end_tokens[2]);
    set("unknown", find("unk_token"));
    set("padding", find("pad_token"));
    metadata.SetFlag("tokenizer.ggml.add_bos_token", !spec_.prefix.empty());
    metadata.SetFlag("tokenizer.ggml.add_eos_token", !spec_.suffix.empty());
    return absl::OkStatus();
  }

 private:
  // A token beyond the embedding is left out.
  void Define(int id, const std::string& token, Piece::Kind kind) {
    if (id < 0 || id >= std::ssize(tokens_)) return;
    tokens_[id] = token;
    kinds_[id] = kind;
    ids_[token] = id;
  }

  int IdOf(const std::string& token) const {
    const auto found = ids_.find(token);
    return found == ids_.end() ? -1 : found->second;
  }

  absl::Status AddMerges(GgufMetadata& metadata) const {
    ASSIGN_OR_RETURN(const std::string_view splitter, SplitterNameOf(spec_));
    std::vector<std::string> merges;
    for (const auto& [text, split, rank] : spec_.bpe.merges) {
      if (IdOf(text) >= 0) merges.push_back(text.substr(0, split) + " " + text.substr(split));
    }
    metadata.SetText("tokenizer.ggml.model", "gpt2");
    metadata.SetText("tokenizer.ggml.pre", splitter);
    metadata.SetTexts("tokenizer.ggml.merges", merges);
    return absl::OkStatus();
  }

  // A piece's score is the higher, the earlier its first merge.
  absl::Status AddScores(GgufMetadata& metadata) {
    ASSIGN_OR_RETURN(const std::vector<std::string> words, WordsOfProbe(spec_));
    if (!spec_.bpe.byte_fallback || spec_.decoder.space != "\u2581" || words.size() != 1 ||
        words[0].find("\u2581\u2581") == std::string::npos) {
      return Invalid("it is neither byte-level nor like Llama 2's, the two kinds that GGUF has");
    }
    std::vector<float> scores(tokens_.size(), -1e9F);
    for (const BpeSpec::Merge& merge : spec_.bpe.merges) {
      const int id = IdOf(merge.text);
      if (id >= 0) scores[id] = std::max(scores[id], -static_cast<float>(merge.rank));
    }
    const auto mark = [&](const std::string& token, Piece::Kind kind) {
      Define(IdOf(token), token, kind);
    };
    for (int byte = 0; byte < 256; ++byte) mark(absl::StrFormat("<0x%02X>", byte), Piece::BYTE);
    if (spec_.bpe.unknown) mark(*spec_.bpe.unknown, Piece::UNKNOWN);
    metadata.SetText("tokenizer.ggml.model", "llama");
    metadata.SetFloats("tokenizer.ggml.scores", scores);
    metadata.SetFlag("tokenizer.ggml.add_space_prefix", words[0].starts_with("\u2581"));
    return absl::OkStatus();
  }

  TokenizerSpec spec_;
  std::vector<std::string> tokens_;
  std::vector<int32_t> kinds_;
  absl::flat_hash_map<std::string, int> ids_;
};

}  // namespace

absl::StatusOr<GgufMetadata> PackGgufText(const Path& folder, const ModelConfig& config) {
  ASSIGN_OR_RETURN(const TokenizerConfig settings, ReadTokenizerConfig(folder));
  ASSIGN_OR_RETURN(TokenizerSpec spec, ReadTokenizerSpec(folder, settings));
  Packer packer(std::move(spec), config.vocab);
  GgufMetadata metadata;
  absl::Status status = packer.AddVocabulary(metadata);
  status.Update(packer.AddSpecialTokens(settings.named_tokens, config.end_tokens, metadata));
  if (!status.ok()) {
    return Invalid("the tokenizer in %s cannot go into a GGUF: %s", folder.string(),
                   status.message());
  }
  ASSIGN_OR_RETURN(const std::unique_ptr<ChatTemplate> chat, ChatTemplate::Load(folder));
  if (!chat->source().empty()) metadata.SetText("tokenizer.chat_template", chat->source());
  if (const std::string_view source = chat->source("tool_use"); !source.empty()) {
    metadata.SetText("tokenizer.chat_template.tool_use", source);
    metadata.SetTexts("tokenizer.chat_templates", {"tool_use"});
  }
  return metadata;
}

}  // namespace quarot
