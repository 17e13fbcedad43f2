#pragma once

#include <string_view>

#include "server/text/jinja/value.h"

namespace quarot::jinja {

using Filter = Value (*)(const Value& self, const Arguments& arguments);

// A method of Python's str, or null.
Filter FindStringMethod(std::string_view name);

// `text` without the white space, as Python defines it, at one end.
std::string_view TrimLeft(std::string_view text);
std::string_view TrimRight(std::string_view text);

// std::string::find in linear time.
size_t Search(std::string_view text, std::string_view needle, size_t from);

int64_t CountChars(std::string_view text);

// The bytes [begin, end).
Value Substring(const MarkedText& text, size_t begin, size_t end);

// `items` must be strings.
Value Join(const Value& separator, const List& items);

// Jinja's `title` filter, which finds words otherwise than str.title does.
Value TitleFilter(const Value& self, const Arguments& arguments);

}  // namespace quarot::jinja
