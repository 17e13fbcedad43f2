#include "server/tenants/tenants_watcher.h"

#include <sys/stat.h>

#include "engine/base/log.h"

namespace quarot {
namespace {

constexpr absl::Duration kPoll = absl::Milliseconds(250);

}  // namespace

absl::StatusOr<std::unique_ptr<TenantsWatcher>> TenantsWatcher::Start(const Path& file,
                                                                      TenantTable& table) {
  std::unique_ptr<TenantsWatcher> watcher(new TenantsWatcher(file, table));
  RETURN_IF_ERROR(watcher->Load());
  watcher->thread_ = std::thread(&TenantsWatcher::Watch, watcher.get());
  return watcher;
}

TenantsWatcher::~TenantsWatcher() {
  stop_.Notify();
  if (thread_.joinable()) thread_.join();
}

absl::Status TenantsWatcher::Load() {
  sources_ = {file_};
  ASSIGN_OR_RETURN(std::vector<TenantConfig> tenants, ReadTenantsFile(file_, &sources_));
  if (tenants == loaded_ && valid_) return absl::OkStatus();
  RETURN_IF_ERROR(table_.Replace(tenants));
  loaded_ = std::move(tenants);
  spdlog::info("Tenants in {}: {}", file_.string(), loaded_.size());
  return absl::OkStatus();
}

std::vector<int64_t> TenantsWatcher::Stamps() const {
  std::vector<int64_t> stamps;
  for (const Path& source : sources_) {
    struct stat status{};  // stays zero for a file that is gone
    stat(source.c_str(), &status);
    stamps.insert(stamps.end(), {static_cast<int64_t>(status.st_ino), status.st_size,
                                 status.st_ctim.tv_sec, status.st_ctim.tv_nsec});
  }
  return stamps;
}

// Files are read once they have stood still for a poll: half of one may be valid too.
void TenantsWatcher::Watch() {
  std::vector<int64_t> seen;
  std::vector<int64_t> read;
  absl::Status last;
  while (!stop_.WaitForNotificationWithTimeout(kPoll)) {
    const std::vector<int64_t> before = std::exchange(seen, Stamps());
    if (seen != before || seen == read) continue;
    read = seen;
    const absl::Status status = Load();
    if (!status.ok() && status != last) {
      spdlog::error("{}; keeping the old tenants", std::string(status.message()));
    }
    last = status;
    valid_ = status.ok();
  }
}

}  // namespace quarot
