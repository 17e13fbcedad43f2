#pragma once

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"

namespace quarot {

// An InvalidArgument status with a printf-style message.
template <typename... Args>
absl::Status Invalid(const absl::FormatSpec<Args...>& format, const Args&... args) {
  return absl::InvalidArgumentError(absl::StrFormat(format, args...));
}

}  // namespace quarot

#define RETURN_IF_ERROR(expression)                                           \
  do {                                                                        \
    if (absl::Status returned_status = (expression); !returned_status.ok()) { \
      return returned_status;                                                 \
    }                                                                         \
  } while (false)

#define QUAROT_JOIN_INNER(a, b) a##b
#define QUAROT_JOIN(a, b) QUAROT_JOIN_INNER(a, b)
#define QUAROT_ASSIGN_OR_RETURN(result, target, ...) \
  auto result = (__VA_ARGS__);                       \
  if (!result.ok()) return result.status();          \
  target = *std::move(result)

// ASSIGN_OR_RETURN(auto x, MaybeX());
#define ASSIGN_OR_RETURN(target, ...) \
  QUAROT_ASSIGN_OR_RETURN(QUAROT_JOIN(status_or_, __LINE__), target, __VA_ARGS__)
