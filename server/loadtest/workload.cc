#include "server/loadtest/workload.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace quarot::loadtest {
namespace {

// A text starts with this token, since a word with no space before it may split differently.
constexpr char kLead[] = "a";

constexpr char kWords[] =
    "a the of and to in is it that for on with as at by from or an be this have not are but all "
    "one two three time year day week night people man woman child world life hand part place "
    "case point work number group problem fact home water room mother area money story month book "
    "eye job word side kind head house friend father power hour game line end member law car city "
    "name team idea body back face level office door health person art war history party result "
    "change morning reason girl moment air force foot boy age music market sense plan field "
    "light voice road town tree river fire paper table good new first last long great little own "
    "other old right big high small large next early young few public able say get make go know "
    "take see come think look want give use find tell ask seem feel try leave call";

int Vary(int length, double ratio, Random& random) {
  const int spread = static_cast<int>(length * ratio);
  return std::max(1, std::uniform_int_distribution(length - spread, length + spread)(random));
}

}  // namespace

WordSource::WordSource() {
  for (const absl::string_view word : absl::StrSplit(kWords, ' ')) {
    words_.push_back({absl::StrCat(" ", word)});
  }
}

absl::Status WordSource::Measure(const Counter& count) {
  ASSIGN_OR_RETURN(const int lead, count(kLead));
  ASSIGN_OR_RETURN(const int all, count(absl::StrCat(kLead, " ", kWords)));
  if (all - lead == std::ssize(words_)) return absl::OkStatus();
  std::vector<Word> measured = words_;
  for (Word& word : measured) {
    ASSIGN_OR_RETURN(const int both, count(kLead + word.text));
    word.tokens = std::max(1, both - lead);
  }
  std::ranges::stable_sort(measured, {}, &Word::tokens);
  words_ = std::move(measured);
  return absl::OkStatus();
}

void WordSource::Append(int tokens, Random& random, std::string& text) const {
  if (text.empty() && tokens-- > 0) text = kLead;
  while (tokens > 0) {
    const size_t fitting =
        std::ranges::upper_bound(words_, tokens, {}, &Word::tokens) - words_.begin();
    const Word word = fitting > 0 ? words_[random() % fitting] : Word{"."};
    text += word.text;
    tokens -= word.tokens;
  }
}

std::vector<Conversation> RandomConversations(const WorkloadShape& shape, int count,
                                              const WordSource& words, Random& random) {
  std::vector<std::string> prefixes(std::min(shape.num_prefixes, count));
  for (std::string& prefix : prefixes) words.Append(shape.prefix_len, random, prefix);
  std::vector<Conversation> conversations(count);
  for (size_t i = 0; i < conversations.size(); ++i) {
    std::vector<Turn>& turns = conversations[i].turns;
    turns.resize(shape.turns);
    turns[0].text = prefixes[i % prefixes.size()];
    for (Turn& turn : turns) {
      words.Append(Vary(shape.input_len, shape.range_ratio, random), random, turn.text);
      turn.max_tokens =
          Vary(shape.output_len.value_or(kDefaultOutputTokens), shape.range_ratio, random);
    }
  }
  std::ranges::shuffle(conversations, random);  // or a prefix would go with a tenant
  return conversations;
}

std::vector<double> ArrivalTimes(int count, double rate, double burstiness, Random& random) {
  std::gamma_distribution<double> gap(burstiness, 1 / (rate * burstiness));
  std::vector<double> times(count);
  for (int i = 1; i < count; ++i) times[i] = times[i - 1] + gap(random);
  if (const double span = times.back(); span > 0) {
    for (double& time : times) time *= (count - 1) / rate / span;
  }
  return times;
}

}  // namespace quarot::loadtest
