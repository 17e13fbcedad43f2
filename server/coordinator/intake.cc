#include "server/coordinator/intake.h"

#include "server/tenants/tenant_table.h"

namespace quarot {
namespace {

using Clock = std::chrono::steady_clock;

class ActingTicket final : public Ticket {
 public:
  explicit ActingTicket(std::function<void()> on_destroy) : on_destroy_(std::move(on_destroy)) {}
  ~ActingTicket() override { on_destroy_(); }

 private:
  std::function<void()> on_destroy_;
};

}  // namespace

Intake::Intake(const CoordinatorOptions& options)
    : max_queued_(options.max_queued),
      max_queued_per_tenant_(options.max_queued_per_tenant),
      table_(*options.tenants) {}

void Intake::AddPlaces(int tenant, int Places::* kind, int count) {
  if (tenant >= std::ssize(tenant_places_)) tenant_places_.resize(tenant + 1);
  tenant_places_[tenant].*kind += count;
  places_.*kind += count;
}

absl::Status Intake::CheckRoom(const Tenant& tenant, int sequences, int held) {
  if (failed_) return health_;
  if (draining_) return ShuttingDown();
  const int id = tenant.id();
  int own = sequences - held;
  if (id < std::ssize(tenant_places_)) {
    own += tenant_places_[id].reserved + tenant_places_[id].submitted;
  }
  if (id < std::ssize(status_.tenants)) own += status_.tenants[id].waiting;

  const int tenants = table_.listed_count();
  const int64_t limit =
      tenant.limits().max_queued.value_or(tenants > 1 ? max_queued_per_tenant_ : INT64_MAX);
  if (sequences > limit) {
    return Invalid("prompt and n make %d sequences, and the tenant %s may queue %d", sequences,
                   tenant.name(), limit);
  }
  if (own > limit) {
    return OverLimit(
        absl::StrFormat("the tenant %s has filled its queue of %d sequences", tenant.name(), limit),
        1);
  }

  // The last eighth is for tenants within an equal part, so that a few cannot shut out the rest.
  const bool modest = own <= std::max(max_queued_ / tenants, 1) || own == sequences;
  const int all = places_.reserved + places_.submitted + status_.waiting + sequences - held;
  if (all <= (modest ? max_queued_ : max_queued_ - max_queued_ / 8)) return absl::OkStatus();
  return absl::UnavailableError(
      absl::StrFormat("the queue of %d sequences is full; try again later", max_queued_));
}

absl::StatusOr<std::unique_ptr<Ticket>> Intake::Reserve(Tenant& tenant) {
  const std::lock_guard lock(mutex_);
  RETURN_IF_ERROR(CheckRoom(tenant, 1, 0));
  RETURN_IF_ERROR(tenant.CheckRates(Clock::now()));
  AddPlaces(tenant.id(), &Places::reserved, 1);
  return std::make_unique<ActingTicket>([self = shared_from_this(), id = tenant.id()] {
    const std::lock_guard release_lock(self->mutex_);
    self->AddPlaces(id, &Places::reserved, -1);
  });
}

absl::StatusOr<std::unique_ptr<Ticket>> Intake::Submit(GenerationRequest request, EventSink sink,
                                                       std::unique_ptr<Ticket> place) {
  const int sequences = static_cast<int>(request.prompts.size()) * request.choices;
  int64_t prompt_tokens = 0;
  for (const std::vector<int32_t>& prompt : request.prompts) prompt_tokens += std::ssize(prompt);
  Tenant& tenant = *request.tenant;
  const std::unique_ptr<Ticket> held = std::move(place);  // given back after the lock
  const std::lock_guard lock(mutex_);
  RETURN_IF_ERROR(CheckRoom(tenant, sequences, held ? 1 : 0));
  const SteadyTime now = Clock::now();
  RETURN_IF_ERROR(tenant.Admit(prompt_tokens, now));
  const SequenceId id = std::exchange(next_id_, next_id_ + sequences);
  AddPlaces(tenant.id(), &Places::submitted, sequences);
  orders_.submissions.push_back({id, std::move(request), std::move(sink), now});
  has_orders_ = true;
  ordered_.notify_one();
  return std::make_unique<ActingTicket>([self = shared_from_this(), id] { self->Cancel(id); });
}

// Wakes nobody: most tickets outlive their requests, and the next result or tick is soon enough.
void Intake::Cancel(SequenceId id) {
  const std::lock_guard lock(mutex_);
  orders_.cancels.push_back(id);
}

absl::Status Intake::Health() const {
  const std::lock_guard lock(mutex_);
  return health_.ok() && draining_ ? ShuttingDown() : health_;
}

CoordinatorStatus Intake::Snapshot() const {
  const std::lock_guard lock(mutex_);
  CoordinatorStatus status = status_;
  status.waiting += places_.submitted;
  status.state = health_.ok() ? "ready" : "unavailable";
  if (draining_) status.state = "draining";
  if (failed_) status.state = "failed";
  for (ReplicaStatus& replica : status.replicas) {
    if (draining_ && replica.state == "ready") replica.state = "draining";
  }
  return status;
}

void Intake::Order(const std::function<void()>& change) {
  {
    const std::lock_guard lock(mutex_);
    change();
    has_orders_ = true;
  }
  ordered_.notify_one();
}

void Intake::Drain(DrainOrder order) {
  Order([&] {
    draining_ = true;
    orders_.drains.push_back(std::move(order));
  });
}

void Intake::Stop() {
  Order([this] { draining_ = orders_.stop = true; });
}

void Intake::Arrive(std::unique_ptr<Replica> replica) {
  Order([&] { orders_.arrivals.push_back(std::move(replica)); });
}

void Intake::Report(ReplicaNews news) {
  Order([&] { orders_.news.push_back(std::move(news)); });
}

Orders Intake::Take(SteadyTime deadline) {
  std::unique_lock lock(mutex_);
  ordered_.wait_until(lock, deadline, [this] { return has_orders_; });
  has_orders_ = false;
  for (const Submission& submission : orders_.submissions) {
    const int tenant = submission.request.tenant->id();
    const int sequences = tenant_places_[tenant].submitted;
    AddPlaces(tenant, &Places::submitted, -sequences);
    if (tenant >= std::ssize(status_.tenants)) status_.tenants.resize(tenant + 1);
    status_.tenants[tenant].waiting += sequences;
    status_.waiting += sequences;
  }
  return std::exchange(orders_, {});
}

void Intake::Publish(const CoordinatorStatus& status, const absl::Status& health) {
  const std::lock_guard lock(mutex_);
  status_ = status;
  if (!failed_) health_ = health;
}

void Intake::SetFailed(const absl::Status& fault) {
  const std::lock_guard lock(mutex_);
  failed_ = true;
  health_ = absl::UnavailableError(fault.message());
}

}  // namespace quarot
