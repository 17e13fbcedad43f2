#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "server/text/tool_use.h"

namespace quarot {

// Splits the text of an answer that GrammarCompiler::ForTools held to `use` into content and calls.
// The joined result is the same however the text is cut. Markers, and the whitespace before a
// call, are dropped. Linear in the answer's length. Not thread-safe.
class ToolCallParser {
 public:
  struct CallDelta {
    int index = 0;
    std::string id;  // with `name`, set only in a call's first delta
    std::string name;
    std::string arguments;  // the next piece of a JSON object
  };

  // All of an answer's content comes before its calls.
  struct Delta {
    std::string content;
    std::vector<CallDelta> calls;
  };

  // Call ids come from `id_seed`, which should be random for each answer.
  ToolCallParser(const ToolUse& use, uint64_t id_seed);

  // `text` is whole characters, as TextStream gives them, and so is every piece returned.
  Delta Push(std::string_view text);

  // The content still held back. Call it once, when the answer ends.
  std::string Finish();

  // The calls begun so far. If there are any, an end token's finish reason is `tool_calls`.
  int calls() const { return calls_; }

  // Whether the last call lacks the end of its arguments.
  bool in_call() const { return place_ == Place::kArguments; }

 private:
  enum class Place { kStart, kContent, kBetweenCalls, kArguments };

  void Read(char byte, Delta& delta);
  void ReadStart(char byte, Delta& delta);
  void ReadContent(char byte, Delta& delta);
  void ReadBetweenCalls(char byte, Delta& delta);
  void ReadArguments(char byte, Delta& delta);

  ToolFormat format_;
  bool answer_is_json_;
  uint64_t id_seed_;
  std::vector<std::string> openings_;  // what makes an answer that starts with it a call
  Place place_ = Place::kStart;
  std::string spaces_;  // held back, before `held_`
  std::string held_;
  int calls_ = 0;
  int depth_ = 0;
  bool in_string_ = false;
  bool escaped_ = false;
};

}  // namespace quarot
