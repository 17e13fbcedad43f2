#pragma once

#include "server/cli/command.h"

namespace quarot {

// Declares --config: a YAML map from the names of the command's options to values, for those that
// are still unset.
void AddConfigFlag(CLI::App& command);

}  // namespace quarot
