#include "kernels/reference/reference_device.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "kernels/host_device.h"

namespace quarot {
namespace {

// Returns the scale, and replaces x by its codes.
float RoundSymmetric(float* x, int count, int bits, float clip) {
  const auto top = static_cast<float>(CodeOffset(bits) - 1);
  float largest = 0;
  for (int i = 0; i < count; ++i) largest = std::max(largest, std::fabs(x[i]));
  const float scale = largest * clip / top;
  const float inverse = scale > 0x1p-120F ? 1 / scale : 0;
  for (int i = 0; i < count; ++i) x[i] = std::nearbyint(std::clamp(x[i] * inverse, -top - 1, top));
  return scale;
}

void Quantize(float* x, const Activations& row, int segment) {
  const float scale =
      row.bits == kFloatBits ? 1 : RoundSymmetric(x, row.depth, row.bits, ActivationClip(row.bits));
  if (!row.integer) {
    for (int i = 0; i < row.depth; ++i) row.floats(segment)[i] = x[i] * scale;
    return;
  }
  row.scales()[segment] = {scale, 0};
  for (int i = 0; i < row.depth; ++i) {
    row.codes(segment)[i] = static_cast<int8_t>(x[i]);
    row.scales()[segment].code_sum += row.codes(segment)[i];
  }
}

float PartialAt(const Partials& partials, int rank, int row, int i) {
  const std::byte* data = partials.Row(rank, row);
  if (partials.bits == kWireFloatBits) return reinterpret_cast<const float*>(data)[i];
  const float scale = reinterpret_cast<const float*>(data + partials.code_bytes())[i / kWireGroup];
  if (partials.bits == 8) return static_cast<float>(static_cast<int8_t>(data[i])) * scale;
  const int byte = static_cast<int>(data[i / kWireGroup * 32 + i % 32]);
  const int nibble = i % kWireGroup < 32 ? byte & 15 : byte >> 4;
  return static_cast<float>(nibble < 8 ? nibble : nibble - 16) * scale;
}

// The bytes that PutRow and PutColumn take.
std::vector<uint8_t> CacheCodes(const std::vector<float>& x, int bits, PageRanges& ranges,
                                int token) {
  std::vector<uint8_t> codes(2 * x.size());
  if (bits == kFloatBits) {
    for (size_t i = 0; i < x.size(); ++i) {
      const uint16_t half = FloatToHalf(x[i]);
      std::memcpy(&codes[2 * i], &half, sizeof half);
    }
    return codes;
  }
  const auto top = static_cast<float>((1 << bits) - 1);
  const auto [low, high] = std::minmax_element(x.begin(), x.end());
  ranges.scale[token] = FloatToHalf((*high - *low) * CacheClip(bits) / top);
  ranges.minimum[token] = FloatToHalf(*low + (*high - *low) * (1 - CacheClip(bits)) / 2);
  const float scale = HalfToFloat(ranges.scale[token]);
  for (size_t i = 0; i < x.size(); ++i) {
    const float code = (x[i] - HalfToFloat(ranges.minimum[token])) * (scale > 0 ? 1 / scale : 0);
    codes[i] = static_cast<uint8_t>(std::nearbyint(std::clamp(code, 0.0F, top)));
  }
  return codes;
}

double CachedValue(int bits, float code, const PageRanges& ranges, int token) {
  if (bits == kFloatBits) return code;
  return double{code} * HalfToFloat(ranges.scale[token]) + HalfToFloat(ranges.minimum[token]);
}

void AttendOne(const float* query, int length, const int32_t* pages, int head, float score_scale,
               const KvCache& cache, float* out) {
  const int d = cache.head_dim;
  std::vector<double> weights(length);
  for (int t = 0; t < length; ++t) {
    const int page = pages[t / kPageTokens];
    const int token = t % kPageTokens;
    const std::byte* tile = cache.KeyTile(page, head, token);
    for (int i = 0; i < d; ++i) {
      const float code = CodeAt(cache.key_bits, tile, token % kTileRows, i);
      weights[t] +=
          query[i] * CachedValue(cache.key_bits, code, *cache.KeyRanges(page, head), token);
    }
  }
  const double highest = *std::max_element(weights.begin(), weights.end());
  double total = 0;
  for (double& weight : weights) total += weight = std::exp((weight - highest) * score_scale);
  for (int i = 0; i < d; ++i) {
    double sum = 0;
    for (int t = 0; t < length; ++t) {
      const int page = pages[t / kPageTokens];
      const int token = t % kPageTokens;
      const std::byte* tile = cache.ValueTile(page, head, i);
      const float code = CodeAt(cache.value_bits, tile, i % kTileRows, token);
      sum +=
          weights[t] * CachedValue(cache.value_bits, code, *cache.ValueRanges(page, head), token);
    }
    out[i] = static_cast<float>(sum / total);
  }
}

// Calls visit(row, position, page table, KV head).
template <typename Visit>
void ForEachTokenHead(const Batch& batch, const Heads& heads, Visit visit) {
  for (int r = 0; r < batch.run_count; ++r) {
    const TokenRun& run = batch.runs[r];
    for (int t = 0; t < run.count; ++t) {
      for (int head = 0; head < heads.kv_heads; ++head) {
        visit(run.first_row + t, run.position + t, batch.pages + run.page_table, head);
      }
    }
  }
}

class ReferenceDevice final : public HostDevice {
 public:
  std::string name() const override { return "reference"; }

