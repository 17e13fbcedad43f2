#include "server/openai/choice.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/openai/json_text.h"
#include "server/openai/message_reader.h"
#include "server/text/tokenizer.h"
#include "server/text/utf8.h"

namespace quarot {
namespace {

constexpr char kNoLogprobs[] = R"(,"logprobs":null)";

class ChatChoice : public Choice {
 public:
  ChatChoice(const ApiRequest& request, const Tokenizer& tokenizer)
      : tokenizer_(tokenizer),
        stream_(request.stream),
        with_logprobs_(request.generation.sampling.top_logprobs.has_value()),
        reader_(request) {}

  void Add(const GenerationEvent& event) override {
    ToolCallParser::Delta delta = reader_.Read(event);
    AppendEscaped(content_, delta.content);
    for (ToolCallParser::CallDelta& call : delta.calls) {
      if (!calls_.empty() && calls_.back().index == call.index) {
        calls_.back().arguments += call.arguments;
      } else {
        calls_.push_back(std::move(call));
      }
    }
    if (with_logprobs_ && event.token) {
      AppendLogprobs(NextElement(logprobs_), *event.token, tokenizer_);
    }
  }

  void Flush(std::string& out) override {
    out += stream_ ? R"("delta":{)" : R"("message":{"refusal":null,)";
    if (std::exchange(first_, false)) out += R"("role":"assistant",)";
    if (content_.empty() && !calls_.empty()) {
      out += R"("content":null)";
    } else {
      absl::StrAppend(&out, R"("content":")", content_, "\"");
    }
    if (!calls_.empty()) absl::StrAppend(&out, R"(,"tool_calls":[)", Calls(), "]");
    out += '}';
    if (with_logprobs_) {
      absl::StrAppend(&out, R"(,"logprobs":{"content":[)", logprobs_, R"(],"refusal":null})");
    } else {
      out += kNoLogprobs;
    }
    content_.clear();
    logprobs_.clear();
    calls_.clear();
  }

  bool calls_tools() const override { return reader_.calls_are_whole(); }

 private:
  std::string Calls() const {
    std::string list;
    for (const auto& [index, id, name, arguments] : calls_) {
      NextElement(list) += '{';
      if (stream_) absl::StrAppend(&list, R"("index":)", index, ",");
      if (!name.empty()) absl::StrAppend(&list, R"("id":")", id, R"(","type":"function",)");
      list += R"("function":{)";
      if (!name.empty()) absl::StrAppend(&list, R"("name":)", JsonString(name), ",");
      absl::StrAppend(&list, R"("arguments":)", JsonString(arguments), "}}");
    }
    return list;
  }

  const Tokenizer& tokenizer_;
  const bool stream_;
  const bool with_logprobs_;
  MessageReader reader_;
  bool first_ = true;
  std::string content_;  // as JSON text, like logprobs_
  std::string logprobs_;
  std::vector<ToolCallParser::CallDelta> calls_;
};

class TextChoice : public Choice {
 public:
  TextChoice(const ApiRequest& request, int prompt, const Tokenizer& tokenizer)
      : tokenizer_(tokenizer),
        with_logprobs_(request.generation.sampling.top_logprobs.has_value()) {
    if (!request.echo.empty()) echo_ = request.echo[prompt];
    if (request.generation.score_prompt && !request.generation.prompts[prompt].empty()) {
      first_token_ = request.generation.prompts[prompt].front();
    }
  }

  void Add(const GenerationEvent& event) override {
    if (first_token_) AddPromptScores(*std::exchange(first_token_, {}), event.prompt_scores);
    AppendEscaped(text_, std::exchange(echo_, {}));
    AppendEscaped(text_, event.text);
    if (!with_logprobs_ || !event.token) return;
    const int32_t token = event.token->token;
    AddToken(token, &*event.token);
    if (!tokenizer_.IsSpecial(token)) offset_ += Characters(tokenizer_.TokenBytes(token));
  }

  void Flush(std::string& out) override {
    absl::StrAppend(&out, R"("text":")", text_, "\"");
    if (with_logprobs_) {
      absl::StrAppend(&out, R"(,"logprobs":{"tokens":[)", tokens_, R"(],"token_logprobs":[)",
                      logprobs_, R"(],"top_logprobs":[)", top_, R"(],"text_offset":[)", offsets_,
                      "]}");
    } else {
      out += kNoLogprobs;
    }
    for (std::string* part : {&text_, &tokens_, &logprobs_, &top_, &offsets_}) part->clear();
  }

 private:
  static int64_t Characters(std::string_view bytes) {
    return std::ranges::count_if(bytes, [](char byte) { return !IsContinuationByte(byte); });
  }

  // Offsets follow the echoed text, which lacks what encoding added: BOS, or a leading space.
  void AddPromptScores(int32_t first_token, const std::vector<ScoredToken>& scores) {
    std::string_view rest = echo_;
    const auto add = [&](int32_t token, const ScoredToken* score) {
      AddToken(token, score);
      std::string_view bytes = tokenizer_.TokenBytes(token);
      if (!rest.starts_with(bytes) && bytes.starts_with(' ')) bytes.remove_prefix(1);
      if (!rest.starts_with(bytes)) return;
      rest.remove_prefix(bytes.size());
      offset_ += Characters(bytes);
    };
    add(first_token, nullptr);
    for (const ScoredToken& score : scores) add(score.token, &score);
    offset_ = Characters(echo_);
  }

  void AddToken(int32_t token, const ScoredToken* score) {
    NextElement(tokens_) += TokenName(tokenizer_.TokenBytes(token));
    absl::StrAppend(&NextElement(offsets_), offset_);
    if (!score) {
      NextElement(logprobs_) += "null";
      NextElement(top_) += "{}";
      return;
    }
    AppendFloat(NextElement(logprobs_), score->logprob);

    // The alternatives and the token itself. Of two that are spelled alike, the likelier stays.
    std::vector<std::string_view> seen;
    std::string entries;
    const auto add = [&](int32_t id, float logprob) {
      const std::string_view bytes = tokenizer_.TokenBytes(id);
      if (std::ranges::count(seen, bytes) > 0) return;
      seen.push_back(bytes);
      absl::StrAppend(&NextElement(entries), TokenName(bytes), ":");
      AppendFloat(entries, logprob);
    };
    for (const auto& [id, logprob] : score->top) add(id, logprob);
    add(token, score->logprob);
    absl::StrAppend(&NextElement(top_), "{", entries, "}");
  }

  const Tokenizer& tokenizer_;
  const bool with_logprobs_;
  std::string echo_;                    // until the first event
  std::optional<int32_t> first_token_;  // likewise, if the prompt is scored
  int64_t offset_ = 0;                  // in characters, of the next token
  std::string text_;                    // as JSON text, like all below
  std::string tokens_;
  std::string logprobs_;
  std::string top_;
  std::string offsets_;
};

}  // namespace

std::unique_ptr<Choice> MakeChoice(const ApiRequest& request, int index,
                                   const Tokenizer& tokenizer) {
  if (request.endpoint == Endpoint::kChat) return std::make_unique<ChatChoice>(request, tokenizer);
  return std::make_unique<TextChoice>(request, index / request.generation.choices, tokenizer);
}

}  // namespace quarot
