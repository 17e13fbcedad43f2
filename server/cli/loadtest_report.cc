#include "server/cli/loadtest_report.h"

#include <cmath>
#include <set>

#include "absl/strings/str_cat.h"
#include "engine/base/json.h"

namespace quarot {
namespace {

using enum Report::Style;

struct Latency {
  const char* name;
  const char* title;
  std::string key() const { return absl::StrCat(name, "_ms"); }
};
constexpr Latency kLatencies[] = {{"ttft", "Time to first token"},
                                  {"itl", "Gap between chunks"},
                                  {"tpot", "Time per output token"},
                                  {"e2el", "End to end"}};

// A saved run may have been edited, so a member that is missing or of another type is blank.
double Number(const Json& value) { return value.is_number() ? value.get<double>() : NAN; }
double Number(const Json& run, std::string_view key) { return Number(JsonMember(run, key)); }

std::string Text(const Json& run, const char* key) {
  const Json& value = JsonMember(run, key);
  return value.is_string() ? loadtest::Printable(value.get<std::string>()) : "";
}

Report::Field Cell(const Json& run, const char* key, Report::Style style = kTenths) {
  const Json& value = JsonMember(run, key);
  if (value.is_number_integer()) return {key, value.get<int64_t>()};
  return {key, value.is_number() ? Report::Value(value.get<double>()) : Report::Value(), style};
}

Report::Field Percentile(const Json& run, const std::string& measure, const char* percentile) {
  return {absl::StrCat(measure, "_", percentile, "_ms"),
          Cell(JsonMember(run, measure + "_ms"), percentile).value, kTenths};
}

std::string Pace(const Json& run) {
  const double rate = Number(run, "request_rate"), most = Number(run, "max_concurrency");
  if (std::isnan(rate)) return absl::StrFormat("closed loop, %g at once", most);
  return absl::StrFormat("open loop, %.4g/s%s", rate,
                         most > 0 ? absl::StrCat(", at most ", most) : "");
}

std::string Label(const Json& run) {
  return Text(run, "name").empty() ? Pace(run) : Text(run, "name") + ": " + Pace(run);
}

// A fact if all runs agree on it, and otherwise one for each name.
void AddFacts(const Json& runs, Report& report) {
  for (const char* key : {"base_url", "model", "workload", "goodput_limits"}) {
    const bool agreed =
        std::ranges::all_of(runs, [&](auto& run) { return Text(run, key) == Text(runs[0], key); });
    std::set<std::pair<std::string, std::string>> values;
    for (const Json& run : runs)
      values.emplace(agreed ? "" : Text(run, "name") + ": ", Text(run, key));
    for (const auto& [name, value] : values) {
      if (!value.empty()) report.facts.push_back({key, name + value});
    }
  }
  if (runs.size() == 1) report.facts.push_back({"load", Label(runs[0])});
  for (const Json& run : runs) {
    if (run.contains("max_request_rate"))
      report.facts.push_back({"highest_within_limits", Label(run)});
  }
}

void AddTables(const Json& runs, Report& report) {
  const bool limits =
      std::ranges::any_of(runs, [](auto& run) { return !Text(run, "goodput_limits").empty(); });
  Report::Table throughput{"throughput"}, latency{"latency"}, tenants{"tenants"}, errors{"errors"};
  for (const Json& run : runs) {
    const auto add = [&](Report::Table& table, Report::Row row, bool with_goodput = false,
                         const Json& measures = Json()) {
      if (runs.size() > 1) row.insert(row.begin(), {"run", Label(run)});
      if (with_goodput) {
        row.push_back(Cell(measures, "goodput_per_s", kPlain));
        row.push_back(Cell(measures, "good_fraction", kPercent));
      }
      table.rows.push_back(std::move(row));
    };
    add(throughput,
        {Cell(run, "completed"), Cell(run, "failed"), Cell(run, "duration_s"),
         Cell(run, "prompt_tokens"), Cell(run, "cached_tokens"), Cell(run, "output_tokens"),
         Cell(run, "requests_per_s", kPlain), Cell(run, "output_tokens_per_s")},
        limits, run);
    Report::Row side_by_side;
    for (const Latency& measure : kLatencies) {
      const Json& ms = JsonMember(run, measure.key());
      if (runs.size() == 1) {
        add(latency, {{"ms", measure.name},
                      Cell(ms, "mean"),
                      Cell(ms, "p50"),
                      Cell(ms, "p90"),
                      Cell(ms, "p99"),
                      Cell(ms, "max")});
      }
      for (const char* p : {"p50", "p99"}) side_by_side.push_back(Percentile(run, measure.name, p));
    }
    if (runs.size() > 1) add(latency, side_by_side);
    for (const Json& tenant : JsonMember(run, "tenants")) {
      add(tenants,
          {{"tenant", Text(tenant, "name")},
           Cell(tenant, "completed"),
           Cell(tenant, "failed"),
           Cell(tenant, "output_tokens_per_s"),
           Percentile(tenant, "ttft", "p50"),
           Percentile(tenant, "ttft", "p99"),
           Percentile(tenant, "itl", "p99")},
          limits, tenant);
    }
    for (const Json& error : JsonMember(run, "errors")) {
      add(errors, {Cell(error, "count"), {"error", Text(error, "error")}});
    }
  }
  for (Report::Table* table : {&throughput, &latency, &tenants, &errors}) {
    if (!table->rows.empty()) report.tables.push_back(std::move(*table));
  }
}

double Limit(const Json& runs, const Latency& measure) {
  return std::fmax(0, Number(JsonMember(runs[0], "goodput_limits_ms"), measure.name));
}

// Sets the open-loop runs of each name along their rates, if some name has several.
void AddRatePlots(const Json& runs, Report& report) {
  std::map<std::string, std::map<double, const Json*>> sweeps;
  bool several = false;
  for (const Json& run : runs) {
    if (std::isnan(Number(run, "request_rate"))) continue;
    auto& sweep = sweeps[Text(run, "name")];
    sweep[Number(run, "request_rate")] = &run;
    several = several || sweep.size() > 1;
  }
  if (!several) return;
  const auto add = [&](Plot plot, const std::string& object, std::vector<std::string> keys) {
    for (const auto& [name, sweep] : sweeps) {
      for (const std::string& key : keys) {
        Plot::Series& series = plot.series.emplace_back(Plot::Series{
            absl::StrCat(name, " ", key.substr(0, key.find('_'))), {}, key != keys[0]});
        for (const auto& [rate, run] : sweep) {
          series.points.emplace_back(rate,
                                     Number(object.empty() ? *run : JsonMember(*run, object), key));
        }
      }
    }
    report.plots.push_back(std::move(plot));
  };
  const char* offered = "offered requests/s";
  add({"Requests served", offered, "requests/s"}, "", {"requests_per_s", "goodput_per_s"});
  add({"Output throughput", offered, "tokens/s"}, "", {"output_tokens_per_s"});
  for (const Latency& measure : {kLatencies[0], kLatencies[2]}) {
    add({absl::StrCat(measure.title, " by load"), offered, "ms", {}, Limit(runs, measure)},
        measure.key(), {"p50", "p99"});
  }
}

void AddRunPlots(const Json& runs, Report& report) {
  for (const Latency& measure : kLatencies) {
    Plot plot{measure.title, "percentile", "ms", {}, Limit(runs, measure)};
    for (const Json& run : runs) {
      auto& points = plot.series.emplace_back(Plot::Series{Label(run)}).points;
      for (const Json& ms : JsonMember(JsonMember(run, measure.key()), "curve")) {
        if (points.size() == loadtest::kCurvePercentiles.size()) break;
        points.emplace_back(loadtest::kCurvePercentiles[points.size()], Number(ms));
      }
    }
    report.plots.push_back(std::move(plot));
  }
  Plot plot{"Output over time", "seconds", "tokens/s"};
  for (const Json& run : runs) {
    auto& points = plot.series.emplace_back(Plot::Series{Label(run)}).points;
    const Json& rates = JsonMember(run, "timeline_tokens_per_s");
    for (const Json& rate : rates) {
      points.emplace_back((points.size() + 0.5) * Number(run, "duration_s") / rates.size(),
                          Number(rate));
    }
  }
  report.plots.push_back(std::move(plot));
}

}  // namespace

LoadResults::LoadResults() : runs_(std::make_unique<Json>(Json::array())) {}
LoadResults::~LoadResults() = default;

LoadResults::Verdict LoadResults::Add(const RunSettings& settings,
                                      const std::vector<loadtest::Record>& records,
                                      const std::vector<loadtest::Tenant>& tenants,
                                      const loadtest::Limits& limits) {
  std::string stated;
  for (const auto& [name, ms] : limits)
    absl::StrAppend(&stated, stated.empty() ? "" : ", ", name, " ", ms, " ms");
  Json run;
  run["name"] = settings.name;
  run["base_url"] = settings.base_url;
  run["model"] = settings.model;
  run["workload"] = settings.workload;
  run["loop"] = settings.request_rate ? "open" : "closed";
  run["request_rate"] = settings.request_rate ? Json(*settings.request_rate) : Json();
  run["max_concurrency"] = settings.max_concurrency;
  run["seed"] = settings.seed;
  run["interrupted"] = settings.interrupted;
  run["goodput_limits"] = stated;
  run.update(loadtest::Summarize(records, tenants, limits));
  const auto later = std::ranges::find_if(*runs_, [&](const Json& other) {
    return Number(other, "request_rate") > Number(run, "request_rate");
  });
  runs_->insert(later, run);
  return {run["completed"], Number(run, "good_fraction"),
          run["errors"].empty() ? "" : Text(run["errors"][0], "error")};
}

absl::Status LoadResults::Load(const Path& file) {
  ASSIGN_OR_RETURN(const Json json, ReadJsonFile(file));
  const Json& runs = JsonMember(json, "runs");
  if (!runs.is_array() || runs.empty() ||
      !std::ranges::all_of(runs, [](const Json& run) { return run.contains("ttft_ms"); })) {
    return Invalid("%s was not written by quarot loadtest -o", file.string());
  }
  for (Json run : runs) {
    if (Text(run, "name").empty()) run["name"] = file.stem().string();
    runs_->push_back(std::move(run));
  }
  return absl::OkStatus();
}

Report LoadResults::ToReport(std::optional<double> best_rate) const {
  Json runs = *runs_;
  Json json = runs[0];
  if (best_rate) json["max_request_rate"] = nullptr;
  for (Json& run : runs) {
    if (Number(run, "request_rate") != best_rate) continue;
    run["max_request_rate"] = *best_rate;
    json = run;
  }
  Report report{.title = "quarot loadtest"};
  AddFacts(runs, report);
  json["runs"] = runs;
  report.json = json.dump(2, ' ', false, Json::error_handler_t::replace);
  AddTables(runs, report);
  AddRatePlots(runs, report);
  Json highest = Json::array();  // a sweep's other runs would crowd the plots
  std::ranges::copy_if(runs, std::back_inserter(highest), [&](const Json& run) {
    return run.contains("max_request_rate") || std::ranges::none_of(runs, [&](const Json& other) {
             return other.contains("max_request_rate") && Text(other, "name") == Text(run, "name");
           });
  });
  AddRunPlots(highest, report);
  return report;
}

}  // namespace quarot
