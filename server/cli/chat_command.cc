#include <unistd.h>

#include <iostream>

#include "absl/strings/ascii.h"
#include "server/cli/client_flags.h"

namespace quarot {
namespace {

using loadtest::Clock;
using loadtest::Printable;

struct ChatFlags {
  ClientFlags client;
  std::string system;
};

// Prints the answer as it comes, and returns it. Ctrl-C cuts it short.
absl::StatusOr<std::string> Ask(loadtest::Client& client, const loadtest::Request& request,
                                bool interactive) {
  const CatchInterrupt interrupt;
  const Clock::time_point start = Clock::now();
  const auto elapsed = [&] { return std::chrono::duration<double>(Clock::now() - start).count(); };
  std::string answer;
  std::optional<double> first;
  std::optional<loadtest::Outcome> outcome;
  client.Send(request, {[&](std::string_view text) {
                          first = first.value_or(elapsed());
                          answer += text;
                          std::cout << Printable(text) << std::flush;
                        },
                        [&](const loadtest::Outcome& end) { outcome = end; }});
  while (!outcome && !CatchInterrupt::flag)
    client.Poll(Clock::now() + std::chrono::milliseconds(50));
  client.CancelAll();
  if (first || !outcome || outcome->error.empty()) std::cout << std::endl;
  if (!outcome) return interactive ? absl::StatusOr<std::string>(answer) : Invalid("interrupted");
  if (!outcome->error.empty()) return Invalid("%s", Printable(outcome->error));
  if (interactive && first && outcome->usage) {
    const int tokens = outcome->usage->output_tokens;
    absl::FPrintF(stderr, "[%d tokens, first in %.2f s, then %.1f/s%s]\n", tokens, *first,
                  (tokens - 1) / (elapsed() - *first),
                  outcome->finish_reason == "length" ? ", cut at the limit" : "");
  }
  return answer;
}

absl::Status Run(ChatFlags& flags) {
  ASSIGN_OR_RETURN(const auto client, Connect(flags.client));
  loadtest::Request& request = flags.client.request;
  if (!flags.system.empty()) request.messages.push_back({"system", flags.system});
  const size_t opening = request.messages.size();
  const bool interactive = isatty(STDIN_FILENO) != 0;
  if (interactive) {
    std::cerr << "Talking to " << Printable(request.model)
              << ". /clear starts over, Ctrl-C stops an answer, and /quit or Ctrl-D leaves.\n";
  }
  for (std::string line; std::cerr << (interactive ? "\n> " : ""), std::getline(std::cin, line);) {
    absl::StripAsciiWhitespace(&line);
    if (line == "/quit") break;
    if (line == "/clear") request.messages.resize(opening);
    if (line == "/clear" || line.empty()) continue;
    request.messages.push_back({"user", line});
    absl::StatusOr<std::string> answer = Ask(*client, request, interactive);
    if (answer.ok()) {
      request.messages.push_back({"assistant", *std::move(answer)});
    } else if (interactive) {
      std::cerr << "error: " << answer.status().message() << "\n";
      request.messages.pop_back();
    } else {
      return answer.status();
    }
  }
  return absl::OkStatus();
}

}  // namespace

Action AddChatCommand(CLI::App& command) {
  auto flags = std::make_shared<ChatFlags>();
  AddClientFlags(command, flags->client);
  command.add_option("--system-prompt", flags->system, "The system message");
  command.add_option("--max-tokens", flags->client.request.max_tokens, "Of each answer")
      ->check(Between(1, 1 << 24));
  return [flags] { return Run(*flags); };
}

}  // namespace quarot
