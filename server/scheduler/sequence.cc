#include "server/scheduler/sequence.h"

#include <algorithm>
#include <iterator>

namespace quarot {
namespace {

constexpr double kOutputTokenCost = 2;  // in prompt tokens

}  // namespace

Sequence::Sequence(SequenceId id, SequenceSpec spec, TenantAccount& account, uint64_t secret)
    : id_(id),
      account_(&account),
      tokens_(std::move(spec.prompt)),
      prompt_length_(known()),
      max_tokens_(spec.max_tokens),
      scored_(spec.score_prompt ? 0 : prompt_length_ - 1),
      masked_(spec.masked),
      score_prompt_(spec.score_prompt),
      priority_(spec.priority),
      secret_(secret),
      root_(RootKey(account.id, spec.cache_salt, secret)),
      sampling_(std::move(spec.sampling)) {
  HashFullPages();
}

int Sequence::RoomWith(int pages) const {
  const int64_t room = (std::ssize(pages_) + pages) * kPageTokens - position_;
  return static_cast<int>(std::min<int64_t>(room, Remaining()));
}

void Sequence::HashFullPages() {
  for (size_t page = keys_.size(); page < tokens_.size() / kPageTokens; ++page) {
    keys_.push_back(NextKey(page == 0 ? root_ : keys_.back(),
                            std::span(tokens_).subspan(page * kPageTokens, kPageTokens), secret_));
  }
}

std::span<const PageKey> Sequence::KeysFor(int tokens) const {
  const size_t end = std::min<size_t>(PagesFor(position_ + tokens), keys_.size());
  return std::span(keys_).first(end).subspan(std::min<size_t>(position_ / kPageTokens, end));
}

// The last token is run for its logits, and so is each one that has a successor to be scored.
int Sequence::SkippablePages() const {
  const bool scoring = scored_ < prompt_length_ - 1;
  return (scoring ? scored_ : known() - 1) / kPageTokens;
}

std::optional<PageKey> Sequence::WantedPage() const {
  const int page = position_ / kPageTokens;
  return page < SkippablePages() ? std::optional(keys_[page]) : std::nullopt;
}

Sequence::Cached Sequence::FindCached(const PagePool& pool) const {
  Cached cached;
  for (const PageKey& key : std::span(keys_).first(SkippablePages())) {
    const std::optional<int> holders = pool.Holders(key);
    if (!holders) break;
    cached.tokens += kPageTokens;
    if (*holders > 0) ++cached.held_pages;
  }
  return cached;
}

void Sequence::ShareCached(PagePool& pool) {
  while (const std::optional<PageKey> key = WantedPage()) {
    const std::optional<int32_t> page = pool.Share(*key);
    if (!page) return;
    if (position_ % kPageTokens != 0) {  // another sequence has finished a page that this one began
      pool.Release(pages_.back());
      pages_.pop_back();
    }
    pages_.push_back(*page);
    published_ = static_cast<int>(pages_.size());
    position_ = published_ * kPageTokens;
  }
}

void Sequence::Start(int slot, PagePool& pool, SteadyTime now) {
  slot_ = slot;
  ShareCached(pool);
  ++account_->running;
  account_->pages += Footprint();
  if (first_placed_) return;
  first_placed_ = now;
  account_->served += Remaining() / account_->weight;
}

void Sequence::Advance(int tokens, PagePool& pool, StepSequence& step) {
  const int end = position_ + tokens;
  const bool ends = tokens == Remaining();
  for (int missing = PagesMissing(tokens); missing > 0; --missing)
    pages_.push_back(pool.Allocate());

  step.slot = *slot_;
  step.position = position_;
  step.pages = pages_;
  step.sample = ends && max_tokens_ > 0;
  step.masked = step.sample && masked_;
  if (awaiting()) {
    step.tokens = {kLastSampled};
  } else {
    step.tokens.assign(tokens_.begin() + position_, tokens_.begin() + end);
  }
  if (!std::exchange(bound_, true)) {
    step.binding = SlotBinding{.sampling = sampling_, .prompt_length = prompt_length_};
    if (sampling_.HasPenalty()) step.binding->history = tokens_;
  }
  if (const int last = std::min(end, prompt_length_ - 1); last > scored_) {
    // After a preemption this scores again from `position_`, and Accept overwrites the repeats.
    step.targets.assign(tokens_.begin() + position_ + 1, tokens_.begin() + last + 1);
    scored_ = last;
  }

  if (generated() == 0) cached_tokens_ += std::max(position_ - reached_, 0);
  reached_ = std::max(reached_, end);
  position_ = end;
  if (ends) ++awaited_;
}

std::vector<int32_t> Sequence::ProposeDrafts(const StepSequence& step, int max_count,
                                             int spare_pages, const SpeculationOptions& options,
                                             StepYield& yield) {
  if (!step.sample || step.masked || !sampling_.AllowsDrafts(generated())) return {};
  const int64_t capacity = (std::ssize(pages_) + spare_pages) * kPageTokens - position_;
  max_count = static_cast<int>(
      std::min<int64_t>({max_count, capacity, max_tokens_ - generated() - awaited_}));
  return guesser_.Guess(tokens_, awaited_ - 1, max_count, options, yield);
}

void Sequence::AddDrafts(std::span<const int32_t> drafts, PagePool& pool, StepSequence& step) {
  step.drafts = static_cast<int>(drafts.size());
  step.tokens.insert(step.tokens.end(), drafts.begin(), drafts.end());
  for (int missing = PagesMissing(step.drafts); missing > 0; --missing) {
    step.pages.push_back(pages_.emplace_back(pool.Allocate()));
  }
  position_ += step.drafts;
}

void Sequence::Accept(SequenceResult& result, int position, bool ends, int drafts, PagePool& pool,
                      std::vector<SequenceUpdate>& updates) {
  if (!result.targets.empty()) {
    prompt_scores_.resize(position);
    std::ranges::move(result.targets, std::back_inserter(prompt_scores_));
  }
  if (!ends) return;
  --awaited_;
  updates.push_back(Take(std::move(result.sampled)));
  if (drafts == 0) return;
  const auto right = static_cast<int>(result.further.size());
  guesser_.Learn(right);
  updates.back().drafts = drafts;
  updates.back().right_drafts = right;
  for (ScoredToken& token : result.further) updates.push_back(Take(std::move(token)));
  // What the wrong guesses wrote is past every known token, so no other sequence can see it.
  position_ -= drafts - right;
  for (; PagesMissing(0) < 0; pages_.pop_back()) pool.Release(pages_.back());
}

SequenceUpdate Sequence::Take(std::optional<ScoredToken> token) {
  if (token) {
    if (known() % kPageTokens == 0) ++account_->pages;
    account_->served += kOutputTokenCost / account_->weight;
    tokens_.push_back(token->token);
    if (known() % kPageTokens == 0) HashFullPages();
  }
  return SequenceUpdate{.id = id_,
                        .tenant = account_->id,
                        .token = std::move(token),
                        .prompt_scores = std::exchange(prompt_scores_, {}),
                        .cached_tokens = cached_tokens_,
                        .first_placed = *first_placed_,
                        .last = generated() >= max_tokens_};
}

void Sequence::Stop(PagePool& pool) {
  // Last page first, so that the cache loses a prefix from its end.
  for (; !pages_.empty(); pages_.pop_back()) pool.Release(pages_.back());
  slot_.reset();
  bound_ = false;
  position_ = 0;
  published_ = 0;
  --account_->running;
  account_->pages -= Footprint();
  awaited_ = 0;
  if (score_prompt_ && generated() == 0) scored_ = static_cast<int>(prompt_scores_.size());
}

void Sequence::PrefetchFields() const {
  constexpr int kLine = 64;
  const auto* last = reinterpret_cast<const char*>(&published_);
  for (const auto* at = reinterpret_cast<const char*>(this); at < last; at += kLine) {
    __builtin_prefetch(at);
  }
  __builtin_prefetch(last);
}

void Sequence::PrefetchContents() const {
  __builtin_prefetch(account_);
  __builtin_prefetch(tokens_.data() + tokens_.size());
  __builtin_prefetch(pages_.data());
  __builtin_prefetch(pages_.data() + pages_.size());
}

}  // namespace quarot
