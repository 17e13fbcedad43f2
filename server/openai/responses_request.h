#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

#include "engine/base/status.h"

namespace quarot {

// Rewrites the body of a request to /v1/responses as the chat request that means the same. Returns
// the settings that a response repeats, as the members of a JSON object, without its braces.
absl::StatusOr<std::string> RewriteResponsesRequest(nlohmann::ordered_json& body);

}  // namespace quarot
