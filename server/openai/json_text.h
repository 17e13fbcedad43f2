#pragma once

// JSON values written straight into a string, for the per-token path, which builds no tree.

#include <string>
#include <string_view>

namespace quarot {

// The inside of a JSON string. A byte that is not part of valid UTF-8 becomes U+FFFD.
void AppendEscaped(std::string& out, std::string_view text);

// With its quotes.
std::string JsonString(std::string_view text);

// Digits that read back as exactly `value` in a double, so equal floats stay equal for a client.
// `value` must be finite.
void AppendFloat(std::string& out, float value);

// Starts the next element of the comma-separated `list`, and returns it.
inline std::string& NextElement(std::string& list) { return list.empty() ? list : list += ','; }

}  // namespace quarot
