#pragma once

#include <string>
#include <vector>

#include "engine/quantize/algebra.h"
#include "engine/quantize/fresh_pages.h"

namespace quarot {

// How one column's rounding error should move the columns that are rounded after it. Empty if the
// calibration gave nothing usable.
struct Feedback {
  // The blocks of kBlockColumns columns, by rising size of their inputs. They are rounded from the
  // last to the first, so that the largest have the most others left to make up for them.
  std::vector<int32_t> order;

  // For the damped Hessian L L' of the columns in that order: L[j][k] / L[k][k] for each k < j, row
  // by row, as halves.
  LargeVector<uint16_t> triangle;
};

// The sum of x'x over a linear's inputs x, on the device.
class Hessian {
 public:
  // The algebra must outlive this.
  Hessian(int width, Algebra& algebra);

  // `x` holds integer codes on the device. The first call fixes the order. Factor returns any
  // error.
  void Add(const Activations& x, int rows);

  // `name` is for the log, if it takes more damping than usual, or fails.
  absl::StatusOr<Feedback> Factor(const std::string& name);

 private:
  absl::Status Accumulate(const Activations& x, int rows);

  int width_;
  int64_t rows_ = 0;
  Algebra& algebra_;
  std::vector<int32_t> order_;
  DeviceArena arena_;
  float* sums_;  // only the lower triangle is kept up
  FloatMatrix inputs_;
  absl::Status status_;
};

}  // namespace quarot
