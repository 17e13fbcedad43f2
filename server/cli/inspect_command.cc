#include "engine/base/progress.h"
#include "engine/checkpoint/checkpoint.h"
#include "engine/quantize/transform.h"
#include "server/cli/checkpoint_facts.h"
#include "server/cli/command.h"
#include "server/cli/models.h"
#include "server/cli/report.h"

namespace quarot {
namespace {

struct InspectFlags {
  std::string name;
  std::string output;
  ModelFlags model;
};

// Two for each Linear: its incoherence, and its outliers.
std::vector<Plot> EmptyPlots() {
  const std::vector<Plot::Series> series = {{"after rotation"}, {"before"}};
  std::vector<Plot> plots;
  for (const std::string name : kLinearNames) {
    plots.push_back({name + ": incoherence", "layer", "largest weight / RMS", series});
    plots.push_back({name + ": outliers", "layer", "weights over 4 RMS, per million", series});
  }
  return plots;
}

Report Describe(const std::string& name, const ModelConfig& config, const Shape& shape) {
  return {{{"model", name},
           {"family", config.family},
           {"weights", CountWeights(config)},
           {"layers", config.layers},
           {"hidden", config.hidden},
           {"ffn", config.ffn},
           {"heads", config.heads},
           {"kv_heads", config.kv_heads},
           {"head_dim", config.head_dim},
           {"vocab", config.vocab},
           {"context", config.context},
           {"slices", shape.slices}},
          {{"linears"}},
          EmptyPlots(),
          "Weights before and after rotation"};
}

// A source model's linears have no width yet.
void AddLinear(int layer, Linear linear, const Matrix& matrix, Incoherence incoherence,
               Report& report) {
  const auto plot = [&](int measure, std::optional<double> before, std::optional<double> after) {
    if (!before || !after) return;
    std::vector<Plot::Series>& series = report.plots[2 * linear + measure].series;
    series[0].points.emplace_back(layer, *after);
    series[1].points.emplace_back(layer, *before);
  };
  const auto per_million = [](std::optional<float> share) {
    return share ? std::optional(1e6 * *share) : std::nullopt;
  };
  const std::optional<double> outliers_before = per_million(incoherence.outliers_before);
  const std::optional<double> outliers_after = per_million(incoherence.outliers_after);
  plot(0, incoherence.before, incoherence.after);
  plot(1, outliers_before, outliers_after);
  Report::Row& row = report.tables[0].rows.emplace_back(
      Report::Row{{"layer", layer},
                  {"linear", kLinearNames[linear]},
                  {"outputs", matrix.rows},
                  {"inputs", matrix.segments * matrix.depth},
                  {"incoherence_before", incoherence.before, Report::Style::kTenths},
                  {"incoherence_after", incoherence.after, Report::Style::kTenths},
                  {"outliers_before", Report::Optional(outliers_before), Report::Style::kTenths},
                  {"outliers_after", Report::Optional(outliers_after), Report::Style::kTenths}});
  if (matrix.bits == 0) return;
  row.push_back({"bits", matrix.bits});
  row.push_back({"bytes", matrix.bytes(), Report::Style::kSize});
}

absl::StatusOr<Report> InspectSource(const OpenedModel& model, int threads) {
  ASSIGN_OR_RETURN(const Shape shape, Shape::Of(model.source->config(), 0));
  Report report = Describe(model.name, model.source->config(), shape);
  ThreadPool pool(threads);
  const std::unique_ptr<MatrixOps> ops = MakeCpuMatrixOps(pool);
  const Transform transform(*model.source, shape, true, *ops);
  FloatMatrix matrix;
  Progress progress("Rotating", shape.layers, "layers");
  for (int layer = 0; layer < shape.layers; ++layer) {
    for (Linear linear : kLinears) {
      Incoherence incoherence;
      RETURN_IF_ERROR(transform.ReadLinear(layer, linear, nullptr, &incoherence, matrix));
      AddLinear(layer, linear, matrix.dimensions(), incoherence, report);
    }
    progress.Advance(1);
  }
  return report;
}

absl::StatusOr<Report> InspectCheckpoint(const PreparedModel& model) {
  ASSIGN_OR_RETURN(const Checkpoint checkpoint, Checkpoint::Open(model.folder));
  const Shape& shape = checkpoint.shape;
  Report report = Describe(model.name, checkpoint.config, shape);
  ASSIGN_OR_RETURN(const Shard outer, checkpoint.OpenShard(kOuterShardName));
  ASSIGN_OR_RETURN(const OuterWeights tables, outer.Outer(shape));
  for (int layer = 0; layer < shape.layers; ++layer) {
    ASSIGN_OR_RETURN(const Shard shard, checkpoint.OpenShard(LayerShardName(layer)));
    ASSIGN_OR_RETURN(const LayerWeights weights, shard.Layer(shape, {0, shape.slices}));
    for (Linear linear : kLinears) {
      AddLinear(layer, linear, weights.linears[linear], shard.incoherence()[linear], report);
    }
  }
  const Manifest& manifest = checkpoint.manifest;
  report.facts.insert(report.facts.end(),
                      {{"checkpoint", model.folder.string()},
                       {"format_version", manifest.format_version},
                       {"scheme", model.scheme},
                       {"method", manifest.method},
                       {"calibration", manifest.calibration},
                       {"calibration_tokens", manifest.calibration_tokens},
                       {"bytes", checkpoint.bytes, Report::Style::kSize},
                       {"kv_bytes_per_token", model.page_bytes / kPageTokens, Report::Style::kSize},
                       {"checksums", "verified"}});
  report.facts.push_back({"embedding_bits", tables.embedding.bits});
  report.facts.push_back({"head_bits", tables.head.bits});
  AddQualityFacts(checkpoint, report.facts);
  return report;
}

absl::StatusOr<Report> Inspect(const InspectFlags& flags) {
  ASSIGN_OR_RETURN(const OpenedModel model, OpenModel(flags.name, flags.model));
  if (model.source && model.scheme.empty()) return InspectSource(model, flags.model.threads);
  ASSIGN_OR_RETURN(const PreparedModel prepared, PrepareModel(flags.name, flags.model, "auto"));
  return InspectCheckpoint(prepared);
}

}  // namespace

Action AddInspectCommand(CLI::App& command) {
  auto flags = std::make_shared<InspectFlags>();
  command.add_option("MODEL", flags->name, "A model, a checkpoint, or MODEL:SCHEME")->required();
  flags->model.quantize_synthetic = true;
  AddSourceFlags(command, flags->model);
  AddReportFlag(command, flags->output);
  return [flags]() -> absl::Status {
    ASSIGN_OR_RETURN(const Report report, Inspect(*flags));
    return report.Publish(flags->output);
  };
}

}  // namespace quarot
