#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "server/text/tool_use.h"

namespace quarot {

// How a format spells its calls, for the prompt, the grammar and the parser alike.
struct ToolSyntax {
  std::string_view open;   // its first character occurs nowhere else in it
  std::string_view close;  // after each call, or empty
  std::string_view after_name;
};

constexpr ToolSyntax SyntaxOf(ToolFormat format) {
  if (format == ToolFormat::kLlama3) return {"<|python_tag|>", "", R"(", "parameters":)"};
  if (format == ToolFormat::kMistral) return {"[TOOL_CALLS]", "", R"(", "arguments":)"};
  return {"<tool_call>", "</tool_call>", R"(", "arguments":)"};
}

// A call is one of kCallStarts, AfterCallStart, the arguments and "}". Only Llama 3 has the second
// start, and only its calls may begin an answer without `open`.
inline constexpr std::string_view kCallStarts[] = {R"({"name")", R"({"type": "function", "name")"};

inline std::string AfterCallStart(ToolFormat format, const std::string& name) {
  return ": \"" + name + std::string(SyntaxOf(format).after_name);
}

// What may come before a call without being content.
inline constexpr std::string_view kSpaces = " \t\n\r";

// Mistral's template takes no other length.
inline constexpr size_t kCallIdLength = 9;

// Letters and digits that depend on nothing but the arguments.
std::string MakeCallId(std::string_view text, uint64_t seed);

}  // namespace quarot
