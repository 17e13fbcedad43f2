#pragma once

#include <nlohmann/json_fwd.hpp>

#include "engine/base/status.h"
#include "server/text/jinja/value.h"

namespace quarot {

// A request's JSON as the values that a template sees, with every string marked. Both run inside a
// jinja::Sandbox, and throw jinja::Error at its limits or on invalid UTF-8.

jinja::Value ToTemplateValue(const nlohmann::ordered_json& json);

// Normalized as ChatTemplate::Render describes, and tagged with `index`.
absl::StatusOr<jinja::Value> ToTemplateMessage(const nlohmann::ordered_json& message, int index);

}  // namespace quarot