  void AddNorm(const Partials& partials, int rows, float* residual, const Norm& norm,
               const Activations& out) override {
    std::vector<float> x(partials.width);
    for (int row = 0; row < rows; ++row, residual += partials.width) {
      double squares = 0;
      for (int i = 0; i < partials.width; ++i) {
        float sum = 0;
        for (int rank = 0; rank < partials.ranks; ++rank) sum += PartialAt(partials, rank, row, i);
        residual[i] += sum;
        squares += double{residual[i]} * residual[i];
      }
      const double rms = std::sqrt(squares / norm.width + norm.epsilon);
      for (int i = 0; i < partials.width; ++i) x[i] = static_cast<float>(residual[i] / rms);
      if (norm.gain != nullptr) {
        ReferenceRotate(norm.basis, true, x.data());
        for (int i = 0; i < partials.width; ++i) x[i] *= norm.gain[i];
        ReferenceRotate(norm.basis, false, x.data());
      }
      Quantize(x.data(), out.From(row), 0);
    }
  }

  void Linear(const Activations& x, int rows, const Matrix& w, const FloatTensor& output) override {
    float* out = output.floats();
    for (int row = 0; row < rows; ++row) {
      const Activations in = x.From(row);
      for (int n = 0; n < w.rows; ++n) {
        float total = 0;
        for (int segment = 0; segment < w.segments; ++segment) {
          double sum = 0;  // exact for integers
          for (int k = 0; k < w.depth; ++k) {
            const double weight = w.Unscaled(segment, n, k);
            sum += x.integer ? weight * in.codes(segment)[k] : weight * in.floats(segment)[k];
          }
          total += static_cast<float>(sum) * (x.integer ? in.scales()[segment].scale : 1);
        }
        *out++ = total * w.scales[n] + (w.bias != nullptr ? w.bias[n] : 0);
      }
    }
  }

  void AppendKv(const Batch& batch, const Heads& heads, const float* key_mean,
                const FloatTensor& input, const KvCache& cache) override {
    float* qkv = input.floats();
    const int d = heads.head_dim;
    ForEachTokenHead(batch, heads, [&](int row, int position, const int32_t* pages, int head) {
      const float* cos = batch.angles + int64_t{row} * d;
      const float* sin = cos + d / 2;
      for (int member = 0; member <= heads.group; ++member) {
        float* x = qkv + heads.QkvAt(row, head, member);
        for (int i = 0; i < d / 2; ++i) {
          const float first = x[i];
          x[i] = first * cos[i] - x[i + d / 2] * sin[i];
          x[i + d / 2] = x[i + d / 2] * cos[i] + first * sin[i];
        }
        ReferenceRotate(heads.rotation, false, x);
      }
      const float* key_value = qkv + heads.QkvAt(row, head, heads.group);
      std::vector<float> key(key_value, key_value + d);
      const std::vector<float> value(key_value + d, key_value + d + d);
      for (int i = 0; key_mean != nullptr && i < d; ++i) key[i] -= key_mean[head * d + i];

      const int page = pages[position / kPageTokens];
      const int token = position % kPageTokens;
      PutRow(cache.key_bits, cache.KeyTile(page, head, token), token % kTileRows, d,
             CacheCodes(key, cache.key_bits, *cache.KeyRanges(page, head), token).data());
      PutColumn(cache.value_bits, cache.Values(page, head), token, d,
                CacheCodes(value, cache.value_bits, *cache.ValueRanges(page, head), token).data());
    });
  }

