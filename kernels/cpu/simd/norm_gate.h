#pragma once

#include "kernels/cpu/simd/rotate.h"
#include "kernels/cpu/simd/rounding.h"

namespace quarot {

static void AddNorm(const Partials& partials, int row, float* residual, const Norm& norm,
                    const Activations& out, float* scratch) {
  const Partials in = partials;
  const std::byte* first = in.Row(0, row);
  Floats squares = {};
  for (int i = 0; i < in.width; i += kLanes) {
    Floats sum = {};
    for (int rank = 0; rank < in.ranks; ++rank) {
      sum += LoadPartials(in, first + rank * in.rank_bytes, i);
    }
    sum += Load(residual + i);
    Store(sum, residual + i);
    squares = MulAdd(sum, sum, squares);
  }
  const float mean = SumOfLanes(squares) / static_cast<float>(norm.width);
  const float inverse_rms = 1 / __builtin_sqrtf(mean + norm.epsilon);
  float* x = scratch;
  for (int i = 0; i < in.width; i += kLanes) Store(Load(residual + i) * inverse_rms, x + i);
  if (norm.gain != nullptr) {
    Rotate(norm.basis, true, x, x + in.width);
    for (int i = 0; i < in.width; i += kLanes) Store(Load(x + i) * Load(norm.gain + i), x + i);
    Rotate(norm.basis, false, x, x + in.width);
  }
  Quantize(x, out, 0);
}

static void Gate(float* gate, const float* up, int count) {
  // In two passes, since the processor cannot overlap chains as long as both.
  constexpr int kRun = 256;
  constexpr int kAhead = 1024;  // A large batch is out of the cache by now.
  for (int first = 0; first < count; first += kRun, gate += kRun, up += kRun) {
    const int end = Least(kRun, count - first);
    float divisors[kRun];
    for (int i = 0; i < end; i += kLanes) {
      Prefetch(gate + i + kAhead, 1);
      Prefetch(up + i + kAhead, 1);
      Store(Exp2(Min(Load(gate + i) * -kLog2E, Splat(100))) + 1, divisors + i);
    }
    for (int i = 0; i < end; i += kLanes) {
      Store(Load(gate + i) * Load(up + i) / Load(divisors + i), gate + i);
    }
  }
}

}  // namespace quarot
