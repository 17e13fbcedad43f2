#include "server/openai/request.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "engine/base/json.h"
#include "server/openai/errors.h"
#include "server/openai/fields.h"
#include "server/openai/http_text.h"
#include "server/openai/prompt.h"
#include "server/openai/responses_request.h"
#include "server/text/grammar/compiler.h"
#include "server/text/tokenizer.h"

namespace quarot {
namespace {

using Tokens = std::vector<int32_t>;

constexpr int kDefaultCompletionTokens = 16;

// A field that would change the output, and the one value (as JSON) at which it would not. Null,
// [] and {} never do. The list is of OpenAI's fields, then of those that other servers add.
struct Unsupported {
  const char* name;
  const char* neutral = "null";
};
constexpr Unsupported kUnsupported[] = {
    {"audio"},
    {"function_call", R"("none")"},
    {"functions"},
    {"modalities", R"(["text"])"},
    {"moderation"},
    {"reasoning_effort", R"("none")"},
    {"suffix", R"("")"},
    {"verbosity", R"("medium")"},
    {"web_search_options"},

    {"allowed_token_ids"},
    {"bad_words"},
    {"chat_template"},
    {"chat_template_kwargs"},
    {"continue_final_message", "false"},
    {"documents"},
    {"grammar", R"("")"},
    {"guided_choice"},
    {"guided_grammar"},
    {"guided_json"},
    {"guided_regex"},
    {"include_stop_str_in_output", "false"},
    {"json_schema"},
    {"length_penalty", "1"},
    {"logits_processors"},
    {"mirostat", "0"},
    {"prompt_embeds"},
    {"prompt_logprobs"},
    {"repeat_penalty", "1"},
    {"skip_special_tokens", "true"},
    {"structured_outputs"},
    {"truncate_prompt_tokens"},
    {"typical_p", "1"},
    {"use_beam_search", "false"},
};

void RefuseUnsupported(Fields& fields) {
  for (const auto& [name, neutral] : kUnsupported) {
    const Json* value = fields.Find(name);
    if (value && !value->empty() && *value != *ParseJson(neutral)) {
      fields.Fail(name, absl::StrCat("is not supported: leave it out, or set it to ", neutral));
    }
  }
}

absl::StatusOr<Json> ParseBody(std::string_view body, const ServedModel& model) {
  absl::StatusOr<Json> json = ParseJson(body);
  if (!json.ok()) return Invalid("Cannot read the request's body: %s", json.status().message());
  if (!json->is_object()) return Invalid("The request's body must be a JSON object.");
  Fields fields(*json);
  if (const std::string* name = fields.String("model")) fields.Fail(CheckModelName(*name, model));
  RETURN_IF_ERROR(fields.status());
  return json;
}

std::vector<LogitBias> ReadLogitBias(Fields& fields) {
  const Json* object = fields.Object("logit_bias");
  if (!object) return {};
  std::vector<LogitBias> biases;
  for (const auto& [key, value] : object->items()) {
    int32_t token = 0;
    if (!absl::SimpleAtoi(key, &token) || !value.is_number() ||
        std::abs(value.get<double>()) > 100) {
      fields.Fail("logit_bias", "must map token ids to numbers from -100 to 100");
      return {};
    }
    biases.push_back({token, value.get<float>()});
  }
  return biases;
}

Sampling ReadSampling(Fields& fields) {
  Sampling sampling;
  const auto read = [&fields](const char* name, float& value) {
    value = fields.Float(name).value_or(value);
  };
  read("temperature", sampling.temperature);
  read("top_p", sampling.top_p);
  read("min_p", sampling.min_p);
  read("presence_penalty", sampling.presence_penalty);
  read("frequency_penalty", sampling.frequency_penalty);
  read("repetition_penalty", sampling.repetition_penalty);
  sampling.top_k = fields.Int("top_k").value_or(0);
  sampling.min_tokens = fields.Int("min_tokens").value_or(0);
  sampling.logit_bias = ReadLogitBias(fields);
  const std::optional<int64_t> seed = fields.Int64("seed");
  sampling.seed = seed ? *seed : RandomBits();
  return sampling;
}

std::vector<std::string> ReadStop(Fields& fields) {
  const Json* stop = fields.Find("stop");
  if (!stop) return {};
  if (stop->is_string()) return {stop->get<std::string>()};
  if (stop->is_array() && std::ranges::all_of(*stop, [](const Json& s) { return s.is_string(); })) {
    return stop->get<std::vector<std::string>>();
  }
  fields.Fail("stop", "must be a string or a list of strings");
  return {};
}

void ReadSharedFields(Fields& fields, ApiRequest& request) {
  RefuseUnsupported(fields);
  GenerationRequest& generation = request.generation;
  generation.choices = fields.Int("n").value_or(1);
  if (generation.choices < 1 || generation.choices > kMaxChoices) {
    fields.Fail("n", absl::StrCat("must be from 1 to ", kMaxChoices));
  }
  if (fields.Int("best_of").value_or(generation.choices) != generation.choices) {
    fields.Fail("best_of", "is not supported: leave it out, or set it to the value of n");
  }
  generation.sampling = ReadSampling(fields);
  generation.max_tokens = fields.Int("max_tokens");
  generation.stop = ReadStop(fields);
  if (const Json* ids = fields.Array("stop_token_ids")) {
    generation.stop_token_ids = fields.TokenIds("stop_token_ids", *ids);
  }
  generation.ignore_eos = fields.Bool("ignore_eos").value_or(false);
  generation.priority = fields.Int("priority").value_or(0);
  if (const std::string* salt = fields.String("cache_salt")) generation.cache_salt = *salt;

  request.stream = fields.Bool("stream").value_or(false);
  if (const Json* object = fields.Object("stream_options")) {
    Fields options(*object, "stream_options.");
    request.include_usage = options.Bool("include_usage").value_or(false);
    request.continuous_usage = options.Bool("continuous_usage_stats").value_or(false);
    fields.Fail(options.status());
  }
}

// The schema that `response_format` asks for, or null. It lives as long as the body.
const Json* ReadAnswerSchema(Fields& fields) {
  static const Json any_object = Json::object({{"type", "object"}});
  const Json* object = fields.Object("response_format");
  if (!object) return nullptr;
  Fields format(*object, "response_format.");
  const Json& type = JsonMember(*object, "type");
  const Json* schema = nullptr;
  if (type == "json_object") {
    schema = format.Find("schema") ? format.Find("schema") : &any_object;
  } else if (type == "json_schema") {
    const Json* named = format.Object("json_schema");
    if (named) schema = Fields(*named).Find("schema");
    if (!schema) format.Fail("json_schema", "must have a schema");
  } else if (type != "text") {
    format.Fail("type", R"(must be "text", "json_object" or "json_schema")");
  }
  fields.Fail(format.status());
  return schema;
}

absl::Status CompileGrammar(Fields& fields, const ServedModel& model, ApiRequest& request) {
  const Json* schema = ReadAnswerSchema(fields);
  RETURN_IF_ERROR(fields.status());
  const bool calls = !request.tools.tools.empty();
  if (!calls && !schema) return absl::OkStatus();
  const char* param = calls ? "tools" : "response_format";
  if (!model.grammars) return BadField(param, "needs a model that has an end token");
  if (calls && schema) request.tools.answer_schema = schema->dump();
  absl::StatusOr<Matcher> matcher =
      calls ? model.grammars->ForTools(request.tools) : model.grammars->ForSchema(*schema);
  if (!matcher.ok()) return WithParam(matcher.status(), param);
  request.generation.grammar = *std::move(matcher);
  if (calls) {
    request.generation.kept_special_tokens = MarkerTokens(request.tools.format, *model.tokenizer);
  }
  return absl::OkStatus();
}

absl::Status ReadChat(Json& body, Fields& fields, const ServedModel& model, ApiRequest& request) {
  GenerationRequest& generation = request.generation;
  if (fields.Bool("echo").value_or(false)) fields.Fail("echo", "works only in /v1/completions");
  const std::optional<int> limit = fields.Int("max_completion_tokens");
  if (limit) generation.max_tokens = limit;
  if (generation.max_tokens.value_or(1) < 1) {
    fields.Fail(limit ? "max_completion_tokens" : "max_tokens", "must be at least 1");
  }
  const int top_logprobs = fields.Int("top_logprobs").value_or(0);
  if (fields.Bool("logprobs").value_or(false)) {
    generation.sampling.top_logprobs = top_logprobs;
  } else if (top_logprobs != 0) {
    fields.Fail("top_logprobs", "needs logprobs to be true");
  }
  RETURN_IF_ERROR(fields.status());
  ASSIGN_OR_RETURN(ChatPrompt prompt, EncodeChat(body, model, model.context));
  generation.prompts.push_back(std::move(prompt.tokens));
  request.tools = std::move(prompt.tools);
  return absl::OkStatus();
}

absl::Status ReadCompletion(Fields& fields, const ServedModel& model, ApiRequest& request) {
  GenerationRequest& generation = request.generation;
  generation.max_tokens = generation.max_tokens.value_or(kDefaultCompletionTokens);
  const std::optional<int> logprobs = fields.Int("logprobs");
  if (logprobs && (*logprobs < 0 || *logprobs > kMaxTopLogprobs)) {
    fields.Fail("logprobs", absl::StrCat("must be from 0 to ", kMaxTopLogprobs));
  }
  generation.sampling.top_logprobs = logprobs;
  const bool echo = fields.Bool("echo").value_or(false);
  generation.score_prompt = echo && logprobs;
  generation.continues_text = true;
  const bool add_special_tokens = fields.Bool("add_special_tokens").value_or(true);
  if (const Json* tools = fields.Find("tools"); tools && !tools->empty()) {
    fields.Fail("tools", "do not work in /v1/completions");
  }

  const Json* prompt = fields.Find("prompt");
  if (!prompt) return BadField("prompt", "is required");
  const bool batch = prompt->is_array() && !prompt->empty() && !prompt->front().is_number();
  const auto count = static_cast<int64_t>(batch ? prompt->size() : 1);
  if (count * generation.choices > kMaxRequestSequences) {
    fields.Fail("prompt",
                absl::StrCat("times n may make at most ", kMaxRequestSequences, " sequences"));
  }
  RETURN_IF_ERROR(fields.status());
  for (int64_t i = 0; i < count; ++i) {
    const Json& item = batch ? (*prompt)[i] : *prompt;
    Tokens& tokens = generation.prompts.emplace_back();
    if (const auto* text = item.get_ptr<const std::string*>()) {
      ASSIGN_OR_RETURN(tokens, EncodeText(*text, add_special_tokens, model, model.context));
      if (echo) request.echo.push_back(*text);
    } else if (item.is_array()) {
      tokens = fields.TokenIds("prompt", item);
      if (echo) request.echo.push_back(model.tokenizer->Decode(tokens, true));
    } else {
      fields.Fail("prompt", "must be a string or a list of token ids, or a list of either");
    }
    if (std::ssize(tokens) > model.context) break;  // the coordinator refuses it
  }
  return fields.status();
}

}  // namespace

absl::StatusOr<ApiRequest> ParseApiRequest(Endpoint endpoint, std::string_view body,
                                           const ServedModel& model) {
  ASSIGN_OR_RETURN(Json json, ParseBody(body, model));
  ApiRequest request{.endpoint = endpoint};
  if (endpoint == Endpoint::kResponses) {
    ASSIGN_OR_RETURN(request.settings, RewriteResponsesRequest(json));
  }
  Fields fields(json);
  ReadSharedFields(fields, request);
  RETURN_IF_ERROR(endpoint == Endpoint::kCompletions ? ReadCompletion(fields, model, request)
                                                     : ReadChat(json, fields, model, request));
  RETURN_IF_ERROR(CompileGrammar(fields, model, request));
  return request;
}

absl::StatusOr<Tokens> ParseTokenizeRequest(std::string_view body, const ServedModel& model) {
  ASSIGN_OR_RETURN(Json json, ParseBody(body, model));
  Fields fields(json);
  RefuseUnsupported(fields);
  const std::string* prompt = fields.String("prompt");
  if ((prompt != nullptr) == (fields.Find("messages") != nullptr)) {
    fields.Fail("prompt", "or messages is required, and not both");
  }
  const bool add_special_tokens = fields.Bool("add_special_tokens").value_or(true);
  RETURN_IF_ERROR(fields.status());
  if (prompt) return EncodeText(*prompt, add_special_tokens, model, kAnyLength);
  ASSIGN_OR_RETURN(ChatPrompt chat, EncodeChat(json, model, kAnyLength));
  return std::move(chat.tokens);
}

absl::StatusOr<Tokens> ParseDetokenizeRequest(std::string_view body, const ServedModel& model) {
  ASSIGN_OR_RETURN(const Json json, ParseBody(body, model));
  Fields fields(json);
  const Json* list = fields.Array("tokens");
  RETURN_IF_ERROR(fields.status());
  if (!list) return BadField("tokens", "is required");
  Tokens tokens = fields.TokenIds("tokens", *list);
  const int size = std::max(model.vocab, model.tokenizer->size());
  if (std::ranges::any_of(tokens, [size](int32_t id) { return id < 0 || id >= size; })) {
    fields.Fail("tokens", absl::StrCat("must hold ids from 0 to ", size - 1));
  }
  RETURN_IF_ERROR(fields.status());
  return tokens;
}

absl::Status CheckModelName(const std::string& name, const ServedModel& model) {
  if (std::ranges::count(model.names, name) > 0) return absl::OkStatus();
  return WithParam(absl::NotFoundError(absl::StrCat("The model ", Excerpt(name),
                                                    " does not exist. This server has ",
                                                    Excerpt(model.names.front()), ".")),
                   "model");
}

}  // namespace quarot
