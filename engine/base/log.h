#pragma once

// Include this in place of <spdlog/spdlog.h>.

#include <spdlog/spdlog.h>

// fmt 9 would compile its formatter into every file that logs, at about 5 s each.
#if FMT_VERSION / 10000 == 9
#define QUAROT_FMT_FORMATTER                                                                \
  template void fmt::detail::vformat_to<char>(fmt::detail::buffer<char>&, fmt::string_view, \
                                              fmt::format_args, fmt::detail::locale_ref)
extern QUAROT_FMT_FORMATTER;
#endif
