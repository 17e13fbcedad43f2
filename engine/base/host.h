#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "engine/base/status.h"

namespace quarot {

// The physical cores that this process may use, under its affinity mask and cgroup quota.
int UsableCores();

// The bytes of memory that this process may use, under its cgroup limit.
int64_t UsableMemory();

// Lifts the limit on open files as far as the system lets it, for many connections.
void RaiseOpenFileLimit();

// An environment variable's value, or `fallback` if it is unset or empty.
std::string Environment(const char* name, const std::string& fallback = "");

// "1.5GiB", "200 MB", "4096": any letter case.
absl::StatusOr<int64_t> ParseSize(std::string_view text);

// "81.6 MB".
std::string FormatSize(int64_t bytes);

}  // namespace quarot
