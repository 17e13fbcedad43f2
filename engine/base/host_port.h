#pragma once

#include <string>

namespace quarot {

// "name:80", "10.0.0.1:80" or "[::1]:80".
inline std::string HostPort(const std::string& host, int port) {
  const bool ipv6 = host.find(':') != std::string::npos;
  return (ipv6 ? "[" + host + "]" : host) + ":" + std::to_string(port);
}

}  // namespace quarot
