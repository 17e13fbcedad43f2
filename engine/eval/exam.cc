#include "engine/eval/exam.h"

#include <xxhash.h>

#include <algorithm>
#include <deque>

#include "engine/base/characters.h"
#include "engine/base/progress.h"

namespace quarot {

// Tokens of one question that can be run together.
struct Exam::Piece {
  int position = 0;
  std::vector<int32_t> tokens;
  std::vector<int32_t> targets;  // none, or one for each token
  int32_t first_node = 0;        // the targets' nodes are consecutive
};

// A question on its way through a script.
struct Exam::Sitter {
  std::deque<Piece> pieces;
  int page_count = 0;
  int first_page = 0;  // also its slot
};

namespace {

// Removes the first `count`, or all if there are fewer.
std::vector<int32_t> TakeFront(std::vector<int32_t>& values, int64_t count) {
  const auto end = values.begin() + std::min(count, std::ssize(values));
  std::vector<int32_t> front(values.begin(), end);
  values.erase(values.begin(), end);
  return front;
}

}  // namespace

absl::StatusOr<Exam::Sitter> Exam::Add(const Question& question, const Encode& encode,
                                       int context) {
  ASSIGN_OR_RETURN(const std::vector<int32_t> prompt, encode(question.context));
  if (prompt.empty()) return Invalid("the question is empty");
  const auto start = static_cast<int>(prompt.size());
  const int limit = std::min(context, kScriptPages * kPageTokens);

  // As lm-eval does, a choice's tokens are what the whole text has past the context's count.
  std::vector<std::pair<std::vector<int32_t>, size_t>> endings;
  Item& item = items_.emplace_back(Item{.answer = question.answer});
  Sitter sitter;
  for (const std::string& choice : question.choices) {
    ASSIGN_OR_RETURN(std::vector<int32_t> tokens, encode(question.context + " " + choice));
    if (std::ssize(tokens) <= start) return Invalid("a choice adds no token to the question");
    if (std::ssize(tokens) > limit) {
      return Invalid("the question and a choice have %d tokens, and the limit is %d", tokens.size(),
                     limit);
    }
    sitter.page_count = std::max(sitter.page_count, PagesFor(static_cast<int>(tokens.size()) - 1));
    digest_ = XXH3_64bits_withSeed(tokens.data(), 4 * tokens.size(), digest_ + start);
    tokens.erase(tokens.begin(), tokens.begin() + start);
    endings.emplace_back(std::move(tokens), item.choices.size());
    item.choices.push_back({.characters = CountCharacters(choice)});
  }

  // The context's last token predicts a choice's first, so it goes with the choices.
  if (start > 1) sitter.pieces.push_back({0, {prompt.begin(), prompt.end() - 1}});
  std::ranges::sort(endings);
  std::span<const int32_t> previous;
  std::vector<int32_t> nodes;
  for (const auto& [ending, choice] : endings) {
    const auto parting = std::ranges::mismatch(ending, previous).in1;
    nodes.resize(parting - ending.begin());
    Piece piece{start - 1 + static_cast<int>(nodes.size()),
                {nodes.empty() ? prompt.back() : parting[-1]},
                {parting, ending.end()},
                static_cast<int32_t>(target_of_node_.size())};
    while (nodes.size() < ending.size()) {
      nodes.push_back(static_cast<int32_t>(target_of_node_.size()));
      target_of_node_.emplace_back();
    }
    item.choices[choice].nodes = nodes;
    previous = ending;
    if (piece.targets.empty()) continue;  // the same choice twice
    piece.tokens.insert(piece.tokens.end(), parting, ending.end() - 1);
    sitter.pieces.push_back(std::move(piece));
  }
  return sitter;
}

// The questions take turns, each at most once in a step.
void Exam::Schedule(std::vector<Sitter> sitters) {
  Script& script = scripts_.emplace_back();
  std::deque<Sitter*> queue;
  for (Sitter& sitter : sitters) queue.push_back(&sitter);
  while (!queue.empty()) {
    Step& step = script.emplace_back();
    int room = kScriptStepTokens;
    for (size_t turns = queue.size(); turns > 0 && room > 0; --turns) {
      Sitter& sitter = *queue.front();
      queue.pop_front();
      Piece& piece = sitter.pieces.front();
      const int count = std::min(room, static_cast<int>(piece.tokens.size()));
      const int pages = PagesFor(piece.position + count);
      step.sequences.push_back({.slot = sitter.first_page,
                                .position = piece.position,
                                .tokens = TakeFront(piece.tokens, count),
                                .pages = ConsecutivePages(sitter.first_page, pages),
                                .targets = TakeFront(piece.targets, count)});
      for (int i = 0; i < ScoredRows(step.sequences.back()); ++i) {
        target_of_node_[piece.first_node++] = targets_++;
      }
      piece.position += count;
      room -= count;
      if (piece.tokens.empty()) sitter.pieces.pop_front();
      if (!sitter.pieces.empty()) queue.push_back(&sitter);
    }
  }
}

absl::StatusOr<Exam> Exam::Create(std::span<const Question> questions, const Encode& encode,
                                  int context) {
  Exam exam;
  std::vector<Sitter> seated;
  int pages = 0;
  for (const Question& question : questions) {
    absl::StatusOr<Sitter> sitter = exam.Add(question, encode, context);
    if (!sitter.ok()) return Invalid("line %d: %s", question.line, sitter.status().message());
    if (pages + sitter->page_count > kScriptPages) {
      exam.Schedule(std::exchange(seated, {}));
      pages = 0;
    }
    sitter->first_page = std::exchange(pages, pages + sitter->page_count);
    seated.push_back(*std::move(sitter));
  }
  exam.Schedule(std::move(seated));
  return exam;
}

absl::StatusOr<std::vector<float>> Exam::Logprobs(const RunStep& model) const {
  std::vector<float> logprobs;
  Progress progress("Answering", std::ssize(scripts_), "batches");
  for (const Script& script : scripts_) {
    ASSIGN_OR_RETURN(const std::vector<float> more, ScoreTargets(script, model));
    logprobs.insert(logprobs.end(), more.begin(), more.end());
    progress.Advance(1);
  }
  return logprobs;
}

Marks Exam::Mark(std::span<const float> logprobs) const {
  Marks marks;
  for (const Item& item : items_) {
    std::vector<double> sums, normalized;
    for (const Choice& choice : item.choices) {
      double& sum = sums.emplace_back();
      for (const int32_t node : choice.nodes) sum += logprobs[target_of_node_[node]];
      normalized.push_back(sum / choice.characters);
    }
    const auto mark = [&](const std::vector<double>& scores) {
      return std::ranges::max_element(scores) - scores.begin() == item.answer ? 1 : 0;
    };
    marks.acc.push_back(mark(sums));
    marks.acc_norm.push_back(mark(normalized));
  }
  return marks;
}

}  // namespace quarot
