#include "engine/comm/gloo.h"

#include <gloo/rendezvous/context.h>
#include <gloo/transport/tcp/device.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <mutex>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "engine/base/host.h"

namespace quarot {
namespace {

constexpr std::chrono::seconds kTimeToConnect{10};
// Only the coordinator can tell a slow rank from a stuck one.
constexpr std::chrono::hours kTimeToExchange{24};

class Store final : public gloo::rendezvous::Store {
 public:
  explicit Store(Rendezvous& rendezvous) : rendezvous_(rendezvous) {}

  void set(const std::string& key, const std::vector<char>& data) override {
    rendezvous_.Set(key, {data.begin(), data.end()});
  }
  std::vector<char> get(const std::string& key) override {
    const std::string value = rendezvous_.Get(key);
    return {value.begin(), value.end()};
  }
  void wait(const std::vector<std::string>& keys) override {
    for (const std::string& key : keys) rendezvous_.Get(key);
  }

 private:
  Rendezvous& rendezvous_;
};

// Connecting a datagram socket picks its route and sends nothing.
absl::StatusOr<std::string> OwnAddressToward(const std::string& landmark) {
  const addrinfo hints{.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_DGRAM};
  addrinfo* target = nullptr;
  if (getaddrinfo(landmark.c_str(), "9", &hints, &target) != 0) {
    return Invalid("'%s' is not an IP address; set GLOO_SOCKET_IFNAME", landmark);
  }
  const int fd = socket(target->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  const absl::Cleanup release = [=] {
    freeaddrinfo(target);
    close(fd);
  };
  sockaddr_storage storage{};
  auto* own = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof storage;
  char text[NI_MAXHOST];
  if (fd < 0 || connect(fd, target->ai_addr, target->ai_addrlen) != 0 ||
      getsockname(fd, own, &size) != 0 ||
      getnameinfo(own, size, text, sizeof text, nullptr, 0, NI_NUMERICHOST) != 0) {
    return absl::ErrnoToStatus(errno, "cannot find a route to " + landmark);
  }
  return text;
}

absl::Status GlooError(const std::exception& error) {
  return absl::UnavailableError(absl::StrFormat("cannot reach another rank: %s", error.what()));
}

// Each rank sends straight to each other one, which takes one round where a ring takes several.
// Gloo's own thread moves the bytes, so a call that has been started goes on by itself.
class Gloo final : public Collective {
 public:
  explicit Gloo(std::unique_ptr<gloo::Context> context) : context_(std::move(context)) {}

  int rank() const override { return context_->rank; }
  int ranks() const override { return context_->size; }

  absl::Status AllGather(std::byte* parts, int64_t bytes) override {
    StartAllGather(parts, bytes);
    return Await();
  }

  absl::Status AllToAll(const std::byte* in, std::byte* out, int64_t bytes) override {
    StartAllToAll(in, out, bytes);
    return Await();
  }

  void StartAllGather(std::byte* parts, int64_t bytes) override {
    Post(parts + rank() * bytes, 0, parts, bytes);
  }

  void StartAllToAll(const std::byte* in, std::byte* out, int64_t bytes) override {
    Post(in, bytes, out, bytes);
    std::copy_n(in + rank() * bytes, bytes, out + rank() * bytes);
  }

  absl::Status Await() override {
    try {
      for (int left = std::exchange(posted_, 0); left > 0; --left) {
        if (!received_->waitRecv(kTimeToExchange) || !sent_->waitSend(kTimeToExchange)) break;
      }
    } catch (const std::exception& error) {
      Fail(GlooError(error));
    }
    return status();
  }

  void Abort() override { Fail(absl::AbortedError("the replica was aborted")); }

  absl::Status status() const override {
    const std::lock_guard lock(mutex_);
    return status_;
  }

 private:
  // Sends each peer the `bytes` at in[peer * stride], and puts its answer at out[peer * bytes].
  void Post(const std::byte* in, int64_t stride, std::byte* out, int64_t bytes) {
    {
      const std::lock_guard lock(mutex_);
      if (!status_.ok() || bytes == 0) return;
      sent_ =
          context_->createUnboundBuffer(const_cast<std::byte*>(in), (ranks() - 1) * stride + bytes);
      received_ = context_->createUnboundBuffer(out, ranks() * bytes);
    }
    try {
      ++round_;
      for (int step = 1; step < ranks(); ++step) {
        const int from = (rank() + ranks() - step) % ranks();
        const int to = (rank() + step) % ranks();
        received_->recv(from, round_, from * bytes, bytes);
        sent_->send(to, round_, to * stride, bytes);
      }
      posted_ = ranks() - 1;
    } catch (const std::exception& error) {
      Fail(GlooError(error));
    }
  }

  // The closed connections fail the other ranks.
  void Fail(const absl::Status& error) {
    const std::lock_guard lock(mutex_);
    status_.Update(error);
    context_->closeConnections();
    if (received_) received_->abortWaitRecv();
    if (sent_) sent_->abortWaitSend();
  }

  const std::unique_ptr<gloo::Context> context_;
  uint64_t round_ = 0;
  int posted_ = 0;            // the peers that Await has to wait for
  mutable std::mutex mutex_;  // guards `status_`, and the replacing of the buffers
  absl::Status status_;
  std::unique_ptr<gloo::transport::UnboundBuffer> sent_, received_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Collective>> JoinGloo(Rendezvous& rendezvous, int rank, int ranks) {
  gloo::transport::tcp::attr place;
  place.iface = Environment("GLOO_SOCKET_IFNAME");
  if (place.iface.empty()) {
    ASSIGN_OR_RETURN(place.hostname, OwnAddressToward(rendezvous.landmark()));
  }
  try {
    auto device = gloo::transport::tcp::CreateDevice(place);
    auto context = std::make_unique<gloo::rendezvous::Context>(rank, ranks);
    context->setTimeout(kTimeToConnect);
    Store store(rendezvous);
    context->connectFullMesh(store, device);
    return std::make_unique<Gloo>(std::move(context));
  } catch (const std::exception& error) {
    return GlooError(error);
  }
}

absl::StatusOr<std::string> FindGlooInterface(const Rendezvous& rendezvous) {
  if (std::string name = Environment("GLOO_SOCKET_IFNAME"); !name.empty()) return name;
  ASSIGN_OR_RETURN(const std::string address, OwnAddressToward(rendezvous.landmark()));
  ifaddrs* interfaces = nullptr;
  if (getifaddrs(&interfaces) != 0)
    return absl::ErrnoToStatus(errno, "cannot list the network interfaces");
  const absl::Cleanup release = [=] { freeifaddrs(interfaces); };
  for (const ifaddrs* entry = interfaces; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr) continue;
    const socklen_t size =
        entry->ifa_addr->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
    char text[NI_MAXHOST];
    if (getnameinfo(entry->ifa_addr, size, text, sizeof text, nullptr, 0, NI_NUMERICHOST) == 0 &&
        address == text) {
      return entry->ifa_name;
    }
  }
  return Invalid("no network interface has the address %s; set GLOO_SOCKET_IFNAME", address);
}

}  // namespace quarot
