#pragma once

#include "engine/base/status.h"

namespace quarot {

// A library opened on first need, so that the program starts on hosts without it. It stays loaded
// until the process ends.
class SharedLibrary {
 public:
  // The error names `soname` and the Debian `package` that provides it.
  static absl::StatusOr<SharedLibrary> Open(const char* soname, const char* package);

  template <typename Function>
  absl::Status Find(const char* name, Function*& function) const {
    ASSIGN_OR_RETURN(void* address, Address(name));
    function = reinterpret_cast<Function*>(address);
    return absl::OkStatus();
  }

 private:
  explicit SharedLibrary(void* handle) : handle_(handle) {}
  absl::StatusOr<void*> Address(const char* name) const;
  void* handle_;
};

}  // namespace quarot
