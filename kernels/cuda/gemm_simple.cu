// The GEMM without tensor cores. Each output is summed in the order of its columns, so it does not
// depend on the batch, as a library's would.

#include <type_traits>

#include "kernels/cuda/common.h"
#include "kernels/cuda/gemm.h"

namespace quarot::cuda {
namespace {

// A CTA takes this many rows and tokens, and a thread 4 of each.
constexpr int kTileSize = 64;
constexpr int kTileStride = kTileSize + 4;
constexpr int kThreads = kTileSize * kTileSize / 16;

// Value is int32_t for integer activations, and otherwise float.
template <typename Value>
__global__ void __launch_bounds__(kThreads)
    SimpleGemmKernel(Activations x, int token_count, Matrix w, int gate_rows, FloatTensor out) {
  constexpr bool kInteger = std::is_integral_v<Value>;
  StartKernel();
  auto* weights = reinterpret_cast<Value*>(GetSharedMemory());  // both [kBlockColumns, kTileStride]
  Value* inputs = weights + kBlockColumns * kTileStride;
  const int first_token = static_cast<int>(blockIdx.x) * kTileSize;
  const int first_row = static_cast<int>(blockIdx.y) * kTileSize;
  const int own_row = GetThread() % 16 * 4, own_token = GetThread() / 16 * 4;
  Value sums[4][4] = {};
  for (int first = 0; first < w.segments * w.depth; first += kBlockColumns) {
    for (int i = GetThread(); i < kTileSize * kBlockColumns; i += kThreads) {
      const int row = first_row + i % kTileSize, token = first_token + i / kBlockColumns;
      const int column = first + i % kBlockColumns;
      if (row < w.rows) {
        weights[i / kTileSize * kTileStride + i % kTileSize] = static_cast<Value>(w.Unscaled(
            first / w.depth, GetSourceRow(row, gate_rows), first % w.depth + i / kTileSize));
      }
      if (token < token_count) {
        Value& input = inputs[i % kBlockColumns * kTileStride + i / kBlockColumns];
        if constexpr (kInteger) {
          input = x.From(token).codes(0)[column];
        } else {
          input = x.From(token).floats(0)[column];
        }
      }
    }
    SyncBlock();
    for (int k = 0;
         k < kBlockColumns && first_token + own_token < token_count && first_row + own_row < w.rows;
         ++k) {
      const auto a = At<Words<4>>(weights + k * kTileStride + own_row);
      const auto b = At<Words<4>>(inputs + k * kTileStride + own_token);
      QUAROT_UNROLL
      for (int i = 0; i < 16; ++i) {
        Value& sum = sums[i / 4][i % 4];
        if constexpr (kInteger) {
          sum = static_cast<Value>(a.word[i % 4] * b.word[i / 4] + sum);
        } else {
          sum = fmaf(BitCast<float>(a.word[i % 4]), BitCast<float>(b.word[i / 4]), sum);
        }
      }
    }
    SyncBlock();
  }
  QUAROT_UNROLL
  for (int t = 0; t < 4; ++t) {
    const int token = first_token + own_token + t, row = first_row + own_row;
    if (token >= token_count || row >= w.rows) continue;
    const float token_scale = kInteger ? x.From(token).scales()[0].scale : 1;
    float values[4];
    QUAROT_UNROLL
    for (int i = 0; i < 4; ++i) {
      const int source = GetSourceRow(row + i, gate_rows);
      values[i] = static_cast<float>(sums[t][i]) * token_scale * w.scales[source] +
                  (w.bias != nullptr ? w.bias[source] : 0);
    }
    const float gated[] = {ApplySwiGlu(values[0], values[1]), ApplySwiGlu(values[2], values[3])};
    const int64_t index = int64_t{token} * w.rows + row;
    gate_rows == 0 ? StoreFloats<4>(out, index, values) : StoreFloats<2>(out, index / 2, gated);
  }
}

}  // namespace

cudaError_t RunSimpleGemm(const Gpu& gpu, const Activations& x, int token_count, const Matrix& w,
                          int gate_rows, const FloatTensor& out) {
  return LaunchKernel(gpu, x.integer ? SimpleGemmKernel<int32_t> : SimpleGemmKernel<float>,
                      {.grid = dim3(CeilDiv(token_count, kTileSize), CeilDiv(w.rows, kTileSize)),
                       .thread_count = kThreads,
                       .shared_bytes = 2 * 4 * kBlockColumns * kTileStride},
                      x, token_count, w, gate_rows, out);
}

}  // namespace quarot::cuda
