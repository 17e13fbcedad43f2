// grammar_bench MODEL_FOLDER TEXT_FILE: the CPU time that a grammar adds to each token of an
// answer. The answers are fixed, with their prose taken from the file.

#include <algorithm>
#include <ctime>
#include <iostream>

#include "engine/base/json.h"
#include "server/text/grammar/compiler.h"
#include "server/text/utf8.h"

namespace quarot {
namespace {

constexpr int kRuns = 5;

struct Case {
  const char* name;
  const char* schema;
  const char* answer;  // each @ is 150 bytes of prose
  bool is_tool = false;
};

constexpr char kRecord[] = R"({"type": "object", "required": ["name", "age", "role", "tags", "bio"],
  "properties": {"name": {"type": "string"}, "age": {"type": "integer", "minimum": 0, "maximum": 150},
  "role": {"enum": ["admin", "user"]}, "tags": {"type": "array", "items": {"type": "string"}},
  "bio": {"type": "string"}}})";

constexpr Case kCases[] = {
    {"record", kRecord,
     R"({"name": "Ada Byron", "age": 36, "role": "admin", "tags": ["maths", "looms"], "bio": "@"})"},
    {"json_object", R"({"type": "object"})",
     R"({"title": "@", "parts": [{"id": 1, "text": "@"}, {"id": 2, "more": {"seen": [true, 2.5]}}]})"},
    {"length bounds",
     R"({"type": "array", "maxItems": 5, "items": {"type": "string", "minLength": 20, "maxLength": 200}})",
     R"(["@", "@", "@"])"},
    {"recursive", R"({"type": "object", "required": ["text", "replies"], "properties": {
       "text": {"type": "string"}, "replies": {"type": "array", "items": {"$ref": "#"}}}})",
     R"({"text": "@", "replies": [{"text": "Yes", "replies": [{"text": "@", "replies": []}]}]})"},
    {"formats",
     R"({"type": "array", "prefixItems": [{"format": "date-time"}, {"format": "uuid"}, {"format": "email"}]})",
     R"(["2024-02-29T12:30:00Z", "123e4567-e89b-12d3-a456-426614174000", "ada.byron@example.org"])"},
    {"counted pattern", R"({"type": "string", "pattern": "^[^<]{1,200}$"})", R"("@")"},
    {"pattern, length", R"({"type": "string", "pattern": "^[^<]+[.]$", "maxLength": 200})",
     R"("@.")"},
    {"tool call", kRecord, R"(@
<tool_call>
{"name": "save", "arguments": {"name": "Ada Byron", "age": 36, "role": "user", "tags": [], "bio": "@"}}
</tool_call>)",
     true},
};

// The median CPU microseconds of a phase, over runs.
class Phase {
 public:
  void Start() { start_ = std::clock(); }
  void Stop() {
    times_.push_back(1e6 * static_cast<double>(std::clock() - start_) / CLOCKS_PER_SEC);
  }
  double Median() {
    std::sort(times_.begin(), times_.end());
    return times_[times_.size() / 2];
  }

 private:
  std::clock_t start_ = 0;
  std::vector<double> times_;
};

std::string WithProse(std::string_view answer, std::string_view prose) {
  std::string text;
  for (size_t i = 0; i < answer.size(); ++i) {
    // An @ inside a word is an address.
    if (answer[i] != '@' || (i > 0 && answer[i - 1] != '"')) {
      text += answer[i];
    } else {
      prose.remove_prefix(AppendRepairedUtf8(prose.substr(0, 150), false, text));
    }
  }
  return text;
}

absl::Status Follow(Matcher matcher, const std::vector<int32_t>& ids) {
  for (const int32_t id : ids) {
    RETURN_IF_ERROR(matcher.Mask().status());
    RETURN_IF_ERROR(matcher.Accept(id));
  }
  return absl::OkStatus();
}

absl::Status Run(const Path& folder, const Path& text_file) {
  ASSIGN_OR_RETURN(const auto tokenizer, Tokenizer::Load(folder));
  ASSIGN_OR_RETURN(std::string prose, ReadFile(text_file));
  std::erase_if(prose, [](char c) {
    return std::string_view("\"\\\n\r\t<").find(c) != std::string_view::npos;
  });
  const int32_t end = tokenizer->eos().value_or(0);
  Phase index;
  index.Start();
  const GrammarCompiler compiler(
      *tokenizer, {.vocab_size = tokenizer->size(), .end_tokens = {end}, .cached_grammars = 0});
  index.Stop();
  absl::PrintF("%d tokens indexed in %.0f ms\n%-16s %7s %11s %14s %14s\n", tokenizer->size(),
               index.Median() / 1e3, "answer", "tokens", "compile us", "cold us/token",
               "warm us/token");
  for (const Case& one : kCases) {
    ASSIGN_OR_RETURN(const Json schema, ParseJson(one.schema));
    const ToolUse use = {.tools = {{"save", schema.dump()}}};
    ASSIGN_OR_RETURN(std::vector<int32_t> ids,
                     tokenizer->Encode(WithProse(one.answer, prose), false));
    ids.push_back(end);
    Phase compile, cold, warm;
    for (int run = 0; run < kRuns; ++run) {
      compile.Start();
      ASSIGN_OR_RETURN(const Matcher start,
                       one.is_tool ? compiler.ForTools(use) : compiler.ForSchema(schema));
      compile.Stop();
      for (Phase* phase : {&cold, &warm}) {
        phase->Start();
        RETURN_IF_ERROR(Follow(start, ids));
        phase->Stop();
      }
    }
    absl::PrintF("%-16s %7d %11.0f %14.1f %14.2f\n", one.name, ids.size(), compile.Median(),
                 cold.Median() / ids.size(), warm.Median() / ids.size());
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace quarot

int main(int argc, char** argv) {
  const absl::Status status = argc == 3
                                  ? quarot::Run(argv[1], argv[2])
                                  : quarot::Invalid("usage: grammar_bench MODEL_FOLDER TEXT_FILE");
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
