// The input is a chat template.

#include "engine/base/json.h"
#include "server/text/chat_template.h"
#include "tests/fuzz/support.h"

namespace quarot::fuzz {

void TestInput(std::string_view input) {
  static const Json messages = *ParseJson(R"([
      {"role": "system", "content": " Be brief.\n"},
      {"role": "user", "content": "\u00e9 %s {} </s>"},
      {"role": "assistant", "tool_calls": [
        {"id": "a", "function": {"name": "f", "arguments": "{\"x\": [1, 2.5, null]}"}}]},
      {"role": "tool", "tool_call_id": "a", "content": "3"}])");
  static const Json tools =
      *ParseJson(R"([{"type": "function", "function": {"name": "f", "parameters": {}}}])");

  const auto loaded = ChatTemplate::Load(FolderWith({{"chat_template.jinja", input}}));
  if (!Accepted(loaded.status())) return;
  const auto prompt = (*loaded)->Render(messages, tools, /*add_generation_prompt=*/true);
  if (Accepted(prompt.status())) Require(IsUtf8(prompt->str()), "a prompt is UTF-8");
}

}  // namespace quarot::fuzz
