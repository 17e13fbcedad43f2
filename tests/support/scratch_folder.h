#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <string>

#include "engine/base/files.h"

namespace quarot {

// A new, empty folder that is removed with its owner.
class ScratchFolder {
 public:
  ScratchFolder() {
    std::string name = testing::TempDir() + "quarot-XXXXXX";
    if (mkdtemp(name.data()) == nullptr) std::abort();
    path_ = name;
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() { std::filesystem::remove_all(path_); }

  const Path& path() const { return path_; }

  Path Write(const std::string& name, std::string_view contents) const {
    EXPECT_EQ(WriteFileAtomically(path_ / name, contents), absl::OkStatus());
    return path_ / name;
  }

 private:
  Path path_;
};

}  // namespace quarot
