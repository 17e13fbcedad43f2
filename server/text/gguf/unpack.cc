
#include <algorithm>

#include "engine/base/json.h"
#include "engine/base/log.h"
#include "server/text/gguf/gguf_text.h"
#include "server/text/gguf/splitters.h"
#include "server/text/utf8.h"
#include "text/sentencepiece.pb.h"

namespace quarot {
namespace {

using sentencepiece::Piece;  // GGUF numbers the kinds of token as SentencePiece does.

bool IsUtf8(std::string_view text) { return ValidUtf8Prefix(text) == text.size(); }

class Unpacker {
 public:
  explicit Unpacker(const GgufMetadata& metadata) : metadata_(metadata) {}

  absl::StatusOr<std::map<std::string, std::string>> Run() {
    const std::string_view model = metadata_.Text("tokenizer.ggml.model");
    if (model != "gpt2" && model != "llama") {
      return Invalid("tokenizer.ggml.model is '%s'; only gpt2 and llama tokenizers are supported",
                     ShownGgufText(model));
    }
    RETURN_IF_ERROR(ReadTokens());
    const bool pieces = model == "llama";
    bos_ = NameToken("bos", "bos_token", pieces ? 1 : -1);
    eos_ = NameToken("eos", "eos_token", pieces ? 2 : -1);
    NameToken("unknown", "unk_token", pieces ? 0 : -1);
    NameToken("padding", "pad_token", -1);
    RETURN_IF_ERROR(ReadTemplates());
    std::map<std::string, std::string> files;
    ASSIGN_OR_RETURN(files[pieces ? "tokenizer.model" : "tokenizer.json"],
                     pieces ? SentencePieceModel() : TokenizerJson());
    files["tokenizer_config.json"] = config_.dump(2);
    return files;
  }

 private:
  absl::Status ReadTokens() {
    tokens_ = metadata_.Texts("tokenizer.ggml.tokens");
    if (tokens_.empty()) return Invalid("tokenizer.ggml.tokens is missing or empty");
    std::vector<double> kinds = metadata_.Numbers("tokenizer.ggml.token_type");
    if (kinds.empty()) kinds.resize(tokens_.size(), Piece::NORMAL);
    if (kinds.size() != tokens_.size()) {
      return Invalid("tokenizer.ggml.token_type has %d items for %d tokens", kinds.size(),
                     tokens_.size());
    }
    for (size_t id = 0; id < tokens_.size(); ++id) {
      if (!IsUtf8(tokens_[id])) return Invalid("token %d is not UTF-8; the file is damaged", id);
      const bool known = kinds[id] >= int{Piece::NORMAL} && kinds[id] <= int{Piece::BYTE};
      kinds_.push_back(known ? static_cast<Piece::Kind>(static_cast<int>(kinds[id]))
                             : Piece::NORMAL);
    }
    // These only pad the list to the embedding's size.
    while (tokens_.size() > 1 && kinds_[tokens_.size() - 1] == Piece::UNUSED) tokens_.pop_back();
    return absl::OkStatus();
  }

  // Returns its id, or -1.
  int NameToken(const char* gguf_name, const char* name, int fallback) {
    const double id = metadata_.Number(absl::StrFormat("tokenizer.ggml.%s_token_id", gguf_name))
                          .value_or(fallback);
    if (!(id >= 0 && id < static_cast<double>(tokens_.size()))) return -1;
    config_[name] = tokens_[static_cast<int>(id)];
    return static_cast<int>(id);
  }

  bool Flag(const std::string& name, bool fallback) const {
    return metadata_.Number("tokenizer.ggml." + name).value_or(fallback) != 0;
  }

