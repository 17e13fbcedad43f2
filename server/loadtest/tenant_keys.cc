#include "server/loadtest/tenant_keys.h"

#include <algorithm>

#include "engine/base/log.h"
#include "server/tenants/tenants_file.h"

namespace quarot::loadtest {

absl::StatusOr<std::vector<Tenant>> ReadTenantKeys(const Path& file) {
  ASSIGN_OR_RETURN(const std::vector<TenantConfig> configs, ReadTenantsFile(file));
  std::vector<Tenant> tenants;
  for (const TenantConfig& config : configs) {
    const auto key = std::ranges::find_if(config.keys, [](auto& key) { return !key.text.empty(); });
    if (key == config.keys.end()) {
      spdlog::warn("leaving out the tenant {}: it has no live key given by file or env",
                   config.name);
    } else {
      tenants.push_back({config.name, key->text});
    }
  }
  if (tenants.empty()) {
    return Invalid("%s has no tenant with a key given by file or env", file.string());
  }
  return tenants;
}

}  // namespace quarot::loadtest
