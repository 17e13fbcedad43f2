#pragma once

// Views of what a device's operations read and write. None owns its memory.

#include <cstddef>
#include <cstdint>

#include "kernels/layout.h"

namespace quarot {

enum class DataType { kFloat32, kFloat16, kBfloat16 };

// Intermediate values. Only a GPU has 16-bit ones.
struct FloatTensor {
  constexpr FloatTensor() = default;
  constexpr FloatTensor(void* start, DataType data_type) : data(start), type(data_type) {}
  constexpr FloatTensor(float* start) : data(start) {}

  constexpr int64_t value_bytes() const { return type == DataType::kFloat32 ? 4 : 2; }
  QUAROT_SHARED float* floats() const { return static_cast<float*>(data); }
  QUAROT_SHARED std::byte* GetAddress(int64_t index) const {
    return static_cast<std::byte*>(data) + index * value_bytes();
  }

  void* data = nullptr;
  DataType type = DataType::kFloat32;
};

// Weights, [rows, segments * depth]: each is its level, times its group's scale if there are
// groups, times its row's scale. A product with it is an ordered fp32 sum of exact int32 sums, one
// for each segment; on a GPU it is one exact int32 sum.
struct Matrix {
  int bits = 0;
  int rows = 0;   // a multiple of kTileRows
  int depth = 0;  // a multiple of kBlockColumns
  int segments = 1;
  const std::byte* codes = nullptr;  // [segments][rows / kTileRows] tiles
  const float* scales = nullptr;     // [rows]
  const float* bias = nullptr;       // [rows], or null

  // Columns in a group: 0, or a multiple of kBlockColumns. A segment's last group may be short.
  int group = 0;
  const uint8_t* group_scales = nullptr;  // [segments][rows / kTileRows][groups()][kTileRows]

  // Set by Device::RepackWeight. The pointers then have the device's own layout.
  bool repacked = false;
  bool fused_swiglu = false;  // A product with it is silu(gate) * up, and has rows / 2 values.

  constexpr int groups() const { return group == 0 ? 0 : static_cast<int>(CeilDiv(depth, group)); }
  constexpr int64_t GroupsAt(int64_t segment, int64_t tile, int column) const {
    return ((segment * (rows / kTileRows) + tile) * groups() + column / group) * kTileRows;
  }
  constexpr const std::byte* Tile(int64_t segment, int64_t tile) const {
    return codes + (segment * (rows / kTileRows) + tile) * TileBytes(bits, depth);
  }

  // A weight without its row's scale.
  QUAROT_SHARED float Unscaled(int segment, int row, int column) const {
    const float code = CodeAt(bits, Tile(segment, row / kTileRows), row % kTileRows, column);
    const float level =
        code * static_cast<float>(CodeStep(bits)) - static_cast<float>(CodeOffset(bits));
    if (group == 0) return level;
    return level * group_scales[GroupsAt(segment, row / kTileRows, column) + row % kTileRows];
  }
  constexpr int64_t code_bytes() const { return int64_t{rows} * segments * depth * bits / 8; }
  constexpr int64_t group_bytes() const { return int64_t{rows} * segments * groups(); }

  // What it takes to store, but for a bias.
  constexpr int64_t bytes() const { return code_bytes() + group_bytes() + int64_t{4} * rows; }

  // The same sizes at a width, with groups of `columns` if that width has groups.
  constexpr Matrix At(int width, int columns) const {
    Matrix matrix = *this;
    matrix.bits = width;
    matrix.group = width <= kWidestGroupedBits ? columns : 0;
    return matrix;
  }
};

struct SegmentScale {
  float scale;
  int32_t code_sum;  // A GPU neither sets nor reads it.
};

// The input of a linear: symmetric, with a scale per token and segment. A token's row is
// contiguous, so that ranks can exchange it as it is. On a GPU the integer segments of a token have
// equal scales, so with several segments their codes take 8 bits, whatever `bits` is.
struct Activations {
  int bits = 0;

  // Rows hold int8 codes and then a SegmentScale for each segment. Otherwise they hold floats,
  // which have been rounded to `bits` if that is below 16.
  bool integer = false;
  int depth = 0;
  int segments = 1;
  std::byte* data = nullptr;

  constexpr int64_t width() const { return int64_t{depth} * segments; }
  constexpr int64_t row_bytes() const {
    return RoundUp(width() * (integer ? 1 : 4) + int64_t{8} * segments, 2 * kLineBytes);
  }

  // Of a row of 4-bit codes as it crosses the wire: two codes to a byte, the even one low, and then
  // the scales.
  constexpr int64_t nibble_row_bytes() const { return width() / 2 + int64_t{8} * segments; }

