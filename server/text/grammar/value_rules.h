#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>

#include "server/text/grammar/rules.h"

namespace quarot::grammar {

// Adds the rules for a JSON Schema document, and returns the one for its values; with
// `only_objects`, for those that are objects. Throws a Refusal that names the place in the
// document. The rule has no dead ends.
int32_t AddSchema(const nlohmann::ordered_json& document, bool only_objects, RuleBuilder& rules,
                  Budget& budget);

}  // namespace quarot::grammar
