#include "tests/fuzz/support.h"

#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <iostream>

#include "server/text/utf8.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  quarot::fuzz::TestInput({data, size});
  return 0;
}

namespace quarot::fuzz {

void Require(bool holds, std::string_view claim) {
  if (holds) return;
  std::cerr << "FAULT: " << claim << '\n';
  std::abort();
}

bool Accepted(const absl::Status& status) {
  Require(status.ok() || absl::IsInvalidArgument(status), status.ToString());
  return status.ok();
}

bool IsUtf8(std::string_view text) { return ValidUtf8Prefix(text) == text.size(); }

Path FolderWith(std::initializer_list<NamedText> files) {
  Path folder = std::filesystem::temp_directory_path() / ("quarot-" + std::to_string(getpid()));
  std::filesystem::remove_all(folder);
  std::filesystem::create_directory(folder);
  for (const auto& [name, text] : files) {
    std::ofstream file(folder / name);
    Require((file << text << std::flush).good(), "the scratch folder can be written");
  }
  return folder;
}

const Tokenizer& SmallTokenizer() {
  static const std::unique_ptr<Tokenizer> tokenizer = [] {
    std::string json = R"({
      "added_tokens": [{"id": 256, "content": "</s>", "special": true},
                       {"id": 257, "content": "[TOOL_CALLS]", "special": true},
                       {"id": 258, "content": "<tool_call>"}],
      "decoder": {"type": "ByteFallback"},
      "model": {"byte_fallback": true, "merges": [], "vocab": {
        "{\"": 259, "\":": 260, "\",\"": 261, "\"}": 262, "}]": 263, "true": 264, "null": 265,
        "10": 266, ".5": 267, "\\u00": 268, "\\n": 269, "é": 270, "ab c": 271, "  ": 272)";
    for (int byte = 0; byte < 256; ++byte) json += absl::StrFormat(R"(,"<0x%02X>":%d)", byte, byte);
    return Tokenizer::Load(FolderWith({{"tokenizer.json", json + "}}}"}})).value();
  }();
  return *tokenizer;
}

}  // namespace quarot::fuzz
