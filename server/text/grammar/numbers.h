#pragma once

#include <string>
#include <vector>

#include "server/text/grammar/char_dfa.h"

namespace quarot::grammar {

struct NumberRange {
  struct Bound {
    std::string decimal;  // as PlainDecimal gives it
    bool lower = false;
    bool exclusive = false;
    auto operator<=>(const Bound&) const = default;
  };

  bool integer = false;
  std::vector<Bound> bounds;
  std::vector<int> divisors;  // only with `integer`
  auto operator<=>(const NumberRange&) const = default;
};

// The shortest spelling without an exponent that reads back as `value`.
std::string PlainDecimal(double value);

// The spellings of the numbers in `range`. Digits are limited, so an answer cannot loop on them,
// and only a number without bounds may have an exponent.
CharDfa CompileNumbers(const NumberRange& range, Budget& budget);

}  // namespace quarot::grammar
