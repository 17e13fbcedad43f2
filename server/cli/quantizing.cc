#include "server/cli/quantizing.h"

#include "engine/base/host.h"
#include "engine/base/log.h"
#include "engine/eval/measure_checkpoint.h"
#include "engine/gguf/mix.h"
#include "engine/quantize/key_bias.h"
#include "held_out_text.h"
#include "server/cli/dataset.h"

namespace quarot {
namespace {

// Leaves `options.measure` unset if the model can read next to none of the text.
absl::Status MeasureOnHeldOutText(const SourceModel& source, const Tokenizer& tokenizer, int tokens,
                                  QuantizeOptions& options) {
  Windows text;
  ASSIGN_OR_RETURN(text.tokens, tokenizer.Encode(kHeldOutText, true));
  std::erase_if(text.tokens, [&](int32_t token) { return token >= source.config().vocab; });
  text.length = std::min({tokens, source.config().context, static_cast<int>(text.tokens.size())});
  text.tokens.resize(text.length);
  if (text.length < 4) return absl::OkStatus();
  options.measure = [&source, text, gpu = options.hardware.gpus > 0, threads = options.threads](
                        const Checkpoint& checkpoint) -> absl::StatusOr<MeasuredQuality> {
    ASSIGN_OR_RETURN(const Quality q, MeasureCheckpoint(source, checkpoint, text, gpu, threads));
    return MeasuredQuality{static_cast<int>(q.tokens), q.kl_mean->value, q.top1_agreement->value,
                           q.perplexity.value, q.reference_perplexity->value};
  };
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<QuantizeOptions> ChooseScheme(const OpenedModel& model, const ModelFlags& flags,
                                             const std::string& default_scheme,
                                             const Hardware& hardware) {
  QuantizeOptions options{.method = flags.synthetic_weights ? Method::kRtn : Method::kAuto,
                          .threads = flags.threads,
                          .hardware = {1, std::min(hardware.gpus, 1), hardware.memory},
                          .max_kl = flags.max_kl};
  const std::string& name = model.scheme.empty() ? default_scheme : model.scheme;
  if (GgmlMix::Find(name) != nullptr) {
    spdlog::info("{} is decoded to run: it has its own quality, but float's speed and memory",
                 name);
    return options;
  }
  if (name != "auto") {
    ASSIGN_OR_RETURN(options.scheme, Scheme::Parse(name));
    return options;
  }
  constexpr Scheme kWide{true, 8, 8, 8, 8};
  constexpr Scheme kNarrow{true, 4, 8, 4, 4};
  const ModelConfig& config = model.source->config();
  ASSIGN_OR_RETURN(const Shape shape, Shape::Of(config, 0));
  const double share = hardware.ShareOfWeights(config, shape, kWide);
  options.scheme = share <= 0.6 ? kWide : kNarrow;
  if (RisksKeyBias(config, options.scheme)) {
    ASSIGN_OR_RETURN(const bool large_bias, HasLargeKeyBias(*model.source));
    if (large_bias) {
      options.scheme.key_bits = 8;
      spdlog::info("This model's keys have large biases, which 4 bits cannot bear");
    }
  }
  spdlog::info("Chose {}: 8-bit weights take {:.0f}% of the {} of {} memory, and may take 60%",
               options.scheme.ToString(), 100 * share, FormatSize(hardware.memory),
               hardware.gpus > 0 ? "GPU" : "host");
  return options;
}

absl::Status QuantizeModel(const OpenedModel& model, QuantizeOptions options, const Path& dataset,
                           int held_out_tokens, const Path& out) {
  // The checkpoint carries the tokenizer, so a broken one is refused now. Synthetic weights need
  // none.
  const absl::StatusOr<std::unique_ptr<Tokenizer>> loaded = Tokenizer::Load(model.folder);
  if (!model.synthetic || options.UsesGptq()) RETURN_IF_ERROR(loaded.status());
  if (options.UsesGptq()) {
    const std::unique_ptr<Tokenizer>& tokenizer = *loaded;
    const int vocab = model.source->config().vocab;
    options.sampled_vocab = tokenizer->size();
    if (tokenizer->bos().value_or(vocab) < vocab) options.bos = tokenizer->bos();
    if (!dataset.empty()) {
      ASSIGN_OR_RETURN(options.dataset, ReadDataset(dataset, *tokenizer, vocab));
    }
  } else if (!dataset.empty()) {
    return Invalid(
        "--dataset is for GPTQ, which %s does not use here; add --method gptq or drop it",
        options.scheme.ToString());
  }
  if (!model.synthetic && options.scheme.rotated) {
    RETURN_IF_ERROR(MeasureOnHeldOutText(*model.source, **loaded, held_out_tokens, options));
  }
  return Quantize(*model.source, options, out);
}

}  // namespace quarot
