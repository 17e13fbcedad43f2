#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "engine/base/files.h"
#include "engine/model/http_client.h"

namespace quarot {

inline constexpr size_t kSha1Digits = 40;    // of a commit, or of a file kept in Git
inline constexpr size_t kSha256Digits = 64;  // of a file kept in LFS

bool IsHash(std::string_view text, size_t digits);

// $HF_HOME, or its default.
Path HuggingFaceHome();

struct HubFile {
  std::string hash;  // as the hub gave it: not yet checked to be one
  int64_t size = 0;
};

struct HubListing {
  std::string commit;
  std::map<std::string, HubFile> files;  // those at the top of the repository
};

// One model repository on the hub at $HF_ENDPOINT. Errors worth a retry are Unavailable.
class HubClient {
 public:
  static absl::StatusOr<HubClient> Create(const std::string& repo);

  // `timeout` is for each request.
  absl::StatusOr<HubListing> List(const std::string& revision, std::chrono::milliseconds timeout);

  // Gives `sink` the file's bytes from `offset` on. OutOfRange if the server cannot resume.
  absl::Status Read(const std::string& commit, const std::string& name, int64_t offset,
                    const HttpClient::Sink& sink);

 private:
  HubClient() = default;
  // `subject` names what is asked for, in errors.
  absl::Status Get(DownloadRequest request, const std::string& subject,
                   const HttpClient::Sink& sink);
  absl::Status Refusal(int status, const std::string& subject) const;

  std::unique_ptr<HttpClient> http_;
  std::string endpoint_;
  std::string repo_;
  std::string token_;
};

}  // namespace quarot
