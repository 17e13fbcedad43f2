#include "server/loadtest/summary.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "engine/base/json.h"

namespace quarot::loadtest {
namespace {

constexpr int kTimelineSteps = 50;
constexpr size_t kMaxErrorKinds = 10;

// A server that reports no usage is taken to send a token a chunk.
int64_t OutputTokens(const Record& record) {
  return record.outcome.usage ? record.outcome.usage->output_tokens : std::ssize(record.outputs);
}

// Percentiles interpolate linearly between the two nearest values.
Json Distribution(std::vector<double>& values) {
  std::ranges::sort(values);
  const auto at = [&](double percentile) -> Json {
    if (values.empty()) return nullptr;
    const double rank = percentile / 100 * static_cast<double>(values.size() - 1);
    return std::lerp(values[std::floor(rank)], values[std::ceil(rank)], rank - std::floor(rank));
  };
  Json json;
  json["mean"] =
      values.empty() ? Json() : Json(std::reduce(values.begin(), values.end()) / values.size());
  for (const int percentile : {50, 90, 99}) json["p" + std::to_string(percentile)] = at(percentile);
  json["max"] = at(100);
  for (const double percentile : kCurvePercentiles) json["curve"].push_back(at(percentile));
  return json;
}

// Of one tenant's requests, or with no `tenant`, of all.
Json Measures(const std::vector<Record>& records, std::optional<int> tenant, double seconds,
              const Limits& limits) {
  std::vector<double> ttft, itl, tpot, e2el, lag;
  int64_t completed = 0, failed = 0, good = 0, unreported = 0, prompt = 0, cached = 0, output = 0;
  for (const Record& record : records) {
    if (tenant && record.tenant != *tenant) continue;
    lag.push_back(1000 * (record.sent - record.due));
    if (!record.outcome.error.empty()) {
      ++failed;
      continue;
    }
    ++completed;
    unreported += !record.outcome.usage;
    prompt += record.outcome.usage.value_or(Usage()).prompt_tokens;
    cached += record.outcome.usage.value_or(Usage()).cached_tokens;
    const int64_t tokens = OutputTokens(record);
    output += tokens;

    Limits took;
    took["ttft"] = took["e2el"] = e2el.emplace_back(1000 * (record.end - record.due));
    if (const std::vector<double>& times = record.outputs; !times.empty()) {
      took["ttft"] = ttft.emplace_back(1000 * (times[0] - record.due));
      if (tokens > 1)
        took["tpot"] = tpot.emplace_back(1000 * (record.end - times[0]) / (tokens - 1));
      double& longest = took["itl"];
      for (size_t i = 1; i < times.size(); ++i) {
        longest = std::max(longest, itl.emplace_back(1000 * (times[i] - times[i - 1])));
      }
    }
    good +=
        std::ranges::all_of(limits, [&](auto& limit) { return took[limit.first] <= limit.second; });
  }
  Json json;
  const auto ratio = [](double a, double b) { return b > 0 ? Json(a / b) : Json(); };
  json["completed"] = completed;
  json["failed"] = failed;
  json["without_usage"] = unreported;
  json["prompt_tokens"] = prompt;
  json["cached_tokens"] = cached;
  json["output_tokens"] = output;
  json["requests_per_s"] = ratio(completed, seconds);
  json["output_tokens_per_s"] = ratio(output, seconds);
  json["goodput_per_s"] = limits.empty() ? Json() : ratio(good, seconds);
  json["good_fraction"] = limits.empty() ? Json() : ratio(good, completed + failed);
  json["ttft_ms"] = Distribution(ttft);
  json["itl_ms"] = Distribution(itl);
  json["tpot_ms"] = Distribution(tpot);
  json["e2el_ms"] = Distribution(e2el);
  json["send_lag_ms"] = Distribution(lag);
  return json;
}

// Output tokens a second in equal steps of the run. A request's tokens are spread over its chunks.
std::vector<double> Timeline(const std::vector<Record>& records, double seconds) {
  std::vector<double> rates(kTimelineSteps);
  const double step = seconds / kTimelineSteps;
  for (const Record& record : records) {
    if (!record.outcome.error.empty()) continue;
    for (const double time : record.outputs) {
      rates[std::min<int>(time / step, kTimelineSteps - 1)] +=
          OutputTokens(record) / step / record.outputs.size();
    }
  }
  return rates;
}

// The commonest first.
Json Errors(const std::vector<Record>& records) {
  std::map<std::string, int> counts;
  for (const Record& record : records) {
    if (!record.outcome.error.empty()) ++counts[Printable(record.outcome.error)];
  }
  std::multimap<int, std::string, std::greater<>> ranked;
  for (const auto& [message, count] : counts) ranked.emplace(count, message);
  Json errors = Json::array();
  for (const auto& [count, message] : ranked) {
    if (errors.size() < kMaxErrorKinds) errors.push_back({{"error", message}, {"count", count}});
  }
  return errors;
}

}  // namespace

absl::Status AddLimit(const std::string& text, Limits& limits) {
  const std::pair<std::string, std::string> parts =
      absl::StrSplit(absl::AsciiStrToLower(text), absl::MaxSplits(absl::ByAnyChar(":="), 1));
  const auto& [name, number] = parts;
  double ms = 0;
  if ((name != "ttft" && name != "tpot" && name != "itl" && name != "e2el") ||
      !absl::SimpleAtod(number, &ms) || !(ms > 0 && std::isfinite(ms))) {
    return Invalid("'%s' is not ttft, tpot, itl or e2el with milliseconds, as in ttft:500", text);
  }
  limits[name] = ms;
  return absl::OkStatus();
}

Json Summarize(const std::vector<Record>& records, const std::vector<Tenant>& tenants,
               const Limits& limits) {
  double seconds = 0;
  for (const Record& record : records) seconds = std::max(seconds, record.end);
  Json json = Measures(records, std::nullopt, seconds, limits);
  json["duration_s"] = seconds;
  json["goodput_limits_ms"] = limits;
  json["timeline_tokens_per_s"] = Timeline(records, seconds);
  json["errors"] = Errors(records);
  for (int t = 0; t < std::ssize(tenants); ++t) {
    if (tenants[t].name.empty()) continue;
    json["tenants"].push_back(Measures(records, t, seconds, limits));
    json["tenants"].back()["name"] = tenants[t].name;
  }
  return json;
}

}  // namespace quarot::loadtest
