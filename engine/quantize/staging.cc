#include "engine/quantize/staging.h"

namespace quarot {
namespace {

absl::Status CheckFree(const Path& destination) {
  std::error_code error;
  if (!exists(destination, error) ||
      (is_directory(destination, error) && is_empty(destination, error))) {
    return absl::OkStatus();
  }
  return absl::AlreadyExistsError(destination.string() +
                                  " already exists; remove it or choose another name");
}

}  // namespace

absl::StatusOr<Staging> Staging::Open(const Path& destination, const std::string& recipe) {
  std::error_code error;
  Path target = weakly_canonical(absolute(destination, error), error);
  if (error) return FileError("use", destination, error.value());
  if (!target.has_filename()) target = target.parent_path();
  const Path root = target.string() + ".quarot-partial";
  RETURN_IF_ERROR(CheckFree(target));
  RETURN_IF_ERROR(CreateFolder(root));
  ASSIGN_OR_RETURN(FileLock lock, FileLock::Acquire(root / "lock"));
  Staging staging(target, root, std::move(lock));

  // The run that was waited for may have finished, or given up.
  if (absl::Status status = CheckFree(target); !status.ok()) {
    staging.Discard();
    return status;
  }
  if (!exists(root, error)) return Open(destination, recipe);

  if (ReadFile(root / "recipe").value_or("") != recipe) {
    remove_all(staging.folder(), error);
    remove_all(staging.scratch(), error);
    RETURN_IF_ERROR(WriteFileAtomically(root / "recipe", recipe));
  }
  RETURN_IF_ERROR(CreateFolder(staging.folder()));
  RETURN_IF_ERROR(CreateFolder(staging.scratch()));
  // A kill in the middle of a write leaves its temporary file.
  for (const auto& entry : std::filesystem::directory_iterator(staging.folder(), error)) {
    if (entry.path().extension() == ".tmp") remove(entry.path(), error);
  }
  return staging;
}

absl::Status Staging::Commit() {
  std::error_code error;
  rename(folder(), destination_, error);
  if (error) return FileError("create", destination_, error.value());
  Discard();
  return absl::OkStatus();
}

void Staging::Discard() {
  std::error_code ignored;
  remove_all(root_, ignored);
}

}  // namespace quarot
