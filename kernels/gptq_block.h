#pragma once

// The sequential part of GPTQ, which the CPU and the GPU share.

#include <cstdint>

#include "kernels/operands.h"

namespace quarot {

// Where row j starts in a matrix's packed strictly lower triangle.
constexpr int64_t TriangleRowOffset(int64_t j) { return j * (j - 1) / 2; }

// kBlockColumns columns of some rows. Each pointer is to the block's first row and column.
struct GptqBlock {
  int bits = 0;
  int rows = 0;
  int64_t width = 0;  // the row stride of `factor`, `weights` and `codes`
  int64_t pull_stride = 0;
  const float* factor = nullptr;  // L[j][k] / L[k][k], on its diagonal; read only below that
  const float* scales = nullptr;  // one for each row and block
  const float* pull = nullptr;    // for column k, the sum of E[j] factor[j][k] over later blocks' j
  float* weights = nullptr;       // become their errors E
  uint8_t* codes = nullptr;
};

QUAROT_SHARED void RoundBlockRow(const GptqBlock& block, int64_t row) {
  const float scale = block.scales[row * (block.width / kBlockColumns)];
  const float step = scale * static_cast<float>(CodeStep(block.bits));
  const float lowest = -scale * static_cast<float>(CodeOffset(block.bits));
  const float inverse = InverseOrZero(step);
  const auto top = static_cast<float>((1 << block.bits) - 1);
  float pull[kBlockColumns];
  for (int k = 0; k < kBlockColumns; ++k) pull[k] = block.pull[row * block.pull_stride + k];
  QUAROT_UNROLL
  for (int k = kBlockColumns - 1; k >= 0; --k) {
    const float* factor = block.factor + k * block.width;
    float& weight = block.weights[row * block.width + k];
    const float aim = (weight + pull[k] - lowest) * inverse + 0.5F;
    const auto code = static_cast<int>(aim > top ? top : aim > 0 ? aim : 0);
    block.codes[row * block.width + k] = static_cast<uint8_t>(code);
    const float error = weight -= lowest + static_cast<float>(code) * step;
    QUAROT_UNROLL
    for (int j = 0; j < k; ++j) pull[j] += error * factor[j];
  }
}

}  // namespace quarot
