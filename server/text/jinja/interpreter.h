#pragma once

#include <map>
#include <string_view>

#include "server/text/jinja/syntax.h"

namespace quarot::jinja {

using Variables = std::map<std::string_view, Value>;

// How far a rendering has come, which says where it failed.
struct Position {
  int line = 0;
  // Tags of dicts: the one that the innermost such loop is at, and the one last looked into.
  int loop_tag = Value::kUntagged;
  int read_tag = Value::kUntagged;
};

// Renders a parsed template inside the thread's Sandbox. Throws Error.
MarkedText Interpret(const Node& root, Variables variables, Position& position);

}  // namespace quarot::jinja
