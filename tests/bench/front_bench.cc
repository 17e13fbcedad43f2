// The coordinator and the HTTP layer over a replica that computes nothing. front_cost.py runs it.
//
//   front_bench MODEL_FOLDER STREAMS STEP_MS
//
// Prints its port, serves until its input ends, and prints the CPU-seconds that serving took and
// the most sequences in a step.

#include <atomic>
#include <ctime>
#include <iostream>
#include <thread>

#include "engine/base/host.h"
#include "server/coordinator/coordinator.h"
#include "server/openai/http_server.h"
#include "server/openai/routes.h"
#include "server/tenants/tenant_table.h"
#include "server/text/chat_template.h"
#include "server/text/tokenizer.h"
#include "server/worker/mailbox.h"
#include "tests/support/fake_fleet.h"

namespace quarot {
namespace {

constexpr int kContext = 2048;

std::atomic<size_t> widest_step = 0;

class PacedReplica final : public Replica {
 public:
  PacedReplica(int vocab, int kv_pages, std::chrono::milliseconds step_time)
      : vocab_(vocab), kv_pages_(kv_pages), step_time_(step_time) {}

  void Submit(Step step) override {
    widest_step = std::max(widest_step.load(), step.sequences.size());
    steps_.Put(std::move(step));
  }

  void SubmitMasks(StepMasks /*masks*/) override {}

  absl::StatusOr<StepResult> Receive() override {
    std::this_thread::sleep_until(due_);
    due_ = std::max(due_, std::chrono::steady_clock::now() - step_time_) + step_time_;
    ASSIGN_OR_RETURN(const Step step, steps_.Take());
    StepResult result{.number = step.number};
    for (const StepSequence& sequence : step.sequences) {
      SequenceResult& answer = result.sequences.emplace_back();
      token_ = (token_ + 7919) % vocab_;
      if (sequence.sample) answer.sampled = ScoredToken{token_};
    }
    return result;
  }

  absl::Status Health() const override { return absl::OkStatus(); }
  std::vector<RankInfo> ranks() const override { return {{.kv_pages = kv_pages_}}; }

 private:
  const int vocab_;
  const int kv_pages_;
  const std::chrono::milliseconds step_time_;
  std::chrono::steady_clock::time_point due_;
  Mailbox<Step> steps_;
  int32_t token_ = 0;
};

absl::Status Run(const Path& folder, int streams, std::chrono::milliseconds step_time) {
  RaiseOpenFileLimit();
  ASSIGN_OR_RETURN(const auto tokenizer, Tokenizer::Load(folder));
  ASSIGN_OR_RETURN(const auto chat_template, ChatTemplate::Load(folder));
  const int vocab = tokenizer->size();
  TenantTable tenants;
  FakeFleet fleet;
  CoordinatorOptions options{.fleet = &fleet,
                             .tenants = &tenants,
                             .tokenizer = tokenizer.get(),
                             .vocab = vocab,
                             .context = kContext,
                             .max_queued = streams};
  options.replica.slots = streams;
  options.replica.kv_pages = streams * kContext / kPageTokens;
  options.replica.max_step_tokens = streams * 64;
  fleet.launch = [=, kv_pages = options.replica.kv_pages](int) {
    return std::make_unique<PacedReplica>(vocab, kv_pages, step_time);
  };
  ASSIGN_OR_RETURN(const auto coordinator, Coordinator::Start(std::move(options)));
  const ServedModel model{.names = {"HuggingFaceTB/SmolLM2-360M-Instruct"},
                          .context = kContext,
                          .vocab = vocab,
                          .tokenizer = tokenizer.get(),
                          .chat_template = chat_template.get(),
                          .coordinator = coordinator.get()};
  Router router(ApiRoutes(), {.tenants = &tenants});
  router.SetModel(model);
  HttpServer server({});
  ASSIGN_OR_RETURN(const int port, server.Listen("127.0.0.1", 0, router));
  const std::clock_t start = std::clock();
  std::cout << port << std::endl;
  std::cin.get();
  std::cout << static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC << ' ' << widest_step
            << std::endl;
  return absl::OkStatus();
}

}  // namespace
}  // namespace quarot

int main(int argc, char** argv) {
  const absl::Status status =
      argc == 4
          ? quarot::Run(argv[1], std::stoi(argv[2]), std::chrono::milliseconds(std::stoi(argv[3])))
          : absl::InvalidArgumentError("usage: front_bench MODEL_FOLDER STREAMS STEP_MS");
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
