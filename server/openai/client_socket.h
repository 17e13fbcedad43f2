#pragma once

// For http_connection.h alone.

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <utility>
// Boost 1.81's Asio uses <utility> without including it.
#include <boost/asio/compose.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/beast/core/buffers_prefix.hpp>
#include <memory>

namespace quarot {

// An accepted socket, plain or under TLS, whose reads and writes never block. OpenSSL works on the
// descriptor itself: unlike Asio's TLS stream, that lets a wait be cancelled at any time, and a
// write be tried without one. The thread must block SIGPIPE.
class ClientSocket {
 public:
  using Tcp = boost::asio::ip::tcp::socket;
  using Error = boost::system::error_code;
  using executor_type = Tcp::executor_type;

  // `tls` may be null. The first read makes the handshake.
  ClientSocket(Tcp socket, SSL_CTX* tls) : tcp_(std::move(socket)) {
    Error ignored;
    tcp_.set_option(boost::asio::ip::tcp::no_delay(true), ignored);
    tcp_.non_blocking(true, ignored);
    if (tls == nullptr) return;
    ssl_.reset(SSL_new(tls));
    if (!ssl_ || SSL_set_fd(ssl_.get(), tcp_.native_handle()) != 1) {
      tcp_.close(ignored);
      return;
    }
    SSL_set_accept_state(ssl_.get());
  }

  // For waiting, cancelling and closing.
  Tcp& tcp() { return tcp_; }
  executor_type get_executor() { return tcp_.get_executor(); }

  // These two fail with would_block when there is nothing to do. Retry a write with the same bytes.
  size_t ReadSome(boost::asio::mutable_buffer space, Error& error) {
    if (!Encrypts()) return tcp_.read_some(space, error);
    size_t count = 0;
    error = Outcome(SSL_read_ex(ssl_.get(), space.data(), space.size(), &count));
    return count;
  }

  size_t WriteSome(boost::asio::const_buffer bytes, Error& error) {
    if (!Encrypts()) return tcp_.write_some(bytes, error);
    size_t count = 0;
    error = Outcome(SSL_write_ex(ssl_.get(), bytes.data(), bytes.size(), &count));
    return count;
  }

  void EndOutput(Error& error) {
    if (Encrypts() && !broken_) SSL_shutdown(ssl_.get());
    ERR_clear_error();
    tcp_.shutdown(Tcp::shutdown_send, error);
    ssl_.reset();  // what still arrives is only thrown away
  }

  // As Beast asks of a stream. The handler never runs inside this call.
  template <typename Buffers, typename Token>
  auto async_read_some(const Buffers& buffers, Token&& token) {
    auto read = [this, space = boost::beast::buffers_front(buffers), started = false](
                    auto& self, Error error = {}) mutable {
      if (!std::exchange(started, true)) return boost::asio::post(get_executor(), std::move(self));
      const size_t count = error ? 0 : ReadSome(space, error);
      if (error != boost::asio::error::would_block) return self.complete(error, count);
      const bool must_write = Encrypts() && SSL_want_write(ssl_.get());
      tcp_.async_wait(must_write ? Tcp::wait_write : Tcp::wait_read, std::move(self));
    };
    return boost::asio::async_compose<Token, void(Error, size_t)>(std::move(read), token, tcp_);
  }

 private:
  // Once the socket is closed, its descriptor may be another client's.
  bool Encrypts() const { return ssl_ && tcp_.is_open(); }

  Error Outcome(int result) {
    const int kind = SSL_get_error(ssl_.get(), result);
    ERR_clear_error();
    if (kind == SSL_ERROR_NONE) return {};
    if (kind == SSL_ERROR_WANT_READ || kind == SSL_ERROR_WANT_WRITE) {
      return boost::asio::error::would_block;
    }
    broken_ = true;
    return boost::asio::error::connection_aborted;
  }

  Tcp tcp_;
  std::unique_ptr<SSL, decltype(&SSL_free)> ssl_{nullptr, SSL_free};
  bool broken_ = false;
};

}  // namespace quarot
