#include "server/text/grammar/compiler.h"

#include <algorithm>
#include <list>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "engine/base/json.h"
#include "server/text/grammar/answer_rules.h"
#include "server/text/grammar/automaton.h"
#include "server/text/grammar/value_rules.h"
#include "server/text/utf8.h"

namespace quarot {
namespace {

using grammar::Budget;
using grammar::Grammar;
using grammar::Refusal;
using grammar::RuleBuilder;

constexpr size_t kMaxSourceBytes = size_t{1} << 20;
constexpr size_t kCompileSteps = 5'000'000;
constexpr size_t kMaxReasonBytes = 500;

// Reads one schema of a request that may have several, and names it if it is refused.
int32_t AddNamedSchema(const std::string& name, const std::string& text, bool only_objects,
                       RuleBuilder& rules, Budget& budget) try {
  const absl::StatusOr<Json> schema = ParseJson(text);
  if (!schema.ok()) throw Refusal(std::string(schema.status().message()));
  return grammar::AddSchema(*schema, only_objects, rules, budget);
} catch (const Refusal& refusal) {
  throw Refusal(name + ": " + refusal.what());
}

}  // namespace

struct GrammarCompiler::Impl {
  // The grammar cached under `source`, or else the one that `build` makes.
  absl::StatusOr<Matcher> Find(std::string source, std::optional<ToolFormat> format,
                               absl::FunctionRef<void(RuleBuilder&, Budget&)> build);
  std::shared_ptr<Grammar> Cached(const std::string& source);

  Options options;
  std::shared_ptr<const grammar::Vocabulary> vocabulary;
  std::mutex mutex;                                                    // guards `recent`
  std::list<std::pair<std::string, std::shared_ptr<Grammar>>> recent;  // the latest first
};

std::shared_ptr<Grammar> GrammarCompiler::Impl::Cached(const std::string& source) {
  const std::lock_guard lock(mutex);
  const auto entry = std::ranges::find_if(recent, [&](const auto& e) { return e.first == source; });
  if (entry == recent.end()) return nullptr;
  recent.splice(recent.begin(), recent, entry);
  return entry->second;
}

absl::StatusOr<Matcher> GrammarCompiler::Impl::Find(
    std::string source, std::optional<ToolFormat> format,
    absl::FunctionRef<void(RuleBuilder&, Budget&)> build) try {
  if (source.size() > kMaxSourceBytes) return Invalid("the schemas are over the limit of 1 MiB");
  if (auto cached = Cached(source)) return Matcher(std::move(cached));
  Budget budget(kCompileSteps);
  RuleBuilder rules(budget);
  build(rules, budget);
  auto compiled = std::make_shared<Grammar>();
  compiled->vocabulary = vocabulary;
  compiled->nodes = std::move(rules).Finish();
  if (format) compiled->markers = MarkerTokens(*format, vocabulary->tokenizer);
  std::erase_if(compiled->markers, [&](int32_t token) { return token >= vocabulary->size; });
  compiled->cache_bytes = options.bytes_per_grammar;
  compiled->automaton = std::make_shared<grammar::Automaton>(*compiled);
  Matcher matcher(compiled);
  const std::lock_guard lock(mutex);
  recent.emplace_front(std::move(source), std::move(compiled));
  if (recent.size() > options.cached_grammars) recent.pop_back();
  return matcher;
} catch (const Refusal& refusal) {
  // A path can hold long keys.
  std::string reason;
  AppendRepairedUtf8(std::string_view(refusal.what()).substr(0, kMaxReasonBytes), false, reason);
  return Invalid("%s", reason);
}

GrammarCompiler::GrammarCompiler(const Tokenizer& tokenizer, Options options)
    : impl_(std::make_unique<Impl>()) {
  impl_->vocabulary =
      std::make_shared<grammar::Vocabulary>(tokenizer, options.vocab_size, options.end_tokens);
  impl_->options = std::move(options);
}

GrammarCompiler::~GrammarCompiler() = default;

absl::StatusOr<Matcher> GrammarCompiler::ForSchema(const Json& schema) const {
  const std::string text = schema.dump(-1, ' ', false, Json::error_handler_t::replace);
  return impl_->Find(text, std::nullopt, [&](RuleBuilder& rules, Budget& budget) {
    grammar::AllowValue(AddNamedSchema("schema", text, false, rules, budget), rules);
  });
}

absl::StatusOr<Matcher> GrammarCompiler::ForTools(const ToolUse& use) const {
  if (use.tools.empty()) return Invalid("there is no tool to call");
  // JSON text holds no newline here, and none starts with "tools".
  std::string source = absl::StrCat("tools", static_cast<int>(use.format), use.required,
                                    use.parallel, use.answer_schema.value_or(""));
  for (const ToolUse::Tool& tool : use.tools)
    absl::StrAppend(&source, "\n", tool.name, "\n", tool.parameters);
  return impl_->Find(std::move(source), use.format, [&](RuleBuilder& rules, Budget& budget) {
    std::vector<int32_t> arguments;
    arguments.reserve(use.tools.size());
    for (const ToolUse::Tool& tool : use.tools) {
      arguments.push_back(
          AddNamedSchema("parameters of " + tool.name, tool.parameters, true, rules, budget));
    }
    grammar::AllowCalls(use, arguments, rules);
    if (use.answer_schema && !use.required) {
      grammar::AllowValue(AddNamedSchema("schema", *use.answer_schema, false, rules, budget),
                          rules);
    }
  });
}

}  // namespace quarot
