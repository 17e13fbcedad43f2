#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "engine/runtime/pages.h"
#include "engine/runtime/step.h"
#include "server/scheduler/guesser.h"
#include "server/scheduler/page_pool.h"

namespace quarot {

using SteadyTime = std::chrono::steady_clock::time_point;

// Grows with the order of arrival, and is never reused.
using SequenceId = uint64_t;

// A tenant's standing over all replicas. Its sequences keep the last three up to date.
struct TenantAccount {
  int id = 0;
  double weight = 1;
  double served = 0;  // 1 for each uncached prompt token and 2 for each new one, over `weight`
  int running = 0;    // sequences with a slot
  int64_t pages = 0;  // that those fill, a shared page counted for each of them
};

// Already validated: the prompt is not empty, and with `max_tokens` it fits the page pool.
struct SequenceSpec {
  std::vector<int32_t> prompt;
  Sampling sampling;
  int max_tokens = 0;
  bool score_prompt = false;
  bool masked = false;  // each token is drawn under a mask
  int priority = 0;
  std::string cache_salt;
};

// A new token, or the end of a prompt that is to have none.
struct SequenceUpdate {
  SequenceId id = 0;
  int tenant = 0;
  std::optional<ScoredToken> token;
  std::vector<ScoredToken> prompt_scores;  // in the first update
  int cached_tokens = 0;
  SteadyTime first_placed;  // when it first had a slot
  int drafts = 0;           // these two are in the first update of a step
  int right_drafts = 0;
  bool last = false;  // max_tokens is reached
};

// One answer's tokens, and the slot and pages that hold them while it runs. Its counts include the
// steps in flight: ranks run steps in order, so a later step may take that work as done.
class Sequence {
 public:
  // `account` must outlive it. `secret` seeds the keys of its pages.
  Sequence(SequenceId id, SequenceSpec spec, TenantAccount& account, uint64_t secret);

  SequenceId id() const { return id_; }
  const TenantAccount& account() const { return *account_; }
  std::pair<int, SequenceId> order() const { return {priority_, id_}; }  // in its tenant
  std::optional<int> slot() const { return slot_; }

  // Whether a replica has ever planned a step while this had a slot there.
  bool started() const { return started_; }
  void MarkStarted() { started_ = true; }

  // The pages that its known tokens fill.
  int Footprint() const { return PagesFor(known()); }

  // Whether a step in flight ends with this sequence's next token.
  bool awaiting() const { return awaited_ > 0; }

  // Tokens to run before the next one can be sampled: 1 while decoding, 0 if none is wanted.
  int Remaining() const {
    if (awaiting() && generated() + awaited_ >= max_tokens_) return 0;
    return known() + awaited_ - position_;
  }

  // Pages to allocate before `tokens` more can run, and how many of Remaining() fit with `pages`
  // more.
  int PagesMissing(int tokens) const {
    return PagesFor(position_ + tokens) - static_cast<int>(pages_.size());
  }
  int RoomWith(int pages) const;

  // The keys of the full pages that the next `tokens` write to.
  std::span<const PageKey> KeysFor(int tokens) const;

  // The key of the page that it would next write to, if it could take that from the cache instead.
  std::optional<PageKey> WantedPage() const;

  // What ShareCached would find, for a sequence with no slot.
  struct Cached {
    int tokens = 0;
    int held_pages = 0;  // those that others hold, which would cost the pool nothing
  };
  Cached FindCached(const PagePool& pool) const;

  // Skips the pages that the pool already has.
  void ShareCached(PagePool& pool);

  // Takes the slot and the cached pages. Only the first start bills the prompt.
  void Start(int slot, PagePool& pool, SteadyTime now);

  // Fills an empty `step` with the next `tokens`. The pool must have PagesMissing(tokens)
  // available.
  void Advance(int tokens, PagePool& pool, StepSequence& step);

  // Up to `max_count` draft tokens for the `step` that Advance has just filled, as far as they
  // raise `yield` and need no more than `spare_pages` new pages.
  std::vector<int32_t> ProposeDrafts(const StepSequence& step, int max_count, int spare_pages,
                                     const SpeculationOptions& options, StepYield& yield);

  // Appends the proposed `drafts` to `step`. No later step may be planned before its result.
  void AddDrafts(std::span<const int32_t> drafts, PagePool& pool, StepSequence& step);

  // Offers the pool each page that is full and whose tokens are known.
  void PublishFull(PagePool& pool) {
    for (; published_ < std::min(position_, known()) / kPageTokens; ++published_) {
      pool.Publish(pages_[published_], keys_[published_]);
    }
  }

  // Takes in the result of the Advance from `position`, and adds its updates. `ends`: it left no
  // token remaining.
  void Accept(SequenceResult& result, int position, bool ends, int drafts, PagePool& pool,
              std::vector<SequenceUpdate>& updates);

  // Gives up the slot and the pages, and keeps the tokens. Results in flight must be dropped: a
  // replay, on any replica, draws the same tokens again.
  void Stop(PagePool& pool);

  // With many replicas, a sequence has left the processor's cache by its next step. These fetch
  // what that step will read: first the fields, and a little later what they point to.
  void PrefetchFields() const;
  void PrefetchContents() const;

 private:
  int known() const { return static_cast<int>(tokens_.size()); }
  int generated() const { return known() - prompt_length_; }
  int SkippablePages() const;
  void HashFullPages();
  SequenceUpdate Take(std::optional<ScoredToken> token);

  // Every step reads these.
  SequenceId id_;
  TenantAccount* account_;
  std::vector<int32_t> tokens_;
  std::vector<PageKey> keys_;  // of the full pages of `tokens_`
  std::vector<ScoredToken> prompt_scores_;
  std::optional<SteadyTime> first_placed_;
  int prompt_length_;
  int max_tokens_;
  int scored_;       // prompt tokens whose successor has been sent as a target, or need not be
  int awaited_ = 0;  // tokens being sampled
  int cached_tokens_ = 0;
  int reached_ = 0;  // the furthest that `position_` has been
  bool masked_;
  bool started_ = false;

  bool bound_ = false;  // the ranks know the slot's owner
  std::optional<int> slot_;
  std::vector<int32_t> pages_;
  int position_ = 0;   // tokens in the pages
  int published_ = 0;  // pages

  // These are seldom read.
  bool score_prompt_;
  int priority_;
  uint64_t secret_;
  PageKey root_;
  Sampling sampling_;
  Guesser guesser_;
};

}  // namespace quarot
