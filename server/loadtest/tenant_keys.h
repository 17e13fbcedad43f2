#pragma once

#include <string>
#include <vector>

#include "engine/base/files.h"

namespace quarot::loadtest {

struct Tenant {
  std::string name;
  std::string api_key;
  int share = 1;  // of the conversations
};

// The tenants in a tenants.yaml, each with its first unexpired key given by `file` or `env`. A
// tenant with no such key is left out, with a warning. The result is not empty.
absl::StatusOr<std::vector<Tenant>> ReadTenantKeys(const Path& file);

}  // namespace quarot::loadtest
