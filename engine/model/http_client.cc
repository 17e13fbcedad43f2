#include "engine/model/http_client.h"

#include <curl/curl.h>

#include "engine/base/host.h"
#include "engine/base/shared_library.h"

namespace quarot {
namespace {

constexpr long kConnectSeconds = 10;
constexpr long kStallSeconds = 30;
constexpr long kMaxRedirects = 10;
constexpr long kBufferBytes = 1 << 19;

struct Transfer {
  const HttpClient::Sink& sink;
  absl::Status status;
};

size_t Receive(char* data, size_t /*one*/, size_t size, void* context) {
  auto& transfer = *static_cast<Transfer*>(context);
  transfer.status = transfer.sink({data, size});
  return transfer.status.ok() ? size : CURL_WRITEFUNC_ERROR;
}

}  // namespace

struct HttpClient::Curl {
  decltype(&curl_easy_init) init = nullptr;
  decltype(&curl_easy_cleanup) cleanup = nullptr;
  decltype(&curl_easy_setopt) setopt = nullptr;
  decltype(&curl_easy_perform) perform = nullptr;
  decltype(&curl_easy_getinfo) getinfo = nullptr;
  decltype(&curl_easy_header) header = nullptr;
  decltype(&curl_easy_strerror) strerror = nullptr;
  CURL* handle = nullptr;
};

HttpClient::HttpClient(std::unique_ptr<Curl> curl) : curl_(std::move(curl)) {}

HttpClient::~HttpClient() { curl_->cleanup(curl_->handle); }

absl::StatusOr<std::unique_ptr<HttpClient>> HttpClient::Create() {
  ASSIGN_OR_RETURN(const SharedLibrary library, SharedLibrary::Open("libcurl.so.4", "libcurl4"));
  auto curl = std::make_unique<Curl>();
  RETURN_IF_ERROR(library.Find("curl_easy_init", curl->init));
  RETURN_IF_ERROR(library.Find("curl_easy_cleanup", curl->cleanup));
  RETURN_IF_ERROR(library.Find("curl_easy_setopt", curl->setopt));
  RETURN_IF_ERROR(library.Find("curl_easy_perform", curl->perform));
  RETURN_IF_ERROR(library.Find("curl_easy_getinfo", curl->getinfo));
  RETURN_IF_ERROR(library.Find("curl_easy_header", curl->header));
  RETURN_IF_ERROR(library.Find("curl_easy_strerror", curl->strerror));
  curl->handle = curl->init();
  if (curl->handle == nullptr) return absl::InternalError("libcurl failed to start");

  const auto set = [&](CURLoption option, auto value) {
    curl->setopt(curl->handle, option, value);
  };
  set(CURLOPT_USERAGENT, "quarot");
  set(CURLOPT_PROTOCOLS_STR, "http,https");
  set(CURLOPT_FOLLOWLOCATION, 1L);
  set(CURLOPT_MAXREDIRS, kMaxRedirects);
  set(CURLOPT_FAILONERROR, 1L);
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_QUICK_EXIT, 1L);  // or a timeout would still wait for the name lookup
  set(CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
  set(CURLOPT_LOW_SPEED_LIMIT, 1L);
  set(CURLOPT_LOW_SPEED_TIME, kStallSeconds);
  set(CURLOPT_BUFFERSIZE, kBufferBytes);
  set(CURLOPT_WRITEFUNCTION, &Receive);
  if (const std::string bundle = Environment("SSL_CERT_FILE", Environment("CURL_CA_BUNDLE"));
      !bundle.empty()) {
    set(CURLOPT_CAINFO, bundle.c_str());
  }
  return std::unique_ptr<HttpClient>(new HttpClient(std::move(curl)));
}

absl::StatusOr<int> HttpClient::Get(const DownloadRequest& request, const Sink& sink) {
  const auto set = [&](CURLoption option, auto value) {
    curl_->setopt(curl_->handle, option, value);
  };
  Transfer transfer{sink};
  const bool has_token = !request.bearer_token.empty();
  set(CURLOPT_URL, request.url.c_str());
  set(CURLOPT_HTTPAUTH, has_token ? CURLAUTH_BEARER : CURLAUTH_BASIC);
  set(CURLOPT_XOAUTH2_BEARER, has_token ? request.bearer_token.c_str() : nullptr);
  set(CURLOPT_RESUME_FROM_LARGE, curl_off_t{request.offset});
  set(CURLOPT_TIMEOUT_MS, long{request.timeout.count()});
  set(CURLOPT_WRITEDATA, &transfer);

  const CURLcode code = curl_->perform(curl_->handle);
  RETURN_IF_ERROR(transfer.status);
  long status = 0;
  curl_->getinfo(curl_->handle, CURLINFO_RESPONSE_CODE, &status);
  if (code == CURLE_RANGE_ERROR || status == 416) {
    return absl::OutOfRangeError("the server cannot resume");
  }
  if (code != CURLE_OK && code != CURLE_HTTP_RETURNED_ERROR) {
    return absl::UnavailableError(curl_->strerror(code));
  }
  return static_cast<int>(status);
}

std::string HttpClient::Header(const char* name) const {
  curl_header* header = nullptr;
  return curl_->header(curl_->handle, name, 0, CURLH_HEADER, -1, &header) == CURLHE_OK
             ? header->value
             : "";
}

}  // namespace quarot
