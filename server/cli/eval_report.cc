#include "server/cli/eval_report.h"

#include "engine/checkpoint/shape.h"

namespace quarot {
namespace {

using Style = Report::Style;
using Entry = Comparison::Entry;
using Metric = std::vector<double> Marks::*;

Report::Row ModelRow(const Comparison& comparison, const Entry& entry) {
  const PreparedModel& model = entry.model;
  const Quality quality = entry.quality.value_or(Quality());
  return {{"name", entry.name},
          {"scheme", model.stored_scheme},
          {"bytes", model.stored_bytes, Style::kSize},
          {"bits_per_weight", 8.0 * model.stored_bytes / CountWeights(model.config)},
          {"perplexity", entry.quality ? Report::Value(quality.perplexity) : Report::Value()},
          {"perplexity_ratio", Report::Optional(quality.perplexity_ratio)},
          {"kl_mean", Report::Optional(quality.kl_mean), Style::kPrecise},
          {"top1_agreement", Report::Optional(quality.top1_agreement), Style::kPercent},
          {"recovery", Report::Optional(comparison.Recovery(entry)), Style::kPercent}};
}

// `reference` may be null.
Report::Row TaskRow(const std::string& task, const std::string& name, const Marks& marks,
                    const Marks* reference) {
  const auto recovery = [&](Metric metric) -> Report::Value {
    if (reference == nullptr) return {};
    const PairedSamples samples{marks.*metric, reference->*metric};
    return Report::Optional(RatioOf({&samples, 1}));
  };
  return {{"task", task},
          {"name", name},
          {"questions", std::ssize(marks.acc)},
          {"acc", MeanOf(marks.acc), Style::kPercent},
          {"acc_norm", MeanOf(marks.acc_norm), Style::kPercent},
          {"acc_recovery", recovery(&Marks::acc), Style::kPercent},
          {"acc_norm_recovery", recovery(&Marks::acc_norm), Style::kPercent}};
}

Report::Table TaskTable(const Comparison& comparison, const EvalInputs& inputs) {
  Report::Table table{"tasks"};
  for (size_t t = 0; t < inputs.tasks.size(); ++t) {
    const std::string& task = inputs.tasks[t].name;
    const Marks* reference = nullptr;
    if (!comparison.reference.empty()) {
      reference = &comparison.reference_marks[t];
      table.rows.push_back(TaskRow(task, "reference", *reference, nullptr));
    }
    for (const Entry& entry : comparison.entries) {
      table.rows.push_back(TaskRow(task, entry.name, entry.marks[t], reference));
    }
  }
  return table;
}

// An entry's scheme, or the end of its name if that scheme is not its own alone.
std::string ShortName(const Comparison& comparison, const Entry& entry) {
  const auto same = [&](const Entry& other) {
    return other.model.stored_scheme == entry.model.stored_scheme;
  };
  if (std::ranges::count_if(comparison.entries, same) == 1) return entry.model.stored_scheme;
  const Path path(entry.name);
  return (path.has_filename() ? path : path.parent_path()).filename();
}

// `factor` turns a figure into the axis's unit.
Plot AgainstSize(const Comparison& comparison, Plot plot, double factor,
                 const std::function<std::optional<Estimate>(const Entry&)>& figure_of) {
  const bool large = std::ranges::any_of(
      comparison.entries, [](const Entry& entry) { return entry.model.stored_bytes >= 1e10; });
  plot.x_label = large ? "size, GB" : "size, MB";
  plot.series = {{"quarot"}, {"ggml"}};
  for (const Entry& entry : comparison.entries) {
    const std::optional<Estimate> figure = figure_of(entry);
    if (!figure) continue;
    const std::string& scheme = entry.model.stored_scheme;
    Plot::Series& series = plot.series[scheme == "float" || scheme.starts_with('w') ? 0 : 1];
    series.points.emplace_back(entry.model.stored_bytes / (large ? 1e9 : 1e6),
                               factor * figure->value);
    series.marks.push_back({ShortName(comparison, entry), factor * figure->error.value_or(0)});
  }
  return plot;
}

std::vector<Plot> Plots(const Comparison& comparison) {
  constexpr char kPerplexity[] = "Perplexity (lower is better)";
  const auto of_text = [](auto Quality::* member) {
    return [member](const Entry& entry) -> std::optional<Estimate> {
      if (!entry.quality) return std::nullopt;
      return *entry.quality.*member;
    };
  };
  return {AgainstSize(comparison,
                      {.title = "Divergence from the reference (lower is better)",
                       .y_label = "KL, nats a token",
                       .log_y = true},
                      1, of_text(&Quality::kl_mean)),
          comparison.reference.empty()
              ? AgainstSize(comparison, {.title = kPerplexity, .y_label = "perplexity"}, 1,
                            of_text(&Quality::perplexity))
              : AgainstSize(comparison, {.title = kPerplexity, .y_label = "% of the reference's"},
                            100, of_text(&Quality::perplexity_ratio)),
          AgainstSize(comparison,
                      {.title = "Same top token as the reference", .y_label = "% of tokens"}, 100,
                      of_text(&Quality::top1_agreement)),
          AgainstSize(comparison, {.title = "Recovery", .y_label = "% of the reference"}, 100,
                      [&](const Entry& entry) { return comparison.Recovery(entry); })};
}

}  // namespace

std::optional<Estimate> Comparison::Recovery(const Entry& entry) const {
  if (reference.empty()) return std::nullopt;
  if (entry.marks.empty()) {
    Estimate ratio = *entry.quality->perplexity_ratio;
    if (ratio.error) *ratio.error /= ratio.value * ratio.value;
    return Estimate{1 / ratio.value, ratio.error};
  }
  std::vector<PairedSamples> tasks;
  tasks.reserve(entry.marks.size());
  for (size_t t = 0; t < entry.marks.size(); ++t) {
    tasks.push_back({entry.marks[t].acc_norm, reference_marks[t].acc_norm});
  }
  return RatioOf(tasks);
}

Report Comparison::ToReport(const EvalInputs::Flags& flags, const EvalInputs& inputs) const {
  Report report{.tables = {{"models"}}, .plots = Plots(*this), .title = "Quality against size"};
  const std::optional<Quality>& first = entries[0].quality;
  if (first) {
    report.facts = {{"protocol", flags.protocol},
                    {"windows", inputs.windows->count()},
                    {"scored_tokens", first->tokens}};
  }
  if (!reference.empty()) {
    report.facts.push_back({"reference", reference});
    if (first) report.facts.push_back({"reference_perplexity", *first->reference_perplexity});
    report.facts.push_back({"recovery_of", inputs.tasks.empty() ? "perplexity" : "acc_norm"});
  }
  if (flags.questions > 0) report.facts.push_back({"seed", flags.seed});
  for (const Entry& entry : entries) report.tables[0].rows.push_back(ModelRow(*this, entry));
  if (!inputs.tasks.empty()) report.tables.push_back(TaskTable(*this, inputs));
  return report;
}

}  // namespace quarot
