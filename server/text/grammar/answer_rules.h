#pragma once

#include <cstdint>
#include <span>

#include "server/text/grammar/rules.h"
#include "server/text/tool_use.h"

namespace quarot::grammar {

// These fill in the root rule. Each call adds one more form that an answer may take.

void AllowValue(int32_t rule, RuleBuilder& rules);

// `arguments` has a rule for each of `use.tools`.
void AllowCalls(const ToolUse& use, std::span<const int32_t> arguments, RuleBuilder& rules);

}  // namespace quarot::grammar
