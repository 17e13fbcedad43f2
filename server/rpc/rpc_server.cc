#include "server/rpc/rpc_server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <list>
#include <thread>

#include "absl/strings/str_cat.h"
#include "engine/base/host_port.h"
#include "proto/health.pb.h"
#include "server/rpc/rpc_call.h"
#include "server/tls/credentials.h"

namespace quarot {
namespace {

constexpr std::chrono::milliseconds kTick(100);
constexpr std::chrono::seconds kLastWords(1);
constexpr int kWaitingCalls = 32;  // for each method; a burst beyond them queues inside gRPC

// Takes every method as bytes in and a stream of bytes out, which on the wire includes unary calls.
class UntypedService : public grpc::Service {
 public:
  UntypedService() {
    for (int index = 0; const RpcMethod& method : RpcMethods()) {
      AddMethod(new grpc::internal::RpcServiceMethod(
          method.name, grpc::internal::RpcMethod::SERVER_STREAMING, nullptr));
      MarkMethodRaw(index++);
    }
  }
  using Service::RequestAsyncServerStreaming;
};

class QueueServer : public RpcServer {
 public:
  QueueServer(HttpHandler& handler, HttpServer& http, const HttpLimits& limits)
      : backend_{handler, http, limits} {}

  ~QueueServer() override {
    if (!server_) return;
    server_->Shutdown(std::chrono::system_clock::now() + kLastWords);
    stopping_ = true;
    thread_.join();
  }

  absl::Status Listen(const std::string& host, int port, const Tls& tls) {
    grpc::health::v1::HealthCheckRequest::descriptor();  // links it in, for reflection
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    grpc::ServerBuilder builder;
    builder.AddListeningPort(HostPort(host, port), GrpcServerCredentials(tls), &port_);
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    builder.SetMaxReceiveMessageSize(std::min<int64_t>(backend_.limits.max_body_bytes, INT_MAX));
    builder.RegisterService(&service_);
    queue_ = builder.AddCompletionQueue();
    server_ = builder.BuildAndStart();
    grpc::EnableDefaultHealthCheckService(false);  // for the process's other servers
    if (!server_) {
      return absl::UnavailableError(
          absl::StrCat("cannot listen for gRPC on ", host, " port ", port));
    }
    SetServing(false);
    for (size_t method = 0; method < RpcMethods().size(); ++method) {
      for (int i = 0; i < kWaitingCalls; ++i) AwaitCall(method);
    }
    thread_ = std::thread([this] { Run(); });
    return absl::OkStatus();
  }

  int port() const override { return port_; }

 private:
  void AwaitCall(int method) {
    RpcCall& call = calls_.emplace_front(RpcMethods()[method], backend_, *queue_);
    call.on_start = [this, method] { AwaitCall(method); };
    call.on_over = [this, place = calls_.begin()] { over_.splice(over_.end(), calls_, place); };
    service_.RequestAsyncServerStreaming(method, &call.context, &call.request, &call.writer,
                                         queue_.get(), queue_.get(), &call.started);
  }

  void Run() {
    auto tick = std::chrono::steady_clock::now();
    void* tag = nullptr;
    bool ok = false;
    while (!stopping_ || !calls_.empty()) {
      const auto wake = std::chrono::system_clock::now() + kTick;
      if (queue_->AsyncNext(&tag, &ok, wake) == grpc::CompletionQueue::GOT_EVENT) {
        (*static_cast<RpcCall::Tag*>(tag))(ok);
        over_.clear();
      }
      if (const auto now = std::chrono::steady_clock::now(); now >= tick) {
        tick = now + kTick;
        for (RpcCall& call : calls_) call.DropIfStuck(now);
        ProbeHealth();
      }
    }
    queue_->Shutdown();
    while (queue_->Next(&tag, &ok)) continue;
  }

  // Takes the last probe's answer, if it has come, and then asks again.
  void ProbeHealth() {
    if (probe_) {
      const Outbox::Batch answer = probe_->Take();
      if (!answer.head) return;
      if (const bool healthy = answer.head->status == 200; healthy != serving_) SetServing(healthy);
    }
    probe_ = std::make_shared<Outbox>([] {}, SIZE_MAX);
    backend_.http.Offload(0, [&handler = backend_.handler, probe = probe_] {
      handler.Handle({.method = "GET", .path = "/health"}, probe);
    });
  }

  void SetServing(bool serving) {
    serving_ = serving;
    for (const char* name : {"", "quarot.v1.Inference"}) {
      server_->GetHealthCheckService()->SetServingStatus(name, serving);
    }
  }

  const RpcBackend backend_;
  UntypedService service_;
  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  std::unique_ptr<grpc::Server> server_;
  int port_ = 0;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;  // alone uses all below, once it runs
  std::list<RpcCall> calls_;
  std::list<RpcCall> over_;  // destroyed once their last tag has returned
  std::shared_ptr<Outbox> probe_;
  bool serving_ = false;
};

}  // namespace

absl::StatusOr<std::unique_ptr<RpcServer>> RpcServer::Start(const std::string& host, int port,
                                                            HttpHandler& handler, HttpServer& http,
                                                            const HttpLimits& limits,
                                                            const Tls& tls) {
  auto server = std::make_unique<QueueServer>(handler, http, limits);
  RETURN_IF_ERROR(server->Listen(host, port, tls));
  return server;
}

}  // namespace quarot
