#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "server/cli/report.h"
#include "server/loadtest/summary.h"

namespace quarot {

// What was asked of one run.
struct RunSettings {
  std::string name;  // shared by the runs of a sweep
  std::string base_url;
  std::string model;
  std::string workload;
  std::optional<double> request_rate;  // absent in a closed loop
  int max_concurrency = 0;
  int64_t seed = 0;
  bool interrupted = false;
};

// Gathers the runs of `quarot loadtest`, new or saved, into a report.
class LoadResults {
 public:
  LoadResults();
  ~LoadResults();

  struct Verdict {
    int64_t completed;
    double good_fraction;
    std::string commonest_error;
  };
  Verdict Add(const RunSettings& settings, const std::vector<loadtest::Record>& records,
              const std::vector<loadtest::Tenant>& tenants, const loadtest::Limits& limits);

  // Adds the runs of a JSON file that ToReport's result wrote.
  absl::Status Load(const Path& file);

  // After a sweep, `best_rate` is the highest one that passed, or 0 if none did.
  Report ToReport(std::optional<double> best_rate) const;

 private:
  std::unique_ptr<nlohmann::ordered_json> runs_;
};

}  // namespace quarot
