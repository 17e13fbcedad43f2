#pragma once

#include <array>
#include <map>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "server/loadtest/driver.h"

namespace quarot::loadtest {

// The most milliseconds that a good request may take, by measure: "ttft", "tpot", "e2el", or "itl"
// for its longest gap.
using Limits = std::map<std::string, double>;

// Adds a limit written like "ttft:500".
absl::Status AddLimit(const std::string& text, Limits& limits);

// The percentiles in each latency's `curve`.
inline constexpr std::array<double, 23> kCurvePercentiles = {
    0, 5, 10, 15, 20, 25, 30, 35, 40, 45, 50, 55, 60, 65, 70, 75, 80, 85, 90, 95, 98, 99, 100};

// A run's measures, as docs/loadtest.md defines them. Those that have no value are null.
nlohmann::ordered_json Summarize(const std::vector<Record>& records,
                                 const std::vector<Tenant>& tenants, const Limits& limits);

}  // namespace quarot::loadtest
