#include "engine/runtime/layer_decoder.h"

#include <numeric>

#include "kernels/reference/reference_device.h"

namespace quarot {

absl::StatusOr<std::unique_ptr<LayerDecoder>> LayerDecoder::Create(Device& device,
                                                                   const OuterWeights& outer,
                                                                   Decoder::Options options) {
  std::unique_ptr<LayerDecoder> d(new LayerDecoder(device));
  d->vocab_ = options.config.vocab;
  d->final_gain_ = d->arena_.Place(outer.final_gain, options.shape.hidden);
  options.rotations = d->arena_.Place(outer.rotations);
  options.shape.layers = 1;
  RETURN_IF_ERROR(d->arena_.status());
  ASSIGN_OR_RETURN(d->alone_, JoinSharedMemory(-1, 0, 1));
  ASSIGN_OR_RETURN(d->decoder_, Decoder::Create(device, *d->alone_, std::move(options)));
  return d;
}

std::vector<float> LayerDecoder::Embed(const Matrix& table, std::span<const int32_t> tokens) {
  std::vector<float> hidden(tokens.size() * table.depth);
  MakeReferenceDevice()->Embed(table, tokens.data(), nullptr, static_cast<int>(tokens.size()),
                               hidden.data());
  return hidden;
}

absl::Status LayerDecoder::Run(const LayerWeights& layer, std::span<const TokenRun> runs,
                               std::span<const int32_t> pages, const float* in, float* out,
                               const Decoder::Observer& observe) {
  decoder_->Begin(runs, pages);
  decoder_->SetHidden(in);
  RETURN_IF_ERROR(decoder_->RunLayer(layer, observe));
  if (out != nullptr) decoder_->GetHidden(out);
  return arena_.status();
}

absl::StatusOr<Activations> LayerDecoder::HeadInput(const float* states, int rows) {
  const TokenRun run{.count = rows};
  decoder_->Begin({&run, 1}, {});
  decoder_->SetHidden(states);
  decoder_->SkipToHead(final_gain_);
  return decoder_->head_input();
}

absl::StatusOr<std::vector<float>> LayerDecoder::Logits(const Matrix& head, const float* states,
                                                        int rows) {
  if (rows == 0) return std::vector<float>();
  RETURN_IF_ERROR(HeadInput(states, rows).status());
  std::vector<int32_t> all(rows);
  std::iota(all.begin(), all.end(), 0);
  ASSIGN_OR_RETURN(const LogitRows logits, decoder_->Logits(head, all));
  std::vector<float> out(rows * vocab_);
  for (int row = 0; row < rows; ++row) {
    device_.StartDownload(logits.Piece(row, 0), 4 * vocab_, &out[row * vocab_]);
  }
  device_.Reached(device_.Mark(), true);
  RETURN_IF_ERROR(arena_.status());
  return out;
}

}  // namespace quarot
