#include "engine/base/shared_library.h"

#include <dlfcn.h>

namespace quarot {

absl::StatusOr<SharedLibrary> SharedLibrary::Open(const char* soname, const char* package) {
  void* handle = dlopen(soname, RTLD_NOW | RTLD_LOCAL);
  if (handle != nullptr) return SharedLibrary(handle);
  return absl::FailedPreconditionError(
      absl::StrFormat("cannot load %s (%s); install the package %s", soname, dlerror(), package));
}

absl::StatusOr<void*> SharedLibrary::Address(const char* name) const {
  void* address = dlsym(handle_, name);
  if (address != nullptr) return address;
  return absl::FailedPreconditionError(absl::StrFormat("cannot load %s: %s", name, dlerror()));
}

}  // namespace quarot
