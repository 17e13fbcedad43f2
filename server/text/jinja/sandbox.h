#pragma once

#include <cstddef>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "server/text/marked_text.h"

namespace quarot::jinja {

class Object;

// Every failure inside this folder. ChatTemplate turns it into a status.
struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The limits and the objects of one rendering, which runs on the thread that made the sandbox.
//
// All work is charged in steps: one for a node or an item, or for 16 bytes of text read or made.
// Nothing is allocated without a charge, so the one budget bounds both time and memory.
class Sandbox {
 public:
  static constexpr size_t kMaxSteps = 20'000'000;
  static constexpr size_t kMaxTextBytes = size_t{64} << 20;

  Sandbox();
  Sandbox(const Sandbox&) = delete;
  Sandbox& operator=(const Sandbox&) = delete;
  ~Sandbox();

  // Free outside a sandbox, where the parser makes its constants.
  static void Charge(size_t steps);
  static void ChargeBytes(size_t bytes) { Charge(1 + bytes / 16); }

  // Objects can refer to each other in cycles, so the sandbox owns them and values only point.
  static Object* Adopt(std::unique_ptr<Object> object);

 private:
  size_t steps_left_ = kMaxSteps;
  std::vector<std::unique_ptr<Object>> objects_;
};

// MarkedText::Append, charged and held to kMaxTextBytes.
void Append(MarkedText& out, const MarkedText& text, size_t begin = 0,
            size_t count = std::string::npos);
void Append(MarkedText& out, std::string_view text, bool marked = false);

// Counts one level of recursion for as long as it lives.
class Nesting {
 public:
  Nesting(int& depth, int limit);
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;
  ~Nesting() { --depth_; }

 private:
  int& depth_;
};

}  // namespace quarot::jinja
