#pragma once

#include "server/text/jinja/value.h"

namespace quarot::jinja {

// Python's str().
Value ToString(const Value& value);

// json.dumps(value, ensure_ascii=False, indent=None, separators=None, sort_keys=False).
Value ToJson(const Value& value, const Arguments& arguments);

// pattern % values, with %s, %d, %r and %%.
Value PercentFormat(const Value& pattern, const List& values);

// pattern.format(...), with {}, {0} and {name}.
Value BraceFormat(const Value& pattern, const Arguments& arguments);

}  // namespace quarot::jinja
