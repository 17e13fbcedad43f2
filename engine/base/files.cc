#include "engine/base/files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_replace.h"
#include "engine/base/atomic_file.h"
#include "engine/base/host.h"
#include "engine/base/log.h"

namespace quarot {

absl::Status FileError(const char* action, const Path& path, int error) {
  return {absl::ErrnoToStatusCode(error), absl::StrFormat("cannot %s %s: %s", action, path.string(),
                                                          std::generic_category().message(error))};
}

absl::StatusOr<File> File::Open(const Path& path, int flags) {
  const int fd = open(path.c_str(), flags | O_CLOEXEC, 0666);
  if (fd < 0) return FileError("open", path, errno);
  return File(path, fd);
}

File::File(File&& other) noexcept
    : path_(std::move(other.path_)), fd_(std::exchange(other.fd_, -1)) {}

File::~File() {
  if (fd_ >= 0) close(fd_);
}

absl::StatusOr<int64_t> File::Size() const {
  struct stat status{};
  if (fstat(fd_, &status) != 0) return FileError("read", path_, errno);
  if (S_ISDIR(status.st_mode)) return FileError("read", path_, EISDIR);
  return status.st_size;
}

absl::Status File::ReadAt(int64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(pread(fd_, out.data(), out.size(), offset));
    if (count < 0) return FileError("read", path_, errno);
    if (count == 0) return Invalid("%s was cut short while it was being read", path_.string());
    offset += count;
    out = out.subspan(count);
  }
  return absl::OkStatus();
}

absl::Status File::Write(std::string_view data) const {
  while (!data.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(write(fd_, data.data(), data.size()));
    if (count < 0) return FileError("write", path_, errno);
    data.remove_prefix(count);
  }
  return absl::OkStatus();
}

absl::Status File::Sync() const {
  return fsync(fd_) == 0 ? absl::OkStatus() : FileError("write", path_, errno);
}

bool Exists(const Path& path) { return access(path.c_str(), F_OK) == 0; }

absl::Status CreateFolder(const Path& path) {
  std::error_code error;
  create_directories(path, error);
  return error ? FileError("create", path, error.value()) : absl::OkStatus();
}

absl::Status RefuseLfsPointer(const Path& path, std::string_view contents) {
  if (!contents.starts_with("version https://git-lfs")) return absl::OkStatus();
  return Invalid("%s is a Git LFS pointer, not the file itself; run `git lfs pull` in its folder",
                 path.string());
}

absl::StatusOr<std::string> ReadFile(const Path& path) {
  ASSIGN_OR_RETURN(const File file, File::Open(path, O_RDONLY));
  ASSIGN_OR_RETURN(const int64_t size, file.Size());
  std::string contents;
  contents.reserve(size);
  // Pipes and the files in /proc have no size.
  std::array<char, 1 << 16> block;
  while (const ssize_t count =
             TEMP_FAILURE_RETRY(read(file.descriptor(), block.data(), block.size()))) {
    if (count < 0) return FileError("read", path, errno);
    contents.append(block.data(), count);
  }
  return contents;
}

absl::StatusOr<std::string> ReadTextFile(const Path& path) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  ASSIGN_OR_RETURN(std::string text, ReadFile(path));
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  absl::StrReplaceAll({{"\r\n", "\n"}}, &text);
  return text;
}

absl::Status StreamFileAtomically(const Path& path,
                                  absl::FunctionRef<absl::Status(const File&)> write) {
  const Path temporary = absl::StrFormat("%s.%d.tmp", path.string(), gettid());
  const absl::StatusOr<File> file = File::Open(temporary, O_WRONLY | O_CREAT | O_TRUNC);
  if (!file.ok()) return file.status();
  absl::Cleanup discard = [&] { unlink(temporary.c_str()); };
  RETURN_IF_ERROR(write(*file));
  RETURN_IF_ERROR(file->Sync());
  if (rename(temporary.c_str(), path.c_str()) != 0) return FileError("write", path, errno);
  std::move(discard).Cancel();
  return absl::OkStatus();
}

absl::Status WriteFileAtomically(const Path& path, std::span<const std::string_view> parts) {
  return StreamFileAtomically(path, [&](const File& file) {
    for (const std::string_view part : parts) RETURN_IF_ERROR(file.Write(part));
    return absl::OkStatus();
  });
}

absl::Status WriteFileAtomically(const Path& path, std::string_view contents) {
  return WriteFileAtomically(path, std::span(&contents, 1));
}

absl::StatusOr<MappedFile> MappedFile::Open(const Path& path) {
  ASSIGN_OR_RETURN(const File file, File::Open(path, O_RDONLY));
  ASSIGN_OR_RETURN(const size_t size, file.Size());
  if (size == 0) return MappedFile({});
  const void* address = mmap(nullptr, size, PROT_READ, MAP_SHARED, file.descriptor(), 0);
  if (address == MAP_FAILED) return FileError("map", path, errno);
  return MappedFile({static_cast<const std::byte*>(address), size});
}

MappedFile::MappedFile(MappedFile&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}

MappedFile& MappedFile::operator=(MappedFile&& other) noexcept {
  std::swap(bytes_, other.bytes_);
  return *this;
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(const_cast<std::byte*>(bytes_.data()), bytes_.size());
}

absl::StatusOr<FileLock> FileLock::Acquire(const Path& path) {
  ASSIGN_OR_RETURN(File file, File::Open(path, O_RDWR | O_CREAT));
  if (flock(file.descriptor(), LOCK_EX | LOCK_NB) != 0) {
    if (errno == EWOULDBLOCK) spdlog::info("waiting for the process that holds {}", path.string());
    if (TEMP_FAILURE_RETRY(flock(file.descriptor(), LOCK_EX)) != 0) {
      return FileError("lock", path, errno);
    }
  }
  return FileLock(std::move(file));
}

Path CacheHome() { return Environment("XDG_CACHE_HOME", Environment("HOME", ".") + "/.cache"); }

}  // namespace quarot
