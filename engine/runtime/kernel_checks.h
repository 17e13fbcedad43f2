#pragma once

// Each check runs one operation on a device and on the scalar reference, with seeded random
// operands. `integer` says whether the activations around the operation are integers, in which case
// the device's own tensor types are used. Rotations are on the host.

#include <string>

#include "kernels/device.h"

namespace quarot {

struct KernelCheck {
  bool passed() const { return error <= limit; }  // false for a NaN

  std::string name;  // with its sizes
  std::string metric;
  double error = 0;
  double limit = 0;
};

// `w` has only sizes. With integers the outputs must be exact, but for SwiGLU's exponential.
KernelCheck CheckGemm(Device& device, Matrix w, int gate_rows, int input_bits, int token_count,
                      DataType output_type);

// The same bits, from a table of `bits`.
KernelCheck CheckEmbedding(Device& device, int bits, int width);

// With PackPartials if there are several ranks. The new residual must be exact. A quantized output
// may be little further from the unquantized result than the reference's is.
KernelCheck CheckAddNorm(Device& device, int width, const Rotation& basis, int rank_count,
                         int wire_bits, int bits, bool integer);
KernelCheck CheckRotateQuantize(Device& device, const Rotation& rotation, int width,
                                int segment_count, int bits, bool integer);

// AppendKv of `context_length` tokens, and Attend for the last `query_count`, more than 17. As one
// prefill and token by token, it must give the same bits.
KernelCheck CheckAttention(Device& device, Heads heads, KvCache cache, bool integer,
                           int context_length, int query_count);

KernelCheck CheckSampling(Device& device, int vocab_size);

}  // namespace quarot
