#include "server/text/grammar/numbers.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "absl/strings/str_format.h"
#include "server/text/grammar/pattern.h"

namespace quarot::grammar {
namespace {

// On each side of the point, unless a bound has more.
constexpr size_t kDigits = 19;

// Compares a well-formed number with a bound, digit by digit.
struct Comparison {
  bool negative = false;
  bool nonzero = false;
  bool in_fraction = false;
  size_t digits = 0;  // read on this side of the point, while that matters
  int order = 0;      // of the magnitudes so far
  auto operator<=>(const Comparison&) const = default;
};

CharDfa Within(const NumberRange::Bound& bound, Budget& budget) {
  const bool negative = bound.decimal.starts_with('-');
  const std::string magnitude = bound.decimal.substr(negative ? 1 : 0);
  const std::string whole = magnitude.substr(0, magnitude.find('.'));
  const std::string fraction = magnitude.substr(std::min(magnitude.size(), whole.size() + 1));
  const auto after_point = [&](Comparison c) {
    if (c.in_fraction) return c;
    if (c.digits != whole.size()) c.order = c.digits < whole.size() ? -1 : 1;
    return Comparison{c.negative, c.nonzero, true, 0, c.order};
  };
  return Explore(Comparison{}, budget, [&](const Comparison& now, auto edge) {
    if (now == Comparison{}) edge({'-', '-'}, {.negative = true});
    if (!now.in_fraction) edge({'.', '.'}, after_point(now));
    const std::string& side = now.in_fraction ? fraction : whole;
    const char32_t limit = now.digits < side.size() ? side[now.digits] : '0';
    for (char32_t digit = '0'; digit <= '9'; ++digit) {
      Comparison next = now;
      next.nonzero = now.negative && (now.nonzero || digit != '0');
      if (next.order == 0 && digit != limit) next.order = digit < limit ? -1 : 1;
      next.digits = next.in_fraction && next.order != 0 ? 0 : std::min(now.digits, side.size()) + 1;
      edge({digit, digit}, next);
    }
    const Comparison end = after_point(now);
    int order = end.order == 0 && end.digits < fraction.size() ? -1 : end.order;
    if (end.negative != negative) order = 1;
    if (end.negative) order = -order;
    if (end.negative && !end.nonzero) return false;
    return order == 0 ? !bound.exclusive : (order > 0) == bound.lower;
  });
}

CharDfa Multiples(int divisor, Budget& budget) {
  return Explore(int64_t{0}, budget, [&](int64_t rest, auto edge) {
    edge({'-', '-'}, rest);
    for (char32_t digit = '0'; digit <= '9'; ++digit) {
      edge({digit, digit}, (rest * 10 + (digit - '0')) % divisor);
    }
    return rest == 0;
  });
}

// A decimal just past an exclusive bound can round to it when read, so take the next double.
NumberRange::Bound Inclusive(const NumberRange::Bound& bound) {
  double value = 0;
  std::from_chars(bound.decimal.data(), bound.decimal.data() + bound.decimal.size(), value);
  const double next = std::nextafter(value, bound.lower ? HUGE_VAL : -HUGE_VAL);
  if (value == 0 || std::isinf(next)) return bound;
  return {PlainDecimal(next), bound.lower, false};
}

}  // namespace

std::string PlainDecimal(double value) {
  if (value == 0) return "0";
  std::array<char, 400> text;  // a double has at most 324 decimal places
  return {text.begin(),
          std::to_chars(text.begin(), text.end(), value, std::chars_format::fixed).ptr};
}

CharDfa CompileNumbers(const NumberRange& range, Budget& budget) {
  size_t digits = kDigits;
  for (const auto& bound : range.bounds) digits = std::max(digits, bound.decimal.size());
  std::string syntax = absl::StrFormat(R"(^-?(0|[1-9]\d{0,%d}))", digits - 1);
  if (!range.integer) absl::StrAppendFormat(&syntax, R"((\.\d{1,%d})?)", digits);
  if (!range.integer && range.bounds.empty()) syntax += R"(([eE][-+]?\d\d?)?)";
  CharDfa dfa = CompilePattern(syntax + "$", budget);
  for (const auto& bound : range.bounds) {
    const bool rounds = bound.exclusive && !range.integer;
    dfa = Intersect(dfa, Within(rounds ? Inclusive(bound) : bound, budget), budget);
  }
  for (const int divisor : range.divisors) dfa = Intersect(dfa, Multiples(divisor, budget), budget);
  return dfa;
}

}  // namespace quarot::grammar
