#include "server/loadtest/http_transport.h"

#include <utility>
// Boost 1.81's Asio uses <utility> without including it.
#include <array>
#include <boost/asio/connect.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ssl.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/http/basic_parser.hpp>
#include <limits>

#include "absl/strings/str_cat.h"

namespace quarot::loadtest {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using boost::beast::string_view;
using Error = boost::system::error_code;

constexpr uint32_t kMaxHeaderBytes = 1 << 16;

// Keeps a response's status, and the body bytes that its owner has not yet taken.
class ResponseParser : public http::basic_parser<false> {
 public:
  ResponseParser() {
    eager(true);
    header_limit(kMaxHeaderBytes);
    body_limit(std::numeric_limits<uint64_t>::max());
  }

  int status = 0;
  std::string body;

 private:
  void on_response_impl(int code, string_view, int, Error&) override { status = code; }
  size_t on_body_impl(string_view bytes, Error&) override {
    body.append(bytes.data(), bytes.size());
    return bytes.size();
  }
  size_t on_chunk_body_impl(uint64_t, string_view bytes, Error& error) override {
    return on_body_impl(bytes, error);
  }
  void on_request_impl(http::verb, string_view, string_view, int, Error&) override {}
  void on_field_impl(http::field, string_view, string_view, Error&) override {}
  void on_header_impl(Error&) override {}
  void on_body_init_impl(const boost::optional<uint64_t>&, Error&) override {}
  void on_chunk_header_impl(uint64_t, string_view, Error&) override {}
  void on_finish_impl(Error&) override {}
};

// What all connections share.
struct Site {
  Address address;
  Clock::duration timeout;
  std::optional<asio::ssl::context> tls;
  asio::io_context io{1};
  tcp::resolver::results_type endpoints;
};

// One request. Its pending operations own it.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Site& site, HttpTransport::Call call)
      : site_(site), call_(std::move(call)), socket_(site.io), timer_(site.io, site.timeout) {}

  void Start() {
    const bool post = !call_.body.empty();
    request_ = absl::StrCat(post ? "POST " : "GET ", site_.address.root, call_.path,
                            " HTTP/1.1\r\nHost: ", site_.address.authority,
                            "\r\nUser-Agent: quarot\r\nConnection: close\r\n");
    if (!call_.api_key.empty()) request_ += "Authorization: Bearer " + call_.api_key + "\r\n";
    if (post) {
      absl::StrAppend(&request_,
                      "Content-Type: application/json\r\nContent-Length: ", call_.body.size(),
                      "\r\n");
    }
    absl::StrAppend(&request_, "\r\n", std::exchange(call_.body, {}));
    timer_.async_wait([self = shared_from_this()](Error cancelled) {
      if (!cancelled) self->End("timed out (see --timeout)");
    });
    asio::async_connect(
        socket_, site_.endpoints,
        [self = shared_from_this()](Error error, const tcp::endpoint&) { self->OnConnect(error); });
  }

  void Close() {
    closed_ = true;
    timer_.cancel();
    Error ignored;
    socket_.close(ignored);
  }

 private:
  void OnConnect(Error error) {
    if (error || closed_) {
      return End(
          absl::StrCat("cannot connect to ", site_.address.authority, ": ", error.message()));
    }
    socket_.set_option(tcp::no_delay(true), error);
    if (!site_.tls) return Write();
    std::string& host = site_.address.host;
    tls_.emplace(socket_, *site_.tls);
    asio::ip::make_address(host, error);
    if (error) SSL_set_tlsext_host_name(tls_->native_handle(), host.data());  // only for a name
    tls_->set_verify_callback(asio::ssl::host_name_verification(host));
    tls_->async_handshake(asio::ssl::stream_base::client, [self = shared_from_this()](Error error) {
      error ? self->End("TLS failed: " + error.message()) : self->Write();
    });
  }

  // A failed write is left to the read, which may yet find the server's reason.
  void Write() {
    auto done = [self = shared_from_this()](Error, size_t) {
      self->request_ = std::string();
      self->Read();
    };
    tls_ ? asio::async_write(*tls_, asio::buffer(request_), done)
         : asio::async_write(socket_, asio::buffer(request_), done);
  }

