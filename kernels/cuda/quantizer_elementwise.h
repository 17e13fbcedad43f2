#pragma once

// The launch of the quantizer's elementwise kernels. A thread takes one column of a tile.

#include "kernels/cuda/common.h"
#include "kernels/cuda/quantizer_kernels.h"

namespace quarot::cuda {

constexpr int kElementwiseTileColumns = 128;
constexpr int kElementwiseTileRows = 32;

template <typename Operation>
__global__ void ElementwiseKernel(int row_count, int width, int tile_rows, Operation operation) {
  StartKernel();
  const auto column = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  if (column >= width) return;
  const int first_row = static_cast<int>(blockIdx.y) * tile_rows;
  for (int row = first_row; row < first_row + tile_rows && row < row_count; ++row) {
    operation(row, column);
  }
}

// Calls operation(row, column) for each element of a [row_count, width] matrix. One thread visits
// the `tile_rows` rows of a tile's column, in order.
template <typename Operation>
cudaError_t LaunchElementwise(const Gpu& gpu, int row_count, int width, const Operation& operation,
                              int tile_rows = kElementwiseTileRows) {
  const dim3 grid(CeilDiv(width, kElementwiseTileColumns), CeilDiv(row_count, tile_rows));
  return LaunchKernel(gpu, ElementwiseKernel<Operation>,
                      {.grid = grid, .thread_count = kElementwiseTileColumns}, row_count, width,
                      tile_rows, operation);
}

}  // namespace quarot::cuda
