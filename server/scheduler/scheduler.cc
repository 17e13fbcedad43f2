#include "server/scheduler/scheduler.h"

#include <algorithm>
#include <tuple>

#include "absl/container/flat_hash_set.h"

namespace quarot {
namespace {

// Those that its tokens still need, and one to grow into.
int PagesPromised(const Sequence& sequence) {
  return sequence.PagesMissing(sequence.Remaining()) + 1;
}

bool Decodes(const Sequence& sequence) { return sequence.Remaining() == 1; }

}  // namespace

// Every running sequence must be able to decode in every step.
Scheduler::Scheduler(const SchedulerOptions& options)
    : options_(options),
      pool_(options.kv_pages),
      slots_(std::min(options.slots, options.max_step_tokens)) {
  for (int slot = static_cast<int>(slots_.size()); slot > 0; --slot) {
    free_slots_.push_back(slot - 1);
  }
}

const Scheduler::Needs& Scheduler::Demand() {
  if (!demand_) {
    demand_.emplace(Needs{});
    for (const Sequence* sequence : running_) {
      demand_->tokens += sequence->Remaining();
      demand_->pages += PagesPromised(*sequence);
    }
  }
  return *demand_;
}

// All its tokens must fit beside what the others are promised. So a sequence that was preempted
// cannot at once push out another.
std::optional<int> Scheduler::Offer(const Sequence& sequence) {
  if (free_slots_.empty()) return std::nullopt;
  const Sequence::Cached cached = sequence.FindCached(pool_);
  if (Demand().pages + sequence.Footprint() - cached.held_pages > pool_.available()) {
    return std::nullopt;
  }
  return sequence.Remaining() - cached.tokens;
}

void Scheduler::Add(Sequence& sequence, SteadyTime now) {
  const Needs others = Demand();
  sequence.Start(free_slots_.back(), pool_, now);
  slots_[free_slots_.back()].sequence = &sequence;
  free_slots_.pop_back();
  running_.push_back(&sequence);
  demand_ = {others.tokens + sequence.Remaining(), others.pages + PagesPromised(sequence)};
}

void Scheduler::Remove(Sequence& sequence) {
  const int slot = *sequence.slot();
  slots_[slot] = {.tenure = slots_[slot].tenure + 1};
  free_slots_.push_back(slot);
  std::erase(running_, &sequence);
  sequence.Stop(pool_);
  demand_.reset();
}

Sequence* Scheduler::Owner(const Entry& entry) const {
  const Slot& slot = slots_[entry.slot];
  return slot.tenure == entry.tenure ? slot.sequence : nullptr;
}

std::optional<Step> Scheduler::Plan() {
  // Queueing ahead hides the round trip to the ranks. Behind a CPU's prefill that is negligible,
  // and the second step would only delay cancels and new arrivals.
  if (running_.empty() || in_flight_.size() == 2) return std::nullopt;
  if (!in_flight_.empty()) {
    const Planned& last = in_flight_.back();
    if (last.comes_alone || (!options_.on_gpu && last.prefill_tokens > kPageTokens)) {
      return std::nullopt;
    }
  }

  demand_.reset();
  MakeRoomForDecodes();
  Step step{.number = next_step_};
  Planned planned{.number = next_step_};
  step.sequences.reserve(running_.size());
  planned.entries.reserve(running_.size());
  for (Sequence* sequence : running_) {
    sequence->MarkStarted();
    if (Decodes(*sequence)) Append(*sequence, 1, step, planned);
  }
  PlanPrefills(step, planned);
  if (step.sequences.empty()) return std::nullopt;
  PlanDrafts(step, planned);

  // Not before now: a step may not read a page that another of its sequences writes.
  for (const Entry& entry : planned.entries) Owner(entry)->PublishFull(pool_);
  in_flight_.push_back(std::move(planned));
  ++next_step_;
  return step;
}

// Pages are taken from the most-served tenant's last sequence. One sequence alone always fits.
void Scheduler::MakeRoomForDecodes() {
  if (pool_.available() >= std::ssize(running_)) return;
  const auto wanted_by = [](const Sequence* sequence) {
    return Decodes(*sequence) ? sequence->PagesMissing(1) : 0;
  };
  int wanted = 0;
  for (const Sequence* sequence : running_) wanted += wanted_by(sequence);
  while (wanted > pool_.available()) {
    Sequence* victim = std::ranges::max(running_, {}, [](const Sequence* sequence) {
      return std::tuple(sequence->account().served, sequence->account().id, sequence->order());
    });
    wanted -= wanted_by(victim);
    Remove(*victim);
    preempted_.push_back(victim);
  }
}

// By tenant: the one with the oldest prompt first, or the one with the least to run for its weight.
// Within a tenant by priority, and then likewise.
std::vector<Sequence*> Scheduler::PrefillsInTurn(bool shortest_first) const {
  std::vector<Sequence*> prefills;
  absl::flat_hash_map<int, double> ranks;  // by tenant
  for (Sequence* sequence : running_) {
    if (sequence->awaiting()) continue;
    prefills.push_back(sequence);
    const TenantAccount& tenant = sequence->account();
    if (shortest_first) {
      ranks[tenant.id] += sequence->Remaining() / tenant.weight;
    } else {
      const auto id = static_cast<double>(sequence->id());
      double& oldest = ranks.try_emplace(tenant.id, id).first->second;
      oldest = std::min(oldest, id);
    }
  }
  std::ranges::sort(prefills, {}, [&](const Sequence* sequence) {
    const int tenant = sequence->account().id;
    return std::tuple(ranks.at(tenant), tenant, sequence->order().first,
                      shortest_first ? sequence->Remaining() : 0, sequence->id());
  });
  return prefills;
}

void Scheduler::PlanPrefills(Step& step, Planned& planned) {
  int budget = options_.max_step_tokens - static_cast<int>(step.sequences.size());
  if (!options_.on_gpu && !step.sequences.empty()) {
    budget = std::min(budget, options_.shared_prefill_tokens);
  }

  // Every other step favours short prompts, which then need not wait for the whole of a long one.
  absl::flat_hash_set<PageKey> being_written;
  for (Sequence* sequence : PrefillsInTurn(/*shortest_first=*/step.number % 2 == 1)) {
    sequence->ShareCached(pool_);
    const int tokens = std::min(budget, sequence->RoomWith(pool_.available()));
    if (tokens == 0) continue;
    // By waiting a step, it finds the page in the cache.
    if (const auto wanted = sequence->WantedPage(); wanted && being_written.contains(*wanted)) {
      continue;
    }
    const std::span<const PageKey> keys = sequence->KeysFor(tokens);
    being_written.insert(keys.begin(), keys.end());
    Append(*sequence, tokens, step, planned);
    budget -= tokens;
    planned.prefill_tokens += tokens;
  }
}

// A step with prompt tokens has no time to spare.
void Scheduler::PlanDrafts(Step& step, Planned& planned) {
  const SpeculationOptions& options = options_.speculation;
  planned.comes_alone = options.draft_share > 0;
  if (planned.prefill_tokens > 0) return;
  const auto count = static_cast<int>(step.sequences.size());
  const StepYield plain{static_cast<double>(count), count + options.step_overhead};
  StepYield yield = plain;
  int spare_tokens = std::min(options_.max_step_tokens, options.max_step_tokens) - count;
  // A page is left for each sequence to grow into.
  int spare_pages = std::max(0, pool_.available() - static_cast<int>(running_.size()));
  std::vector<std::vector<int32_t>> proposals;
  for (int i = 0; i < count && spare_tokens > 0 && yield.WouldGain(Guesser::kBestChance, 1); ++i) {
    Sequence& sequence = *Owner(planned.entries[i]);
    proposals.push_back(
        sequence.ProposeDrafts(step.sequences[i], spare_tokens, spare_pages, options, yield));
    const auto draft_count = static_cast<int>(proposals.back().size());
    spare_tokens -= draft_count;
    spare_pages -= sequence.PagesMissing(draft_count);
  }

  // One draft stalls the whole batch, so the drafts together must outweigh the stall.
  const double stall_cost = planned.comes_alone ? 0 : options.stall_cost;
  if (!plain.WouldGain(yield.tokens - plain.tokens, yield.cost - plain.cost + stall_cost)) return;
  for (size_t i = 0; i < proposals.size(); ++i) {
    Owner(planned.entries[i])->AddDrafts(proposals[i], pool_, step.sequences[i]);
    planned.entries[i].drafts = step.sequences[i].drafts;
  }
  planned.comes_alone = true;
}

void Scheduler::Append(Sequence& sequence, int tokens, Step& step, Planned& planned) {
  const bool ends = tokens == sequence.Remaining();
  StepSequence& added = step.sequences.emplace_back();
  sequence.Advance(tokens, pool_, added);
  planned.entries.push_back({.slot = added.slot,
                             .tenure = slots_[added.slot].tenure,
                             .position = added.position,
                             .targets = added.targets.size(),
                             .sample = added.sample,
                             .masked = added.masked,
                             .ends = ends});
  planned.masks_owed = planned.masks_owed || added.masked;
}

std::vector<Scheduler::MaskWanted> Scheduler::TakeMasksWanted() {
  if (in_flight_.size() != 1 || !std::exchange(in_flight_.front().masks_owed, false)) return {};
  std::vector<MaskWanted> masks;
  for (const Entry& entry : in_flight_.front().entries) {
    if (!entry.masked) continue;
    const Sequence* owner = Owner(entry);
    masks.push_back({entry.slot, owner ? std::optional(owner->id()) : std::nullopt});
  }
  return masks;
}

absl::StatusOr<std::vector<SequenceUpdate>> Scheduler::Complete(StepResult result) {
  const Planned& planned = in_flight_.front();
  const auto matches = [](const Entry& entry, const SequenceResult& answer) {
    return entry.sample == answer.sampled.has_value() && entry.targets == answer.targets.size() &&
           entry.drafts >= std::ssize(answer.further);
  };
  if (result.number != planned.number ||
      !std::ranges::equal(planned.entries, result.sequences, matches)) {
    return absl::InternalError(
        absl::StrFormat("rank 0 sent a result that does not match step %d", planned.number));
  }

  for (const Sequence* sequence : running_) sequence->PrefetchFields();
  for (const Sequence* sequence : running_) sequence->PrefetchContents();
  std::vector<SequenceUpdate> updates;
  updates.reserve(planned.entries.size());
  for (size_t i = 0; i < planned.entries.size(); ++i) {
    const Entry& entry = planned.entries[i];
    Sequence* sequence = Owner(entry);
    if (!sequence) continue;
    sequence->Accept(result.sequences[i], entry.position, entry.ends, entry.drafts, pool_, updates);
    sequence->PublishFull(pool_);
  }
  in_flight_.pop_front();
  demand_.reset();
  return updates;
}

std::vector<SequenceId> Scheduler::InFlight() const {
  std::vector<SequenceId> ids;
  for (const Planned& planned : in_flight_) {
    for (const Entry& entry : planned.entries) {
      if (const Sequence* owner = Owner(entry)) ids.push_back(owner->id());
    }
  }
  std::ranges::sort(ids);
  ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
  return ids;
}

}  // namespace quarot