  constexpr Activations From(int64_t row) const {
    return {bits, integer, depth, segments, data + row * row_bytes()};
  }
  QUAROT_SHARED int8_t* codes(int64_t segment) const {
    return reinterpret_cast<int8_t*>(data) + segment * depth;
  }
  QUAROT_SHARED float* floats(int64_t segment) const {
    return reinterpret_cast<float*>(data) + segment * depth;
  }
  QUAROT_SHARED SegmentScale* scales() const {
    return reinterpret_cast<SegmentScale*>(data + width());
  }
};

// The share of the range that quantization keeps.
constexpr float ActivationClip(int bits) { return bits == 4 ? 0.9F : 1.0F; }
constexpr float CacheClip(int bits) { return bits == 4 ? 0.95F : 1.0F; }

constexpr float TopCode(int bits) { return static_cast<float>(CodeOffset(bits) - 1); }
constexpr float InverseOrZero(float scale) { return scale > 0x1p-120F ? 1 / scale : 0; }

// The orthogonal map F (x) H (x) I on `size` values, where F has order `order`, I has order
// `stride`, and H is the normalized Walsh-Hadamard matrix of the power of two that remains.
// size / order is a multiple of 16, and `stride` is 1 or a multiple of 16.
struct Rotation {
  int size = 0;  // 0 is no rotation
  int order = 1;
  int stride = 1;
  const float* factor = nullptr;  // F, [order, order]
};

// RMSNorm, and then optionally a gain, which acts in the basis from before `basis`.
struct Norm {
  int width = 0;  // without padding
  float epsilon = 0;
  const float* gain = nullptr;
  Rotation basis;
};

inline constexpr int kWireGroup = 64;
inline constexpr int kWireFloatBits = 32;
inline constexpr int kWireBfloatBits = 16;

// Partial sums as they cross the wire. A row is floats, or else two's-complement codes followed by
// a float scale for each group. At 4 bits, byte i of a group holds its values i and i + 32.
// A lone GPU rank has bf16 rows, which never travel.
struct Partials {
  int bits = kWireFloatBits;
  int width = 0;           // a multiple of kWireGroup
  int ranks = 1;           // may be 0
  int64_t rank_bytes = 0;  // from one rank's rows to the next one's
  std::byte* data = nullptr;

  constexpr int64_t code_bytes() const { return int64_t{width} * bits / 8; }
  constexpr int64_t row_bytes() const {
    return code_bytes() + (bits >= kWireBfloatBits ? 0 : width / kWireGroup * 4);
  }
  constexpr std::byte* Row(int64_t rank, int64_t row) const {
    return data + rank * rank_bytes + row * row_bytes();
  }
};

inline constexpr int kPageTokens = kBlockColumns;

// A cached value is code * scale + minimum. Both are halves.
struct CacheRange {
  uint16_t scale;
  uint16_t minimum;

  QUAROT_SHARED static CacheRange Covering(int bits, float low, float high) {
    return {FloatToHalf((high - low) * CacheClip(bits) / static_cast<float>((1 << bits) - 1)),
            FloatToHalf(low + (high - low) * (1 - CacheClip(bits)) / 2)};
  }
};

// A CacheRange for each token.
struct PageRanges {
  uint16_t scale[kPageTokens];
  uint16_t minimum[kPageTokens];

  QUAROT_SHARED void Set(int token, CacheRange range) {
    scale[token] = range.scale;
    minimum[token] = range.minimum;
  }
};

// One layer's view of the paged cache. For each KV head a page has its keys as a matrix of
// [tokens, head_dim], its values as [head_dim, tokens], then the PageRanges of each. A GPU
// orders the codes within those matrices in its own way.
struct KvCache {
  int key_bits = 0;
  int value_bits = 0;
  int head_dim = 0;  // a multiple of kBlockColumns
  int64_t page_bytes = 0;
  std::byte* data = nullptr;

  constexpr int64_t key_bytes() const { return int64_t{kPageTokens} * head_dim * key_bits / 8; }
  constexpr int64_t value_bytes() const { return int64_t{kPageTokens} * head_dim * value_bits / 8; }
  constexpr int64_t head_bytes() const {
    return key_bytes() + value_bytes() + 2 * static_cast<int64_t>(sizeof(PageRanges));
  }
  constexpr std::byte* Keys(int64_t page, int64_t head) const {
    return data + page * page_bytes + head * head_bytes();
  }
  constexpr std::byte* Values(int64_t page, int64_t head) const {
    return Keys(page, head) + key_bytes();
  }
  QUAROT_SHARED PageRanges* KeyRanges(int64_t page, int64_t head) const {
    return reinterpret_cast<PageRanges*>(Values(page, head) + value_bytes());
  }
  constexpr std::byte* KeyTile(int64_t page, int64_t head, int token) const {
    return Keys(page, head) + token / kTileRows * TileBytes(key_bits, head_dim);
  }
  constexpr std::byte* ValueTile(int64_t page, int64_t head, int dimension) const {
    return Values(page, head) + dimension / kTileRows * TileBytes(value_bits, kPageTokens);
  }
  QUAROT_SHARED PageRanges* ValueRanges(int64_t page, int64_t head) const {
    return KeyRanges(page, head) + 1;
  }
};

// A rank's attention heads. A token's qkv row is [kv_heads][group queries, key, value][head_dim].
struct Heads {
  int kv_heads = 0;
  int group = 0;  // query heads for each KV head
  int head_dim = 0;
  float score_scale = 0;
  Rotation rotation;  // R3

  constexpr int64_t QkvAt(int64_t row, int64_t kv_head, int64_t member) const {
    return ((row * kv_heads + kv_head) * (group + 2) + member) * head_dim;
  }
  constexpr int64_t OutputAt(int64_t row, int64_t kv_head, int64_t member) const {
    return ((row * kv_heads + kv_head) * group + member) * head_dim;
  }
};

// Consecutive tokens of one sequence.
struct TokenRun {
  int32_t first_row = 0;
  int32_t count = 0;
  int32_t position = 0;    // of the first
  int32_t page_table = 0;  // where its table starts in Batch::pages
};

// A step's tokens, from Device::PrepareBatch.
struct Batch {
  int rows = 0;  // Those after the last run are padding.
  int run_count = 0;
  int longest_run = 0;
  int longest_context = 0;  // counting the batch's own tokens
  const TokenRun* runs = nullptr;
  const int32_t* pages = nullptr;
  const float* angles = nullptr;  // RoPE, [rows][cos, sin][head_dim / 2]

  // A GPU has no `runs`, but the work lists of its kernels.
  const std::byte* work_lists = nullptr;
  int decode_item_count = 0;
  int prefill_item_count = 0;
};

}  // namespace quarot
