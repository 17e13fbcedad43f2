#pragma once

#include <string_view>

#include "server/text/grammar/char_dfa.h"

namespace quarot::grammar {

// The texts in which an ECMAScript regular expression finds a match. Throws a Refusal for back
// references, word boundaries, Unicode properties, flags, and any look-around other than
// look-aheads that follow a leading ^.
CharDfa CompilePattern(std::string_view pattern, Budget& budget);

}  // namespace quarot::grammar
