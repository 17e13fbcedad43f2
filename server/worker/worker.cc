#include "server/worker/worker.h"

#include <algorithm>
#include <thread>

#include "engine/base/log.h"
#include "engine/runtime/hardware.h"
#include "proto/worker.pb.h"
#include "server/worker/dial.h"
#include "server/worker/identity.h"
#include "server/worker/mailbox.h"
#include "server/worker/messages.h"
#include "server/worker/processes.h"
#include "server/worker/rank.h"
#include "server/worker/watchdog.h"

namespace quarot {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kLeastPause{50};
constexpr milliseconds kMostPauseToDial{1000};
constexpr milliseconds kMostPauseToStart{30'000};

bool IsRefusal(const absl::Status& end) {
  return absl::IsUnauthenticated(end) || absl::IsFailedPrecondition(end) ||
         absl::IsUnimplemented(end);
}

class Worker {
 public:
  explicit Worker(const WorkerOptions& options) : options_(options) {
    route().set_address(options.coordinator);
    route().set_timeout_ms(kLeastTimeToJoin.count());
    setup_.set_threads(options.threads);
  }

  absl::Status Run() {
    for (std::string logged;; std::this_thread::sleep_for(pause_)) {
      ASSIGN_OR_RETURN(const std::string token, ReadCredentials());
      std::unique_ptr<Uplink> uplink = Uplink::Dial(route(), token, /*replica=*/0, /*rank=*/0);
      wire::CoordinatorMessage message;
      absl::Status end = uplink->Read(message);
      if (end.ok() && message.terms().SerializeAsString() != terms_) {
        uplink.reset();  // meeting them can take hours
        RETURN_IF_ERROR(Meet(message.terms()));
        pause_ = kLeastPause;
        continue;
      }
      if (end.ok()) {
        logged.clear();
        end = Attend(*uplink);
      }
      if (IsRefusal(end)) {
        return Invalid(
            "the coordinator at %s refuses this worker: %s", options_.coordinator,
            absl::IsUnimplemented(end) ? "that is not its --worker-port" : end.message());
      }
      if (const std::string reason(end.message()); std::exchange(logged, reason) != reason) {
        spdlog::warn("Dialling {} again: {}", options_.coordinator, reason);
      }
      pause_ =
          std::min(2 * pause_, end.code() == kCouldNotStart ? kMostPauseToStart : kMostPauseToDial);
    }
  }

 private:
  wire::Route& route() { return *setup_.mutable_route(); }

  // For each call anew, since the files may have been replaced. Returns the token.
  absl::StatusOr<std::string> ReadCredentials() {
    ASSIGN_OR_RETURN(const Tls tls, Tls::Load(options_.tls));
    route().set_certificate(tls.certificate);
    route().set_key(tls.key);
    route().set_authorities(tls.authorities);
    return ReadToken(options_.token_file);
  }

  absl::Status Meet(const wire::Terms& terms) {
    ASSIGN_OR_RETURN(const Terms own, options_.prepare({terms.model(), terms.scheme(),
                                                        Decode(terms.replica()), terms.nodes()}));
    wire::Offer& offer = *offer_.mutable_offer();
    ASSIGN_OR_RETURN(*offer.mutable_checkpoint(), CheckpointId(own.replica, own.scheme));
    offer.set_device(DeviceKind(own.replica));
    offer.set_group(options_.group);
    offer.set_node_rank(options_.node_rank);

    route().set_timeout_ms(terms.rank_timeout_ms());
    setup_.clear_replica();
    Encode(own.replica, *setup_.mutable_replica());
    setup_.set_nodes(terms.nodes());
    terms_ = terms.SerializeAsString();
    return absl::OkStatus();
  }

  // Returns why the stream has ended.
  absl::Status Attend(Uplink& uplink) {
    uplink.Send(offer_);
    wire::CoordinatorMessage message;
    RETURN_IF_ERROR(uplink.Read(message));
    *setup_.mutable_summons() = message.summons();
    spdlog::info("Starting {} of a replica's {} ranks, from rank {}",
                 setup_.replica().ranks() / setup_.nodes(), setup_.replica().ranks(),
                 message.summons().first_rank());

    Mailbox<bool> stream;
    const std::jthread reader([&] {
      while (stream.status().ok()) stream.Close(uplink.Read(message));
    });
    RankProcesses processes;
    absl::Status fault = processes.Spawn(setup_);
    while (!stream.Wait(kWatchInterval / 2)) {
      if (!fault.ok()) uplink.SendFailure(fault);
      fault = processes.Poll();
    }
    if (stream.status().code() != kCouldNotStart) pause_ = kLeastPause;
    return stream.status();
  }

  const WorkerOptions& options_;
  std::string terms_;  // those that `offer_` and `setup_` meet
  wire::WorkerMessage offer_;
  wire::RankSetup setup_;
  milliseconds pause_ = kLeastPause;
};

}  // namespace

absl::Status RunWorker(const WorkerOptions& options) { return Worker(options).Run(); }

}  // namespace quarot
