#include "server/openai/http_text.h"

#include <algorithm>
#include <boost/beast/http/status.hpp>
#include <charconv>
#include <cstdint>
#include <random>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

namespace quarot {

std::string PathOfTarget(std::string_view target) {
  target = target.substr(0, target.find('?'));
  std::string path;
  for (size_t i = 0; i < target.size(); ++i) {
    uint8_t byte = target[i];
    if (byte == '%' && i + 2 < target.size() && absl::ascii_isxdigit(target[i + 1]) &&
        absl::ascii_isxdigit(target[i + 2])) {
      std::from_chars(target.data() + i + 1, target.data() + i + 3, byte, 16);
      i += 2;
    }
    path += static_cast<char>(byte);
  }
  return path;
}

uint64_t RandomBits() {
  thread_local std::mt19937_64 random = [] {
    std::random_device device;
    std::seed_seq seeds{device(), device(), device(), device()};
    return std::mt19937_64(seeds);
  }();
  return random();
}

std::string RandomId(std::string_view prefix) {
  return absl::StrCat(std::string(prefix), absl::Hex(RandomBits(), absl::kZeroPad16),
                      absl::Hex(RandomBits(), absl::kZeroPad16));
}

std::string RequestId(std::string_view offered) {
  constexpr size_t kMaxLength = 128;
  const auto plain = [](char c) {
    return absl::ascii_isalnum(c) || c == '-' || c == '_' || c == '.' || c == ':';
  };
  if (offered.empty() || offered.size() > kMaxLength || !std::ranges::all_of(offered, plain)) {
    return RandomId("req_");
  }
  return std::string(offered);
}

std::string ResponseHead(const HttpResponse& response, const std::string& request_id,
                         const Framing& framing) {
  namespace http = boost::beast::http;
  const std::string reason(http::obsolete_reason(http::int_to_status(response.status)));
  std::string head = absl::StrCat("HTTP/1.1 ", response.status, " ", reason, "\r\n");
  const auto add = [&head](const std::string& name, const absl::AlphaNum& value) {
    absl::StrAppend(&head, name, ": ", value, "\r\n");
  };
  add("Content-Type", response.content_type);
  if (framing.chunked) add("Transfer-Encoding", "chunked");
  if (framing.length) add("Content-Length", *framing.length);
  add("Connection", framing.keep_alive ? "keep-alive" : "close");
  add("x-request-id", request_id);
  for (const auto& [name, value] : response.headers) add(name, value);
  return head + "\r\n";
}

void AppendChunk(std::string& out, std::string_view bytes, bool last) {
  if (!bytes.empty()) {
    absl::StrAppend(&out, absl::Hex(bytes.size()), "\r\n");
    out.append(bytes).append("\r\n");
  }
  if (last) out += "0\r\n\r\n";
}

}  // namespace quarot
