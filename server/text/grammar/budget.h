#pragma once

#include <cstddef>
#include <stdexcept>

namespace quarot::grammar {

// Thrown inside this folder only. GrammarCompiler and Matcher turn it into an InvalidArgument.
class Refusal : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Bounds time and memory: every loop and allocation that a schema controls spends from one.
class Budget {
 public:
  explicit Budget(size_t steps) : left_(steps) {}

  void Spend(size_t steps) {
    if (steps > left_)
      throw Refusal("the schema is too large or ambiguous to enforce; simplify it");
    left_ -= steps;
  }

 private:
  size_t left_;
};

}  // namespace quarot::grammar
