#include <algorithm>
#include <climits>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "engine/base/json.h"
#include "server/loadtest/client.h"
#include "server/loadtest/http_transport.h"

namespace quarot::loadtest {
namespace {

constexpr size_t kMaxEventBytes = 16 << 20;  // also of a response that is not a stream
constexpr size_t kMaxErrorBytes = 300;

std::string Dump(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string_view Text(const Json& json) {
  return json.is_string() ? json.get_ref<const std::string&>() : std::string_view();
}

// The message in an error's body, or else the start of the body.
std::string ErrorMessage(std::string_view body) {
  const Json json = ParseJson(body).value_or(Json());
  const std::string_view message = Text(JsonMember(JsonMember(json, "error"), "message"));
  return std::string((message.empty() ? body : message).substr(0, kMaxErrorBytes));
}

std::string HttpError(int status, const std::string& body) {
  return absl::StrCat("HTTP ", status, ": ", ErrorMessage(body));
}

// Picks what matters out of one event. This runs for every token, so it builds no tree.
class Chunk final : public Json::json_sax_t {
 public:
  bool key(std::string& name) override {
    path_.resize(open_.back());
    path_.append("/").append(name);
    return true;
  }

  bool string(std::string& value) override {
    const std::string_view path = path_;
    if (value.empty()) return true;
    if (path == "/choices/delta/content" || path == "/choices/text") {
      text += value;
      has_output = true;
    } else if (path == "/choices/finish_reason") {
      finish_reason = value;
    } else if (path.starts_with("/choices/delta/reasoning") ||
               path.starts_with("/choices/delta/tool_calls/")) {
      has_output = true;
    }
    has_error = has_error || path == "/error";
    return true;
  }

  bool number_unsigned(uint64_t value) override {
    const std::string_view path = path_;
    const auto count = static_cast<int>(std::min<uint64_t>(value, INT_MAX));
    if (path == "/usage/prompt_tokens") usage.prompt_tokens = count;
    if (path == "/usage/prompt_tokens_details/cached_tokens") usage.cached_tokens = count;
    if (path == "/usage/completion_tokens") {
      usage.output_tokens = count;
      has_usage = true;
    }
    return true;
  }

  bool start_object(size_t /*size*/) override {
    has_error = has_error || path_ == "/error";
    open_.push_back(path_.size());
    return true;
  }

  bool end_object() override {
    path_.resize(open_.back());
    open_.pop_back();
    return true;
  }

  bool null() override { return true; }
  bool boolean(bool) override { return true; }
  bool number_integer(int64_t) override { return true; }
  bool number_float(double, const std::string&) override { return true; }
  bool binary(Json::binary_t&) override { return true; }
  bool start_array(size_t) override { return true; }
  bool end_array() override { return true; }
  bool parse_error(size_t, const std::string&, const Json::exception&) override { return false; }

  std::string text;
  std::string finish_reason;
  Usage usage;
  bool has_output = false;  // text, reasoning or a tool call
  bool has_usage = false;
  bool has_error = false;

 private:
  std::string path_;          // the keys that lead to the value at hand; lists leave no trace
  std::vector<size_t> open_;  // its length at each open object
};

// Reads one response as server-sent events.
class EventStream {
 public:
  explicit EventStream(Listener listener) : listener_(std::move(listener)) {}

  // Returns whether more is wanted.
  bool Add(int status, std::string_view bytes) {
    while (status == 200 && !over()) {
      const size_t end = bytes.find('\n');
      if (end == bytes.npos) break;
      line_ += bytes.substr(0, end);
      bytes.remove_prefix(end + 1);
      OnLine(absl::StripSuffix(line_, "\r"));
      line_.clear();
    }
    line_ += bytes;
    if (line_.size() + data_.size() > kMaxEventBytes) outcome_.error = "an event is over 16 MiB";
    return !over();
  }

  void End(int status, const std::string& error) {
    if (status == 200 && error.empty()) Add(status, "\n\n");  // the last event may lack its end
    if (status != 200 && status != 0) {
      outcome_.error = HttpError(status, line_);
    } else if (!over()) {
      outcome_.error = error.empty() ? "the stream ended without [DONE]" : error;
    } else if (outcome_.error.empty() && outcome_.finish_reason.empty()) {
      outcome_.error = "the stream ended without a finish reason";
    }
    listener_.on_end(outcome_);
  }

 private:
  bool over() const { return done_ || !outcome_.error.empty(); }

  void OnLine(absl::string_view line) {
    if (absl::ConsumePrefix(&line, "data:")) {
      absl::StrAppend(&data_, data_.empty() ? "" : "\n", absl::StripAsciiWhitespace(line));
    } else if (line.empty() && !data_.empty()) {
      done_ = data_ == "[DONE]";
      if (!done_) OnChunk();
      data_.clear();
    }
  }

  void OnChunk() {
    Chunk chunk;
    const bool parsed = Json::sax_parse(data_, &chunk);
    if (!parsed || chunk.has_error) {
      outcome_.error = (parsed ? "error event: " : "an event is not JSON: ") + ErrorMessage(data_);
      return;
    }
    if (chunk.has_output) listener_.on_output(chunk.text);
    if (!chunk.finish_reason.empty()) outcome_.finish_reason = chunk.finish_reason;
    if (chunk.has_usage) outcome_.usage = chunk.usage;
  }

  Listener listener_;
  Outcome outcome_;
  std::string line_;  // so far; or the whole body of an error
  std::string data_;  // of the event so far
  bool done_ = false;
};

class OpenAiClient : public Client {
 public:
  explicit OpenAiClient(std::unique_ptr<HttpTransport> http) : http_(std::move(http)) {}

  void Send(const Request& request, Listener listener) override {
    const auto stream = std::make_shared<EventStream>(std::move(listener));
    http_->Send({request.chat ? "/v1/chat/completions" : "/v1/completions", request.api_key,
                 RequestBody(request, /*stream=*/true), std::bind_front(&EventStream::Add, stream),
                 std::bind_front(&EventStream::End, stream)});
  }

  void Poll(Clock::time_point deadline) override { http_->Poll(deadline); }
  void CancelAll() override { http_->CancelAll(); }

  absl::StatusOr<std::string> FirstModel(const Request& base) override {
    ASSIGN_OR_RETURN(const Json json, Fetch("/v1/models", base.api_key, ""));
    for (const Json& model : JsonMember(json, "data")) {
      const std::string_view id = Text(JsonMember(model, "id"));
      if (!id.empty()) return std::string(id);
    }
    return Invalid("the server lists no model");
  }

  // llama.cpp calls the text `content`, and the others `prompt`.
  absl::StatusOr<int> CountTokens(const Request& base, const std::string& text) override {
    const Json body = {
        {"model", base.model}, {"prompt", text}, {"content", text}, {"add_special_tokens", false}};
    ASSIGN_OR_RETURN(const Json json, Fetch("/tokenize", base.api_key, Dump(body)));
    const Json& tokens = JsonMember(json, "tokens");
    if (!tokens.is_array() || tokens.empty()) return Invalid("/tokenize gave no tokens");
    return static_cast<int>(tokens.size());
  }

 private:
  absl::StatusOr<Json> Fetch(const char* path, const std::string& key, std::string request) {
    std::string body;
    std::optional<std::string> problem;
    http_->Send(
        {path, key, std::move(request),
         [&](int, std::string_view bytes) { return (body += bytes).size() < kMaxEventBytes; },
         [&](int status, const std::string& error) {
           problem = error.empty() && status != 200 ? HttpError(status, body) : error;
         }});
    while (!problem) Poll(Clock::time_point::max());
    if (!problem->empty()) return Invalid("%s", Printable(*problem));
    absl::StatusOr<Json> json = ParseJson(body);
    return json.ok() ? std::move(json) : Invalid("%s did not answer in JSON", path);
  }

  std::unique_ptr<HttpTransport> http_;
};

}  // namespace

absl::Status CheckExtraBody(const std::string& text) {
  ASSIGN_OR_RETURN(const Json json, ParseJson(text));
  return json.is_object() ? absl::OkStatus() : Invalid("it must be a JSON object");
}

std::string RequestBody(const Request& request, bool stream) {
  Json body = {{"model", request.model}};
  std::string prompt;
  for (const auto& [role, content] : request.messages) {
    if (request.chat) {
      body["messages"].push_back({{"role", role}, {"content", content}});
    } else {
      absl::StrAppend(&prompt, prompt.empty() ? "" : "\n\n", content);
    }
  }
  if (!request.chat) body["prompt"] = std::move(prompt);
  if (request.max_tokens) body["max_tokens"] = *request.max_tokens;
  if (request.temperature) body["temperature"] = *request.temperature;
  if (request.ignore_eos) body["ignore_eos"] = true;
  if (stream) {
    body["stream"] = true;
    body["stream_options"]["include_usage"] = true;
  }
  if (!request.extra_body.empty()) body.merge_patch(*ParseJson(request.extra_body));
  return Dump(body);
}

absl::StatusOr<std::unique_ptr<Client>> MakeOpenAiClient(const Address& address,
                                                         Clock::duration timeout) {
  ASSIGN_OR_RETURN(auto http, HttpTransport::Create(address, timeout));
  return std::make_unique<OpenAiClient>(std::move(http));
}

}  // namespace quarot::loadtest
