#include "server/worker/dial.h"

#include <grpcpp/create_channel.h>

#include <mutex>

#include "proto/worker.grpc.pb.h"
#include "server/tls/credentials.h"
#include "server/worker/identity.h"
#include "server/worker/rank.h"

namespace quarot {
namespace {

// Each has its own connection, and looks the name up afresh.
std::shared_ptr<grpc::Channel> NewChannel(const wire::Route& route) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetMaxReceiveMessageSize(-1);
  if (route.timeout_ms() > 0)
    arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, 5000);  // to connect
  for (const auto& [name, value] : KeepAlive(std::chrono::milliseconds(route.timeout_ms()))) {
    arguments.SetInt(name, value);
  }
  const Tls tls{route.certificate(), route.key(), route.authorities()};
  return grpc::CreateCustomChannel("dns:///" + route.address(),
                                   GrpcClientCredentials(tls, /*always=*/false), arguments);
}

class GrpcUplink final : public Uplink {
 public:
  explicit GrpcUplink(const wire::Route& route)
      : stub_(wire::Cluster::NewStub(NewChannel(route))), stream_(stub_->Join(&context_)) {}

  ~GrpcUplink() override {
    if (ended_) return;
    context_.TryCancel();
    stream_->Finish();
  }

  void Send(const wire::WorkerMessage& message) override {
    const std::lock_guard lock(mutex_);
    if (!ended_) stream_->Write(message);
  }

  absl::Status Read(wire::CoordinatorMessage& message) override {
    if (stream_->Read(&message)) return absl::OkStatus();
    const std::lock_guard lock(mutex_);
    ended_ = true;
    const grpc::Status end = stream_->Finish();
    if (end.ok()) return absl::UnavailableError("the stream has ended");
    return {static_cast<absl::StatusCode>(end.error_code()), end.error_message()};
  }

 private:
  const std::unique_ptr<wire::Cluster::Stub> stub_;
  grpc::ClientContext context_;
  const std::unique_ptr<grpc::ClientReaderWriter<wire::WorkerMessage, wire::CoordinatorMessage>>
      stream_;
  std::mutex mutex_;  // guards writing, and `ended_`
  bool ended_ = false;
};

}  // namespace

std::vector<std::pair<std::string, int>> KeepAlive(std::chrono::milliseconds timeout) {
  const auto milliseconds = static_cast<int>(timeout.count());
  if (milliseconds == 0) return {};
  return {{GRPC_ARG_KEEPALIVE_TIME_MS, 1000},
          {GRPC_ARG_KEEPALIVE_TIMEOUT_MS, milliseconds},
          {GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0},
          {GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0}};
}

std::unique_ptr<Uplink> Uplink::Dial(const wire::Route& route, const std::string& token,
                                     uint64_t replica, int rank) {
  const RankInfo self = ThisProcess();
  wire::WorkerMessage message;
  wire::Hello& hello = *message.mutable_hello();
  hello.set_version(wire::PROTOCOL_VERSION);
  hello.set_build(BuildId());
  hello.set_token(token);
  hello.set_replica(replica);
  hello.set_rank(rank);
  hello.set_pid(self.pid);
  hello.set_host(self.host);
  auto uplink = std::make_unique<GrpcUplink>(route);
  uplink->Send(message);
  return uplink;
}

void Uplink::SendFailure(const absl::Status& error) {
  wire::WorkerMessage message;
  message.mutable_failure()->set_code(error.raw_code());
  message.mutable_failure()->set_message(std::string(error.message()));
  Send(message);
}

}  // namespace quarot
