#include "engine/base/json.h"

#include <gmock/gmock.h>

#include <random>

namespace quarot {
namespace {

using testing::HasSubstr;

std::string Error(std::string_view text) { return ParseJson(text).status().ToString(); }

// Keys repeat now and then.
std::string RandomJson(std::mt19937& random, int depth) {
  const char* const scalars[] = {"null", "true", "-7",       "18446744073709551615",
                                 "1e-3", "\"\"", "\"é\\n\"", "\"\\ud83d\\ude00\""};
  if (depth == 0 || random() % 4 == 0) return scalars[random() % std::size(scalars)];
  const bool object = random() % 2 == 0;
  std::string text = object ? "{" : "[";
  for (size_t left = random() % 5; left > 0; --left) {
    if (object) text += absl::StrFormat("\"k%d\": ", random() % 6);
    text += RandomJson(random, depth - 1) + (left > 1 ? "," : "");
  }
  return text + (object ? "}" : "]");
}

TEST(ParseJson, AgreesWithTheLibraryOnValidAndDamagedText) {
  std::mt19937 random(1);
  for (int i = 0; i < 2000; ++i) {
    std::string text = RandomJson(random, 4);
    if (i % 2 == 1) text[random() % text.size()] = static_cast<char>(1 + random() % 255);
    const Json expected = Json::parse(text, nullptr, false);
    const absl::StatusOr<Json> parsed = ParseJson(text);
    ASSERT_EQ(parsed.ok(), !expected.is_discarded()) << text;
    if (parsed.ok()) {
      ASSERT_EQ(parsed->dump(), expected.dump()) << text;
    }
  }
}

TEST(ParseJson, KeepsTheOrderOfVeryManyKeys) {
  constexpr int kKeys = 500'000;
  std::string text = "{";
  for (int i = kKeys; i > 0; --i) absl::StrAppendFormat(&text, "\"%d\":%d,", i, i);
  text.back() = '}';
  const Json parsed = ParseJson(text).value();
  int expected = kKeys;
  for (const Json& value : parsed) ASSERT_EQ(value.get<int>(), expected--);
  EXPECT_EQ(expected, 0);
}

TEST(ParseJson, RefusesDepthPastTheLimit) {
  const auto nested = [](int depth) { return std::string(depth, '[') + std::string(depth, ']'); };
  EXPECT_TRUE(ParseJson(nested(kMaxJsonDepth)).ok());
  EXPECT_THAT(Error(nested(kMaxJsonDepth + 1)), HasSubstr("limit of 64"));
  EXPECT_THAT(Error(nested(4'000'000)), HasSubstr("limit of 64"));
}

TEST(ParseJson, RefusesInvalidUnicodeWithoutRepeatingIt) {
  for (const char* text : {"\"\xff\"", "\"\xc0\x80\"", "\"\xed\xa0\x80\"", R"("\ud800")",
                           R"("\udc00x")", "{\"\xe2\x82\": 1}"}) {
    const std::string error = Error(text);
    EXPECT_THAT(error, HasSubstr("invalid JSON"));
    EXPECT_TRUE(std::ranges::all_of(error, [](char c) { return c >= ' ' && c <= '~'; })) << error;
  }
}

TEST(ParseJson, ErrorsGiveThePlace) {
  EXPECT_THAT(Error("{\n  \"a\": 1,\n  }"), HasSubstr("line 3, column 3"));
  EXPECT_THAT(Error(""), HasSubstr("line 1, column 1"));
  EXPECT_THAT(Error(std::string_view("{}\0x", 4)), HasSubstr("column 3: a NUL"));
  EXPECT_THAT(Error("[1e999]"), HasSubstr("too large"));
}

}  // namespace
}  // namespace quarot
