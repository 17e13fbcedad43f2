#include "engine/base/log.h"

#ifdef QUAROT_FMT_FORMATTER
QUAROT_FMT_FORMATTER;
#endif
