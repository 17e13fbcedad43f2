// The input is a JSON schema. Its length decides whether it is an answer's or a tool's.

#include <random>

#include "engine/base/json.h"
#include "server/text/grammar/compiler.h"
#include "tests/fuzz/support.h"

namespace quarot::fuzz {
namespace {

constexpr int kMaxTokens = 64;

// The text of a random answer, if it ends in time.
std::optional<std::string> Walk(Matcher matcher, std::minstd_rand random) {
  const Tokenizer& tokenizer = SmallTokenizer();
  std::string text;
  for (int step = 0; step < kMaxTokens; ++step) {
    const auto mask = matcher.Mask();
    if (!Accepted(mask.status())) break;
    const auto allows = [&](int32_t id) { return ((**mask)[id / 32] >> (id % 32) & 1) != 0; };
    std::vector<int32_t> allowed;
    for (int32_t id = 0; id < tokenizer.size(); ++id) {
      if (allows(id)) allowed.push_back(id);
    }
    Require(!allowed.empty(), "a mask allows a token");
    const auto other = static_cast<int32_t>(random() % tokenizer.size());
    Require(allows(other) || !Matcher(matcher).Accept(other).ok(), "a masked token is refused");

    const int32_t closer = "\"]},"[random() % 4];
    const int32_t id = allows(closer) ? closer : allowed[random() % allowed.size()];
    if (id == kEndToken) return text;
    if (const absl::Status status = matcher.Accept(id); !status.ok()) {
      Require(status.message().find("ambiguous") != std::string::npos, status.ToString());
      break;
    }
    text += tokenizer.TokenBytes(id);
  }
  return std::nullopt;
}

}  // namespace

void TestInput(std::string_view input) {
  static const GrammarCompiler compiler(SmallTokenizer(), {.vocab_size = SmallTokenizer().size(),
                                                           .end_tokens = {kEndToken},
                                                           .cached_grammars = 0,
                                                           .bytes_per_grammar = 16 << 10});
  const absl::StatusOr<Json> schema = ParseJson(input);
  if (!Accepted(schema.status())) return;
  const size_t size = input.size();
  const bool as_tool = size % 4 == 0;
  const ToolUse tool_use = {.format = static_cast<ToolFormat>(size / 4 % 4),
                            .tools = {{"f", schema->dump()}},
                            .required = true,
                            .parallel = size / 16 % 2 == 0};
  const auto matcher = as_tool ? compiler.ForTools(tool_use) : compiler.ForSchema(*schema);
  if (!Accepted(matcher.status())) return;
  const std::optional<std::string> answer = Walk(*matcher, std::minstd_rand(size));
  if (answer) Require(as_tool ? IsUtf8(*answer) : Json::accept(*answer), "not JSON: " + *answer);
}

}  // namespace quarot::fuzz