  absl::Status ReadTemplates() {
    for (const auto& [name, key] : {std::pair("default", "tokenizer.chat_template"),
                                    std::pair("tool_use", "tokenizer.chat_template.tool_use")}) {
      const std::string_view source = metadata_.Text(key);
      if (!IsUtf8(source)) return Invalid("%s is not UTF-8", key);
      if (!source.empty())
        config_["chat_template"].push_back({{"name", name}, {"template", source}});
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::string> SentencePieceModel() {
    const std::vector<double> scores = metadata_.Numbers("tokenizer.ggml.scores");
    if (scores.size() < tokens_.size()) {
      return Invalid("tokenizer.ggml.scores has %d items for %d tokens", scores.size(),
                     tokens_.size());
    }
    sentencepiece::Model model;
    // Only Mistral's later tokenizers, whose templates write the space after a control token, leave
    // it out. A GGUF does not say which kind it has.
    config_["legacy"] = true;
    for (size_t id = 0; id < tokens_.size(); ++id) {
      Piece& piece = *model.add_pieces();
      piece.set_text(std::string(tokens_[id]));
      piece.set_score(static_cast<float>(std::clamp(scores[id], -1e38, 1e38)));
      piece.set_kind(kinds_[id]);
      if (kinds_[id] == Piece::CONTROL && tokens_[id] == "[INST]") config_["legacy"] = false;
    }
    sentencepiece::Training& training = *model.mutable_training();
    training.set_algorithm(sentencepiece::Training::BPE);
    training.set_byte_fallback(true);
    training.set_bos_id(bos_);
    training.set_eos_id(eos_);
    model.mutable_normalization()->set_remove_extra_whitespaces(false);
    model.mutable_normalization()->set_add_dummy_prefix(Flag("add_space_prefix", true));
    config_["add_bos_token"] = Flag("add_bos_token", true);
    config_["add_eos_token"] = Flag("add_eos_token", false);
    return model.SerializeAsString();
  }

  absl::StatusOr<const GgufSplitter*> FindSplitter() const {
    std::string_view name = metadata_.Text("tokenizer.ggml.pre");
    if (name.empty()) {
      spdlog::warn(
          "This GGUF does not say how text is split; using llama.cpp's default, which may "
          "not be the model's");
      name = "default";
    }
    for (const GgufSplitter& splitter : GgufSplitter::All()) {
      if (std::ranges::count(splitter.names, name) > 0) return &splitter;
    }
    return Invalid("tokenizer.ggml.pre is '%s', which is not supported; use the original model",
                   ShownGgufText(name));
  }

  Json PostProcessor(const GgufSplitter& splitter) const {
    Json single = Json::array();
    Json tokens = Json::object();
    const auto add = [&](int id) {
      const std::string text(tokens_[id]);
      single.push_back({{"SpecialToken", {{"id", text}, {"type_id", 0}}}});
      tokens[text] = {{"id", text}, {"ids", Json::array({id})}, {"tokens", Json::array({text})}};
    };
    if (bos_ >= 0 && Flag("add_bos_token", splitter.add_bos)) add(bos_);
    single.push_back({{"Sequence", {{"id", "A"}, {"type_id", 0}}}});
    if (eos_ >= 0 && Flag("add_eos_token", false)) add(eos_);
    return {{"type", "TemplateProcessing"},
            {"single", single},
            {"pair", single},
            {"special_tokens", tokens}};
  }

  absl::StatusOr<std::string> TokenizerJson() const {
    ASSIGN_OR_RETURN(const GgufSplitter* splitter, FindSplitter());
    Json root = splitter->Stages();
    root["post_processor"] = PostProcessor(*splitter);
    Json::object_t vocabulary;
    vocabulary.reserve(tokens_.size());
    Json added = Json::array();
    for (size_t id = 0; id < tokens_.size(); ++id) {
      if (kinds_[id] == Piece::UNUSED || tokens_[id].empty()) continue;
      vocabulary.emplace_back(tokens_[id], id);  // emplace would search all the others
      if (kinds_[id] == Piece::NORMAL || kinds_[id] == Piece::BYTE) continue;
      added.push_back({{"id", id},
                       {"content", tokens_[id]},
                       {"single_word", false},
                       {"lstrip", false},
                       {"rstrip", false},
                       {"normalized", false},
                       {"special", kinds_[id] != Piece::USER_DEFINED}});
    }
    const std::vector<std::string_view> merges = metadata_.Texts("tokenizer.ggml.merges");
    if (!std::ranges::all_of(merges, IsUtf8))
      return Invalid("a merge is not UTF-8; the file is damaged");
    root["added_tokens"] = std::move(added);
    root["model"]["merges"] = merges;
    root["model"]["vocab"] = std::move(vocabulary);
    return root.dump();
  }

  const GgufMetadata& metadata_;
  std::vector<std::string_view> tokens_;
  std::vector<Piece::Kind> kinds_;
  int bos_ = -1;
  int eos_ = -1;
  Json config_ = Json::object();  // tokenizer_config.json
};

}  // namespace

absl::StatusOr<std::map<std::string, std::string>> UnpackGgufText(const GgufMetadata& metadata) {
  return Unpacker(metadata).Run();
}

}  // namespace quarot
