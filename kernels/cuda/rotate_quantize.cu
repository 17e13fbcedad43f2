// The rotation and quantization that make the input of `o` and of `down`. A CTA has one token.
//
// A segment is taken as a matrix X, and its rotation as A X H. A is a DenseFactor, and runs on
// tensor cores. H is butterflies on the fp32 accumulators, or nothing if the rotation has a stride.

#include <algorithm>
#include <bit>

#include "kernels/cuda/hadamard.h"
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/quantize.h"

namespace quarot::cuda {
namespace {

constexpr int kMaxWarps = 16;

// A warp's item of work is 16 rows by ColumnCount columns of one segment's result.
struct RotationShape {
  DenseFactor factor;
  float factor_multiplier;  // makes a Hadamard factor's entries 1 or -1, which bf16 holds exactly
  float normalizer;
  int row_count, row_stride;
  bool has_butterflies;
  int row_tile_count, segment_item_count;
  int prefetch_distance;  // in tokens
};

template <int ColumnCount>
class RotationTile {
 public:
  // A lane loads kRun adjacent columns at a time, and ends with 2 * kRun adjacent ones.
  static constexpr int kRun = std::min(ColumnCount / 8, 8);
  static constexpr int kRowValues = ColumnCount / 4;

  QUAROT_DEVICE RotationTile(const RotationShape& shape, int segment_size, int item)
      : first_row_(item % shape.row_tile_count * 16 + GetLane() / 4),
        start_(item / shape.segment_item_count * segment_size +
               item % shape.segment_item_count / shape.row_tile_count * ColumnCount) {}

  // `token` is bf16.
  QUAROT_DEVICE void Rotate(const RotationShape& shape, const uint16_t* token) {
    const int g = GetLane() / 4, t = GetLane() % 4;
    float sums[ColumnCount / 8][4] = {};
    for (int first = 2 * t; first < 16 * shape.row_tile_count; first += 16) {
      Words<kRun / 2> rows[ColumnCount / 8 / kRun][4];
      QUAROT_UNROLL
      for (int i = 0; i < ColumnCount / 2 / kRun; ++i) {
        const int row = std::min(first + i % 4 / 2 * 8 + i % 2, shape.row_count - 1);
        rows[i / 4][i % 4] =
            At<Words<kRun / 2>>(token + start_ + row * shape.row_stride + i / 4 * 64 + g * kRun);
      }
      const auto get_entry = [&](int row, int column) {
        return std::max(row, column) < shape.row_count
                   ? shape.factor.Get(row, column) * shape.factor_multiplier
                   : 0;
      };
      uint32_t a[4];
      QUAROT_UNROLL
      for (int i = 0; i < 4; ++i) {
        const int row = first_row_ + i % 2 * 8, column = first + i / 2 * 8;
        a[i] = PackBfloats(get_entry(row, column), get_entry(row, column + 1));
      }
      QUAROT_UNROLL
      for (int j = 0; j < ColumnCount / 8; ++j) {
        const auto pair_rows = [&](int i) {
          return PermuteBytes(rows[j / kRun][i].word[j % kRun / 2],
                              rows[j / kRun][i + 1].word[j % kRun / 2],
                              j % 2 == 0 ? 0x5410 : 0x7632);
        };
        MmaBf16(sums[j], a, pair_rows(0), pair_rows(2));
      }
    }
    QUAROT_UNROLL
    for (int i = 0; i < 2 * kRowValues; ++i) {
      const int run = i % kRowValues / kRun;
      values[i] = sums[run / 2 * kRun + i % kRun][i / kRowValues * 2 + run % 2];
    }
    if (shape.has_butterflies) TransformQuadOfLanes<kRowValues>(values);
  }

  QUAROT_DEVICE void Store(const RotationShape& shape, float multiplier, int8_t* codes) const {
    QUAROT_UNROLL
    for (int first = 0; first < 2 * kRowValues; first += 2 * kRun) {
      const int row = first_row_ + first / kRowValues * 8;
      const int column = first % kRowValues * 4 + GetLane() % 4 * 2 * kRun;
      Words<kRun / 2> words;
      QUAROT_UNROLL
      for (int i = 0; i < kRun / 2; ++i)
        words.word[i] = QuantizeFour(values + first + 4 * i, multiplier);
      if (row < shape.row_count)
        At<Words<kRun / 2>>(codes + start_ + row * shape.row_stride + column) = words;
    }
  }

  float values[2 * kRowValues];  // [row g or g + 8][column]

