#include "engine/tuning/gemm_benchmark.h"

#ifdef QUAROT_CUDA

#include "engine/tuning/graph_timer.h"
#include "kernels/cuda/kernels.h"

namespace quarot {

GemmBenchmark::GemmBenchmark(CudaDevice& device, const cuda::GemmShape& shape, int max_token_count)
    : device_(device),
      shape_(shape),
      operands_(device),
      row_words_(shape.row_count / (shape.swiglu ? 4 : 1)) {
  const Matrix w = operands_.MakeRandomMatrix(Matrix{.rows = shape.row_count, .depth = shape.k}.At(
      shape.bits, shape.grouped ? kBlockColumns : 0));
  const int gate_rows = shape.swiglu ? shape.row_count / 2 : 0;
  const auto allocate_output = [&] {
    return FloatTensor(operands_.arena().Zeros<uint32_t>(max_token_count * row_words_),
                       shape.swiglu ? DataType::kBfloat16 : DataType::kFloat32);
  };
  out_ = allocate_output();
  difference_count_ = operands_.arena().Zeros<int>(1);
  for (int i = 0; i < GetCopyCount(device, GetRepackedBytes(w)) && status().ok(); ++i)
    copies_.push_back(
        operands_.arena().PrepareWeight([&] { return w; }, {.activation_bits = 8}, gate_rows));
  for (int bits : {8, 4}) {
    if (bits == 4 && !cuda::HasInt4Gemm(device.gpu(), shape.bits, shape.grouped)) break;
    const Input& input = inputs_.emplace_back(
        operands_.MakeRandomActivations({.bits = bits, .integer = true, .depth = shape.k},
                                        max_token_count),
        allocate_output());
    if (status().ok())
      device.Check(
          cuda::RunSimpleGemm(device.gpu(), input.x, max_token_count, w, gate_rows, input.expected),
          "the simple GEMM");
  }
  device.Reached(device.Mark(), true);
}

int GemmBenchmark::CountDifferences(cuda::GemmChoice choice, int token_count) {
  auto* words = static_cast<uint32_t*>(out_.data);
  const int64_t word_count = token_count * row_words_;
  int count = 0;
  device_.gemm_table().SetChoice(shape_, token_count, choice);
  device_.Upload(&count, sizeof count, difference_count_);
  for (const Input& input : inputs_) {
    device_.FillRandom(0, ~0U, word_count, words);
    device_.Linear(input.x, token_count, copies_[0], out_);
    device_.Check(
        cuda::CountDifferences(device_.gpu(), words, static_cast<uint32_t*>(input.expected.data),
                               word_count, difference_count_),
        "CountDifferences");
  }
  device_.Download(difference_count_, sizeof count, &count);
  return count;
}

double GemmBenchmark::Time(cuda::GemmChoice choice, int token_count, double min_seconds) {
  device_.gemm_table().SetChoice(shape_, token_count, choice);
  return TimeInGraph(device_, static_cast<int>(copies_.size()), min_seconds, [&](int copy) {
    device_.Linear(inputs_[0].x, token_count, copies_[copy], {out_.data, DataType::kBfloat16});
  });
}

}  // namespace quarot

#endif
