#include "server/tenants/usage_log.h"

#include <fcntl.h>

#include <fstream>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "engine/base/json.h"
#include "engine/base/log.h"

namespace quarot {
namespace {

constexpr int kVersion = 1;
constexpr absl::string_view kRecordStart = R"({"version":)";
constexpr int64_t kMaxCount = int64_t{1} << 40;

constexpr std::pair<const char*, int64_t UsageTotals::*> kCounts[] = {
    {"prompt_tokens", &UsageTotals::prompt_tokens},
    {"cached_tokens", &UsageTotals::cached_tokens},
    {"completion_tokens", &UsageTotals::completion_tokens}};

absl::Status AddRecord(const Json& record, TenantTable& tenants) {
  const Json& version = JsonMember(record, "version");
  if (version.is_number_integer() && version > kVersion) {
    return Invalid("has version %s, and this release reads up to %d; upgrade quarot",
                   version.dump(), kVersion);
  }
  const Json& tenant = JsonMember(record, "tenant");
  if (version != kVersion || !tenant.is_string()) return Invalid("is not a usage record");
  UsageTotals usage{.requests = 1};
  for (const auto& [name, member] : kCounts) {
    const Json& count = JsonMember(record, name);
    if (!count.is_number_unsigned() || count.get<uint64_t>() > kMaxCount) {
      return Invalid("has no count of %s", name);
    }
    usage.*member = count.get<int64_t>();
  }
  tenants.Named(tenant.get<std::string>()).AddUsage(usage);
  return absl::OkStatus();
}

// The start of a record, as a kill leaves it. A power cut may leave zeros after that.
bool IsTorn(absl::string_view line) {
  line = line.substr(0, line.find('\0'));
  return absl::StartsWith(kRecordStart, line.substr(0, kRecordStart.size()));
}

// Returns whether the file ends in the middle of a line.
absl::StatusOr<bool> Replay(const Path& path, TenantTable& tenants) {
  std::ifstream input(path);
  bool mid_line = false;
  int64_t torn = 0;
  int64_t number = 0;
  for (std::string text; std::getline(input, text);) {
    ++number;
    mid_line = input.eof();
    const auto line = absl::StripAsciiWhitespace(absl::StripPrefix(text, "\xEF\xBB\xBF"));
    if (line.empty()) continue;
    const Json record = ParseJson({line.data(), line.size()}).value_or(Json());
    if (record.is_null() && IsTorn(line)) {
      ++torn;
    } else if (const absl::Status status = AddRecord(record, tenants); !status.ok()) {
      return Invalid("--usage-log %s: line %d %s", path.string(), number, status.message());
    }
  }
  if (!input.eof()) return FileError("read", path, errno);
  if (torn > 0) spdlog::warn("Torn lines skipped in {}: {}", path.string(), torn);
  return mid_line;
}

}  // namespace

absl::StatusOr<std::unique_ptr<UsageLog>> UsageLog::Open(const Path& path, TenantTable& tenants) {
  ASSIGN_OR_RETURN(File file, File::Open(path, O_WRONLY | O_APPEND | O_CREAT));
  ASSIGN_OR_RETURN(const int64_t size, file.Size());  // 0 for a pipe or a device
  ASSIGN_OR_RETURN(const bool mid_line, size > 0 ? Replay(path, tenants) : false);
  return std::unique_ptr<UsageLog>(new UsageLog(std::move(file), mid_line));
}

void UsageLog::Append(const UsageRecord& record) {
  Json json = {{"version", kVersion},
               {"time", absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", record.time, absl::UTCTimeZone())},
               {"request_id", record.request_id},
               {"tenant", record.tenant},
               {"outcome", record.outcome}};
  for (const auto& [name, member] : kCounts) json[name] = record.usage.*member;
  const absl::Status status = file_.Write((mid_line_ ? "\n" : "") + json.dump() + "\n");
  if (!status.ok()) {
    ++failures_;
    if (!failing_) spdlog::error("{}; usage goes unlogged", std::string(status.message()));
  }
  mid_line_ = failing_ = !status.ok();
}

}  // namespace quarot
