#pragma once

#include <string_view>

#include "server/text/jinja/value.h"

namespace quarot::jinja {

// Python's operators. Integers are 64-bit, and overflow is an error.

// `op` is one of + - * / // % ** ~.
Value Arithmetic(std::string_view op, const Value& a, const Value& b);

// `op` is one of == != < <= > >= in, or "not in".
bool Compare(std::string_view op, const Value& a, const Value& b);

// value[key], and value.name. They differ only in whether a dict's item or its method wins.
Value GetItem(const Value& value, const Value& key);
Value GetAttribute(const Value& value, const Value& name);

// value[start:stop:step], with none for a bound left out.
Value Slice(const Value& value, const Value& start, const Value& stop, const Value& step);

// What a loop over `value` visits, as a list or tuple.
Value Iterate(const Value& value);

// A dict's (key, value) tuples.
List Pairs(const Value& dict);

// Sets a key, which keeps its place if it is already there.
void Put(Entries& entries, const Value& key, const Value& value);

int64_t Length(const Value& value);

}  // namespace quarot::jinja
