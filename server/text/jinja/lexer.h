#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace quarot::jinja {

struct Token {
  enum class Kind {
    kText,    // between tags, already trimmed
    kSymbol,  // an operator, a bracket, or one of {{ }} {% %}
    kName,
    kString,  // with its escapes resolved
    kInteger,
    kFloat,
    kEnd,
  };
  Kind kind;
  std::string text;
  int line;
};

// Splits valid UTF-8 as Jinja does with trim_blocks and lstrip_blocks. The last token is kEnd.
// Throws Error, and leaves in `line` where.
std::vector<Token> Lex(std::string_view source, int& line);

}  // namespace quarot::jinja
