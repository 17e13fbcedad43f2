#pragma once

#include <string>

#include "engine/model/hub_client.h"

namespace quarot {

// Downloads the listed file `name` to `target`, which appears only once its checksum is right. The
// bytes so far are kept in TARGET.incomplete, where a later call resumes; the caller holds a lock.
absl::Status DownloadHubFile(HubClient& client, const HubListing& listing, const std::string& name,
                             const Path& target);

}  // namespace quarot