  void Attend(const Batch& batch, const Heads& heads, const FloatTensor& input,
              const KvCache& cache, const FloatTensor& output) override {
    const float* qkv = input.floats();
    float* out = output.floats();
    ForEachTokenHead(batch, heads, [&](int row, int position, const int32_t* pages, int head) {
      for (int member = 0; member < heads.group; ++member) {
        AttendOne(qkv + heads.QkvAt(row, head, member), position + 1, pages, head,
                  heads.score_scale, cache, out + heads.OutputAt(row, head, member));
      }
    });
  }

  void RotateQuantize(const FloatTensor& input, int rows, const Rotation& rotation,
                      const Activations& out) override {
    float* x = input.floats();
    for (int i = 0; i < rows * out.segments; ++i, x += out.depth) {
      ReferenceRotate(rotation, false, x);
      Quantize(x, out.From(i / out.segments), i % out.segments);
    }
  }

  void GateQuantize(float* x, int rows, const Rotation& rotation, const Activations& out) override {
    std::vector<float> gated;
    for (int i = 0; i < rows * out.segments; ++i, x += ptrdiff_t{2} * out.depth) {
      for (int k = 0; k < out.depth; ++k) {
        gated.push_back(x[k] / (1 + std::exp(-x[k])) * x[out.depth + k]);
      }
    }
    RotateQuantize(gated.data(), rows, rotation, out);
  }

  void PackPartials(const FloatTensor& input, int rows, const Partials& out) override {
    const float* x = input.floats();
    if (out.bits == kWireFloatBits) return Upload(x, rows * out.row_bytes(), out.data);
    for (int row = 0; row < rows; ++row, x += out.width) {
      std::vector<float> codes(x, x + out.width);
      auto* bytes = reinterpret_cast<uint8_t*>(out.Row(0, row));
      auto* scales = reinterpret_cast<float*>(bytes + out.code_bytes());
      for (int first = 0; first < out.width; first += kWireGroup) {
        *scales++ = RoundSymmetric(&codes[first], kWireGroup, out.bits, 1);
        const auto code = [&](int i) {
          return static_cast<unsigned>(static_cast<int>(codes[first + i]));
        };
        for (int i = 0; i < kWireGroup * out.bits / 8; ++i) {
          *bytes++ = out.bits == 8 ? code(i) : (code(i) & 15) | code(i + 32) << 4;
        }
      }
    }
  }

  void Sample(const LogitRows& logits, const Draw* draws, const SamplerState& state,
              DrawResult* out) override {
    for (int row = 0; row < logits.rows; ++row)
      out[row] = ReferenceSample(logits, row, draws[row], state);
  }
};

}  // namespace

std::unique_ptr<Device> MakeReferenceDevice() { return std::make_unique<ReferenceDevice>(); }

void ReferenceRotate(const Rotation& rotation, bool inverse, float* x) {
  const std::vector<float> in(x, x + rotation.size);
  const int inner = rotation.size / rotation.order;
  const int walsh = inner / rotation.stride;
  for (int i = 0; i < rotation.size; ++i) {
    double sum = 0;
    const int row = i / inner, walsh_row = i % inner / rotation.stride;
    for (int column = 0; column < rotation.order; ++column) {
      const double factor =
          rotation.factor[inverse ? column * rotation.order + row : row * rotation.order + column];
      const float* values = &in[column * inner + i % rotation.stride];
      for (int j = 0; j < walsh; ++j)
        sum += (1 - 2 * __builtin_parity(walsh_row & j)) * factor * values[j * rotation.stride];
    }
    x[i] = static_cast<float>(sum / std::sqrt(walsh));
  }
}

}  // namespace quarot
