#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>

namespace quarot::grammar {

// What is wrong with this member of a schema, if anything. Does not look inside subschemas.
std::optional<std::string> KeywordFault(std::string_view keyword,
                                        const nlohmann::ordered_json& value);

// Whether a known keyword itself limits a value. Annotations do not, nor do those that only bring
// in other schemas.
bool LimitsValue(std::string_view keyword);

// The schema that a `format` stands for, or a null value.
const nlohmann::ordered_json& FormatSchema(std::string_view format);

// The Type bits of one name in `type`, or 0.
uint8_t TypeNamed(const nlohmann::ordered_json& name);

}  // namespace quarot::grammar
