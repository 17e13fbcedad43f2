#pragma once

#include <functional>
#include <random>
#include <string>
#include <vector>

#include "engine/base/files.h"
#include "server/loadtest/client.h"

namespace quarot::loadtest {

using Random = std::mt19937_64;

// One request's worth: what the user says, and the most tokens to answer in.
struct Turn {
  std::string text;
  int max_tokens = 0;
};

// Each turn is sent once the one before has been answered, with those answers in its history.
struct Conversation {
  std::vector<Message> opening;
  std::vector<Turn> turns;  // at least one
};

// Writes random text of a given length in one server's tokens.
class WordSource {
 public:
  using Counter = std::function<absl::StatusOr<int>(const std::string& text)>;

  // Takes each word for one token, as these words are in the common vocabularies.
  WordSource();

  // Asks `count` how many tokens the words take. Changes nothing if that fails.
  absl::Status Measure(const Counter& count);

  // Lengthens `text`, which is empty or came from here, by `tokens` tokens.
  void Append(int tokens, Random& random, std::string& text) const;

 private:
  struct Word {
    std::string text;  // with its leading space
    int tokens = 1;
  };
  std::vector<Word> words_;  // the fewest tokens first
};

struct WorkloadShape {
  int input_len = 512;
  std::optional<int> output_len;
  double range_ratio = 0;  // lengths are uniform within this fraction either way
  int prefix_len = 0;      // in addition to input_len
  int num_prefixes = 1;
  int turns = 1;
};

inline constexpr int kDefaultOutputTokens = 128;

std::vector<Conversation> RandomConversations(const WorkloadShape& shape, int count,
                                              const WordSource& words, Random& random);

// Reads JSON Lines or a JSON array, whose entries have `prompt`, `messages` or ShareGPT's
// `conversations`. Uses the shape's `output_len` and `turns`. The result is not empty.
absl::StatusOr<std::vector<Conversation>> ReadConversations(const Path& file,
                                                            const WorkloadShape& shape);

// Seconds from the start to each arrival. The first is 0, and the gaps are gamma distributed,
// then scaled so that even a short run has exactly the mean `rate`.
std::vector<double> ArrivalTimes(int count, double rate, double burstiness, Random& random);

}  // namespace quarot::loadtest
