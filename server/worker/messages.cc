#include "server/worker/messages.h"

#include "proto/worker.pb.h"

namespace quarot {
namespace {

template <typename T>
void Fill(const std::vector<T>& values, google::protobuf::RepeatedField<T>* field) {
  field->Add(values.begin(), values.end());
}

template <typename T>
std::vector<T> ToVector(const google::protobuf::RepeatedField<T>& field) {
  return {field.data(), field.data() + field.size()};
}

void Encode(const Sampling& sampling, wire::Sampling& message) {
  message.set_temperature(sampling.temperature);
  message.set_top_p(sampling.top_p);
  message.set_min_p(sampling.min_p);
  message.set_top_k(sampling.top_k);
  message.set_presence_penalty(sampling.presence_penalty);
  message.set_frequency_penalty(sampling.frequency_penalty);
  message.set_repetition_penalty(sampling.repetition_penalty);
  for (const LogitBias& bias : sampling.logit_bias) {
    wire::LogitBias& entry = *message.add_logit_bias();
    entry.set_token(bias.token);
    entry.set_bias(bias.bias);
  }
  message.set_seed(sampling.seed);
  message.set_choice(sampling.choice);
  message.set_min_tokens(sampling.min_tokens);
  Fill(sampling.held_back, message.mutable_held_back());
  if (sampling.top_logprobs) message.set_top_logprobs(*sampling.top_logprobs);
}

Sampling Decode(const wire::Sampling& message) {
  Sampling sampling{.temperature = message.temperature(),
                    .top_p = message.top_p(),
                    .min_p = message.min_p(),
                    .top_k = message.top_k(),
                    .presence_penalty = message.presence_penalty(),
                    .frequency_penalty = message.frequency_penalty(),
                    .repetition_penalty = message.repetition_penalty(),
                    .seed = message.seed(),
                    .choice = message.choice(),
                    .min_tokens = message.min_tokens(),
                    .held_back = ToVector(message.held_back())};
  for (const wire::LogitBias& entry : message.logit_bias()) {
    sampling.logit_bias.push_back({entry.token(), entry.bias()});
  }
  if (message.has_top_logprobs()) sampling.top_logprobs = message.top_logprobs();
  return sampling;
}

void Encode(const StepSequence& sequence, wire::StepSequence& message) {
  message.set_slot(sequence.slot);
  if (sequence.binding) {
    wire::SlotBinding& binding = *message.mutable_binding();
    Encode(sequence.binding->sampling, *binding.mutable_sampling());
    binding.set_prompt_length(sequence.binding->prompt_length);
    Fill(sequence.binding->history, binding.mutable_history());
  }
  message.set_position(sequence.position);
  Fill(sequence.tokens, message.mutable_tokens());
  Fill(sequence.pages, message.mutable_pages());
  message.set_sample(sequence.sample);
  Fill(sequence.targets, message.mutable_targets());
  message.set_logit_rows(sequence.logit_rows);
  message.set_masked(sequence.masked);
  message.set_drafts(sequence.drafts);
}

StepSequence Decode(const wire::StepSequence& message) {
  StepSequence sequence{.slot = message.slot(),
                        .position = message.position(),
                        .tokens = ToVector(message.tokens()),
                        .pages = ToVector(message.pages()),
                        .sample = message.sample(),
                        .targets = ToVector(message.targets()),
                        .logit_rows = message.logit_rows(),
                        .masked = message.masked(),
                        .drafts = message.drafts()};
  if (message.has_binding()) {
    sequence.binding = SlotBinding{.sampling = Decode(message.binding().sampling()),
                                   .prompt_length = message.binding().prompt_length(),
                                   .history = ToVector(message.binding().history())};
  }
  return sequence;
}

void Encode(const ScoredToken& token, wire::ScoredToken& message) {
  message.set_token(token.token);
  message.set_logprob(token.logprob);
  for (const TokenLogprob& alternative : token.top) {
    wire::TokenLogprob& entry = *message.add_top();
    entry.set_token(alternative.token);
    entry.set_logprob(alternative.logprob);
  }
}

ScoredToken Decode(const wire::ScoredToken& message) {
  ScoredToken token{.token = message.token(), .logprob = message.logprob()};
  for (const wire::TokenLogprob& entry : message.top()) {
    token.top.push_back({entry.token(), entry.logprob()});
  }
  return token;
}

}  // namespace

void Encode(const ReplicaOptions& options, wire::Assignment& message) {
  message.set_checkpoint(options.checkpoint);
  message.set_ranks(options.ranks);
  message.set_wire_bits(options.wire_bits);
  message.set_kv_pages(options.kv_pages);
  message.set_slots(options.slots);
  message.set_max_step_tokens(options.max_step_tokens);
  message.set_sampled_vocab(options.sampled_vocab);
  message.set_gpus(options.gpus);
  message.set_synthetic_scheme(options.synthetic_scheme);
  message.set_draft_checkpoint(options.draft_checkpoint);
  message.set_min_kv_pages(options.min_kv_pages);
}

ReplicaOptions Decode(const wire::Assignment& message) {
  return {.checkpoint = message.checkpoint(),
          .ranks = message.ranks(),
          .wire_bits = message.wire_bits(),
          .kv_pages = message.kv_pages(),
          .slots = message.slots(),
          .max_step_tokens = message.max_step_tokens(),
          .sampled_vocab = message.sampled_vocab(),
          .gpus = message.gpus(),
          .synthetic_scheme = message.synthetic_scheme(),
          .draft_checkpoint = message.draft_checkpoint(),
          .min_kv_pages = message.min_kv_pages()};
}

absl::Status Decode(const wire::Failure& message) {
  const auto code = static_cast<absl::StatusCode>(message.code());
  return {code == absl::StatusCode::kOk ? absl::StatusCode::kUnknown : code, message.message()};
}

void Encode(const Step& step, wire::Step& message) {
  message.set_number(step.number);
  for (const StepSequence& sequence : step.sequences) Encode(sequence, *message.add_sequences());
}

Step Decode(const wire::Step& message) {
  Step step{.number = message.number()};
  step.sequences.reserve(message.sequences_size());
  for (const wire::StepSequence& entry : message.sequences()) {
    step.sequences.push_back(Decode(entry));
  }
  return step;
}

void Encode(const StepMasks& masks, wire::StepMasks& message) {
  for (const SlotMask& mask : masks.masks) {
    wire::SlotMask& entry = *message.add_masks();
    entry.set_slot(mask.slot);
    Fill(mask.words, entry.mutable_words());
  }
}

StepMasks Decode(const wire::StepMasks& message) {
  StepMasks masks;
  for (const wire::SlotMask& entry : message.masks())
    masks.masks.push_back({entry.slot(), ToVector(entry.words())});
  return masks;
}

void Encode(const StepResult& result, wire::StepResult& message) {
  message.set_number(result.number);
  for (const SequenceResult& sequence : result.sequences) {
    wire::SequenceResult& entry = *message.add_sequences();
    if (sequence.sampled) Encode(*sequence.sampled, *entry.mutable_sampled());
    for (const ScoredToken& target : sequence.targets) Encode(target, *entry.add_targets());
    for (const ScoredToken& token : sequence.further) Encode(token, *entry.add_further());
    Fill(sequence.logits, entry.mutable_logits());
  }
}

StepResult Decode(const wire::StepResult& message) {
  StepResult result{.number = message.number()};
  for (const wire::SequenceResult& entry : message.sequences()) {
    SequenceResult& sequence = result.sequences.emplace_back();
    if (entry.has_sampled()) sequence.sampled = Decode(entry.sampled());
    for (const wire::ScoredToken& target : entry.targets()) {
      sequence.targets.push_back(Decode(target));
    }
    for (const wire::ScoredToken& token : entry.further())
      sequence.further.push_back(Decode(token));
    sequence.logits = ToVector(entry.logits());
  }
  return result;
}

}  // namespace quarot
