#include <ctime>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "server/openai/choice.h"
#include "server/openai/http_text.h"
#include "server/openai/json_text.h"
#include "server/openai/reply.h"

namespace quarot {
namespace {

class ChoicesReply final : public Reply {
 public:
  ChoicesReply(const ApiRequest& request, const ServedModel& model,
               std::shared_ptr<Exchange> exchange)
      : Reply(request, std::move(exchange)),
        chat_(request.endpoint == Endpoint::kChat),
        stream_(request.stream),
        include_usage_(request.include_usage),
        continuous_usage_(request.continuous_usage),
        choices_per_prompt_(request.generation.choices),
        sequences_(request.generation.prompts.size() * choices_per_prompt_) {
    const char* chat_object = stream_ ? "chat.completion.chunk" : "chat.completion";
    opening_ =
        absl::StrCat(R"({"id":")", RandomId(chat_ ? "chatcmpl-" : "cmpl-"), R"(","object":")",
                     chat_ ? chat_object : "text_completion", R"(","created":)", std::time(nullptr),
                     R"(,"model":)", JsonString(model.names.front()), R"(,"choices":[)");
    for (int index = 0; Sequence& sequence : sequences_) {
      sequence.choice = MakeChoice(request, index++, *model.tokenizer);
    }
  }

  void OnEvent(const GenerationEvent& event) override {
    Count(event);
    sequences_[event.index].choice->Add(event);
    if (stream_) {
      Stream(event);
    } else if (finished_ == sequences_.size()) {
      SendChoices();
    }
  }

 private:
  struct Sequence {
    std::unique_ptr<Choice> choice;
    Usage usage;
    std::optional<FinishReason> finish;
  };

  std::string ErrorEvent(const absl::Status& /*error*/, const std::string& json) override {
    return absl::StrCat("data: ", json, "\n\n");
  }

  // A prompt counts once, however many choices it has.
  void Count(const GenerationEvent& event) {
    Sequence& sequence = sequences_[event.index];
    const Usage before = std::exchange(sequence.usage, event.usage);
    total_.completion_tokens += event.usage.completion_tokens - before.completion_tokens;
    if (event.index % choices_per_prompt_ == 0) {
      total_.prompt_tokens += event.usage.prompt_tokens - before.prompt_tokens;
      total_.cached_tokens += event.usage.cached_tokens - before.cached_tokens;
    }
    sequence.finish = event.finish;
    if (event.finish) ++finished_;
  }

  void Stream(const GenerationEvent& event) {
    out_.clear();
    AppendChunk(event.index, event.finish);
    const bool last = finished_ == sequences_.size();
    if (last && include_usage_) {
      absl::StrAppend(&out_, "data: ", opening_, "]");
      AppendUsage();
      out_ += "}\n\n";
    }
    if (last) out_ += "data: [DONE]\n\n";
    SendEvents(out_, last);
  }

  void SendChoices() {
    out_ = opening_;
    for (int index = 0; const Sequence& sequence : sequences_) {
      if (index > 0) out_ += ',';
      AppendChoice(index++, sequence.finish);
    }
    out_ += ']';
    AppendUsage();
    out_ += '}';
    SendWhole(std::move(out_));
  }

  void AppendChunk(int index, std::optional<FinishReason> finish) {
    absl::StrAppend(&out_, "data: ", opening_);
    AppendChoice(index, finish);
    out_ += ']';
    if (continuous_usage_) {
      AppendUsage();
    } else if (include_usage_ && chat_) {  // a completion's schema lets it be absent, but not null
      out_ += R"(,"usage":null)";
    }
    out_ += "}\n\n";
  }

  void AppendChoice(int index, std::optional<FinishReason> finish) {
    absl::StrAppend(&out_, R"({"index":)", index, ",");
    Choice& choice = *sequences_[index].choice;
    choice.Flush(out_);
    const char* stop = choice.calls_tools() ? R"("tool_calls")" : R"("stop")";
    const char* reason = finish == FinishReason::kStop ? stop : R"("length")";
    absl::StrAppend(&out_, R"(,"finish_reason":)", finish ? reason : "null", "}");
  }

  void AppendUsage() {
    absl::StrAppend(&out_, R"(,"usage":{"prompt_tokens":)", total_.prompt_tokens,
                    R"(,"completion_tokens":)", total_.completion_tokens, R"(,"total_tokens":)",
                    total_.prompt_tokens + total_.completion_tokens,
                    R"(,"prompt_tokens_details":{"cached_tokens":)", total_.cached_tokens, "}}");
  }

  const bool chat_;
  const bool stream_;
  const bool include_usage_;
  const bool continuous_usage_;
  const int choices_per_prompt_;
  std::string opening_;  // of the reply and of each chunk, through the bracket of `choices`
  std::vector<Sequence> sequences_;
  size_t finished_ = 0;
  Usage total_;
  std::string out_;  // reused for each event
};

}  // namespace

std::unique_ptr<Reply> MakeChoicesReply(const ApiRequest& request, const ServedModel& model,
                                        std::shared_ptr<Exchange> exchange) {
  return std::make_unique<ChoicesReply>(request, model, std::move(exchange));
}

}  // namespace quarot
