#include "kernels/host_device.h"

#include <sys/mman.h>

#include <algorithm>
#include <cmath>
#include <cstring>

namespace quarot {

DeviceMemory HostDevice::Allocate(int64_t bytes) {
  const size_t size = std::max<int64_t>(bytes, 1);
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) return nullptr;
  madvise(memory, size, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(memory), [size](std::byte* start) { munmap(start, size); }};
}

void HostDevice::Upload(const void* host, int64_t bytes, void* out) {
  if (bytes > 0) std::memcpy(out, host, bytes);
}

DeviceMemory HostDevice::Place(const void* host, int64_t /*bytes*/) {
  return {DeviceMemory(), static_cast<std::byte*>(const_cast<void*>(host))};
}

Batch HostDevice::PrepareBatch(std::span<const TokenRun> host_runs, int row_count,
                               const Heads& /*heads*/, std::byte* storage) {
  Upload(host_runs.data(), std::ssize(std::as_bytes(host_runs)), storage);
  Batch batch = MeasureBatch(host_runs, row_count);
  batch.runs = reinterpret_cast<const TokenRun*>(storage);
  return batch;
}

void HostDevice::ComputeRopeAngles(const Batch& batch, int head_dim, const float* frequencies,
                                   int frequency_count, float* out) {
  for (const TokenRun& run : std::span(batch.runs, batch.run_count)) {
    for (int token = 0; token < run.count; ++token) {
      float* cos = out + int64_t{run.first_row + token} * head_dim;
      for (int i = 0; i < frequency_count; ++i) {
        const float angle = static_cast<float>(run.position + token) * frequencies[i];
        cos[i] = std::cos(angle);
        cos[head_dim / 2 + i] = std::sin(angle);
      }
    }
  }
}

void HostDevice::FillRandom(uint64_t first, uint32_t mask, int64_t count, uint32_t* out) {
  for (int64_t i = 0; i < count; ++i) out[i] = RandomWord(first + i) & mask;
}

void HostDevice::Gather(const std::byte* in, int64_t row_bytes, const int32_t* indices, int rows,
                        std::byte* out) {
  for (int i = 0; i < rows; ++i) {
    std::memcpy(out + i * row_bytes, in + indices[i] * row_bytes, row_bytes);
  }
}

void HostDevice::Embed(const Matrix& table, const int32_t* tokens, const int32_t* last_tokens,
                       int rows, float* out) {
  for (int i = 0; i < rows; ++i) {
    const int32_t token = tokens[i] < 0 ? last_tokens[-1 - tokens[i]] : tokens[i];
    for (int column = 0; column < table.depth; ++column) {
      *out++ = table.Unscaled(0, token, column) * table.scales[token];
    }
  }
}

void HostDevice::PackNibbles(const Activations& x, int rows, std::byte* out) {
  for (int row = 0; row < rows; ++row, out += x.nibble_row_bytes()) {
    const std::byte* codes = x.From(row).data;
    const int64_t pairs = x.width() / 2;
    for (int64_t i = 0; i < pairs; ++i)
      out[i] = (codes[2 * i] & std::byte{15}) | codes[2 * i + 1] << 4;
    std::memcpy(out + pairs, x.From(row).scales(), sizeof(SegmentScale) * x.segments);
  }
}

void HostDevice::UnpackNibbles(const std::byte* in, int rows, const Activations& out) {
  for (int row = 0; row < rows; ++row, in += out.nibble_row_bytes()) {
    int8_t* codes = out.From(row).codes(0);
    const int64_t pairs = out.width() / 2;
    for (int64_t i = 0; i < pairs; ++i) {
      codes[2 * i] = static_cast<int8_t>(static_cast<int8_t>(in[i] << 4) >> 4);
      codes[2 * i + 1] = static_cast<int8_t>(static_cast<int8_t>(in[i]) >> 4);
    }
    std::memcpy(out.From(row).scales(), in + pairs, sizeof(SegmentScale) * out.segments);
  }
}

}  // namespace quarot
