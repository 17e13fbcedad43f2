#include "server/text/normalizer.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <vector>

#include "server/text/utf8.h"

namespace quarot {
namespace {

absl::StatusOr<MarkedText> Apply(const PrependStep& step, const MarkedText& text) {
  if (text.empty()) return text;
  MarkedText out(step.prefix);
  out.Append(text);
  return out;
}

absl::StatusOr<MarkedText> Apply(const ReplaceStep& step, const MarkedText& text) {
  MarkedText out;
  for (size_t at = 0; at < text.size();) {
    ASSIGN_OR_RETURN(const auto match, step.pattern.Find(text.str(), at));
    out.Append(text, at, match.begin - at);
    if (match.begin < match.end) {
      out.Append(step.content, text.AnyMarked(match.begin, match.end - match.begin));
    }
    at = match.end;
  }
  return out;
}

// utf8proc_map would do, but it orders a run of combining marks in quadratic time.
std::string ToForm(const UnicodeFormStep& step, std::string_view text) {
  const auto options =
      static_cast<utf8proc_option_t>(UTF8PROC_STABLE | (step.compatibility ? UTF8PROC_COMPAT : 0) |
                                     (step.compose ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE));
  std::vector<utf8proc_int32_t> codes;
  for (size_t at = 0; at < text.size();) {
    std::array<utf8proc_int32_t, 18> parts{};  // U+FDFA has the longest decomposition.
    const auto count = utf8proc_decompose_char(static_cast<utf8proc_int32_t>(NextChar(text, at)),
                                               parts.data(), parts.size(), options, nullptr);
    codes.insert(codes.end(), parts.begin(), parts.begin() + count);
  }
  const auto order = [](int code) { return utf8proc_get_property(code)->combining_class; };
  for (auto run = codes.begin(); run != codes.end();) {
    run = std::find_if(run, codes.end(), order);
    const auto end = std::find_if_not(run, codes.end(), order);
    std::stable_sort(run, end, [&](int a, int b) { return order(a) < order(b); });
    run = end;
  }
  codes.resize(utf8proc_normalize_utf32(codes.data(), std::ssize(codes), options));
  std::string out;
  for (const utf8proc_int32_t code : codes) AppendUtf8(code, out);
  return out;
}

// No form changes ASCII or joins it to what comes before, so only the runs between need work.
absl::StatusOr<MarkedText> Apply(const UnicodeFormStep& step, const MarkedText& text) {
  const std::string_view bytes = text.str();
  const auto is_ascii = [&](size_t i) { return (bytes[i] & 0x80) == 0; };
  MarkedText out;
  size_t copied = 0;
  for (size_t at = 0; at < bytes.size(); ++at) {
    if (is_ascii(at)) continue;
    const size_t begin = at == 0 ? 0 : at - 1;
    while (at < bytes.size() && !is_ascii(at)) ++at;
    const std::string_view run = bytes.substr(begin, at - begin);
    const std::string normal = ToForm(step, run);
    if (normal == run) continue;
    out.Append(text, copied, begin - copied);
    out.Append(normal, text.AnyMarked(begin, run.size()));
    copied = at;
  }
  out.Append(text, copied);
  return out;
}

}  // namespace

absl::StatusOr<MarkedText> Normalize(std::span<const NormalizerStep> steps, MarkedText text) {
  for (const NormalizerStep& step : steps) {
    ASSIGN_OR_RETURN(text, std::visit([&](const auto& kind) { return Apply(kind, text); }, step));
  }
  return text;
}

}  // namespace quarot
