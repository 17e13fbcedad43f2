#include "engine/base/host.h"

#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <set>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/charconv.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "engine/base/files.h"

namespace quarot {
namespace {

// The number in a kernel file's space-separated `field`. 0 if there is none, as for "max".
int64_t ReadNumber(const Path& path, size_t field = 0) {
  const std::vector<std::string> fields = absl::StrSplit(ReadFile(path).value_or(""), ' ');
  int64_t number = 0;
  return field < fields.size() && absl::SimpleAtoi(fields[field], &number) ? number : 0;
}

// The folders of this process's cgroups and their ancestors, in version 2 and for a version 1
// `controller`. The limits of all of them apply.
std::vector<Path> CgroupFolders(const std::string& controller) {
  std::vector<Path> folders;
  const std::string groups = ReadFile("/proc/self/cgroup").value_or("");
  for (const absl::string_view line : absl::StrSplit(groups, '\n', absl::SkipEmpty())) {
    // ID:CONTROLLER,...:PATH, with no controllers in version 2.
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    const std::set<std::string> controllers = absl::StrSplit(fields.at(1), ',');
    if (!fields[1].empty() && !controllers.contains(controller)) continue;
    folders.push_back(Path("/sys/fs/cgroup") / (fields[1].empty() ? "" : controller));
    for (const Path& part : Path(fields.at(2)).relative_path()) {
      folders.push_back(folders.back() / part);
    }
  }
  return folders;
}

}  // namespace

int UsableCores() {
  constexpr int kMaxCpus = 8 * CPU_SETSIZE;
  std::vector<cpu_set_t> allowed(kMaxCpus / CPU_SETSIZE);
  sched_getaffinity(0, CPU_ALLOC_SIZE(kMaxCpus), allowed.data());
  std::set<std::string> sibling_groups;
  for (int cpu = 0; cpu < kMaxCpus; ++cpu) {
    if (!CPU_ISSET_S(cpu, CPU_ALLOC_SIZE(kMaxCpus), allowed.data())) continue;
    const Path siblings =
        absl::StrFormat("/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", cpu);
    sibling_groups.insert(ReadFile(siblings).value_or(siblings.string()));
  }
  auto cores = static_cast<int64_t>(sibling_groups.size());
  const auto obey = [&](int64_t quota, int64_t period) {
    if (quota > 0 && period > 0) cores = std::min(cores, quota / period);
  };
  for (const Path& folder : CgroupFolders("cpu")) {
    obey(ReadNumber(folder / "cpu.max"), ReadNumber(folder / "cpu.max", 1));
    obey(ReadNumber(folder / "cpu.cfs_quota_us"), ReadNumber(folder / "cpu.cfs_period_us"));
  }
  return std::max(static_cast<int>(cores), 1);
}

int64_t UsableMemory() {
  int64_t bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  for (const Path& folder : CgroupFolders("memory")) {
    for (const char* name : {"memory.max", "memory.limit_in_bytes"}) {
      if (const int64_t limit = ReadNumber(folder / name); limit > 0) {
        bytes = std::min(bytes, limit);
      }
    }
  }
  return bytes;
}

void RaiseOpenFileLimit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

std::string Environment(const char* name, const std::string& fallback) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : fallback;
}

absl::StatusOr<int64_t> ParseSize(std::string_view text) {
  static constexpr std::pair<const char*, double> kUnits[] = {
      {"", 1},         {"B", 1},       {"K", 1e3},     {"KB", 1e3},     {"Ki", 0x1p10},
      {"KiB", 0x1p10}, {"M", 1e6},     {"MB", 1e6},    {"Mi", 0x1p20},  {"MiB", 0x1p20},
      {"G", 1e9},      {"GB", 1e9},    {"Gi", 0x1p30}, {"GiB", 0x1p30}, {"T", 1e12},
      {"TB", 1e12},    {"Ti", 0x1p40}, {"TiB", 0x1p40}};
  const absl::string_view size = absl::StripAsciiWhitespace({text.data(), text.size()});
  double number = 0;
  const absl::from_chars_result parsed =
      absl::from_chars(size.begin(), size.end(), number, absl::chars_format::fixed);
  const absl::string_view unit = absl::StripAsciiWhitespace(size.substr(parsed.ptr - size.data()));
  for (const auto& [name, bytes] : kUnits) {
    if (parsed.ec == std::errc() && absl::EqualsIgnoreCase(unit, name) && number >= 0 &&
        number * bytes < 0x1p63) {
      return std::llround(number * bytes);
    }
  }
  return Invalid("'%s' is not a size; write bytes, or a number and a unit, like 500MB or 1.5GiB",
                 size);
}

std::string FormatSize(int64_t bytes) {
  if (bytes < 1000) return absl::StrFormat("%d B", bytes);
  double size = static_cast<double>(bytes) / 1000;
  const char* prefix = "kMGTPE";
  for (; size >= 999.95; ++prefix) size /= 1000;
  return absl::StrFormat("%.1f %cB", size, *prefix);
}

}  // namespace quarot