  void Read() {
    auto done = [self = shared_from_this()](Error error, size_t size) {
      self->OnRead(error, size);
    };
    tls_ ? tls_->async_read_some(asio::buffer(buffer_), std::move(done))
         : socket_.async_read_some(asio::buffer(buffer_), std::move(done));
  }

  void OnRead(Error error, size_t size) {
    if (closed_) return;
    if (error == asio::error::eof || error == asio::ssl::error::stream_truncated) {
      const bool ends_at_close = parser_.is_header_done() && parser_.need_eof();
      return End(ends_at_close ? "" : "the server closed the connection early");
    }
    if (error) return End(error.message());
    unparsed_.append(buffer_.data(), size);
    while (!error && !unparsed_.empty() && !parser_.is_done()) {
      unparsed_.erase(0, parser_.put(asio::buffer(unparsed_), error));
    }
    if (!parser_.body.empty() && !call_.on_body(parser_.status, parser_.body)) return End("");
    parser_.body.clear();
    if ((error && error != http::error::need_more) || unparsed_.size() > kMaxHeaderBytes) {
      return End("the response is not HTTP/1.1: " + error.message());
    }
    parser_.is_done() ? End("") : Read();
  }

  void End(const std::string& error) {
    if (closed_) return;
    Close();
    call_.on_end(parser_.status, error);
  }

  Site& site_;
  HttpTransport::Call call_;
  tcp::socket socket_;
  std::optional<asio::ssl::stream<tcp::socket&>> tls_;
  asio::steady_timer timer_;
  ResponseParser parser_;
  std::string request_;
  std::string unparsed_;
  bool closed_ = false;
  std::array<char, 8192> buffer_;
};

class AsioTransport : public HttpTransport {
 public:
  AsioTransport(const Address& address, Clock::duration timeout) : site_{address, timeout} {}

  absl::Status Prepare() {
    Error error;
    const Address& address = site_.address;
    site_.endpoints = tcp::resolver(site_.io).resolve(address.host, std::to_string(address.port),
                                                      tcp::resolver::numeric_service, error);
    if (error) return Invalid("cannot find the host %s: %s", address.host, error.message());
    if (address.tls) {
      site_.tls.emplace(asio::ssl::context::tls_client);
      site_.tls->set_verify_mode(asio::ssl::verify_peer);
      RETURN_IF_ERROR(address.credentials.Configure(site_.tls->native_handle()));
      if (address.credentials.authorities.empty()) site_.tls->set_default_verify_paths(error);
    }
    return error ? Invalid("cannot load the CA certificates: %s", error.message())
                 : absl::OkStatus();
  }

  void Send(Call call) override {
    if (connections_.size() == connections_.capacity()) {
      std::erase_if(connections_, [](const auto& weak) { return weak.expired(); });
      connections_.reserve(2 * connections_.size());
    }
    const std::shared_ptr<Connection> connection(new Connection(site_, std::move(call)));
    connections_.push_back(connection);
    connection->Start();
  }

  // The timer is exact, where run_one_until would round up to a millisecond.
  void Poll(Clock::time_point deadline) override {
    if (armed_ == Clock::time_point() || deadline < armed_) {  // Setting it again ends run_one.
      alarm_.expires_at(armed_ = deadline);
      alarm_.async_wait([this](Error cancelled) {
        if (!cancelled) armed_ = {};
      });
    }
    site_.io.run_one();
  }

  void CancelAll() override {
    for (const auto& weak : std::exchange(connections_, {})) {
      if (const auto connection = weak.lock()) connection->Close();
    }
  }

 private:
  Site site_;
  asio::executor_work_guard<asio::io_context::executor_type> work_{site_.io.get_executor()};
  asio::steady_timer alarm_{site_.io};
  Clock::time_point armed_;
  std::vector<std::weak_ptr<Connection>> connections_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<HttpTransport>> HttpTransport::Create(const Address& address,
                                                                     Clock::duration timeout) {
  auto transport = std::make_unique<AsioTransport>(address, timeout);
  RETURN_IF_ERROR(transport->Prepare());
  return transport;
}

}  // namespace quarot::loadtest
