#include "server/openai/message_reader.h"

#include "absl/strings/str_cat.h"
#include "server/openai/http_text.h"
#include "server/openai/json_text.h"
#include "server/text/utf8.h"

namespace quarot {
namespace {

// Leaves the object open.
void OpenToken(std::string& out, std::string_view bytes, float logprob) {
  absl::StrAppend(&out, R"({"token":)", TokenName(bytes), R"(,"logprob":)");
  AppendFloat(out, logprob);
  std::string numbers;
  for (const uint8_t byte : bytes) absl::StrAppend(&NextElement(numbers), int{byte});
  absl::StrAppend(&out, R"(,"bytes":[)", numbers, "]");
}

}  // namespace

MessageReader::MessageReader(const ApiRequest& request) {
  if (!request.tools.tools.empty()) parser_.emplace(request.tools, RandomBits());
}

ToolCallParser::Delta MessageReader::Read(const GenerationEvent& event) {
  if (!parser_) return {.content = event.text};
  ToolCallParser::Delta delta = parser_->Push(event.text);
  if (event.finish) delta.content += parser_->Finish();
  return delta;
}

std::string TokenName(std::string_view bytes) {
  if (ValidUtf8Prefix(bytes) == bytes.size()) return JsonString(bytes);
  std::string name = "bytes:";
  for (const uint8_t byte : bytes) absl::StrAppend(&name, "\\x", absl::Hex(byte, absl::kZeroPad2));
  return JsonString(name);
}

void AppendLogprobs(std::string& out, const ScoredToken& token, const Tokenizer& tokenizer) {
  OpenToken(out, tokenizer.TokenBytes(token.token), token.logprob);
  std::string top;
  for (const auto& [other, logprob] : token.top) {
    OpenToken(NextElement(top), tokenizer.TokenBytes(other), logprob);
    top += '}';
  }
  absl::StrAppend(&out, R"(,"top_logprobs":[)", top, "]}");
}

}  // namespace quarot
