#include "server/rpc/translate.h"

#include <google/protobuf/util/json_util.h>

#include "engine/base/json.h"
#include "proto/inference.pb.h"

namespace quarot {
namespace {

namespace util = google::protobuf::util;

std::string Text(const Json& object, const char* key) {
  const Json& value = JsonMember(object, key);
  return value.is_string() ? value.get<std::string>() : "";
}

int Int(const Json& object, const char* key) {
  const Json& value = JsonMember(object, key);
  return value.is_number() ? value.get<int>() : 0;
}

// Gives a chat's messages the shape that they have over HTTP.
void ReshapeMessages(Json& messages) {
  for (Json& message : messages) {
    if (!message.contains("tool_calls")) {
      message.emplace("content", "");
      continue;
    }
    for (Json& call : message["tool_calls"]) {
      call = {{"id", Text(call, "id")},
              {"type", "function"},
              {"function", {{"name", Text(call, "name")}, {"arguments", Text(call, "arguments")}}}};
    }
  }
}

// Parses `bytes` into `message`, and returns its fields under their names in the HTTP API.
absl::StatusOr<Json> ReadFields(const std::string& bytes, google::protobuf::Message& message) {
  util::JsonPrintOptions options;
  options.preserve_proto_field_names = true;
  std::string text;
  if (!message.ParseFromString(bytes) || !util::MessageToJsonString(message, &text, options).ok()) {
    return Invalid("The request is not a %s with its text in UTF-8.", message.GetTypeName());
  }
  ASSIGN_OR_RETURN(Json body, ParseJson(text));
  for (const std::string name : {"response_format", "tools"}) {
    const std::string field = name + "_json";
    if (!body.contains(field)) continue;
    absl::StatusOr<Json> value = ParseJson(Text(body, field.c_str()));
    if (!value.ok()) return Invalid("%s is not JSON: %s", field, value.status().message());
    body.erase(field);
    body[name] = *std::move(value);
  }
  if (body.contains("messages")) ReshapeMessages(body["messages"]);
  return body;
}

HttpRequest Post(const char* path, const Json& body) {
  return {.method = "POST", .path = path, .body = body.dump()};
}

absl::StatusOr<HttpRequest> GenerateRequest(const std::string& bytes) {
  v1::GenerateRequest request;
  ASSIGN_OR_RETURN(Json body, ReadFields(bytes, request));
  const bool chat = request.messages_size() > 0, ids = request.prompt_token_ids_size() > 0;
  if (chat + ids + request.has_prompt() != 1) {
    return Invalid("Give exactly one of messages, prompt and prompt_token_ids.");
  }
  if (ids) {
    Json tokens = std::move(body["prompt_token_ids"]);
    body.erase("prompt_token_ids");
    body["prompt"] = std::move(tokens);
  }
  if (request.has_seed()) body["seed"] = request.seed();  // protobuf prints an int64 as a string
  if (request.has_top_logprobs()) {
    body["logprobs"] = chat ? Json(true) : Json(request.top_logprobs());
    if (!chat) body.erase("top_logprobs");
  }
  if (const std::string& choice = request.tool_choice();
      !choice.empty() && choice != "auto" && choice != "none" && choice != "required") {
    body["tool_choice"] = {{"type", "function"}, {"function", {{"name", choice}}}};
  }
  body["stream"] = true;
  body["stream_options"]["include_usage"] = true;
  return Post(chat ? "/v1/chat/completions" : "/v1/completions", body);
}

absl::StatusOr<HttpRequest> TokenizeRequest(const std::string& bytes) {
  v1::TokenizeRequest request;
  ASSIGN_OR_RETURN(const Json body, ReadFields(bytes, request));
  return Post("/tokenize", body);
}

absl::StatusOr<HttpRequest> DetokenizeRequest(const std::string& bytes) {
  v1::DetokenizeRequest request;
  ASSIGN_OR_RETURN(Json body, ReadFields(bytes, request));
  body.emplace("tokens", Json::array());
  return Post("/detokenize", body);
}

absl::StatusOr<HttpRequest> ListModelsRequest(const std::string& /*bytes*/) {
  return HttpRequest{.method = "GET", .path = "/v1/models"};
}

void SetLogprob(const Json& token, const Json& logprob, v1::TokenLogprob& out) {
  out.set_token(token.get<std::string>());
  if (!logprob.is_null()) out.set_logprob(logprob.get<double>());
}

// A chat has a list of tokens, and a completion has parallel lists.
void AddLogprobs(const Json& logprobs, v1::GenerateResponse& response) {
  for (const Json& token : JsonMember(logprobs, "content")) {
    v1::TokenLogprob& entry = *response.add_logprobs();
    SetLogprob(token["token"], token["logprob"], entry);
    for (const Json& other : token["top_logprobs"]) {
      SetLogprob(other["token"], other["logprob"], *entry.add_top_logprobs());
    }
  }
  for (size_t i = 0; i < JsonMember(logprobs, "tokens").size(); ++i) {
    v1::TokenLogprob& entry = *response.add_logprobs();
    SetLogprob(logprobs["tokens"][i], logprobs["token_logprobs"][i], entry);
    for (const auto& [token, logprob] : logprobs["top_logprobs"][i].items()) {
      SetLogprob(token, logprob, *entry.add_top_logprobs());
    }
  }
}

absl::StatusOr<std::string> GenerateResponse(std::string_view event) {
  ASSIGN_OR_RETURN(const Json chunk, ParseJson(event));
  if (chunk.contains("error")) return absl::UnavailableError(Text(chunk["error"], "message"));
  v1::GenerateResponse response;
  response.set_id(Text(chunk, "id"));
  for (const Json& choice : JsonMember(chunk, "choices")) {  // a chunk has at most one
    const Json& delta = JsonMember(choice, "delta");
    response.set_index(Int(choice, "index"));
    response.set_text(delta.is_null() ? Text(choice, "text") : Text(delta, "content"));
    response.set_finish_reason(Text(choice, "finish_reason"));
    AddLogprobs(JsonMember(choice, "logprobs"), response);
    for (const Json& piece : JsonMember(delta, "tool_calls")) {
      v1::ToolCall& call = *response.add_tool_calls();
      call.set_index(Int(piece, "index"));
      call.set_id(Text(piece, "id"));
      call.set_name(Text(JsonMember(piece, "function"), "name"));
      call.set_arguments(Text(JsonMember(piece, "function"), "arguments"));
    }
  }
  if (const Json& counts = JsonMember(chunk, "usage"); !counts.is_null()) {
    v1::Usage& usage = *response.mutable_usage();
    usage.set_prompt_tokens(Int(counts, "prompt_tokens"));
    usage.set_completion_tokens(Int(counts, "completion_tokens"));
    usage.set_cached_tokens(Int(JsonMember(counts, "prompt_tokens_details"), "cached_tokens"));
  }
  return response.SerializeAsString();
}

template <typename Message>
absl::StatusOr<std::string> SameFields(std::string_view body) {
  util::JsonParseOptions options;
  options.ignore_unknown_fields = true;
  Message message;
  const auto parsed = util::JsonStringToMessage({body.data(), body.size()}, &message, options);
  if (!parsed.ok()) return absl::InternalError(parsed.ToString());
  return message.SerializeAsString();
}

constexpr RpcMethod kMethods[] = {
    {"/quarot.v1.Inference/Generate", GenerateRequest, GenerateResponse},
    {"/quarot.v1.Inference/Tokenize", TokenizeRequest, SameFields<v1::TokenizeResponse>},
    {"/quarot.v1.Inference/Detokenize", DetokenizeRequest, SameFields<v1::DetokenizeResponse>},
    {"/quarot.v1.Inference/ListModels", ListModelsRequest, SameFields<v1::ListModelsResponse>},
};

absl::StatusCode CodeFor(int http_status) {
  using enum absl::StatusCode;
  constexpr std::pair<int, absl::StatusCode> kCodes[] = {
      {400, kInvalidArgument}, {401, kUnauthenticated},   {403, kPermissionDenied},
      {404, kNotFound},        {413, kResourceExhausted}, {429, kResourceExhausted},
      {503, kUnavailable}};
  for (const auto& [status, code] : kCodes) {
    if (status == http_status) return code;
  }
  return kInternal;
}

}  // namespace

std::span<const RpcMethod> RpcMethods() { return kMethods; }

RpcError ToRpcError(int http_status, std::string_view body) {
  const Json json = ParseJson(body).value_or(Json());
  const Json& error = JsonMember(json, "error");
  return {
      {CodeFor(http_status), Text(error, "message")}, Text(error, "code"), Text(error, "param")};
}

}  // namespace quarot
