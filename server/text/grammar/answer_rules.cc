#include "server/text/grammar/answer_rules.h"

#include <bitset>
#include <string>

#include "server/text/tool_syntax.h"

namespace quarot::grammar {
namespace {

constexpr int32_t kEnd = EndOf(kRootRule);

// Llama 2's answers start with a space of their own, which decoding drops.
int32_t Lead(RuleBuilder& rules) {
  const int32_t lead = rules.Text(kRootRule, " ");
  rules.Link(kRootRule, lead);
  return rules.Space(lead);
}

// Any text may be the answer, but the marker leads to `opened`, and for Llama 3 a call's start at
// the head of the answer leads to `named`.
void AllowText(ToolFormat format, int32_t opened, int32_t named, RuleBuilder& rules) {
  const int32_t start = rules.AddNode();
  const int32_t text = rules.AddNode();
  rules.Link(kRootRule, start);
  const auto add_marker = [&](int32_t from, std::string_view marker, int32_t to) {
    rules.Bytes(rules.Branch(from, marker.substr(0, marker.size() - 1)), marker.back(),
                marker.back(), to);
  };
  const std::string_view open = SyntaxOf(format).open;
  add_marker(text, open, opened);
  const int32_t marker_begun = rules.Branch(text, open.substr(0, 1));
  if (format == ToolFormat::kLlama3) {
    for (const std::string_view call_start : kCallStarts) add_marker(start, call_start, named);
    for (const char space : kSpaces) rules.Bytes(start, space, space, start);
  }
  // Every node made here is in the text, and a byte that goes on with no marker starts over.
  for (int32_t id = start, last = rules.size(); id < last; ++id) {
    std::bitset<256> taken;
    for (const Node::Edge& edge : rules.node(id).edges) taken.set(edge.first);
    if (!taken[open[0]]) rules.Bytes(id, open[0], open[0], marker_begun);
    taken.set(open[0]);
    for (int first = 0, byte = 0; byte <= 256; ++byte) {
      if (byte < 256 && !taken[byte]) continue;
      if (first < byte) rules.Bytes(id, first, byte - 1, text);
      first = byte + 1;
    }
    rules.Link(id, kEnd);
    rules.node(id).plain = Node::Plain{};
  }
}

}  // namespace

void AllowValue(int32_t rule, RuleBuilder& rules) { rules.Link(Lead(rules), kEnd, rule); }

void AllowCalls(const ToolUse& use, std::span<const int32_t> arguments, RuleBuilder& rules) {
  const ToolSyntax syntax = SyntaxOf(use.format);
  const bool llama = use.format == ToolFormat::kLlama3;
  const int32_t opened = rules.AddNode();  // after the opening marker
  const int32_t call = rules.AddNode();
  const int32_t named = rules.AddNode();  // after the key "name"
  const int32_t argued = rules.AddNode();
  for (const std::string_view start : std::span(kCallStarts, llama ? 2 : 1)) {
    rules.Link(rules.Text(call, start), named);
  }
  for (size_t i = 0; i < use.tools.size(); ++i) {
    const int32_t header = rules.Branch(named, AfterCallStart(use.format, use.tools[i].name));
    rules.Link(rules.Space(header), argued, arguments[i]);
  }
  const int32_t called = rules.Text(argued, "}");

  if (llama) {
    rules.Link(rules.Space(opened), call);
    rules.Link(called, kEnd);
  } else if (use.format == ToolFormat::kMistral) {
    rules.Link(rules.Text(rules.Space(opened), "["), call);
    // The model may add an id, as the template does. The parser gives its own.
    int32_t id = rules.Text(argued, R"(, "id": ")");
    for (size_t i = 0; i < kCallIdLength; ++i) {
      const int32_t next = rules.AddNode();
      for (const char* range : {"09", "AZ", "az"}) rules.Bytes(id, range[0], range[1], next);
      id = next;
    }
    rules.Link(rules.Text(id, "\"}"), called);
    if (use.parallel) rules.Link(rules.Space(rules.Text(called, ",")), call);
    rules.Link(rules.Text(called, "]"), kEnd);
  } else {
    rules.Link(rules.Space(opened), call);
    const int32_t closed = rules.Text(rules.Space(called), syntax.close);
    if (use.parallel) rules.Link(rules.Text(rules.Space(closed), syntax.open), opened);
    rules.Link(closed, kEnd);
  }

  if (!use.required && !use.answer_schema) return AllowText(use.format, opened, named, rules);
  const int32_t lead = Lead(rules);
  rules.Link(rules.Text(lead, syntax.open), opened);
  if (llama) rules.Link(lead, call);
}

}  // namespace quarot::grammar
