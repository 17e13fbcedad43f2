#include "server/text/grammar/automaton.h"

#include <algorithm>
#include <functional>
#include <map>
#include <utility>

namespace quarot::grammar {
namespace {

constexpr size_t kStepsPerToken = 2'000'000;
constexpr size_t kStepsPerState = 100;
constexpr size_t kEntryBytes = 100;  // a rough overhead of one entry in an index

}  // namespace

Automaton::Automaton(const Grammar& grammar) : grammar_(grammar) { AddState({}, {}); }

int32_t Automaton::Start() {
  // This closure visits each node and link at most once, and compiling has bounded those.
  budget_ = Budget(SIZE_MAX);
  return Begin(kRootRule);
}

int32_t Automaton::Begin(int32_t rule) {
  Items work = {{rule, 0, kRootFrame}};
  return Close(work);
}

int32_t Automaton::AddFrame(Items callers) {
  std::sort(callers.begin(), callers.end());
  const auto [entry, added] = frame_ids_.try_emplace(std::move(callers), frames_.size());
  if (added) {
    frames_.push_back(&entry->first);
    bytes_ += kEntryBytes + entry->first.capacity() * sizeof(Item);
  }
  return entry->second;
}

int32_t Automaton::AddState(Items items, State state) {
  std::sort(items.begin(), items.end());
  const auto [entry, added] = state_ids_.try_emplace(std::move(items), states_.size());
  if (added) {
    state.items = &entry->first;
    states_.push_back(std::move(state));
    next_.emplace_back().fill(kNone);
    bytes_ += kEntryBytes + sizeof(next_[0]) + entry->first.capacity() * sizeof(Item);
  }
  return entry->second;
}

int32_t Automaton::Close(Items& work) {
  Items items;
  Items callers;
  State state;
  int room = -1;
  bool only_plain = true;  // whether one `plain` describes every way on
  bool any_plain = false;  // whether some way on takes every plain token
  seen_.clear();
  while (!work.empty()) {
    const Item item = work.back();
    work.pop_back();
    if (!seen_.insert(item).second) continue;
    const Node& node = grammar_.nodes[item.node];
    budget_.Spend(1 + node.links.size());
    const size_t earlier_callers = callers.size();
    for (const Node::Link& link : node.links) {
      if (item.count >= link.limit) continue;
      const int32_t count = item.count + (link.limit == kNoLimit ? 0 : 1);
      (link.rule == kNone ? work : callers).push_back({link.to, count, item.frame, link.rule});
      if (link.rule != kNone) work.push_back({link.rule, 0, kThisFrame});
    }
    if (node.plain) {
      const int own =
          std::min({node.plain->length, node.plain->limit - item.count, Vocabulary::kPlainLength});
      any_plain |= own == Vocabulary::kPlainLength && node.plain->rule == kNone;
      only_plain &= room < 0 || state.plain_rule == node.plain->rule;
      room = std::max(room, own);
      state.plain_rule = node.plain->rule;
    } else if (item.frame != kThisFrame) {
      only_plain &= node.edges.empty() && callers.size() == earlier_callers;
    }
    const bool completes = node.ends_rule && item.frame == kRootFrame;
    state.complete |= completes;
    if (completes || !node.edges.empty()) items.push_back(item);
    if (completes || !node.ends_rule) continue;
    budget_.Spend(frames_[item.frame]->size());
    for (const Item& caller : *frames_[item.frame]) {
      if (EndOf(caller.callee) != item.node) continue;
      const int32_t frame = caller.frame == kThisFrame ? item.frame : caller.frame;
      work.push_back({caller.node, caller.count, frame});
    }
  }
  if (only_plain || any_plain) state.plain_room = room;
  if (!only_plain) state.plain_rule = kNone;
  if (!callers.empty()) {
    const int32_t frame = AddFrame(std::move(callers));
    for (Item& item : items) item.frame = item.frame == kThisFrame ? frame : item.frame;
  }
  const size_t known = states_.size();
  const int32_t id = AddState(std::move(items), std::move(state));
  if (states_.size() > known) budget_.Spend(kStepsPerState);
  return id;
}

int32_t Automaton::Extend(int32_t state, uint8_t byte) {
  // The neighbours of `byte` that take the same edges share the result.
  int first = 0;
  int last = 255;
  Items work;
  for (const Item& item : *states_[state].items) {
    const std::vector<Node::Edge>& edges = grammar_.nodes[item.node].edges;
    budget_.Spend(1 + edges.size() / 8);
    for (const Node::Edge& edge : edges) {
      if (edge.last < byte) {
        first = std::max(first, edge.last + 1);
      } else if (edge.first > byte) {
        last = std::min(last, edge.first - 1);
      } else {
        first = std::max<int>(first, edge.first);
        last = std::min<int>(last, edge.last);
        work.push_back({edge.to, item.count, item.frame});
      }
    }
  }
  const int32_t next = work.empty() ? kDead : Close(work);
  std::fill(next_[state].begin() + first, next_[state].begin() + last + 1, next);
  return next;
}

int32_t Automaton::Follow(int32_t state, int32_t token) {
  const Vocabulary& vocabulary = *grammar_.vocabulary;
  if (vocabulary.IsEnd(token)) return states_[state].complete ? state : kDead;
  if (!vocabulary.IsText(token)) {
    const bool at_root = std::ranges::count(*states_[state].items, kRootFrame, &Item::frame) > 0;
    if (!at_root || std::ranges::count(grammar_.markers, token) == 0) return kDead;
  }
  for (const char byte : vocabulary.tokenizer.TokenBytes(token)) state = Next(state, byte);
  return state;
}

int32_t Automaton::After(int32_t state, int32_t token) {
  budget_ = Budget(kStepsPerToken);
  return Follow(state, token);
}

const std::shared_ptr<const TokenMask>& Automaton::Mask(int32_t state) {
  if (states_[state].mask) return states_[state].mask;
  budget_ = Budget(kStepsPerToken);
  const Vocabulary& vocabulary = *grammar_.vocabulary;
  const int room = states_[state].plain_room;
  TokenMask mask = vocabulary.plain[std::max(room, 0)];
  if (const int32_t rule = states_[state].plain_rule; rule != kNone) {
    const TokenMask& runs = *Mask(Begin(rule));
    std::ranges::transform(mask, runs, mask.begin(), std::bit_and());
  }
  (room >= 0 ? vocabulary.not_plain : vocabulary.all)
      .Walk(state, [&](int32_t from, uint8_t byte) { return Next(from, byte); }, mask);
  for (const std::vector<int32_t>* tokens : {&vocabulary.end_tokens, &grammar_.markers}) {
    for (const int32_t token : *tokens) {
      if (Follow(state, token) != kDead) Allow(token, mask);
    }
  }
  if (mask == vocabulary.plain[0])
    throw Refusal("the model has no token for what the schema needs");
  std::shared_ptr<const TokenMask>& shared = masks_[absl::Hash<TokenMask>()(mask)];
  if (!shared || *shared != mask) {
    bytes_ += kEntryBytes + mask.size() * sizeof(mask[0]);
    shared = std::make_shared<const TokenMask>(std::move(mask));
  }
  return states_[state].mask = shared;
}

int32_t Automaton::Import(const Automaton& other, int32_t state) {
  const State& source = other.states_[state];
  std::map<int32_t, int32_t> ids;  // of the frames that the state reaches
  for (std::vector<const Items*> work = {source.items}; !work.empty();) {
    const Items& items = *work.back();
    work.pop_back();
    for (const Item& item : items) {
      if (item.frame >= 0 && ids.try_emplace(item.frame).second) {
        work.push_back(other.frames_[item.frame]);
      }
    }
  }
  const auto renamed = [&](Items items) {
    for (Item& item : items) item.frame = item.frame >= 0 ? ids.at(item.frame) : item.frame;
    return items;
  };
  const size_t bytes = bytes_;
  for (auto& [old_id, id] : ids) id = AddFrame(renamed(*other.frames_[old_id]));
  const int32_t imported = AddState(renamed(*source.items), source);
  bytes_ = bytes;
  return imported;
}

}  // namespace quarot::grammar
