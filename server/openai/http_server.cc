#include "server/openai/http_server.h"

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/io_context.hpp>
#include <csignal>
#include <thread>

#include "engine/base/log.h"
#include "server/openai/http_connection.h"

namespace quarot {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using boost::system::error_code;

// Asio keeps a small record for each socket that was ever open at once. Made one at a time, each
// would pin a page among its connection's buffers, and a burst's memory would never go back.
class SocketRecords {
 public:
  void Opened(const asio::any_io_executor& executor) {
    constexpr int kAtOnce = 128;
    if (++open_ < made_) return;
    std::vector<tcp::socket> sockets;
    sockets.reserve(kAtOnce);
    error_code error;
    while (sockets.size() < kAtOnce && !error)
      sockets.emplace_back(executor).open(tcp::v4(), error);
    made_ = open_ + kAtOnce;
  }

  void Closed() { --open_; }

 private:
  int open_ = 0;
  int made_ = 0;
};

absl::StatusOr<asio::ip::address> Resolve(const std::string& host) {
  asio::io_context io;
  error_code error;
  const auto found = tcp::resolver(io).resolve(host, "0", tcp::resolver::passive, error);
  if (error) return Invalid("cannot resolve the host \"%s\": %s", host, error.message());
  return found.begin()->endpoint().address();
}

}  // namespace

absl::StatusOr<bool> ResolvesToLoopback(const std::string& host) {
  ASSIGN_OR_RETURN(const auto address, Resolve(host));
  return address.is_loopback();
}

struct HttpServer::Impl {
  explicit Impl(const HttpLimits& limits) : limits(limits), work(limits.max_waiting_bytes) {}

  asio::awaitable<void> Accept(tcp::acceptor acceptor, std::shared_ptr<SSL_CTX> tls,
                               HttpHandler& handler) {
    asio::steady_timer pause(io);
    for (bool failing = false;;) {
      error_code error;
      tcp::socket socket = co_await acceptor.async_accept(Into(error));
      const bool was_failing = std::exchange(failing, error.failed());
      if (failing) {  // out of file descriptors: the backlog keeps the client meanwhile
        if (!was_failing) spdlog::warn("Cannot accept a connection: {}", error.message());
        pause.expires_after(std::chrono::milliseconds(100));
        co_await pause.async_wait(Into(error));
        continue;
      }
      records.Opened(acceptor.get_executor());
      asio::co_spawn(acceptor.get_executor(),
                     HttpConnection::Run(std::make_shared<HttpConnection>(
                         ClientSocket(std::move(socket), tls.get()), limits, work, handler)),
                     [this](const std::exception_ptr&) { records.Closed(); });
    }
  }

  const HttpLimits limits;
  RequestWork work;
  SocketRecords records;  // the network thread's
  asio::io_context io{1};
  asio::executor_work_guard<asio::io_context::executor_type> keep_running{io.get_executor()};
  std::thread thread{[this] {
    sigset_t pipe;
    sigemptyset(&pipe);
    sigaddset(&pipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &pipe, nullptr);
    io.run();
  }};
};

HttpServer::HttpServer(const HttpLimits& limits) : impl_(std::make_unique<Impl>(limits)) {}

HttpServer::~HttpServer() {
  impl_->io.stop();
  impl_->thread.join();
  impl_->work.Stop();
}

absl::StatusOr<int> HttpServer::Listen(const std::string& host, int port, HttpHandler& handler,
                                       std::shared_ptr<SSL_CTX> tls) {
  ASSIGN_OR_RETURN(const auto address, Resolve(host));
  try {
    tcp::acceptor acceptor(impl_->io, tcp::endpoint(address, port));
    port = acceptor.local_endpoint().port();
    asio::co_spawn(impl_->io, impl_->Accept(std::move(acceptor), std::move(tls), handler),
                   asio::detached);
    return port;
  } catch (const boost::system::system_error& error) {
    return absl::UnavailableError(
        absl::StrFormat("cannot listen on %s port %d: %s", host, port, error.code().message()));
  }
}

bool HttpServer::Offload(int64_t bytes, std::function<void()> work) {
  return impl_->work.Offload(bytes, std::move(work));
}

bool HttpServer::WaitUntilIdle(absl::Duration timeout) {
  return impl_->work.WaitUntilIdle(timeout);
}

}  // namespace quarot
