#pragma once

// The requests of text_driver that concern grammars and tool calls.

#include <algorithm>
#include <random>

#include "engine/base/json.h"
#include "server/text/grammar/compiler.h"
#include "server/text/text_stream.h"
#include "server/text/tool_call_parser.h"

namespace quarot {

class GrammarDriver {
 public:
  explicit GrammarDriver(const Tokenizer& tokenizer)
      : tokenizer_(tokenizer),
        end_(tokenizer.eos().value_or(0)),
        compiler_(tokenizer, {.vocab_size = tokenizer.size(), .end_tokens = {end_}}) {}

  // Takes `schema`, or `tools` with `tool_choice`, `parallel` and perhaps `schema`.
  absl::Status Compile(const Json& request, ToolFormat format) {
    ASSIGN_OR_RETURN(
        use_, ReadToolUse(format, JsonMember(request, "tools"), JsonMember(request, "tool_choice"),
                          JsonMember(request, "parallel") != false));
    if (request.contains("schema")) use_.answer_schema = request["schema"].dump();
    ASSIGN_OR_RETURN(start_, use_.tools.empty() ? compiler_.ForSchema(request.at("schema"))
                                                : compiler_.ForTools(use_));
    return absl::OkStatus();
  }

  // The answer that `ids` make, or null unless the masks allow them and then an end token.
  absl::StatusOr<Json> Feed(std::vector<int32_t> ids) const {
    Matcher matcher = start_.value();
    ids.push_back(end_);
    for (const int32_t id : ids) {
      ASSIGN_OR_RETURN(const auto mask, matcher.Mask());
      if (!Allows(*mask, id)) return Json();
      RETURN_IF_ERROR(matcher.Accept(id));
    }
    return Read(ids);
  }

  // A random answer. With `audit`, each mask is compared with a try of every token.
  absl::StatusOr<Json> Walk(uint32_t seed, bool audit) const {
    std::mt19937 random(seed);
    Matcher matcher = start_.value();
    std::vector<int32_t> ids;
    while (ids.empty() || ids.back() != end_) {
      if (ids.size() == 20'000) return Invalid("no end after %s", tokenizer_.Decode(ids, true));
      ASSIGN_OR_RETURN(const auto mask, matcher.Mask());
      for (int32_t id = 0; audit && id < tokenizer_.size(); ++id) {
        if (Matcher(matcher).Accept(id).ok() == Allows(*mask, id)) continue;
        return Invalid("the mask is wrong on token %d after %s", id, tokenizer_.Decode(ids, true));
      }
      ids.push_back(Pick(*mask, ids.size(), random));
      RETURN_IF_ERROR(matcher.Accept(ids.back()));
    }
    return Read(ids);
  }

 private:
  static bool Allows(const TokenMask& mask, int32_t id) {
    return (mask[id / 32] >> (id % 32) & 1) != 0;
  }

  // Mixes any tokens, single bytes and, more so as the answer grows, tokens that close something.
  int32_t Pick(const TokenMask& mask, size_t length, std::mt19937& random) const {
    if (random() % 60 < 10 + std::min<size_t>(length / 2, 40)) {
      if (Allows(mask, end_)) return end_;
      if (const auto id = PickFrom(closers_, mask, random)) return *id;
    }
    if (const auto id = PickFrom(bytes_, mask, random); id && random() % 2 == 0) return *id;
    for (int tries = 0; tries < 20; ++tries) {
      if (const int32_t id = random() % tokenizer_.size(); Allows(mask, id)) return id;
    }
    std::vector<int32_t> allowed;
    for (int32_t id = 0; id < tokenizer_.size(); ++id) {
      if (mask[id / 32] == 0) id |= 31;
      if (Allows(mask, id)) allowed.push_back(id);
    }
    return allowed.at(random() % allowed.size());
  }

  static std::optional<int32_t> PickFrom(std::vector<int32_t> ids, const TokenMask& mask,
                                         std::mt19937& random) {
    std::erase_if(ids, [&](int32_t id) { return !Allows(mask, id); });
    return ids.empty() ? std::nullopt : std::optional(ids[random() % ids.size()]);
  }

  // The one-byte tokens for `bytes`; for all, if that is empty.
  std::vector<int32_t> ByteTokens(std::string_view bytes) const {
    std::vector<int32_t> ids;
    for (int32_t id = 0; id < tokenizer_.size(); ++id) {
      const std::string_view token = tokenizer_.TokenBytes(id);
      if (token.size() == 1 && (bytes.empty() || bytes.find(token) != bytes.npos))
        ids.push_back(id);
    }
    return ids;
  }

  // The raw bytes, and the deltas that a client would get.
  Json Read(const std::vector<int32_t>& ids) const {
    TextStream stream(tokenizer_, {.kept_special_tokens = MarkerTokens(use_.format, tokenizer_)});
    ToolCallParser parser(use_, ids.size());
    std::vector<uint8_t> bytes;
    std::string content;
    Json calls = Json::array();
    const auto take = [&](const std::string& text) {
      const auto delta = use_.tools.empty() ? ToolCallParser::Delta{text} : parser.Push(text);
      content += delta.content;
      for (const auto& call : delta.calls)
        calls.push_back(Json::array({call.index, call.id, call.name, call.arguments}));
    };
    for (const int32_t id : ids) {
      take(stream.Push(id));
      const std::string_view token = id == end_ ? "" : tokenizer_.TokenBytes(id);
      bytes.insert(bytes.end(), token.begin(), token.end());
    }
    take(stream.Finish());
    return {{"bytes", bytes}, {"content", content + parser.Finish()}, {"calls", calls}};
  }

  const Tokenizer& tokenizer_;
  int32_t end_;
  GrammarCompiler compiler_;
  std::vector<int32_t> bytes_ = ByteTokens("");
  std::vector<int32_t> closers_ = ByteTokens("\"]},@");
  ToolUse use_;
  std::optional<Matcher> start_;
};

}  // namespace quarot
