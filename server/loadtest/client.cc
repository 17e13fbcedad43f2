#include "server/loadtest/client.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "server/text/utf8.h"

namespace quarot::loadtest {

absl::StatusOr<Address> Address::Parse(const std::string& url) {
  const auto refuse = [&] {
    return Invalid("'%s' is not a URL like http://HOST:PORT, https://HOST or grpc://HOST:PORT",
                   url);
  };
  absl::string_view rest = absl::StripAsciiWhitespace(url);
  std::string scheme = "http";
  if (const size_t end = rest.find("://"); end != rest.npos) {
    scheme = absl::AsciiStrToLower(rest.substr(0, end));
    rest.remove_prefix(end + 3);
  }
  Address address{.grpc = scheme == "grpc" || scheme == "grpcs",
                  .tls = scheme == "https" || scheme == "grpcs"};
  if ((!address.grpc && !address.tls && scheme != "http") ||
      !std::ranges::all_of(rest, absl::ascii_isgraph) || rest.find_first_of("@?#") != rest.npos) {
    return refuse();
  }
  address.authority = std::string(rest.substr(0, rest.find('/')));
  rest.remove_prefix(address.authority.size());
  while (absl::ConsumeSuffix(&rest, "/")) continue;
  absl::ConsumeSuffix(&rest, "/v1");
  address.root = std::string(rest);

  absl::string_view host = address.authority;
  address.port = address.tls ? 443 : 80;
  if (const size_t colon = host.find_last_of(":]"); colon != host.npos && host[colon] == ':') {
    if (!absl::SimpleAtoi(host.substr(colon + 1), &address.port)) return refuse();
    host = host.substr(0, colon);
  }
  address.host = std::string(absl::StripSuffix(absl::StripPrefix(host, "["), "]"));
  if (address.host.empty() || address.port < 1 || address.port > 65535) return refuse();
  return address;
}

absl::StatusOr<std::unique_ptr<Client>> Client::Create(const Address& address,
                                                       Clock::duration timeout) {
  if (address.grpc) return MakeGrpcClient(address, timeout);
  return MakeOpenAiClient(address, timeout);
}

std::string Printable(std::string_view text) {
  std::string valid, printable;
  AppendRepairedUtf8(text, /*last=*/true, valid);
  for (size_t at = 0; at < valid.size();) {
    const char32_t code = NextChar(valid, at);
    const bool control = code < 0x20 || (code >= 0x7F && code < 0xA0);
    if (!control || code == '\n' || code == '\t') AppendUtf8(code, printable);
  }
  return printable;
}

}  // namespace quarot::loadtest
