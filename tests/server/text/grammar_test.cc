#include <gmock/gmock.h>

#include <random>
#include <thread>

#include "engine/base/json.h"
#include "server/text/grammar/compiler.h"
#include "server/text/tool_call_parser.h"
#include "tests/support/scratch_folder.h"

namespace quarot {
namespace {

using ::testing::ElementsAre;

// A byte's id is its value.
constexpr int32_t kEnd = 256, kOtherEnd = 257, kMarker = 258, kVocabSize = 300;

bool Allows(Matcher& matcher, int32_t id) {
  return (matcher.Mask().value()->at(id / 32) >> (id % 32) & 1) != 0;
}

bool Feed(Matcher& matcher, std::string_view text) {
  return std::ranges::all_of(
      text, [&](uint8_t byte) { return Allows(matcher, byte) && matcher.Accept(byte).ok(); });
}

class GrammarTest : public ::testing::Test {
 protected:
  void SetUp() override {
    Json vocabulary;
    for (int byte = 0; byte < 256; ++byte) vocabulary[absl::StrFormat("<0x%02X>", byte)] = byte;
    const std::string json = absl::StrFormat(R"({
      "added_tokens": [{"id": 256, "content": "</s>", "special": true},
                       {"id": 257, "content": "<end>", "special": false},
                       {"id": 258, "content": "[TOOL_CALLS]", "special": true}],
      "decoder": {"type": "Sequence", "decoders": [{"type": "ByteFallback"}, {"type": "Fuse"}]},
      "model": {"byte_fallback": true, "merges": [], "vocab": %s}})",
                                             vocabulary.dump());
    const ScratchFolder folder;
    folder.Write("tokenizer.json", json);
    auto loaded = Tokenizer::Load(folder.path());
    ASSERT_TRUE(loaded.ok()) << loaded.status();
    tokenizer = *std::move(loaded);
  }

  Matcher Compile(const char* schema) {
    return GrammarCompiler(*tokenizer, options).ForSchema(ParseJson(schema).value()).value();
  }

  std::unique_ptr<Tokenizer> tokenizer;
  GrammarCompiler::Options options = {.vocab_size = kVocabSize, .end_tokens = {kEnd, kOtherEnd}};
};

TEST_F(GrammarTest, EndsOnlyWhenCompleteAndNeverAllowsControlTokensOrPadding) {
  Matcher matcher = Compile(R"({"type": "string"})");
  ASSERT_TRUE(Feed(matcher, "\"a"));
  for (int32_t id = kEnd; id < kVocabSize; ++id) {
    EXPECT_FALSE(Allows(matcher, id)) << id;
    EXPECT_FALSE(matcher.Accept(id).ok()) << id;
  }
  EXPECT_FALSE(matcher.Accept(-1).ok());
  Matcher copy = matcher;
  ASSERT_TRUE(Feed(matcher, "\""));
  for (int32_t id = 0; id < kVocabSize; ++id)
    EXPECT_EQ(Allows(matcher, id), id == kEnd || id == kOtherEnd) << id;
  EXPECT_TRUE(Feed(copy, "b\""));
}

TEST_F(GrammarTest, RefusesBrokenUtf8AndEndlessWhitespace) {
  for (const char* text : {"\"\xC0", "\"\xE0\x80", "\"\xED\xA0", "\"\xF4\x90", "\"\x80", "\"\xC3\"",
                           "\"\\ud800\"", "\"\\udc", "\"\n"}) {
    Matcher matcher = Compile("{}");
    EXPECT_FALSE(Feed(matcher, text)) << text;
  }
  Matcher matcher = Compile("{}");
  ASSERT_TRUE(Feed(matcher, "[\n\n" + std::string(32, ' ')));
  for (const char space : {' ', '\t', '\n', '\r'}) EXPECT_FALSE(Allows(matcher, space));
}

