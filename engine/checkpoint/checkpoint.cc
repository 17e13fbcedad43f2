#include "engine/checkpoint/checkpoint.h"

#include <xxhash.h>

#include "engine/base/json.h"

namespace quarot {
namespace {

Json ToJson(const Manifest& manifest) {
  Json json{{"format_version", manifest.format_version},
            {"scheme", manifest.scheme.ToString()},
            {"slices", manifest.slices},
            {"method", manifest.method},
            {"calibration", manifest.calibration},
            {"calibration_tokens", manifest.calibration_tokens},
            {"source", manifest.source}};
  if (manifest.scheme.fit_bytes > 0) json["fit_bytes"] = manifest.scheme.fit_bytes;
  return json;
}

absl::Status ReadManifest(const Path& path, Checkpoint& checkpoint) {
  ASSIGN_OR_RETURN(const Json json, ReadJsonFile(path));
  try {
    const int version = json.at("format_version");
    if (version < 1 || version > kFormatVersion) {
      return Invalid("%s has format version %d, and this quarot reads 1 to %d; upgrade quarot",
                     path.string(), version, kFormatVersion);
    }
    ASSIGN_OR_RETURN(Scheme scheme, Scheme::Parse(json.at("scheme").get<std::string>()));
    scheme.fit_bytes = json.value("fit_bytes", int64_t{0});
    checkpoint.manifest = {scheme,
                           json.at("slices"),
                           json.at("method"),
                           json.at("calibration"),
                           json.at("calibration_tokens"),
                           json.at("source"),
                           version};
    if (const auto q = json.find("quality"); q != json.end()) {
      checkpoint.manifest.quality = {q->at("tokens"), q->at("kl_mean"), q->at("top1_agreement"),
                                     q->at("perplexity"), q->at("float_perplexity")};
    }
    checkpoint.recipe = json.at("recipe");
  } catch (const Json::exception& error) {
    return Invalid("%s is not a valid manifest: %s", path.string(), error.what());
  }
  if (checkpoint.recipe != checkpoint.manifest.Recipe()) {
    return Invalid("%s was changed after it was written; quantize again", path.string());
  }
  return absl::OkStatus();
}

}  // namespace

std::string MeasuredQuality::ToString() const {
  return absl::StrFormat(
      "KL %.3g, the same top token %.0f%% of the time, perplexity %.4g against %.4g in float, "
      "on %d held-out tokens",
      kl_mean, 100 * top1_agreement, perplexity, float_perplexity, tokens);
}

absl::Status Manifest::CheckQuality(double max_kl) const {
  if (!quality || quality->kl_mean <= max_kl) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrFormat(
      "%s ruins this model: %s. Choose wider numbers, or raise --max-kl from %g to keep it",
      scheme.ToString(), quality->ToString(), max_kl));
}

std::string Manifest::Recipe() const {
  const std::string text = ToJson(*this).dump();
  return absl::StrFormat("%016x", XXH3_64bits(text.data(), text.size()));
}

absl::Status Manifest::Write(const Path& folder) const {
  Json json = ToJson(*this);
  json["recipe"] = Recipe();
  if (quality) {
    json["quality"] = {{"tokens", quality->tokens},
                       {"kl_mean", quality->kl_mean},
                       {"top1_agreement", quality->top1_agreement},
                       {"perplexity", quality->perplexity},
                       {"float_perplexity", quality->float_perplexity}};
  }
  return WriteFileAtomically(folder / kManifestName, json.dump(2) + "\n");
}

bool Checkpoint::IsIn(const Path& folder) { return Exists(folder / kManifestName); }

absl::StatusOr<Checkpoint> Checkpoint::Open(const Path& folder) {
  Checkpoint checkpoint{folder};
  RETURN_IF_ERROR(ReadManifest(folder / kManifestName, checkpoint));
  ASSIGN_OR_RETURN(checkpoint.config, ReadModelConfig(folder));
  ASSIGN_OR_RETURN(checkpoint.shape, Shape::Of(checkpoint.config, checkpoint.manifest.slices));
  if (Exists(folder / LayerShardName(checkpoint.shape.layers))) {
    return Invalid("%s has more layers than its config.json says", folder.string());
  }
  for (int layer = -1; layer < checkpoint.shape.layers; ++layer) {
    const Path path = folder / (layer < 0 ? kOuterShardName : LayerShardName(layer));
    std::error_code error;
    checkpoint.bytes += static_cast<int64_t>(file_size(path, error));
    if (error) return Invalid("%s: %s", path.string(), error.message());
  }
  return checkpoint;
}

absl::StatusOr<Checkpoint> Checkpoint::Imagine(const Path& folder, const std::string& scheme) {
  Checkpoint checkpoint{folder};
  ASSIGN_OR_RETURN(checkpoint.manifest.scheme, Scheme::Parse(scheme));
  ASSIGN_OR_RETURN(checkpoint.config, ReadModelConfig(folder));
  ASSIGN_OR_RETURN(checkpoint.shape, Shape::Of(checkpoint.config, 0));
  checkpoint.bytes =
      checkpoint.shape.WeightBytes(checkpoint.manifest.scheme, checkpoint.config.tied);
  return checkpoint;
}

}  // namespace quarot
