#pragma once

#include <string_view>

#include "server/text/jinja/value.h"

namespace quarot::jinja {

// `value | name(arguments)` and `value is name(arguments)`. An unknown name is an Error.
Value ApplyFilter(std::string_view name, const Value& value, const Arguments& arguments);
bool ApplyTest(std::string_view name, const Value& value, const Arguments& arguments);

// A function that every template may call; undefined for other names.
Value FindGlobal(std::string_view name);

// What raise_exception throws: the template's own refusal, as opposed to a fault.
struct Rejection : Error {
  using Error::Error;
};

}  // namespace quarot::jinja
