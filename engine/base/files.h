#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "engine/base/status.h"

namespace quarot {

using Path = std::filesystem::path;

// Every error below names the file.

// An open file. Reads are safe from several threads.
class File {
 public:
  // `flags` are those of open(2). A file that is not there is a NotFound error.
  static absl::StatusOr<File> Open(const Path& path, int flags);
  File(File&& other) noexcept;
  File& operator=(File&&) = delete;
  ~File();

  int descriptor() const { return fd_; }
  absl::StatusOr<int64_t> Size() const;
  // Fills all of `out`, or fails.
  absl::Status ReadAt(int64_t offset, std::span<std::byte> out) const;
  absl::Status Write(std::string_view data) const;
  absl::Status Sync() const;

 private:
  File(Path path, int fd) : path_(std::move(path)), fd_(fd) {}
  Path path_;
  int fd_;
};

// "cannot ACTION PATH: the system's reason", for the errno value `error`.
absl::Status FileError(const char* action, const Path& path, int error);

// Follows links, and never throws.
bool Exists(const Path& path);

// With its parents. It may exist already.
absl::Status CreateFolder(const Path& path);

// Fails if `contents` is the stub that a clone made without Git LFS has in place of `path`.
absl::Status RefuseLfsPointer(const Path& path, std::string_view contents);

absl::StatusOr<std::string> ReadFile(const Path& path);

// ReadFile for text that people edit: drops a leading BOM and turns CRLF into LF.
absl::StatusOr<std::string> ReadTextFile(const Path& path);

// Writes the parts in order to a neighbouring file, syncs it, and renames it over `path`.
absl::Status WriteFileAtomically(const Path& path, std::span<const std::string_view> parts);
absl::Status WriteFileAtomically(const Path& path, std::string_view contents);

// A whole file, mapped read-only.
class MappedFile {
 public:
  static absl::StatusOr<MappedFile> Open(const Path& path);
  MappedFile(MappedFile&& other) noexcept;
  MappedFile& operator=(MappedFile&& other) noexcept;
  ~MappedFile();

  std::span<const std::byte> bytes() const { return bytes_; }

 private:
  explicit MappedFile(std::span<const std::byte> bytes) : bytes_(bytes) {}
  std::span<const std::byte> bytes_;
};

// An exclusive advisory lock on a file, which is created if missing. The kernel releases it when
// its owner dies.
class FileLock {
 public:
  // Waits for the lock, and logs a line if it has to.
  static absl::StatusOr<FileLock> Acquire(const Path& path);

 private:
  explicit FileLock(File file) : file_(std::move(file)) {}
  File file_;
};

// $XDG_CACHE_HOME, or ~/.cache.
Path CacheHome();

}  // namespace quarot
