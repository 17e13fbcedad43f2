#include "server/worker/launch.h"

#include <future>
#include <map>
#include <thread>

#include "absl/strings/escaping.h"
#include "engine/base/log.h"
#include "engine/base/secret.h"
#include "engine/runtime/hardware.h"
#include "proto/worker.pb.h"
#include "server/worker/identity.h"
#include "server/worker/lobby.h"
#include "server/worker/local_replica.h"
#include "server/worker/messages.h"
#include "server/worker/rank.h"
#include "server/worker/remote_replica.h"

namespace quarot {
namespace {

// Far above any result that `serve` asks for. It bounds what a caller without the token can send.
constexpr int kMaxMessageBytes = 64 << 20;

absl::Status Stopped() { return absl::CancelledError("the server is stopping"); }

absl::Status Differs(const char* what, const std::string& theirs, const std::string& ours,
                     const char* advice) {
  if (theirs == ours) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrFormat("its %s is %s and the coordinator's is %s; %s", what,
                      absl::CHexEscape(theirs.substr(0, 100)), ours, advice));
}

absl::Status LogRefusal(const std::string& name, const absl::Status& refusal) {
  if (!refusal.ok()) spdlog::warn("Refusing {}: {}", name, std::string(refusal.message()));
  return refusal;
}

class HostFleet final : public Fleet {
 public:
  explicit HostFleet(FleetOptions options) : options_(std::move(options)), terms_(options_.terms) {}

  ~HostFleet() override {
    HostFleet::Stop();
    switchboard_.reset();
    arriving_.clear();
  }

  absl::Status Listen(const WorkerPort& port) {
    RETURN_IF_ERROR(ReadToken(port.token_file).status());
    ASSIGN_OR_RETURN(checkpoint_, CheckpointId(terms_.replica, terms_.scheme));
    if (terms_.nodes > 1 && options_.local_replicas > 0) {
      own_kind_ = Member::Kind{.device = DeviceKind(terms_.replica)};
    }
    ASSIGN_OR_RETURN(switchboard_, Switchboard::Open({port.host, port.port, port.tls,
                                                      kMaxMessageBytes, options_.rank_timeout},
                                                     std::bind_front(&HostFleet::Greet, this)));
    spdlog::info("Workers join on port {}, with the checkpoint {}", switchboard_->port(),
                 checkpoint_);
    return absl::OkStatus();
  }

  int local_replicas() const override { return options_.local_replicas; }

  absl::StatusOr<std::unique_ptr<Replica>> LaunchLocal(int index) override {
    const LocalRanks local{ShareOfThreads(options_.threads, index, options_.local_replicas),
                           index * (terms_.replica.ranks / terms_.nodes)};
    if (terms_.replica.ranks == 1 && options_.local_replicas == 1) return LaunchHere(local.threads);

    std::unique_lock lock(mutex_);
    Members members;
    if (own_kind_) {
      const int wanted = terms_.nodes - 1;
      spdlog::info("Replica {} needs {} worker(s) with {}", index, wanted, own_kind_->device);
      changed_.wait(lock, [&] { return stopped_ || lobby_.Count(*own_kind_) >= wanted; });
      if (!stopped_) members = lobby_.Take(*own_kind_, wanted);
    }
    ASSIGN_OR_RETURN(const uint64_t id, Form(members));
    lock.unlock();
    return Start(id, local);
  }

  void Admit(Arrival arrive) override {
    const std::scoped_lock lock(arrival_mutex_, mutex_);
    arrive_ = std::move(arrive);
    admitting_ = true;
    for (const Member::Kind& kind : lobby_.Kinds()) FormRemoteReplicas(kind);
  }

  void Stop() override {
    const std::scoped_lock lock(arrival_mutex_, mutex_);
    arrive_ = nullptr;
    stopped_ = true;
    for (const auto& [id, group] : starting_) group->Fail(Stopped());
    changed_.notify_all();
  }

 private:
  // Loading cannot be interrupted, so a stop leaves its thread behind.
  absl::StatusOr<std::unique_ptr<Replica>> LaunchHere(int threads) {
    const auto loaded = std::make_shared<Mailbox<std::unique_ptr<Runner>>>();
    std::thread([loaded, options = RunnerOptions{.replica = terms_.replica, .threads = threads}] {
      absl::StatusOr<std::unique_ptr<Runner>> runner = Runner::Create(options);
      runner.ok() ? loaded->Put(*std::move(runner)) : loaded->Close(runner.status());
    }).detach();
    while (!loaded->Wait(kWatchInterval) && !stopped_) continue;
    if (stopped_) return Stopped();
    ASSIGN_OR_RETURN(auto runner, loaded->Take());
    return StartLocalReplica(std::move(runner), options_.rank_timeout);
  }

  absl::StatusOr<std::unique_ptr<Replica>> Start(uint64_t id, std::optional<LocalRanks> local) {
    auto replica = StartRemoteReplica(FindStarting(id), id, terms_.replica, local);
    const std::lock_guard lock(mutex_);
    starting_.erase(id);
    return replica;
  }

  std::shared_ptr<RankGroup> FindStarting(uint64_t id) {
    const std::lock_guard lock(mutex_);
    const auto found = starting_.find(id);
    return found == starting_.end() ? nullptr : found->second;
  }

