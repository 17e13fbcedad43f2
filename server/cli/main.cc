#include <spdlog/cfg/env.h>
#include <spdlog/sinks/stdout_color_sinks.h>

#include <csignal>
#include <iostream>

#include "engine/base/log.h"
#include "server/cli/command.h"

namespace quarot {
namespace {

int Fail(int exit_code, std::string message) {
  std::ranges::replace_if(message, [](unsigned char c) { return c < ' '; }, ' ');
  std::cerr << "error: " << message << "\n";
  return exit_code;
}

int Main(int argc, char** argv) {
  spdlog::set_default_logger(spdlog::stderr_color_mt("quarot"));
  spdlog::cfg::load_env_levels();
  spdlog::set_pattern("%Y-%m-%d %T.%e %^%l%$ %v");
  std::signal(SIGXFSZ, SIG_IGN);  // The write then fails, with an error that names its file.

  CLI::App app("Serves Llama-family models in 4 bits", "quarot");
  app.set_version_flag("--version", "quarot " QUAROT_VERSION);
  app.require_subcommand(0, 1);
  std::map<const CLI::App*, Action> actions;
  const auto add = [&](const char* name, const char* summary, Action (*declare)(CLI::App&)) {
    CLI::App* command = app.add_subcommand(name, summary);
    actions[command] = declare(*command);
  };
  add("serve", "Serve a model over an OpenAI-style API", AddServeCommand);
  add("quantize", "Rotate and quantize a model into a checkpoint", AddQuantizeCommand);
  add("eval", "Compare models and schemes: perplexity, KL and tasks", AddEvalCommand);
  add("plan", "Show which schemes fit a machine, and what they cost", AddPlanCommand);
  add("bench", "Measure the engine's speed", AddBenchCommand);
  add("inspect", "Show a model's shapes, sizes and outliers", AddInspectCommand);
  add("loadtest", "Measure the latency and throughput of a server", AddLoadtestCommand);
  add("chat", "Talk to a server in the terminal", AddChatCommand);
  add("doctor", "Report this host, and check and time its kernels", AddDoctorCommand);
  add("worker", "Hold ranks for a coordinator on another host", AddWorkerCommand);
  add("rank", "Run one rank; the other commands start these", AddRankCommand);
  add("tune", "Try GEMM kernels on a GPU; the other commands start this", AddTuneCommand);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    return Fail(2, std::string(error.what()) + " (see --help)");
  }
  if (app.get_subcommands().empty()) {
    std::cerr << app.help();
    return 2;
  }
  try {
    const absl::Status status = actions.at(app.get_subcommands().front())();
    if (status.ok()) return 0;
    return Fail(IsGateMissed(status) ? 3 : 1, std::string(status.message()));
  } catch (const std::bad_alloc&) {
    return Fail(1, "out of memory");
  }
}

}  // namespace
}  // namespace quarot

int main(int argc, char** argv) { return quarot::Main(argc, argv); }
