#include "engine/model/hub.h"

#include <unistd.h>

#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "engine/base/host.h"
#include "engine/base/log.h"
#include "engine/model/hub_download.h"
#include "engine/model/shards.h"
#include "engine/model/source_model.h"

namespace quarot {
namespace {

constexpr std::chrono::seconds kListingTimeout(30);
// For asking only whether a snapshot that would work lacks an optional file.
constexpr std::chrono::seconds kCheckTimeout(1);

// The parts of a name or revision, or none if one of them is not safe in a path and a URL.
std::vector<std::string> SafeParts(const std::string& text) {
  const auto is_safe = [](const std::string& part) {
    return !part.empty() && part[0] != '.' && std::ranges::all_of(part, [](char c) {
      return absl::ascii_isalnum(c) || c == '-' || c == '_' || c == '.' || c == '+';
    });
  };
  std::vector<std::string> parts = absl::StrSplit(text, '/');
  if (!std::ranges::all_of(parts, is_safe)) parts.clear();
  return parts;
}

bool IsOffline() {
  const std::string value = absl::AsciiStrToLower(Environment("HF_HUB_OFFLINE"));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

absl::StatusOr<std::set<std::string>> WeightFiles(const Path& snapshot) {
  if (!Exists(snapshot / kWeightIndexFile)) return std::set<std::string>{kSingleWeightFile};
  ASSIGN_OR_RETURN(const auto index, ReadWeightIndex(snapshot));
  std::set<std::string> files;
  for (const auto& [tensor, file] : index) files.insert(file);
  return files;
}

// One repository's part of the cache, laid out as huggingface_hub does:
//   refs/REVISION            holds a commit
//   blobs/HASH               a file's bytes
//   snapshots/COMMIT/NAME    a link to a blob
//   .no_exist/COMMIT/NAME    says that the commit has no such file
class CachedRepo {
 public:
  explicit CachedRepo(const std::string& repo)
      : repo_(repo),
        root_(std::filesystem::absolute(Environment("HF_HUB_CACHE", HuggingFaceHome() / "hub")) /
              ("models--" + absl::StrReplaceAll(repo, {{"/", "--"}}))) {}

  const Path& root() const { return root_; }
  Path Snapshot(const std::string& commit) const { return root_ / "snapshots" / commit; }

  // Empty if not known.
  std::string Commit(const std::string& revision) const {
    if (IsHash(revision, kSha1Digits)) return revision;
    std::string commit = ReadFile(root_ / "refs" / revision).value_or("");
    absl::StripAsciiWhitespace(&commit);
    return IsHash(commit, kSha1Digits) ? commit : "";
  }

  // Whether the snapshot has the files that no model can do without.
  bool IsUsable(const std::string& commit) const {
    const auto has = [&](const std::string& name) { return Exists(Snapshot(commit) / name); };
    const auto weights = WeightFiles(Snapshot(commit));
    return has("config.json") && (has("tokenizer.json") || has("tokenizer.model")) &&
           weights.ok() && std::ranges::all_of(*weights, has);
  }

  // Whether each optional file is here or known not to exist. Other tools fetch only some.
  bool IsSettled(const std::string& commit) const {
    return std::ranges::all_of(kDescriptionFiles, [&](const char* name) {
      return Exists(Snapshot(commit) / name) || Exists(Absence(commit, name));
    });
  }

  absl::Status SetCommit(const std::string& revision, const std::string& commit) const {
    if (Commit(revision) == commit) return absl::OkStatus();
    RETURN_IF_ERROR(CreateFolder((root_ / "refs" / revision).parent_path()));
    return WriteFileAtomically(root_ / "refs" / revision, commit);
  }

  absl::Status Download(HubClient& client, const HubListing& listing, bool config_only) const {
    if (config_only) return Fetch(client, listing, "config.json");
    const bool sharded = listing.files.contains(kWeightIndexFile);
    if (!sharded && !listing.files.contains(kSingleWeightFile)) return NoSafetensors(repo_);
    // A model that would be refused is refused before its weights are fetched.
    RETURN_IF_ERROR(Fetch(client, listing, "config.json"));
    RETURN_IF_ERROR(ReadModelConfig(Snapshot(listing.commit)).status());
    for (const char* name : kDescriptionFiles) {
      if (listing.files.contains(name)) {
        RETURN_IF_ERROR(Fetch(client, listing, name));
      } else if (const Path absence = Absence(listing.commit, name);
                 CreateFolder(absence.parent_path()).ok()) {
        // This only saves asking again, and the cache may be read-only.
        WriteFileAtomically(absence, "").IgnoreError();
      }
    }
    if (sharded) RETURN_IF_ERROR(Fetch(client, listing, kWeightIndexFile));
    ASSIGN_OR_RETURN(const auto weights, WeightFiles(Snapshot(listing.commit)));
    RETURN_IF_ERROR(CheckRoom(listing, weights));
    for (const std::string& name : weights) RETURN_IF_ERROR(Fetch(client, listing, name));
    return absl::OkStatus();
  }

 private:
  Path Absence(const std::string& commit, const char* name) const {
    return root_ / ".no_exist" / commit / name;
  }

  absl::StatusOr<Path> Blob(const HubListing& listing, const std::string& name) const {
    const auto file = listing.files.find(name);
    if (file == listing.files.end()) return Invalid("%s has no %s on the hub", repo_, name);
    const std::string& hash = file->second.hash;
    if ((!IsHash(hash, kSha1Digits) && !IsHash(hash, kSha256Digits)) || file->second.size < 0) {
      return Invalid("the hub gives no checksum for %s of %s; if it is gated, set HF_TOKEN", name,
                     repo_);
    }
    return root_ / "blobs" / hash;
  }

  absl::Status CheckRoom(const HubListing& listing, const std::set<std::string>& names) const {
    std::error_code error;
    uint64_t needed = 0;
    for (const std::string& name : names) {
      if (Exists(Snapshot(listing.commit) / name)) continue;
      ASSIGN_OR_RETURN(const Path blob, Blob(listing, name));
      const uint64_t size = listing.files.at(name).size;
      const uint64_t partial = std::filesystem::file_size(blob.string() + ".incomplete", error);
      if (!Exists(blob)) needed += size - (partial <= size ? partial : 0);
    }
    const uint64_t room = std::filesystem::space(root_, error).available;
    if (needed <= room) return absl::OkStatus();
    return absl::ResourceExhaustedError(
        absl::StrFormat("%s needs %s more in %s, which has %s free; make room, or set HF_HUB_CACHE",
                        repo_, FormatSize(needed), root_.parent_path().string(), FormatSize(room)));
  }

  absl::Status Fetch(HubClient& client, const HubListing& listing, const std::string& name) const {
    const Path link = Snapshot(listing.commit) / name;
    if (Exists(link)) return absl::OkStatus();
    ASSIGN_OR_RETURN(const Path blob, Blob(listing, name));
    const Path lock_path =
        root_.parent_path() / ".locks" / root_.filename() / (blob.filename().string() + ".lock");
    for (const Path& path : {link, blob, lock_path}) {
      RETURN_IF_ERROR(CreateFolder(path.parent_path()));
    }
    ASSIGN_OR_RETURN(const FileLock lock, FileLock::Acquire(lock_path));
    std::error_code error;
    if (std::cmp_not_equal(std::filesystem::file_size(blob, error), listing.files.at(name).size)) {
      RETURN_IF_ERROR(DownloadHubFile(client, listing, name, blob));
    }
    if (Exists(link)) return absl::OkStatus();
    unlink(link.c_str());  // it may dangle
    std::filesystem::create_symlink("../../blobs" / blob.filename(), link, error);
    return error ? FileError("create", link, error.value()) : absl::OkStatus();
  }

  std::string repo_;
  Path root_;
};

absl::StatusOr<Path> LocateOnHub(const std::string& repo, const std::string& revision,
                                 bool config_only) {
  const CachedRepo cache(repo);
  const std::string commit = cache.Commit(revision);
  if (config_only && !commit.empty() && Exists(cache.Snapshot(commit) / "config.json")) {
    return cache.Snapshot(commit);
  }
  const bool usable = !commit.empty() && cache.IsUsable(commit);
  if (usable && (IsOffline() || cache.IsSettled(commit))) return cache.Snapshot(commit);
  if (IsOffline()) {
    return absl::NotFoundError(absl::StrFormat(
        "%s@%s is no folder and is not complete in %s; unset HF_HUB_OFFLINE to download it", repo,
        revision, cache.root().parent_path().string()));
  }
  absl::StatusOr<HubClient> client = HubClient::Create(repo);
  absl::StatusOr<HubListing> listing;
  if (!client.ok()) {
    listing = client.status();
  } else {
    listing =
        usable ? client->List(commit, kCheckTimeout) : client->List(revision, kListingTimeout);
  }
  if (!listing.ok() && usable) {
    spdlog::warn("using the cached files of {} unchecked: {}", repo, listing.status().ToString());
    return cache.Snapshot(commit);
  }
  RETURN_IF_ERROR(listing.status());
  RETURN_IF_ERROR(cache.Download(*client, *listing, config_only));
  RETURN_IF_ERROR(cache.SetCommit(revision, listing->commit));
  return cache.Snapshot(listing->commit);
}

}  // namespace

absl::StatusOr<Path> LocateModel(std::string_view model, bool config_only) {
  Path path(model);
  std::error_code error;
  if (std::filesystem::is_directory(path, error)) return path;
  if (Exists(path)) {
    return Invalid(
        "%s is a file, and not a GGUF; give the folder that holds config.json and the safetensors",
        path.string());
  }
  const size_t at = model.find('@');
  const std::string repo(model.substr(0, at));
  const std::string revision(at == std::string_view::npos ? "main" : model.substr(at + 1));
  if (SafeParts(repo).size() != 2 || SafeParts(revision).empty()) {
    return absl::NotFoundError(
        absl::StrFormat("'%s' is neither a folder nor a hub name of the form org/repo[@revision]",
                        absl::Utf8SafeCEscape(path.string())));
  }
  return LocateOnHub(repo, revision, config_only);
}

}  // namespace quarot
