#include "server/coordinator/validate.h"

#include <algorithm>
#include <limits>

namespace quarot {
namespace {

// Dividing logits by less than this could overflow, and the draw is as good as greedy.
constexpr float kLowestTemperature = 1e-5F;

// Written so that NaN fails.
absl::Status CheckRange(const char* field, double value, double low, double high) {
  if (value >= low && value <= high) return absl::OkStatus();
  return Invalid("%s must be from %.10g to %.10g, not %.7g", field, low, high, value);
}

absl::Status CheckCount(const char* field, size_t count, size_t limit) {
  if (count <= limit) return absl::OkStatus();
  return Invalid("%s has %d entries, and the limit is %d", field, count, limit);
}

absl::Status CheckToken(const char* field, int32_t token, int vocab) {
  if (token >= 0 && token < vocab) return absl::OkStatus();
  return Invalid("%s has the token id %d, and the model's ids are 0 to %d", field, token,
                 vocab - 1);
}

absl::Status CheckSampling(const Sampling& sampling, int vocab) {
  RETURN_IF_ERROR(CheckRange("temperature", sampling.temperature, 0, 2));
  RETURN_IF_ERROR(CheckRange("top_p", sampling.top_p, 0, 1));
  RETURN_IF_ERROR(CheckRange("min_p", sampling.min_p, 0, 1));
  RETURN_IF_ERROR(CheckRange("top_k", sampling.top_k, -1, std::numeric_limits<int>::max()));
  RETURN_IF_ERROR(CheckRange("presence_penalty", sampling.presence_penalty, -2, 2));
  RETURN_IF_ERROR(CheckRange("frequency_penalty", sampling.frequency_penalty, -2, 2));
  RETURN_IF_ERROR(CheckRange("repetition_penalty", sampling.repetition_penalty, 0.0625, 100));
  RETURN_IF_ERROR(CheckRange("top_logprobs", sampling.top_logprobs.value_or(0), 0,
                             std::min(kMaxTopLogprobs, vocab)));
  RETURN_IF_ERROR(CheckCount("logit_bias", sampling.logit_bias.size(), kMaxListedTokens));
  for (const LogitBias& entry : sampling.logit_bias) {
    RETURN_IF_ERROR(CheckToken("logit_bias", entry.token, vocab));
    RETURN_IF_ERROR(CheckRange("logit_bias", entry.bias, -100, 100));
  }
  return absl::OkStatus();
}

absl::Status CheckPrompt(const CoordinatorOptions& options, const GenerationRequest& request,
                         const std::vector<int32_t>& prompt) {
  if (prompt.empty()) return Invalid("prompt must have at least one token");
  const int longest = LongestSequence(options);
  const int answer = request.max_tokens.value_or(std::max(request.sampling.min_tokens, 1));
  if (std::ssize(prompt) + answer > longest) {
    return absl::OutOfRangeError(absl::StrFormat(
        "This model's maximum context length is %d tokens%s, but the request needs %d: %d in the "
        "prompt and %d for the answer. Shorten the prompt or lower max_tokens.",
        longest, longest < options.context ? " (all that the KV cache holds)" : "",
        std::ssize(prompt) + answer, prompt.size(), answer));
  }
  for (const int32_t token : prompt) RETURN_IF_ERROR(CheckToken("prompt", token, options.vocab));
  return absl::OkStatus();
}

absl::Status PrepareStops(const CoordinatorOptions& options, GenerationRequest& request) {
  RETURN_IF_ERROR(CheckCount("stop", request.stop.size(), kMaxStopStrings));
  for (const std::string& stop : request.stop) {
    if (stop.size() > kMaxStopBytes) {
      return Invalid("stop has a string of %d bytes, and the limit is %d", stop.size(),
                     kMaxStopBytes);
    }
  }

  std::vector<int32_t>& stops = request.stop_token_ids;
  RETURN_IF_ERROR(CheckCount("stop_token_ids", stops.size(), kMaxListedTokens));
  for (const int32_t token : stops) {
    RETURN_IF_ERROR(CheckToken("stop_token_ids", token, options.vocab));
  }
  if (!request.ignore_eos) {
    stops.insert(stops.end(), options.end_tokens.begin(), options.end_tokens.end());
  }
  const int sampled = options.replica.sampled_vocab > 0
                          ? std::min(options.replica.sampled_vocab, options.vocab)
                          : options.vocab;
  std::erase_if(stops, [sampled](int32_t token) { return token < 0 || token >= sampled; });
  std::ranges::sort(stops);
  stops.erase(std::unique(stops.begin(), stops.end()), stops.end());

  request.sampling.held_back = request.sampling.min_tokens > 0 ? stops : std::vector<int32_t>();
  if (std::ssize(request.sampling.held_back) == sampled) {
    return Invalid("min_tokens cannot be met, because every token is a stop token");
  }
  return absl::OkStatus();
}

}  // namespace

int LongestSequence(const CoordinatorOptions& options) {
  return static_cast<int>(
      std::min<int64_t>(options.context, int64_t{options.replica.kv_pages} * kPageTokens));
}

absl::Status ValidateRequest(const CoordinatorOptions& options, GenerationRequest& request) {
  Sampling& sampling = request.sampling;
  RETURN_IF_ERROR(CheckRange("n", request.choices, 1, std::min(kMaxChoices, options.max_queued)));
  if (request.prompts.empty()) return Invalid("prompt must not be an empty list");
  RETURN_IF_ERROR(
      CheckCount("prompt", request.prompts.size(), options.max_queued / request.choices));
  if (request.max_tokens.value_or(0) < 0) return Invalid("max_tokens must not be negative");
  RETURN_IF_ERROR(CheckRange("min_tokens", sampling.min_tokens, 0,
                             request.max_tokens.value_or(options.context)));
  if (request.score_prompt && !sampling.top_logprobs) {
    return Invalid("logprobs must be set to score the prompt");
  }
  RETURN_IF_ERROR(CheckSampling(sampling, options.vocab));
  for (const std::vector<int32_t>& prompt : request.prompts) {
    RETURN_IF_ERROR(CheckPrompt(options, request, prompt));
  }
  RETURN_IF_ERROR(PrepareStops(options, request));

  if (sampling.top_k < 0 || sampling.top_k >= options.vocab) sampling.top_k = 0;
  if (sampling.temperature < kLowestTemperature || sampling.top_p == 0) {
    sampling.temperature = 0;
    sampling.top_p = 1;
  }
  return absl::OkStatus();
}

}  // namespace quarot
