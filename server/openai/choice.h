#pragma once

#include <memory>
#include <string>

#include "server/openai/request.h"

namespace quarot {

// Words one sequence's events as an element of `choices`. Not thread-safe.
class Choice {
 public:
  virtual ~Choice() = default;

  virtual void Add(const GenerationEvent& event) = 0;

  // Appends the fields that hold all that was added since the last call: the text and `logprobs`.
  virtual void Flush(std::string& out) = 0;

  // Whether all that was added ends with a whole call.
  virtual bool calls_tools() const { return false; }
};

// The choice with this `index` in the reply to `request`. `tokenizer` must outlive it.
std::unique_ptr<Choice> MakeChoice(const ApiRequest& request, int index,
                                   const Tokenizer& tokenizer);

}  // namespace quarot
