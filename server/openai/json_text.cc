#include "server/openai/json_text.h"

#include <array>
#include <charconv>
#include <cstdint>

#include "absl/strings/str_cat.h"
#include "server/text/utf8.h"

namespace quarot {

void AppendEscaped(std::string& out, std::string_view text) {
  std::string repaired;
  if (ValidUtf8Prefix(text) < text.size()) {
    AppendRepairedUtf8(text, /*last=*/true, repaired);
    text = repaired;
  }
  for (size_t at = 0; at < text.size();) {
    const size_t start = at;
    const uint32_t code = NextChar(text, at);
    if (code == '"' || code == '\\') {
      out.append({'\\', text[start]});
    } else if (code == '\n') {
      out += "\\n";
    } else if (code < ' ' || code == 0x85 || code == 0x2028 || code == 0x2029) {
      // Some clients' line readers split a stream at those three too.
      absl::StrAppend(&out, "\\u", absl::Hex(code, absl::kZeroPad4));
    } else {
      out += text.substr(start, at - start);
    }
  }
}

std::string JsonString(std::string_view text) {
  std::string out = "\"";
  AppendEscaped(out, text);
  return out += '"';
}

void AppendFloat(std::string& out, float value) {
  std::array<char, 32> digits;
  out.append(digits.begin(), std::to_chars(digits.begin(), digits.end(), double{value}).ptr);
}

}  // namespace quarot
