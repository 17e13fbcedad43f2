#include "server/text/utf8.h"

#include <utf8proc.h>

#include <array>

namespace quarot {
namespace {

struct Sequence {
  size_t wanted;  // what the lead byte announces; 0 if it cannot lead
  size_t found;   // how many bytes fit, at least 1
};

// Follows table 3-7 of the Unicode standard.
Sequence ScanSequence(std::string_view bytes) {
  const auto lead = static_cast<unsigned char>(bytes[0]);
  if (lead < 0x80) return {1, 1};
  if (lead < 0xC2 || lead > 0xF4) return {0, 1};
  Sequence sequence{lead < 0xE0 ? 2U : lead < 0xF0 ? 3U : 4U, 1};
  int low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  int high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  for (; sequence.found < sequence.wanted && sequence.found < bytes.size(); ++sequence.found) {
    const auto byte = static_cast<unsigned char>(bytes[sequence.found]);
    if (byte < low || byte > high) break;
    low = 0x80;
    high = 0xBF;
  }
  return sequence;
}

}  // namespace

size_t ValidUtf8Prefix(std::string_view bytes) {
  size_t at = 0;
  while (at < bytes.size()) {
    const Sequence sequence = ScanSequence(bytes.substr(at));
    if (sequence.found != sequence.wanted) break;
    at += sequence.found;
  }
  return at;
}

size_t AppendRepairedUtf8(std::string_view bytes, bool last, std::string& out) {
  size_t at = 0;
  while (true) {
    const size_t valid = ValidUtf8Prefix(bytes.substr(at));
    out += bytes.substr(at, valid);
    at += valid;
    if (at == bytes.size()) return at;
    const Sequence broken = ScanSequence(bytes.substr(at));
    if (!last && broken.wanted > 0 && at + broken.found == bytes.size()) return at;
    out += "\uFFFD";
    at += broken.found;
  }
}

void AppendUtf8(char32_t code, std::string& out) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  const auto size = utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), bytes.data());
  out.append(reinterpret_cast<const char*>(bytes.data()), size);
}

bool IsWhiteSpace(char32_t code) {
  if ((code >= '\t' && code <= '\r') || code == 0x85) return true;
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  return category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP;
}

}  // namespace quarot
