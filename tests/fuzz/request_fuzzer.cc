// The input is a request's body, which goes to every route that takes one. Its length decides how
// the model writes tool calls.

#include <array>

#include "server/openai/errors.h"
#include "server/openai/request.h"
#include "server/text/chat_template.h"
#include "server/text/grammar/compiler.h"
#include "tests/fuzz/support.h"

namespace quarot::fuzz {
namespace {

std::unique_ptr<ChatTemplate> TemplateFor(ToolFormat format, const std::string& marker) {
  const std::string source = marker + R"({{ tools | tojson }}{% for m in messages %}
      {{ m.role + ': ' + m.content | trim }}{{ m.tool_calls | default([]) | tojson }}</s>{% endfor %})";
  auto loaded = ChatTemplate::Load(FolderWith({{"chat_template.jinja", source}})).value();
  Require(loaded->tool_format() == format, "the marker selects its format: " + marker);
  return loaded;
}

void Check(const absl::Status& status) {
  if (status.ok()) return;
  const HttpResponse response = ErrorResponse(status);
  Require(response.status < 500 && IsUtf8(response.body), response.body);
}

}  // namespace

void TestInput(std::string_view input) {
  static const std::array templates = {
      TemplateFor(ToolFormat::kPlain, ""), TemplateFor(ToolFormat::kHermes, "<tool_call>"),
      TemplateFor(ToolFormat::kLlama3, R"(ipython "parameters": )"),
      TemplateFor(ToolFormat::kMistral, "[TOOL_CALLS]")};
  const Tokenizer& tokenizer = SmallTokenizer();
  static const GrammarCompiler grammars(
      tokenizer, {.vocab_size = tokenizer.size(), .end_tokens = {kEndToken}});
  const ServedModel model{.names = {"m"},
                          .context = 2048,
                          .vocab = tokenizer.size(),
                          .tokenizer = &tokenizer,
                          .chat_template = templates[input.size() % templates.size()].get(),
                          .grammars = &grammars};
  for (const Endpoint endpoint : {Endpoint::kChat, Endpoint::kCompletions, Endpoint::kResponses}) {
    Check(ParseApiRequest(endpoint, input, model).status());
  }
  Check(ParseTokenizeRequest(input, model).status());
  Check(ParseDetokenizeRequest(input, model).status());
}

}  // namespace quarot::fuzz
