#include "engine/model/hub_download.h"

#include <fcntl.h>
#include <openssl/evp.h>
#include <unistd.h>

#include <algorithm>
#include <optional>
#include <thread>
#include <vector>

#include "absl/strings/escaping.h"
#include "engine/base/progress.h"

namespace quarot {
namespace {

constexpr int kMaxFruitlessTries = 5;
constexpr std::chrono::milliseconds kFirstPause(125);
constexpr int64_t kBytesWorthProgress = 1 << 20;

// LFS hashes a file's bytes with SHA-256. Git hashes a header and the bytes with SHA-1.
absl::StatusOr<bool> HasChecksum(const File& file, const HubFile& listed) {
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context(EVP_MD_CTX_new(),
                                                                        EVP_MD_CTX_free);
  const bool in_git = listed.hash.size() == kSha1Digits;
  EVP_DigestInit(context.get(), in_git ? EVP_sha1() : EVP_sha256());
  if (in_git) {
    const std::string header = "blob " + std::to_string(listed.size) + '\0';
    EVP_DigestUpdate(context.get(), header.data(), header.size());
  }
  std::vector<std::byte> block(1 << 20);
  for (int64_t offset = 0; offset < listed.size; offset += std::ssize(block)) {
    block.resize(std::min(std::ssize(block), listed.size - offset));
    RETURN_IF_ERROR(file.ReadAt(offset, block));
    EVP_DigestUpdate(context.get(), block.data(), block.size());
  }
  std::string digest(listed.hash.size() / 2, '\0');
  EVP_DigestFinal(context.get(), reinterpret_cast<unsigned char*>(digest.data()), nullptr);
  return absl::BytesToHexString(digest) == listed.hash;
}

// Appends to `file` until it has the listed size, for as long as tries keep bringing bytes.
absl::Status Fill(HubClient& client, const HubListing& listing, const std::string& name,
                  const File& file) {
  const int64_t total = listing.files.at(name).size;
  ASSIGN_OR_RETURN(int64_t size, file.Size());
  if (size > total) return absl::OutOfRangeError("the partial file is too long");
  std::optional<Progress> progress;
  if (total >= kBytesWorthProgress) progress.emplace("Downloading " + name, total, "bytes", size);
  const auto append = [&](std::string_view data) {
    if (std::ssize(data) > total - size) {
      return absl::DataLossError(name + " is longer than the hub lists it; try again later");
    }
    size += std::ssize(data);
    if (progress) progress->Advance(std::ssize(data));
    return file.Write(data);
  };
  for (int fruitless = 0; size < total;) {
    const int64_t before = size;
    absl::Status status = client.Read(listing.commit, name, size, append);
    if (!status.ok() && !absl::IsUnavailable(status)) return status;
    fruitless = size > before ? 0 : fruitless + 1;
    if (fruitless == kMaxFruitlessTries) {
      return status.ok() ? absl::DataLossError(name + " is shorter than the hub lists it") : status;
    }
    if (fruitless > 0) std::this_thread::sleep_for(kFirstPause * (1 << fruitless));
  }
  return absl::OkStatus();
}

absl::Status FillAndVerify(HubClient& client, const HubListing& listing, const std::string& name,
                           const Path& partial) {
  ASSIGN_OR_RETURN(const File file, File::Open(partial, O_RDWR | O_CREAT | O_APPEND));
  RETURN_IF_ERROR(Fill(client, listing, name, file));
  ASSIGN_OR_RETURN(const bool intact, HasChecksum(file, listing.files.at(name)));
  if (intact) return file.Sync();
  return absl::DataLossError(name + " was downloaded twice with a wrong checksum; try again later");
}

}  // namespace

absl::Status DownloadHubFile(HubClient& client, const HubListing& listing, const std::string& name,
                             const Path& target) {
  const Path partial = target.string() + ".incomplete";
  absl::Status status;
  // What cannot be resumed, or proves damaged, gets one fresh start.
  for (int start = 0; start < 2; ++start) {
    status = FillAndVerify(client, listing, name, partial);
    if (!absl::IsDataLoss(status) && !absl::IsOutOfRange(status)) break;
    unlink(partial.c_str());
  }
  if (absl::IsOutOfRange(status)) {
    return absl::UnavailableError("the download of " + name +
                                  " broke off, and the server cannot resume it; try again");
  }
  RETURN_IF_ERROR(status);
  return rename(partial.c_str(), target.c_str()) == 0 ? absl::OkStatus()
                                                      : FileError("write", target, errno);
}

}  // namespace quarot