  absl::StatusOr<Switchboard::Listener> Greet(const Line& line, const wire::Hello& hello) {
    if (hello.replica() != 0) {
      const std::shared_ptr<RankGroup> group = FindStarting(hello.replica());
      if (!group) return absl::CancelledError("the replica has ended");
      return group->Greet(line, hello);
    }
    auto member = std::make_shared<Member>();
    member->worker = {line, absl::StrFormat("worker %s (%s, pid %d)",
                                            absl::CHexEscape(hello.host().substr(0, 64)),
                                            line.address(), hello.pid())};
    RETURN_IF_ERROR(LogRefusal(member->worker.name, CheckHello(hello)));

    auto message = std::make_shared<wire::CoordinatorMessage>();
    wire::Terms& terms = *message->mutable_terms();
    terms.set_model(terms_.model);
    terms.set_scheme(terms_.scheme);
    Encode(terms_.replica, *terms.mutable_replica());
    terms.set_nodes(terms_.nodes);
    terms.set_rank_timeout_ms(options_.rank_timeout.count());
    line.Send(std::move(message));
    return std::bind_front(&HostFleet::Hear, this, member);
  }

  absl::Status CheckHello(const wire::Hello& hello) const {
    // The file may have been replaced. While it is unreadable, workers are to try again.
    const absl::StatusOr<std::string> token = ReadToken(options_.workers->token_file);
    if (!token.ok()) return absl::UnavailableError("the coordinator cannot read its --token-file");
    if (!SameSecret(hello.token(), *token)) {
      return absl::UnauthenticatedError("wrong token; give both the same --token-file");
    }
    constexpr char kAdvice[] = "run the same build of quarot on both";
    RETURN_IF_ERROR(Differs("protocol version", std::to_string(hello.version()),
                            std::to_string(wire::PROTOCOL_VERSION), kAdvice));
    return Differs("build", hello.build(), BuildId(), kAdvice);
  }

  absl::Status CheckOffer(const wire::Offer& offer) const {
    RETURN_IF_ERROR(Differs("checkpoint", offer.checkpoint(), checkpoint_,
                            "run `quarot quantize` once, and give both a copy of the result"));
    if (!own_kind_ || !offer.group().empty()) return absl::OkStatus();
    return Differs("device", offer.device(), own_kind_->device,
                   "the ranks of a replica must round alike");
  }

  void Hear(const std::shared_ptr<Member>& member, const wire::WorkerMessage* message) {
    const JoinedWorker& worker = member->worker;
    const std::lock_guard lock(mutex_);
    lobby_.Remove(member);
    if (const std::shared_ptr<RankGroup> group = member->replica.lock()) {
      group->Fail(message != nullptr ? Decode(message->failure())
                                     : absl::UnavailableError(worker.name + " has gone"));
    } else if (message != nullptr && message->has_offer()) {
      const wire::Offer& offer = message->offer();
      if (const absl::Status refusal = CheckOffer(offer); !refusal.ok()) {
        return worker.line.HangUp(LogRefusal(worker.name, refusal));
      }
      member->kind = {offer.group(), offer.device()};
      member->node_rank = offer.node_rank();
      lobby_.Add(member);
      spdlog::info("{} has joined; {} in its group wait with {}", worker.name,
                   lobby_.Count(member->kind), absl::CHexEscape(offer.device()));
      FormRemoteReplicas(member->kind);
      changed_.notify_all();
    }
  }

  // These two need `mutex_`.

  absl::StatusOr<uint64_t> Form(const Members& members) {
    if (stopped_) return Stopped();
    ASSIGN_OR_RETURN(std::string token, RandomToken());
    std::vector<JoinedWorker> workers;
    for (const auto& member : members) workers.push_back(member->worker);
    const auto group = std::make_shared<RankGroup>(terms_.replica.ranks, std::move(token),
                                                   options_.rank_timeout, std::move(workers));
    for (const auto& member : members) member->replica = group;
    starting_[++last_id_] = group;
    return last_id_;
  }

  void FormRemoteReplicas(const Member::Kind& kind) {
    if (!admitting_ || kind == own_kind_) return;
    arriving_.remove_if([](const std::future<void>& start) {
      return start.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
    });
    while (lobby_.Count(kind) >= terms_.nodes) {
      const absl::StatusOr<uint64_t> id = Form(lobby_.Take(kind, terms_.nodes));
      if (!id.ok()) return;
      arriving_.push_back(std::async(std::launch::async, [this, id = *id] {
        auto replica = Start(id, std::nullopt);
        const std::lock_guard lock(arrival_mutex_);
        if (!arrive_) return;
        if (replica.ok()) return arrive_(*std::move(replica));
        spdlog::error("cannot start a replica: {}", std::string(replica.status().message()));
      }));
    }
  }

  const FleetOptions options_;
  const Terms& terms_;
  std::string checkpoint_;
  std::optional<Member::Kind> own_kind_;  // of the workers that complete the local replicas
  std::unique_ptr<Switchboard> switchboard_;

  std::mutex arrival_mutex_;
  Arrival arrive_;

  std::mutex mutex_;  // guards what follows
  std::condition_variable changed_;
  Lobby lobby_;
  std::map<uint64_t, std::shared_ptr<RankGroup>> starting_;
  uint64_t last_id_ = 0;
  std::list<std::future<void>> arriving_;
  bool admitting_ = false;
  std::atomic<bool> stopped_ = false;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Fleet>> OpenFleet(FleetOptions options) {
  const std::optional<WorkerPort> port = options.workers;
  auto fleet = std::make_unique<HostFleet>(std::move(options));
  if (port) RETURN_IF_ERROR(fleet->Listen(*port));
  return fleet;
}

absl::StatusOr<std::unique_ptr<Replica>> LaunchReplica(const ReplicaOptions& options, int threads,
                                                       std::chrono::milliseconds rank_timeout) {
  return HostFleet(
             {.terms = {.replica = options}, .threads = threads, .rank_timeout = rank_timeout})
      .LaunchLocal(0);
}

}  // namespace quarot
