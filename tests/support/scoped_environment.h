#pragma once

#include <cstdlib>

namespace quarot {

// Sets an environment variable, and unsets it at the end of the scope.
class ScopedEnvironment {
 public:
  ScopedEnvironment(const char* name, const char* value) : name_(name) { setenv(name, value, 1); }
  ScopedEnvironment(const ScopedEnvironment&) = delete;
  ScopedEnvironment& operator=(const ScopedEnvironment&) = delete;
  ~ScopedEnvironment() { unsetenv(name_); }

 private:
  const char* name_;
};

}  // namespace quarot
