#include "server/text/pre_tokenizer.h"

#include <array>
#include <cstdint>

#include "server/text/utf8.h"

namespace quarot {
namespace {

using Steps = std::span<const PreTokenizerStep>;
using Sink = absl::FunctionRef<void(std::string_view)>;

// GPT-2's alphabet: a printable Latin-1 byte stands for itself, the other 68 for U+0100 onwards.
struct ByteAlphabet {
  constexpr ByteAlphabet() {
    bytes.fill(-1);
    char32_t spare = 0x100;
    for (int16_t byte = 0; byte < 256; ++byte) {
      const bool printable = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      codes[byte] = printable ? byte : spare++;
      bytes[codes[byte]] = byte;
    }
  }
  std::array<char32_t, 256> codes{};
  std::array<int16_t, 256 + 68> bytes{};
};
constexpr ByteAlphabet kAlphabet;

bool Joins(SplitStep::Behavior behavior, bool left_matched, bool right_matched) {
  using enum SplitStep::Behavior;
  return (behavior == kMergedWithPrevious && !left_matched && right_matched) ||
         (behavior == kMergedWithNext && left_matched && !right_matched) ||
         (behavior == kContiguous && left_matched == right_matched);
}

absl::Status Run(const SplitStep& step, Steps rest, std::string_view text, bool first, Sink word) {
  // The open piece starts at `begin`; its latest span is a match if `matched`.
  size_t begin = 0;
  bool matched = false;
  const auto close = [&](size_t end) {
    const size_t start = std::exchange(begin, end);
    if (matched && step.behavior == SplitStep::Behavior::kRemoved) return absl::OkStatus();
    return PreTokenize(rest, text.substr(start, end - start), first && start == 0, word);
  };
  const auto add_span = [&](size_t start, bool is_match) {
    absl::Status status;
    if (start > 0 && !Joins(step.behavior, matched, is_match)) status = close(start);
    matched = is_match;
    return status;
  };
  for (size_t at = 0; at < text.size();) {
    ASSIGN_OR_RETURN(const auto match, step.pattern.Find(text, at));
    if (at < match.begin) RETURN_IF_ERROR(add_span(at, step.invert));
    if (match.begin < match.end) RETURN_IF_ERROR(add_span(match.begin, !step.invert));
    at = match.end;
  }
  return close(text.size());
}

absl::Status Run(const SpaceStep& step, Steps rest, std::string_view text, bool first, Sink word) {
  using enum SpaceStep::Prepend;
  const bool prepend = step.prepend == kAlways || (step.prepend == kFirst && first);
  std::string out = prepend && text[0] != ' ' && !text.starts_with(step.space) ? step.space : "";
  for (const char byte : text) {
    if (byte == ' ') {
      out += step.space;
    } else {
      out += byte;
    }
  }
  return PreTokenize(rest, out, first, word);
}

absl::Status Run(ByteAlphabetStep /*step*/, Steps rest, std::string_view text, bool first,
                 Sink word) {
  std::string out;
  for (const char byte : text) {
    const char32_t code = kAlphabet.codes[static_cast<unsigned char>(byte)];
    if (code < 0x80) {
      out += byte;
    } else {
      AppendUtf8(code, out);
    }
  }
  return PreTokenize(rest, out, first, word);
}

}  // namespace

absl::Status PreTokenize(Steps steps, std::string_view text, bool first, Sink word) {
  if (text.empty()) return absl::OkStatus();
  if (steps.empty()) {
    word(text);
    return absl::OkStatus();
  }
  return std::visit(
      [&](const auto& step) { return Run(step, steps.subspan(1), text, first, word); }, steps[0]);
}

std::optional<std::string> FromByteAlphabet(std::string_view token) {
  std::string bytes;
  for (size_t at = 0; at < token.size();) {
    const char32_t code = NextChar(token, at);
    if (code >= kAlphabet.bytes.size() || kAlphabet.bytes[code] < 0) return std::nullopt;
    bytes += static_cast<char>(kAlphabet.bytes[code]);
  }
  return bytes;
}

}  // namespace quarot
