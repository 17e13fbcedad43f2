#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "server/text/jinja/value.h"

namespace quarot::jinja {

// A node of the syntax tree. Each kind lists its children.
struct Node {
  enum class Kind {
    // Expressions.
    kConstant,     // `value`
    kVariable,     // `name`
    kList,         // item...
    kTuple,        // item...
    kDict,         // (key, value)...
    kAttribute,    // object; the attribute is both `name` and `value`
    kItem,         // object, key
    kSlice,        // object, start, stop, step
    kCall,         // function, argument...
    kFilter,       // subject, argument...; `name`
    kTest,         // subject, argument...; `name`
    kNamed,        // an argument, or a parameter's default; `name`
    kNot,          // operand
    kAnd,          // left, right
    kOr,           // left, right
    kArithmetic,   // left, right; `name` is the operator
    kComparison,   // left, kNamed...: each operator with its right side
    kConditional,  // condition, then, otherwise
    kCapture,      // body: its output as a string
    // Statements.
    kBody,   // statement...
    kPrint,  // expression
    kIf,     // (condition, body)...
    kFor,    // target, sequence, condition, body, else body
    kSet,    // target, expression
    kMacro,  // kNamed..., kCapture; `name`
    kBreak,
    kContinue,
  };

  Kind kind = Kind::kConstant;
  int line = 0;
  int height = 0;  // bounded, and with it every recursion over the tree
  std::string name;
  Value value;
  std::vector<Node> children;
};

// `source` is valid UTF-8. Throws Error, and leaves in `line` where.
Node Parse(std::string_view source, int& line);

}  // namespace quarot::jinja