 private:
  int first_row_, start_;
};

QUAROT_DEVICE float GetMaximum(const float* values, int count) {
  float maximum = 0;
  for (int i = GetLane(); i < count; i += kWarpSize) maximum = fmaxf(maximum, values[i]);
  return WarpReduce(maximum, MaxOp());
}

// No code can be written before the token's maximum is known. A warp keeps its last item in
// registers until then, and computes any earlier ones again.
template <int ColumnCount>
__global__ void __launch_bounds__(kMaxWarps* kWarpSize)
    RotateQuantizeKernel(const uint16_t* input, RotationShape shape, Activations out) {
  StartKernel();
  const int width = static_cast<int>(out.width());
  input += int64_t{blockIdx.x} * width;
  if (blockIdx.x + shape.prefetch_distance < gridDim.x && 64 * GetThread() < width)
    PrefetchToL2(input + int64_t{shape.prefetch_distance} * width + 64 * GetThread());

  auto* item_maxima = reinterpret_cast<float*>(GetSharedMemory());
  const int item_count = out.segments * shape.segment_item_count,
            warp_count = GetThreadCount() / kWarpSize;
  const int last_round = (item_count - 1) / warp_count;
  for (int pass = 0; pass <= 2 * last_round; ++pass) {
    const int item = (pass <= last_round ? pass : 2 * last_round - pass) * warp_count + GetWarp();
    RotationTile<ColumnCount> tile(shape, out.depth, std::min(item, item_count - 1));
    tile.Rotate(shape, input);
    if (pass <= last_round) {
      const float maximum = WarpReduce(GetAbsMax(tile.values), MaxOp());
      if (GetLane() == 0 && item < item_count) item_maxima[item] = maximum;
    }
    if (pass == last_round) SyncBlock();
    if (pass < last_round || item >= item_count) continue;

    // With fewer than 8 bits a segment is rounded on its own grid, as on the CPU. If there are
    // several, their codes are then expressed in one 8-bit unit.
    const float clip = ActivationClip(out.bits);
    const SymmetricQuantizer token(out.bits, clip, GetMaximum(item_maxima, item_count));
    float unit = token.scale, multiplier = token.inverse;
    if (out.bits < 8) {
      const float* segment_maxima = item_maxima + (item - item % shape.segment_item_count);
      const SymmetricQuantizer segment(out.bits, clip,
                                       GetMaximum(segment_maxima, shape.segment_item_count));
      QUAROT_UNROLL
      for (float& value : tile.values) value = segment.Round(value);
      if (out.segments > 1) unit *= (token.top + 1) / 128;
      multiplier = segment.scale * InverseOrZero(unit);
    }
    const Activations row = out.From(blockIdx.x);
    tile.Store(shape, multiplier, row.codes(0));
    if (item % shape.segment_item_count == 0 && GetLane() == 0)
      row.scales()[item / shape.segment_item_count] = {.scale = unit * shape.normalizer};
  }
}

// For float activations. The grid is (token, segment).
__global__ void __launch_bounds__(1024)
    RotateFloatsKernel(const float* input, bool gated, Rotation rotation, Activations out) {
  StartKernel();
  const int size = out.depth;
  float* x = GetSharedValues();
  input += (int64_t{blockIdx.x} * out.segments + blockIdx.y) * size * (gated ? 2 : 1);
  for (int i = GetThread(); i < size; i += GetThreadCount())
    x[i] = gated ? ApplySwiGlu(input[i], input[size + i]) : input[i];
  x = RotateInSharedMemory(rotation, size, x);
  float maximum = 0;
  for (int i = GetThread(); i < size; i += GetThreadCount()) maximum = fmaxf(maximum, fabsf(x[i]));
  const SymmetricQuantizer quantizer(out.bits, ActivationClip(out.bits),
                                     BlockReduce(maximum, MaxOp()));
  float* row = out.From(blockIdx.x).floats(blockIdx.y);
  for (int i = GetThread(); i < size; i += GetThreadCount())
    row[i] = out.bits == kFloatBits ? x[i] : quantizer.Round(x[i]) * quantizer.scale;
}

}  // namespace

cudaError_t RotateFloats(const Gpu& gpu, const float* x, int token_count, bool gated,
                         const Rotation& rotation, const Activations& out) {
  if (out.integer) return cudaErrorInvalidValue;
  return LaunchKernel(gpu, RotateFloatsKernel,
                      {.grid = dim3(token_count, out.segments),
                       .thread_count = out.depth > 2048  ? 1024
                                       : out.depth > 512 ? 256
                                                         : 64,
                       .shared_bytes = GetRotationSharedBytes(rotation, out.depth)},
                      x, gated, rotation, out);
}

cudaError_t RotateQuantize(const Gpu& gpu, const FloatTensor& x, int token_count,
                           const Rotation& rotation, const Activations& out) {
  if (x.type != DataType::kBfloat16 || rotation.size != out.depth) return cudaErrorInvalidValue;
  const bool has_butterflies = rotation.stride == 1;
  const int row_stride =
      has_butterflies ? std::min(rotation.size / rotation.order, 128) : rotation.stride;
  const int column_count = std::min(row_stride & -row_stride, 128);
  const int row_count = rotation.size / row_stride, mixed_count = rotation.size / rotation.stride;
  const int row_tile_count = static_cast<int>(CeilDiv(row_count, 16));
  const int segment_item_count = row_tile_count * row_stride / column_count;
  const int item_count = out.segments * segment_item_count;
  const int warp_count = static_cast<int>(CeilDiv(item_count, CeilDiv(item_count, kMaxWarps)));
  const RotationShape shape = {
      .factor = {rotation.factor, rotation.order,
                 std::countr_zero(static_cast<unsigned>(row_count / rotation.order))},
      .factor_multiplier = std::sqrt(static_cast<float>(rotation.order)),
      .normalizer = 1 / std::sqrt(static_cast<float>(mixed_count)),
      .row_count = row_count,
      .row_stride = row_stride,
      .has_butterflies = has_butterflies,
      .row_tile_count = row_tile_count,
      .segment_item_count = segment_item_count,
      .prefetch_distance = gpu.sm_count * (kMaxWarps / warp_count)};
  const auto kernel = column_count == 128  ? RotateQuantizeKernel<128>
                      : column_count == 64 ? RotateQuantizeKernel<64>
                      : column_count == 32 ? RotateQuantizeKernel<32>
                                           : RotateQuantizeKernel<16>;
  return LaunchKernel(
      gpu, kernel,
      {.grid = token_count, .thread_count = warp_count * kWarpSize, .shared_bytes = 4 * item_count},
      static_cast<const uint16_t*>(x.data), shape, out);
}

}  // namespace quarot::cuda