TEST_F(GrammarTest, AMarkerTokenIsAllowedOnlyOutsideArguments) {
  const ToolUse use = {.format = ToolFormat::kMistral, .tools = {{"f", "{}"}}};
  Matcher matcher = GrammarCompiler(*tokenizer, options).ForTools(use).value();
  ASSERT_TRUE(Feed(matcher, "Well [TOOL"));
  ASSERT_TRUE(Allows(matcher, kEnd) && Allows(matcher, kMarker) && matcher.Accept(kMarker).ok());
  EXPECT_FALSE(Allows(matcher, kEnd) || Allows(matcher, 'x'));
  ASSERT_TRUE(Feed(matcher, R"([{"name": "f", "arguments": {"a)"));
  EXPECT_FALSE(Allows(matcher, kMarker));
}

TEST_F(GrammarTest, RequestsShareMasksUntilTheirGrammarIsEvicted) {
  options.cached_grammars = 2;
  const GrammarCompiler compiler(*tokenizer, options);
  const auto mask = [&](int constant) {
    return compiler.ForSchema(Json::object({{"const", constant}}))->Mask().value();
  };
  const auto one = mask(1);
  const auto two = mask(2);
  EXPECT_EQ(mask(1), one);
  EXPECT_NE(*mask(3), *one);
  EXPECT_EQ(mask(1), one);
  EXPECT_NE(mask(2), two);
  EXPECT_EQ(*mask(2), *two);
}

TEST_F(GrammarTest, ThreadsGetTheSameMasksWhileTheCacheIsDropped) {
  constexpr char kSchema[] =
      R"({"type": ["array", "string"], "maxLength": 9, "maxItems": 3, "items": {"$ref": "#"}})";
  const std::string text = R"([["é", [], ["abcdefghi"]], [[[["x"]]]], "y"])";
  const auto masks = [&](Matcher matcher) {
    std::vector<TokenMask> all;
    for (const uint8_t byte : text) {
      EXPECT_TRUE(matcher.Accept(byte).ok());
      all.push_back(*matcher.Mask().value());
    }
    return all;
  };
  const std::vector<TokenMask> expected = masks(Compile(kSchema));
  options.bytes_per_grammar = 4000;
  const Matcher start = Compile(kSchema);
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads)
    thread = std::jthread([&] { EXPECT_EQ(masks(start), expected); });
}

TEST_F(GrammarTest, AmbiguityDoesNotMultiplyWithDepth) {
  Matcher matcher = Compile(R"({"anyOf": [{"type": "array", "items": {"$ref": "#"}},
                                          {"type": "array", "items": {"$ref": "#"}, "maxItems": 1}]})");
  EXPECT_TRUE(Feed(matcher, std::string(10'000, '[') + std::string(10'000, ']')));
  EXPECT_TRUE(Allows(matcher, kEnd));
}

// The content, then each call's name and arguments, whichever way the text is cut.
std::vector<std::string> Parse(const ToolUse& use, std::string_view text) {
  std::vector<std::string> whole;
  for (uint32_t seed = 0; seed < 50; ++seed) {
    std::mt19937 random(seed);
    ToolCallParser parser(use, seed);
    std::vector<std::string> parts(1);
    for (size_t at = 0, size = 0; at < text.size(); at += size) {
      size = seed == 0 ? text.size() : random() % (seed + 1);
      const ToolCallParser::Delta delta = parser.Push(text.substr(at, size));
      parts[0] += delta.content;
      for (const ToolCallParser::CallDelta& call : delta.calls) {
        if (!call.id.empty()) parts.push_back(call.name);
        parts.at(call.index + 1) += call.arguments;
      }
    }
    parts[0] += parser.Finish();
    if (seed == 0) whole = parts;
    EXPECT_EQ(parts, whole) << seed;
  }
  return whole;
}

TEST(ToolCallParserTest, SplitsContentFromCalls) {
  ToolUse use = {.format = ToolFormat::kHermes, .tools = {{"f", "{}"}}};
  EXPECT_THAT(
      Parse(
          use,
          R"( a <tool <<tool_call>{"name": "f", "arguments": {"x": "}\"</tool_call>\\"}}</tool_call>
<tool_call> {"name": "g", "arguments":{"y": {}}} </tool_call>)"),
      ElementsAre(" a <tool <", R"(f{"x": "}\"</tool_call>\\"})", R"(g{"y": {}})"));
  EXPECT_THAT(Parse(use, "a</tool_call> b \n<tool_"), ElementsAre("a b \n<tool_"));
  EXPECT_THAT(Parse(use, "a \n<tool_call>{\"na"), ElementsAre("a"));
  use.answer_schema = "{}";
  EXPECT_THAT(Parse(use, R"(["<tool_call>"])"), ElementsAre(R"(["<tool_call>"])"));
}

TEST(ToolCallParserTest, Llama3CallsWithoutAMarkerOnlyAtTheStart) {
  ToolUse use = {.format = ToolFormat::kLlama3, .tools = {{"f", "{}"}}};
  const std::string call = R"({"name": "f", "parameters": {}})";
  EXPECT_THAT(Parse(use, "\n" + call), ElementsAre("", "f{}"));
  EXPECT_THAT(Parse(use, "Like " + call), ElementsAre("Like " + call));
  EXPECT_THAT(Parse(use, "{\"n<|python_tag|>" + call), ElementsAre("{\"n", "f{}"));
  use.answer_schema = "{}";
  EXPECT_THAT(Parse(use, call), ElementsAre("", "f{}"));
  EXPECT_THAT(Parse(use, R"({"name": "f"})"), ElementsAre(R"({"name": "f"})"));
}

}  // namespace
}  // namespace quarot
