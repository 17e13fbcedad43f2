#pragma once

#include <memory>
#include <string_view>

#include "engine/base/files.h"
#include "server/text/tokenizer.h"

namespace quarot::fuzz {

// Each fuzzer defines this. A crash, an exception or a failed Require is a fault.
void TestInput(std::string_view input);

void Require(bool holds, std::string_view claim);

// Whether `status` is OK. The only error allowed is an InvalidArgument.
bool Accepted(const absl::Status& status);

bool IsUtf8(std::string_view text);

struct NamedText {
  const char* name;
  std::string_view text;
};

// This process's scratch folder, holding only `files`.
Path FolderWith(std::initializer_list<NamedText> files);

// A byte's id is its value. kEndToken and a few longer tokens follow.
const Tokenizer& SmallTokenizer();
inline constexpr int32_t kEndToken = 256;

}  // namespace quarot::fuzz
