#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace quarot {

// The length of the longest prefix of `bytes` that is valid UTF-8.
size_t ValidUtf8Prefix(std::string_view bytes);

// Appends `bytes` with each broken sequence replaced by U+FFFD. Unless `last`, it stops before an
// unfinished character at the end. Returns the number of bytes used.
size_t AppendRepairedUtf8(std::string_view bytes, bool last, std::string& out);

void AppendUtf8(char32_t code, std::string& out);

// Unicode's White_Space property.
bool IsWhiteSpace(char32_t code);

inline bool IsContinuationByte(char byte) { return (byte & 0xC0) == 0x80; }

// The character that starts at `at` in valid UTF-8. Moves `at` past it.
inline char32_t NextChar(std::string_view text, size_t& at) {
  const auto lead = static_cast<unsigned char>(text[at++]);
  if (lead < 0x80) return lead;
  char32_t code = lead & (lead < 0xE0 ? 0x1F : lead < 0xF0 ? 0x0F : 0x07);
  while (at < text.size() && IsContinuationByte(text[at])) code = code << 6 | (text[at++] & 0x3F);
  return code;
}

// The character that ends at `at` in valid UTF-8. Moves `at` to its start.
inline char32_t PreviousChar(std::string_view text, size_t& at) {
  do {
    --at;
  } while (at > 0 && IsContinuationByte(text[at]));
  size_t start = at;
  return NextChar(text, start);
}

}  // namespace quarot
