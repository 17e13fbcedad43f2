#include "engine/quantize/hessian.h"

#include <cmath>
#include <numeric>

#include "engine/base/log.h"

namespace quarot {
namespace {

std::vector<int32_t> BlocksBySize(const float* x, int rows, int width) {
  std::vector<double> squares(width / kBlockColumns);
  for (int row = 0; row < rows; ++row) {
    for (double& sum : squares) {
      for (int k = 0; k < kBlockColumns; ++k, ++x) sum += std::isfinite(*x) ? *x * *x : 0;
    }
  }
  std::vector<int32_t> order(squares.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int32_t block) { return squares[block]; });
  return order;
}

}  // namespace

Hessian::Hessian(int width, Algebra& algebra)
    : width_(width),
      algebra_(algebra),
      arena_(algebra.ops().device()),
      sums_(arena_.Zeros<float>(int64_t{width} * width)),
      status_(arena_.status()) {}

void Hessian::Add(const Activations& x, int rows) {
  if (status_.ok()) status_ = Accumulate(x, rows);
  algebra_.ops().timer().EndStage(QuantizerStage::kHessian);
}

absl::Status Hessian::Accumulate(const Activations& x, int rows) {
  MatrixOps& ops = algebra_.ops();
  RETURN_IF_ERROR(inputs_.Resize(ops.device(), {.rows = rows, .depth = width_}));
  if (order_.empty()) {
    RETURN_IF_ERROR(ops.Dequantize(x, {}, inputs_));
    ASSIGN_OR_RETURN(const void* host, ops.MapToHost(inputs_.Row(0), 4 * inputs_.size()));
    order_ = BlocksBySize(static_cast<const float*>(host), rows, width_);
  }
  RETURN_IF_ERROR(ops.Dequantize(x, order_, inputs_));
  rows_ += rows;
  const float* inputs = inputs_.Row(0);
  algebra_.Split(width_, std::clamp(width_ / 8, 96, 512), 2048, [&](int from_end, int count) {
    const int first = width_ - from_end - count;
    algebra_.Multiply(count, first + count, rows, {inputs + first, width_}, true, {inputs, width_},
                      {sums_ + int64_t{first} * width_, width_}, true);
  });
  return absl::OkStatus();
}

absl::StatusOr<Feedback> Hessian::Factor(const std::string& name) {
  const int64_t n = width_;
  RETURN_IF_ERROR(status_);
  MatrixOps& ops = algebra_.ops();
  DeviceArena arena(ops.device());
  auto* factor = arena.Zeros<float>(n * n);
  RETURN_IF_ERROR(arena.status());

  // A share of the mean diagonal. The fewer the tokens, the less the small directions are known.
  float damping = 0.01F + 0.1F * std::min(1.0F, static_cast<float>(n) / static_cast<float>(rows_));
  bool factored = false;
  for (int tries = 0; tries < 3 && !factored; ++tries, damping *= 10) {
    ASSIGN_OR_RETURN(factored, algebra_.Cholesky(width_, sums_, damping, factor));
    if (!factored) {
      spdlog::warn("{}: the Hessian is not positive definite at damping {:.2g}", name, damping);
    }
  }
  // An overflow anywhere ends up in the last entry.
  ASSIGN_OR_RETURN(const void* last_entry, ops.MapToHost(factor + n * n - 1, sizeof(float)));
  if (!factored || !std::isfinite(*static_cast<const float*>(last_entry))) {
    spdlog::warn("{}: the calibration gave no usable Hessian, so it is rounded to nearest", name);
    return Feedback{};
  }

  Feedback feedback{order_, LargeVector<uint16_t>(TriangleRowOffset(n))};
  RETURN_IF_ERROR(algebra_.PackTriangle(width_, factor, feedback.triangle));
  ops.timer().EndStage(QuantizerStage::kCholesky);
  return feedback;
}

}  // namespace quarot
