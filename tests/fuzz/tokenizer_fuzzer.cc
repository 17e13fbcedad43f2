// The input is a tokenizer.json if it starts with '{', and else a tokenizer.model. It is also the
// text to encode, since it spells its own tokens.

#include <algorithm>
#include <numeric>

#include "server/text/marked_text.h"
#include "server/text/text_stream.h"
#include "server/text/utf8.h"
#include "tests/fuzz/support.h"

namespace quarot::fuzz {
namespace {

constexpr std::string_view kSample = " ab  c<s> 12\u00e9e\u0301\u0323\ufdfa\U0001F600\u2581\r\n ";

Path WriteFiles(std::string_view input) {
  // The two JSON files have no key in common, so one document can be both.
  std::string_view config = input.starts_with(R"({"eos_token")") ? input : "{}";
  if (input.size() % 2 == 1 && !input.starts_with('{')) {
    config = R"({"legacy": false, "add_eos_token": true, "eos_token": "</s>",
                 "added_tokens_decoder": {"20": {"content": "<x>"}}})";
  }
  return FolderWith({{input.starts_with('{') ? "tokenizer.json" : "tokenizer.model", input},
                     {"tokenizer_config.json", config}});
}

void CheckDecoding(const Tokenizer& tokenizer, const std::vector<int32_t>& ids) {
  const std::string text = tokenizer.Decode(ids, /*keep_special_tokens=*/false);
  Require(IsUtf8(text), "decoded text is UTF-8");
  TextStream stream(tokenizer, {});
  std::string streamed;
  for (const int32_t id : ids) streamed += stream.Push(id);
  Require(streamed + stream.Finish() == text, "streaming gives the decoded text");
}

}  // namespace

void TestInput(std::string_view input) {
  const auto loaded = Tokenizer::Load(WriteFiles(input));
  if (!Accepted(loaded.status())) return;
  const Tokenizer& tokenizer = **loaded;

  std::vector<int32_t> first_ids(32);
  std::iota(first_ids.begin(), first_ids.end(), -1);
  CheckDecoding(tokenizer, first_ids);

  std::string text(kSample);
  AppendRepairedUtf8(input.substr(0, 400), /*last=*/true, text);
  const auto known = [&](int32_t id) { return id >= 0 && id < tokenizer.size(); };
  for (const auto& ids : {tokenizer.Encode(text, /*add_special_tokens=*/true),
                          tokenizer.EncodeMarked(MarkedText(std::string(kSample), true))}) {
    if (!Accepted(ids.status())) continue;
    Require(std::ranges::all_of(*ids, known), "ids are in the vocabulary");
    CheckDecoding(tokenizer, *ids);
  }
}

}  // namespace quarot::fuzz
