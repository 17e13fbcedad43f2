#pragma once

// For http_server.cc alone, which so stays the only file here that compiles Asio and Beast.

#include <utility>
// Boost 1.81's Asio uses <utility> without including it.
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "server/openai/client_socket.h"
#include "server/openai/http_server.h"
#include "server/openai/http_text.h"
#include "server/openai/outbox.h"
#include "server/openai/request_work.h"

namespace quarot {

// Makes a wait store its error, and not throw it.
inline auto Into(boost::system::error_code& error) {
  return boost::asio::redirect_error(boost::asio::use_awaitable, error);
}

// One client's requests, each read and answered in turn. Lives on the network thread.
class HttpConnection : public std::enable_shared_from_this<HttpConnection> {
 public:
  template <typename T>
  using Awaitable = boost::asio::awaitable<T>;

  // What it is given by reference must outlive it.
  HttpConnection(ClientSocket socket, const HttpLimits& limits, RequestWork& work,
                 HttpHandler& handler)
      : stream_(std::move(socket)),
        socket_(stream_.tcp()),
        deadline_(socket_.get_executor()),
        news_(socket_.get_executor(), boost::asio::steady_timer::time_point::max()),
        limits_(limits),
        work_(work),
        handler_(handler) {}

  static Awaitable<void> Run(std::shared_ptr<HttpConnection> self) {
    absl::Duration patience = self->limits_.header_timeout;
    for (bool open = true; open; patience = self->limits_.idle_timeout) {
      if (self->input_.size() == 0) open = co_await self->ReadSome(patience);
      if (open) open = co_await self->ServeRequest();
    }
    // Closing with input unread resets the connection, and the client may lose the response.
    Error error;
    self->stream_.EndOutput(error);
    const absl::Time end = absl::Now() + kLinger;
    for (bool open = !error; open && absl::Now() < end; self->input_.clear()) {
      open = co_await self->ReadSome(end - absl::Now());
    }
    self->Close();
  }

 private:
  using Error = ClientSocket::Error;
  using Field = boost::beast::http::field;
  using ParseError = boost::beast::http::error;
  using Parser = boost::beast::http::request_parser<boost::beast::http::string_body>;

  static constexpr uint32_t kMaxHeaderBytes = 32 << 10;
  static constexpr size_t kReadBytes = 16 << 10;
  static constexpr absl::Duration kLinger = absl::Seconds(2);

  // Returns whether the connection can take another request.
  Awaitable<bool> ServeRequest() {
    Parser parser;
    parser.header_limit(kMaxHeaderBytes);
    parser.body_limit(limits_.max_body_bytes);
    Error error;
    CloseAfter(limits_.header_timeout);
    co_await boost::beast::http::async_read_header(stream_, input_, parser, Into(error));

    auto& message = parser.get();
    HttpRequest request;
    request.method = message.method_string();
    request.path = PathOfTarget(message.target());
    request.host = message[Field::host];
    request.origin = message[Field::origin];
    request.authorization = message[Field::authorization];
    request.id = RequestId(message["x-request-id"]);
    std::optional<HttpResponse> early;
    if (!error) early = handler_.Screen(request);
    if (!error && !early && !parser.is_done()) {
      if (boost::beast::iequals(message[Field::expect], "100-continue")) {
        co_await Write("HTTP/1.1 100 Continue\r\n\r\n");
      }
      input_.reserve(kReadBytes);
      CloseAfter(limits_.client_timeout);
      co_await boost::beast::http::async_read(stream_, input_, parser, Into(error));
    }
    deadline_.cancel();
    if (error) early = Unreadable(request, error);
    request.body = std::move(message.body());

    const std::string id = request.id;
    work_.CountOpen(1);
    outbox_ = std::make_shared<Outbox>(Waker(), limits_.max_unread_bytes);
    const absl::Cleanup finish = [this] {
      std::exchange(outbox_, nullptr)->Close();
      work_.CountOpen(-1);
    };
    if (early) {
      outbox_->Send(*std::move(early));
    } else {
      Dispatch(std::move(request));
      WatchForHangUp();
    }
    const bool reusable = !error && parser.is_done() && message.keep_alive();
    const bool open = co_await Respond(message, id, reusable);
    socket_.cancel(error);  // ends the watch
    co_return open;
  }

  HttpResponse Unreadable(const HttpRequest& request, const Error& error) {
    if (error == ParseError::body_limit) {
      return handler_.Refusal(request, 413,
                              absl::StrCat("The request's body is over the limit of ",
                                           limits_.max_body_bytes, " bytes."));
    }
    return handler_.Refusal(request, error == ParseError::header_limit ? 431 : 400,
                            absl::StrCat("The request is not valid HTTP: ", error.message(), "."));
  }

