#pragma once

#include "kernels/cpu/simd/vector.h"

namespace quarot {

static float Largest(const float* x, int count) {
  Floats largest = Load(x);
  for (int i = kLanes; i < count; i += kLanes) largest = Max(Load(x + i), largest);
  return MaxOfLanes(largest);
}

static double Exponentiate(const float* x, int count, float shift, float scale, float* out) {
  constexpr int kRun = 256;  // short enough that a float sum does not swallow the small terms
  double total = 0;
  for (int first = 0; first < count; first += kRun) {
    Floats sum = {};
    for (int i = first; i < count && i < first + kRun; i += kLanes) {
      const Floats weight = Exp2((Load(x + i) - shift) * (scale * kLog2E));
      Store(weight, out + i);
      sum += weight;
    }
    total += SumOfLanes(sum);
  }
  return total;
}

}  // namespace quarot
