#include "server/text/text_stream.h"

#include <gmock/gmock.h>
#include <unistd.h>

#include <random>

#include "server/text/utf8.h"

namespace quarot {
namespace {

using ::testing::HasSubstr;

// Llama 2's pipeline. A byte's id is its value.
constexpr int32_t kSpaceA = 256, kAb = 257, kEos = 258;

class TextTest : public ::testing::Test {
 protected:
  void SetUp() override {
    std::string vocabulary;
    for (int byte = 0; byte < 256; ++byte) {
      absl::StrAppendFormat(&vocabulary, R"("<0x%02X>": %d, )", byte, byte);
    }
    const std::string json = absl::StrFormat(R"({
      "added_tokens": [{"id": 258, "content": "</s>", "special": true}],
      "pre_tokenizer": {"type": "Metaspace", "replacement": "_", "split": false},
      "decoder": {"type": "Sequence", "decoders": [
        {"type": "Replace", "pattern": {"String": "_"}, "content": " "}, {"type": "ByteFallback"},
        {"type": "Fuse"}, {"type": "Strip", "content": " ", "start": 1, "stop": 0}]},
      "model": {"byte_fallback": true, "merges": ["a b", "_ a"],
                "vocab": {%s "_a": 256, "ab": 257, "_": 259, "a": 260, "b": 261}}})",
                                             vocabulary);
    const Path folder = Path(::testing::TempDir()) / absl::StrFormat("text_test_%d", getpid());
    std::filesystem::create_directories(folder);
    ASSERT_TRUE(WriteFileAtomically(folder / "tokenizer.json", json).ok());
    auto loaded = Tokenizer::Load(folder);
    std::filesystem::remove_all(folder);
    ASSERT_TRUE(loaded.ok()) << loaded.status();
    tokenizer = *std::move(loaded);
  }

  std::unique_ptr<Tokenizer> tokenizer;
};

TEST_F(TextTest, OnlyACompletionKeepsItsFirstSpace) {
  TextStream message(*tokenizer, {});
  EXPECT_EQ(message.Push(kSpaceA), "a");
  EXPECT_EQ(message.Push(kSpaceA), " a");
  EXPECT_EQ(TextStream(*tokenizer, {.continues_text = true}).Push(kSpaceA), " a");
}

TEST_F(TextTest, ACharacterWaitsForItsLastByte) {
  TextStream stream(*tokenizer, {});
  EXPECT_EQ(stream.Push(0xE2), "");
  EXPECT_EQ(stream.Push(0x82), "");
  EXPECT_EQ(stream.Push(0xAC), "€");
  EXPECT_EQ(stream.Push(0xE2), "");
  EXPECT_EQ(stream.Finish(), "\uFFFD");
}

TEST_F(TextTest, TextIsHeldOnlyWhileItCouldBeginAStop) {
  TextStream stream(*tokenizer, {.stop = {"abc", ""}});
  EXPECT_EQ(stream.Push(kAb), "");
  EXPECT_EQ(stream.Push(kAb), "ab");
  EXPECT_EQ(stream.Push('c'), "");
  EXPECT_TRUE(stream.stopped());
  EXPECT_EQ(stream.Push('x') + stream.Finish(), "");
}

TEST_F(TextTest, IdsWithoutATokenGiveNothing) {
  const std::vector<int32_t> ids = {-1, kAb, 9999, kEos};
  EXPECT_EQ(tokenizer->Decode(ids, /*keep_special_tokens=*/false), "ab");
  EXPECT_EQ(tokenizer->Decode(ids, /*keep_special_tokens=*/true), "ab</s>");
}

TEST_F(TextTest, PiecesJoinToTheDecodedTextCutAtTheFirstStop) {
  const std::vector<int32_t> tokens = {kSpaceA, kAb, kEos, 'a', 'b', ' ', 0xC3, 0xA9, 0xF0, 9999};
  const std::vector<std::string> letters = {"a", "a", "b", " ", "é", "\uFFFD", "<"};
  std::mt19937 random(1);
  int stopped = 0;
  for (int round = 0; round < 20000; ++round) {
    std::vector<int32_t> ids(random() % 24);
    for (int32_t& id : ids) id = tokens[random() % tokens.size()];
    TextStream::Options options{.keep_special_tokens = round % 2 == 0};
    options.stop.resize(random() % 4);
    for (std::string& stop : options.stop) {
      for (size_t n = 1 + random() % 4; n > 0; --n) stop += letters[random() % letters.size()];
    }
    const std::string whole = tokenizer->Decode(ids, options.keep_special_tokens);
    std::pair<size_t, size_t> first = {std::string::npos, whole.size()};  // end, begin
    for (const std::string& stop : options.stop) {
      const size_t at = whole.find(stop);
      if (at != std::string::npos) first = std::min(first, {at + stop.size(), at});
    }

    TextStream stream(*tokenizer, options);
    std::string joined;
    for (size_t i = 0; i <= ids.size(); ++i) {
      const std::string piece = i < ids.size() ? stream.Push(ids[i]) : stream.Finish();
      ASSERT_EQ(ValidUtf8Prefix(piece), piece.size());
      joined += piece;
    }
    ASSERT_EQ(joined, whole.substr(0, first.second));
    ASSERT_EQ(stream.stopped(), first.first != std::string::npos);
    stopped += stream.stopped() ? 1 : 0;
  }
  EXPECT_GT(stopped, 2000);
}

TEST_F(TextTest, InvalidUtf8IsRefusedWithItsOffset) {
  for (const char* bad : {"\x80", "\xC0\xAF", "\xE2\x82", "\xED\xA0\x80", "\xF4\x90\x80\x80"}) {
    const auto ids = tokenizer->Encode(std::string("ab") + bad, /*add_special_tokens=*/false);
    EXPECT_TRUE(absl::IsInvalidArgument(ids.status()));
    EXPECT_THAT(ids.status().ToString(), HasSubstr("byte 2"));
  }
}

TEST(Utf8Test, EachMaximalBrokenSequenceBecomesOneReplacement) {
  std::string text;
  AppendRepairedUtf8("\x61\xF1\x80\x80\xE1\x80\xC2\x62\x80\x63\x80\xBF\x64", true, text);
  EXPECT_EQ(text, "a\uFFFD\uFFFD\uFFFDb\uFFFDc\uFFFD\uFFFDd");
}

}  // namespace
}  // namespace quarot
