#include "engine/model/described_model.h"

#include <sys/stat.h>

#include "engine/model/fingerprint.h"

namespace quarot {

absl::Status DescribedModel::ReadRows(Weight weight, int layer, int64_t first, int64_t count,
                                      float* out) const {
  const ModelWeight found{weight, layer, LayoutOf(config_, weight, layer)};
  const int64_t rows = found.layout.rows;
  if (rows > 0 && first >= 0 && count >= 0 && count <= rows - first) {
    return Read(found, first, count, out);
  }
  return absl::OutOfRangeError(absl::StrFormat("cannot read %d rows from row %d of %s: it has %d",
                                               count, first, found.layout.name, rows));
}

absl::Status DescribedModel::Describe(const Path& folder, const std::string& weights) {
  folder_ = folder;
  ASSIGN_OR_RETURN(fingerprint_, Fingerprint(folder, weights));
  return absl::OkStatus();
}

std::string IdentityOf(const File& file) {
  struct stat status{};
  fstat(file.descriptor(), &status);
  return absl::StrFormat(",%d %d %d.%d", status.st_size, status.st_ino, status.st_mtim.tv_sec,
                         status.st_mtim.tv_nsec);
}

}  // namespace quarot