  void Dispatch(HttpRequest request) {
    const auto shared = std::make_shared<HttpRequest>(std::move(request));
    const bool taken =
        work_.Offload(std::ssize(shared->body), [&handler = handler_, shared, outbox = outbox_] {
          handler.Handle(std::move(*shared), outbox);
        });
    if (!taken) outbox_->Send(handler_.Refusal(*shared, 503, kTooManyLargeRequests));
  }

  // Copies the outbox to the socket until the response is complete.
  Awaitable<bool> Respond(const Parser::value_type& request, const std::string& id,
                          bool keep_alive) {
    const bool chunks_allowed = request.version() >= 11;
    while (socket_.is_open()) {
      Outbox::Batch batch = outbox_->Take();
      if (batch.empty()) {
        Error woken;
        co_await news_.async_wait(Into(woken));
        continue;
      }
      if (batch.streamed && !chunks_allowed) keep_alive = false;
      const bool chunked = batch.streamed && chunks_allowed;
      std::string out;
      if (batch.head) {
        const auto length = batch.streamed ? std::nullopt : std::optional(batch.bytes.size());
        out = ResponseHead(*batch.head, id, {length, chunked, keep_alive});
      }
      if (request.method() == boost::beast::http::verb::head) batch.bytes.clear();
      if (chunked) {
        AppendChunk(out, batch.bytes, batch.complete);
      } else {
        out += batch.bytes;
      }
      co_await Write(out);
      if (batch.complete) co_return keep_alive;
    }
    co_return false;
  }

  // Closes the socket on failure. The usual write fits the kernel's buffer and needs no timer.
  Awaitable<void> Write(std::string_view bytes) {
    while (!bytes.empty() && socket_.is_open()) {
      Error error;
      bytes.remove_prefix(stream_.WriteSome(boost::asio::buffer(bytes), error));
      if (error == boost::asio::error::would_block) {
        blocked_ = true;
        DropIfOverflowing();
        CloseAfter(limits_.client_timeout);
        co_await socket_.async_wait(ClientSocket::Tcp::wait_write, Into(error));
        deadline_.cancel();
        blocked_ = false;
      }
      if (error) Close();
    }
  }

  Awaitable<bool> ReadSome(absl::Duration timeout) {
    Error error;
    CloseAfter(timeout);
    const auto space = input_.prepare(kReadBytes);
    const size_t count = co_await stream_.async_read_some(space, Into(error));
    input_.commit(count);
    co_return !error;
  }

  // Reads on while a response is being made, so that the end of input is seen at once. What it
  // reads is the client's next request.
  void WatchForHangUp() {
    if (input_.size() > kMaxHeaderBytes) return;
    socket_.async_wait(ClientSocket::Tcp::wait_read,
                       [self = shared_from_this(), outbox = outbox_](Error error) {
                         if (error || self->outbox_ != outbox) return;
                         auto& input = self->input_;
                         input.commit(self->stream_.ReadSome(input.prepare(kReadBytes), error));
                         if (error && error != boost::asio::error::would_block)
                           return self->Close();
                         self->WatchForHangUp();
                       });
  }

  // A function that any thread may call to have the outbox looked at.
  std::function<void()> Waker() {
    return [executor = socket_.get_executor(), weak = weak_from_this()] {
      boost::asio::post(executor, [weak] {
        if (const auto self = weak.lock()) {
          self->DropIfOverflowing();
          self->news_.cancel();
        }
      });
    };
  }

  void DropIfOverflowing() {
    if (blocked_ && outbox_ && outbox_->Overflowing()) Close();
  }

  // Replaces the last deadline.
  void CloseAfter(absl::Duration timeout) {
    deadline_.expires_after(absl::ToChronoNanoseconds(timeout));
    deadline_.async_wait([weak = weak_from_this()](const Error& cancelled) {
      if (const auto self = weak.lock(); self && !cancelled) self->Close();
    });
  }

  // Ends every wait.
  void Close() {
    Error ignored;
    socket_.close(ignored);
    news_.cancel();
  }

  ClientSocket stream_;
  ClientSocket::Tcp& socket_;
  boost::asio::steady_timer deadline_;
  boost::asio::steady_timer news_;  // never expires; cancelled to wake Respond
  const HttpLimits& limits_;
  RequestWork& work_;
  HttpHandler& handler_;
  boost::beast::flat_buffer input_;
  std::shared_ptr<Outbox> outbox_;  // of the request being answered
  bool blocked_ = false;            // the socket takes no more output
};

}  // namespace quarot
