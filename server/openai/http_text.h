#pragma once

// The small pieces of HTTP's syntax that need no socket.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "server/openai/http.h"

namespace quarot {

// "/a%2Fb?c" gives "/a/b". A broken escape stays as it is.
std::string PathOfTarget(std::string_view target);

// Not for secrets.
uint64_t RandomBits();

// `prefix` and 32 random hex digits.
std::string RandomId(std::string_view prefix);

// `offered` if it is safe to repeat in a header and in a log, or else a new id.
std::string RequestId(std::string_view offered);

// How a response's end is marked: by its length, by a closing chunk, or else by hanging up.
struct Framing {
  std::optional<size_t> length;
  bool chunked = false;
  bool keep_alive = false;
};

// The status line and the headers, through the empty line.
std::string ResponseHead(const HttpResponse& response, const std::string& request_id,
                         const Framing& framing);

// `bytes` as one chunk of a chunked body, followed by the closing chunk if `last`.
void AppendChunk(std::string& out, std::string_view bytes, bool last);

}  // namespace quarot
