#pragma once

// Include this after the primitives of vector.h and these constants:
//   kNarrowDot                 see DotStep
//   kIntegerRows, kFloatRows   how many rows of sums fit in the registers

#include "kernels/cpu/kernel_table.h"
#include "kernels/cpu/simd/append_kv.h"
#include "kernels/cpu/simd/attention.h"
#include "kernels/cpu/simd/float_linear.h"
#include "kernels/cpu/simd/integer_linear.h"
#include "kernels/cpu/simd/norm_gate.h"
#include "kernels/cpu/simd/softmax.h"

namespace quarot {

static_assert(kIntegerRows <= kMaxKernelRows);

static constexpr KernelTable MakeKernelTable(const char* name) {
  return {name,    Stage,        IntegerLinear, FloatLinear, Rotate,     Quantize,
          Gate,    AddNorm,      PackPartials,  AppendKv,    AttendSpan, MergeSpan,
          Largest, Exponentiate, SearchScale,   RoundWeights};
}

}  // namespace quarot
