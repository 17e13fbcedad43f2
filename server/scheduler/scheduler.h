#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <optional>
#include <utility>
#include <vector>

#include "engine/base/status.h"
#include "engine/runtime/step.h"
#include "server/scheduler/page_pool.h"
#include "server/scheduler/sequence.h"

namespace quarot {

struct SchedulerOptions {
  int kv_pages = 0;
  int slots = 0;
  int max_step_tokens = 0;

  // The most prompt tokens in a CPU step that also decodes. It bounds the pause that streams see.
  int shared_prefill_tokens = std::max(128, max_step_tokens / 4);

  SpeculationOptions speculation;

  // A GPU runs while the host plans. So a step is also queued behind a prefill, and prompt tokens
  // fill every step to `max_step_tokens`, which leaves no GEMM tile partly empty.
  bool on_gpu = false;
};

// Decides what each step of one replica holds. A plain state machine: no socket, lock, device or
// clock. It has no queue, and does not own its sequences: each must stay where it is until it has
// been removed or preempted.
//
// Ranks run steps in order. So a slot or page that is given up may go to the very next step, even
// while a step in flight still names it, and a page may be shared once its writes are planned.
class Scheduler {
 public:
  explicit Scheduler(const SchedulerOptions& options);

  // The tokens that `sequence` would have to run here before its next one, if there is room for it.
  std::optional<int> Offer(const Sequence& sequence);

  // Needs an offer.
  void Add(Sequence& sequence, SteadyTime now);

  // Stops the sequence. Its results in flight are ignored.
  void Remove(Sequence& sequence);

  // The next step, if there is work and it should be queued now. At most two are in flight.
  std::optional<Step> Plan();

  // The sequences that Plan has removed for want of pages, once.
  std::vector<Sequence*> TakePreempted() { return std::exchange(preempted_, {}); }

  struct MaskWanted {
    int slot = 0;
    std::optional<SequenceId> id;  // absent if the sequence has been removed since
  };

  // The masked sequences of the step in flight, once, as soon as all earlier results are complete.
  // Call it after each Plan and each Complete, and send the masks before any later step.
  std::vector<MaskWanted> TakeMasksWanted();

  // Takes the result of the oldest step in flight. If it does not match, nothing changes. A
  // sequence stays after its last update, until it is removed.
  absl::StatusOr<std::vector<SequenceUpdate>> Complete(StepResult result);

  // The sequences that are in a step in flight, each once.
  std::vector<SequenceId> InFlight() const;

  // Tokens that its sequences have to run before each has its next one.
  int64_t Backlog() { return Demand().tokens; }

  int slots() const { return static_cast<int>(slots_.size()); }
  int steps_in_flight() const { return static_cast<int>(in_flight_.size()); }
  const std::vector<Sequence*>& running() const { return running_; }
  const PagePool& pool() const { return pool_; }

 private:
  struct Slot {
    Sequence* sequence = nullptr;
    uint64_t tenure = 0;  // counts the sequences that have left it
  };
  struct Entry {
    int slot = 0;
    uint64_t tenure = 0;
    int position = 0;
    size_t targets = 0;
    bool sample = false;
    bool masked = false;
    bool ends = false;
    int drafts = 0;
  };
  struct Planned {
    uint64_t number = 0;
    int prefill_tokens = 0;
    bool masks_owed = false;
    bool comes_alone = false;  // The next step depends on its result.
    std::vector<Entry> entries;
  };
  struct Needs {
    int64_t tokens = 0;
    int pages = 0;
  };

  const Needs& Demand();
  Sequence* Owner(const Entry& entry) const;  // null if it has been removed since
  void MakeRoomForDecodes();
  std::vector<Sequence*> PrefillsInTurn(bool shortest_first) const;
  void PlanPrefills(Step& step, Planned& planned);
  void PlanDrafts(Step& step, Planned& planned);
  void Append(Sequence& sequence, int tokens, Step& step, Planned& planned);

  SchedulerOptions options_;
  PagePool pool_;
  std::vector<Slot> slots_;
  std::vector<int> free_slots_;
  std::vector<Sequence*> running_;
  std::vector<Sequence*> preempted_;
  std::optional<Needs> demand_;  // of `running_`; absent when out of date
  std::deque<Planned> in_flight_;
  uint64_t next_step_ = 0;
};

}  // namespace quarot
