#pragma once

#include <CLI/CLI.hpp>
#include <functional>

#include "absl/time/time.h"
#include "engine/base/status.h"
#include "server/tls/tls.h"

namespace quarot {

// Each Add...Command declares a subcommand's flags on `command`, and returns what runs it once
// they are parsed. A bad flag exits 2, and an error from the action exits 1 with one line.
using Action = std::function<absl::Status()>;

// An error that exits 3: the command worked, and its result is short of what the user required.
absl::Status GateMissed(const std::string& message);
bool IsGateMissed(const absl::Status& status);

// Declares -o, for a Report.
void AddReportFlag(CLI::App& command, std::string& file);

// The bytes, above 0, in a value of the flag `name`. Throws CLI::ValidationError.
int64_t SizeFlag(const char* name, const std::string& text);
CLI::Option* AddSize(CLI::App& command, const char* name, int64_t& bytes, const char* help);

// `duration` holds the default.
CLI::Option* AddSeconds(CLI::App& command, const char* name, absl::Duration& duration,
                        const char* help, double least);

// Declares --api-key, which QUAROT_API_KEY may set. White space around a key is dropped, as it is
// from a header. The rest can stand in one.
CLI::Option* AddApiKeyFlag(CLI::App& command, std::string& key, const char* help);

// Declares PREFIXcertfile, PREFIXkeyfile and PREFIXca-certs. `authorities` is the last one's help.
void AddTlsFlags(CLI::App& command, const std::string& prefix, TlsFiles& files,
                 const std::string& authorities);

// Each accepts a number from `least` to `most`, and otherwise says so.
CLI::Validator Between(int least, int most);
CLI::Validator Within(double least, double most);

Action AddServeCommand(CLI::App& command);
Action AddWorkerCommand(CLI::App& command);
Action AddRankCommand(CLI::App& command);
Action AddQuantizeCommand(CLI::App& command);
Action AddEvalCommand(CLI::App& command);
Action AddPlanCommand(CLI::App& command);
Action AddBenchCommand(CLI::App& command);
Action AddInspectCommand(CLI::App& command);
Action AddLoadtestCommand(CLI::App& command);
Action AddDoctorCommand(CLI::App& command);
Action AddTuneCommand(CLI::App& command);
Action AddChatCommand(CLI::App& command);

}  // namespace quarot
