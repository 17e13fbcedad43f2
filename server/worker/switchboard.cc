#include "server/worker/switchboard.h"

#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <deque>
#include <mutex>
#include <optional>
#include <thread>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "engine/base/host_port.h"
#include "proto/worker.grpc.pb.h"
#include "server/tls/credentials.h"
#include "server/worker/dial.h"

namespace quarot {
namespace {

using Handler = std::function<void(bool ok)>;

// A tag for the completion queue, which runs it once and deletes it.
void* Tag(Handler handler) { return new Handler(std::move(handler)); }

// From "ipv4:10.0.0.1:80" or "ipv6:%5B::1%5D:80".
std::string AddressOf(const std::string& peer) {
  const size_t start = peer.find(':') + 1;
  return absl::StrReplaceAll(peer.substr(start, peer.rfind(':') - start),
                             {{"%5B", ""}, {"%5D", ""}, {"[", ""}, {"]", ""}});
}

// What the calls share. A queue takes no operation once it is shut down, so that happens only when
// the server and the last call have gone.
struct Shared {
  ~Shared() { queue->Shutdown(); }

  std::shared_ptr<grpc::ServerCompletionQueue> queue;
  wire::Cluster::AsyncService& service;
  Switchboard::Greeter greet;
};

}  // namespace

// Its pending operations own it.
class Line::Call : public std::enable_shared_from_this<Call> {
 public:
  explicit Call(std::shared_ptr<Shared> shared) : shared_(std::move(shared)) {}

  void Accept() {
    grpc::ServerCompletionQueue* queue = shared_->queue.get();
    shared_->service.RequestJoin(&context_, &stream_, queue, queue,
                                 Tag([self = shared_from_this()](bool ok) {
                                   if (!ok) return;
                                   std::make_shared<Call>(self->shared_)->Accept();
                                   self->Read();
                                 }));
  }

  void Send(std::shared_ptr<const wire::CoordinatorMessage> message) {
    const std::lock_guard lock(mutex_);
    if (ending_) return;
    outgoing_.push_back(std::move(message));
    if (!writing_) WriteNext();
  }

  void HangUp(const absl::Status& reason) {
    const std::lock_guard lock(mutex_);
    if (ending_) return;
    ending_.emplace(static_cast<grpc::StatusCode>(reason.code()), std::string(reason.message()));
    outgoing_.clear();
    if (!writing_) WriteNext();
  }

 private:
  void Read() {
    stream_.Read(&incoming_, Tag([self = shared_from_this()](bool ok) { self->OnRead(ok); }));
  }

  void OnRead(bool ok) {
    if (!ok) {
      HangUp(absl::UnavailableError("the stream has ended"));
      if (listener_) listener_(nullptr);
    } else if (listener_) {
      listener_(&incoming_);
      Read();
    } else {
      auto listener =
          shared_->greet(Line(weak_from_this(), AddressOf(context_.peer())), incoming_.hello());
      if (!listener.ok()) return HangUp(listener.status());
      listener_ = *std::move(listener);
      Read();
    }
  }

  // Needs `mutex_`. gRPC allows one write at a time, and counts the final status as one.
  void WriteNext() {
    writing_ = ending_ || !outgoing_.empty();
    if (ending_) {
      stream_.Finish(*ending_, Tag([self = shared_from_this()](bool) {}));
    } else if (writing_) {
      stream_.Write(*outgoing_.front(), Tag([self = shared_from_this()](bool ok) {
        const std::lock_guard lock(self->mutex_);
        if (ok) self->WriteNext();
      }));
      outgoing_.pop_front();  // Write has serialized it
    }
  }

  const std::shared_ptr<Shared> shared_;
  grpc::ServerContext context_;
  grpc::ServerAsyncReaderWriter<wire::CoordinatorMessage, wire::WorkerMessage> stream_{&context_};
  wire::WorkerMessage incoming_;
  Switchboard::Listener listener_;

  std::mutex mutex_;  // guards what follows
  std::deque<std::shared_ptr<const wire::CoordinatorMessage>> outgoing_;
  std::optional<grpc::Status> ending_;
  bool writing_ = false;  // stays set after a failed write, and after the last
};

void Line::Send(std::shared_ptr<const wire::CoordinatorMessage> message) const {
  if (const auto call = call_.lock()) call->Send(std::move(message));
}

void Line::HangUp(const absl::Status& reason) const {
  if (const auto call = call_.lock()) call->HangUp(reason);
}

namespace {

class QueueSwitchboard final : public Switchboard {
 public:
  ~QueueSwitchboard() override {
    if (!server_) return;
    server_->Shutdown(std::chrono::system_clock::now());
    shared_.reset();
    thread_.join();
  }

  absl::Status Listen(const Options& options, Greeter greet) {
    grpc::ServerBuilder builder;
    builder.AddListeningPort(HostPort(options.host, options.port),
                             GrpcServerCredentials(options.tls), &port_);
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    for (const auto& [name, value] : KeepAlive(options.timeout)) {
      builder.AddChannelArgument(name, value);
    }
    builder.SetMaxReceiveMessageSize(options.max_message_bytes);
    builder.RegisterService(&service_);
    queue_ = builder.AddCompletionQueue();
    server_ = builder.BuildAndStart();
    if (!server_) {
      return absl::UnavailableError(
          absl::StrCat("cannot listen for workers on ", options.host, " port ", options.port));
    }
    shared_.reset(new Shared{queue_, service_, std::move(greet)});
    std::make_shared<Line::Call>(shared_)->Accept();
    thread_ = std::thread([this] {
      bool ok = false;
      for (void* tag = nullptr; queue_->Next(&tag, &ok);) {
        (*std::unique_ptr<Handler>(static_cast<Handler*>(tag)))(ok);
      }
    });
    return absl::OkStatus();
  }

  int port() const override { return port_; }

 private:
  wire::Cluster::AsyncService service_;
  std::shared_ptr<grpc::ServerCompletionQueue> queue_;
  std::unique_ptr<grpc::Server> server_;
  std::shared_ptr<Shared> shared_;
  int port_ = 0;
  std::thread thread_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Switchboard>> Switchboard::Open(const Options& options,
                                                               Greeter greet) {
  auto switchboard = std::make_unique<QueueSwitchboard>();
  RETURN_IF_ERROR(switchboard->Listen(options, std::move(greet)));
  return switchboard;
}

}  // namespace quarot
