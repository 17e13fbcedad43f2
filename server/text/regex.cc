#include "server/text/regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <string>

namespace quarot {
namespace {

std::string ErrorText(int code) {
  std::array<PCRE2_UCHAR, 256> text{};
  pcre2_get_error_message(code, text.data(), text.size());
  return reinterpret_cast<const char*>(text.data());
}

// The patterns are written for Oniguruma, whose \s is White_Space. PCRE2's also takes U+180E.
std::string WithExactSpaces(std::string_view pattern) {
  std::string exact;
  for (size_t i = 0; i < pattern.size(); ++i) {
    exact += pattern[i];
    if (pattern[i] != '\\' || ++i == pattern.size()) continue;
    exact += pattern[i] == 's'   ? "p{White_Space}"
             : pattern[i] == 'S' ? "P{White_Space}"
                                 : pattern.substr(i, 1);
  }
  return exact;
}

}  // namespace

absl::StatusOr<Regex> Regex::Compile(std::string_view pattern) {
  return Build(WithExactSpaces(pattern), PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C);
}

absl::StatusOr<Regex> Regex::Literal(std::string_view text) { return Build(text, PCRE2_LITERAL); }

absl::StatusOr<Regex> Regex::Build(std::string_view pattern, unsigned options) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code = pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(),
                                   options | PCRE2_UTF, &error, &offset, nullptr);
  if (code == nullptr) return Invalid("the pattern \"%s\" is bad: %s", pattern, ErrorText(error));
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);  // On failure pcre2_match interprets the pattern.
  Regex regex;
  regex.code_.reset(code, pcre2_code_free);
  return regex;
}

absl::StatusOr<Regex::Match> Regex::Find(std::string_view text, size_t from) const {
  thread_local const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> data(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const int result =
      pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from,
                  PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, data.get(), nullptr);
  if (result == PCRE2_ERROR_NOMATCH) return Match{text.size(), text.size()};
  if (result < 0) return Invalid("the tokenizer cannot split this text: %s", ErrorText(result));
  const PCRE2_SIZE* range = pcre2_get_ovector_pointer(data.get());
  return Match{range[0], range[1]};
}

}  // namespace quarot
