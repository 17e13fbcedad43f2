
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "engine/base/host.h"
#include "engine/base/log.h"
#include "server/cli/client_flags.h"
#include "server/cli/loadtest_report.h"

namespace quarot {
namespace {

using loadtest::Conversation;

constexpr int64_t kMaxPromptTokens = 1'000'000'000;  // of one run, which are all made beforehand
constexpr double kMaxLagSeconds = 0.05;

struct LoadFlags {
  ClientFlags client;
  std::string endpoint = "chat";
  std::string tenants;
  std::vector<std::string> tenant_shares;
  double rate = INFINITY;
  double burstiness = 1;
  int max_concurrency = 0;
  int num_prompts = 100;
  loadtest::WorkloadShape shape;
  std::string dataset;
  std::optional<int> seed;
  std::vector<std::string> goodput;
  bool sweep = false;
  double sweep_target = 90;
  std::string name;
  std::vector<std::string> compare;
  std::string output;
};

absl::StatusOr<std::vector<loadtest::Tenant>> ChooseTenants(const LoadFlags& flags) {
  if (flags.tenants.empty())
    return std::vector<loadtest::Tenant>{{"", flags.client.request.api_key}};
  ASSIGN_OR_RETURN(auto tenants, loadtest::ReadTenantKeys(flags.tenants));
  for (const std::string& share : flags.tenant_shares) {
    const size_t equals = share.rfind('=');
    const auto tenant =
        std::ranges::find(tenants, share.substr(0, equals), &loadtest::Tenant::name);
    if (tenant == tenants.end() || equals == share.npos ||
        !absl::SimpleAtoi(share.substr(equals + 1), &tenant->share) || tenant->share < 1) {
      return Invalid("--tenant-share %s must be NAME=N, for a tenant with a key in %s", share,
                     flags.tenants);
    }
  }
  return tenants;
}

std::string DescribeWorkload(const LoadFlags& flags) {
  const loadtest::WorkloadShape& shape = flags.shape;
  std::string text =
      flags.dataset.empty()
          ? absl::StrFormat("random, %d tokens in, %d out", shape.input_len,
                            shape.output_len.value_or(loadtest::kDefaultOutputTokens))
          : Path(flags.dataset).filename().string();
  if (shape.range_ratio > 0) absl::StrAppend(&text, ", varied by ", 100 * shape.range_ratio, "%");
  if (shape.prefix_len > 0) absl::StrAppend(&text, ", shared prefix of ", shape.prefix_len);
  if (shape.turns > 1) absl::StrAppend(&text, ", ", shape.turns, " turns");
  return text;
}

// Makes runs that differ in their rate. Each has new prompts, so that none profits from what an
// earlier one left in the server's cache.
class Tester {
 public:
  explicit Tester(LoadFlags& flags)
      : flags_(flags), seed_(flags.seed.value_or(std::random_device()() >> 1)), random_(seed_) {}

  absl::Status Prepare() {
    for (const std::string& limit : flags_.goodput)
      RETURN_IF_ERROR(loadtest::AddLimit(limit, limits_));
    const loadtest::WorkloadShape& shape = flags_.shape;
    if (!flags_.dataset.empty()) {
      ASSIGN_OR_RETURN(dataset_, ReadConversations(flags_.dataset, shape));
      std::ranges::shuffle(dataset_, random_);
    } else if (1.0 * flags_.num_prompts * (1.0 * shape.turns * shape.input_len + shape.prefix_len) >
               kMaxPromptTokens) {
      return Invalid("the prompts come to over %d tokens; lower --num-prompts", kMaxPromptTokens);
    }
    ASSIGN_OR_RETURN(tenants_, ChooseTenants(flags_));
    loadtest::Request& base = flags_.client.request;
    base.api_key = tenants_[0].api_key;
    base.chat = flags_.endpoint.find("chat") != std::string::npos;
    RaiseOpenFileLimit();
    ASSIGN_OR_RETURN(client_, Connect(flags_.client));
    if (!dataset_.empty()) return absl::OkStatus();
    const absl::Status measured =
        words_.Measure([&](const std::string& text) { return client_->CountTokens(base, text); });
    if (!measured.ok()) spdlog::info("the server does not tokenize, so a word counts as a token");
    return absl::OkStatus();
  }

  LoadResults::Verdict Run(double rate, LoadResults& results) {
    const bool open = std::isfinite(rate);
    const int count = flags_.num_prompts, most = flags_.max_concurrency;
    loadtest::Plan plan{flags_.client.request, Conversations(), tenants_, {}, most};
    if (open) plan.arrivals = loadtest::ArrivalTimes(count, rate, flags_.burstiness, random_);
    const CatchInterrupt interrupt;
    const std::vector<loadtest::Record> records = Drive(*client_, plan, CatchInterrupt::flag);
    Warn(records);
    return results.Add({flags_.name, flags_.client.base_url, plan.base.model,
                        DescribeWorkload(flags_), open ? std::optional(rate) : std::nullopt,
                        open || most > 0 ? most : count, seed_, CatchInterrupt::flag},
                       records, tenants_, limits_);
  }

 private:
  std::vector<Conversation> Conversations() {
    if (dataset_.empty())
      return RandomConversations(flags_.shape, flags_.num_prompts, words_, random_);
    std::vector<Conversation> chosen(flags_.num_prompts);
    for (Conversation& conversation : chosen) {
      if (used_ == dataset_.size()) {
        spdlog::warn("{} has only {} entries; repeats may hit the server's cache", flags_.dataset,
                     used_);
      }
      conversation = dataset_[used_++ % dataset_.size()];
    }
    return chosen;
  }

  void Warn(const std::vector<loadtest::Record>& records) const {
    const auto late = [](const loadtest::Record& r) { return r.sent - r.due > kMaxLagSeconds; };
    const auto uncounted = [](auto& r) { return r.outcome.error.empty() && !r.outcome.usage; };
    if (const auto count = std::ranges::count_if(records, late); count > 0) {
      spdlog::warn("{} requests waited over 50 ms in this client, and their TTFT includes that",
                   count);
    }
    if (std::ranges::any_of(records, uncounted)) {
      spdlog::warn("the server reports no usage, so each chunk counts as a token");
    }
  }

  LoadFlags& flags_;
  const int seed_;
  loadtest::Random random_;
  loadtest::Limits limits_;
  std::vector<loadtest::Tenant> tenants_;
  std::vector<Conversation> dataset_;
  size_t used_ = 0;
  loadtest::WordSource words_;
  std::unique_ptr<loadtest::Client> client_;
};

absl::Status Run(LoadFlags& flags) {
  LoadResults results;
  for (const std::string& file : flags.compare) RETURN_IF_ERROR(results.Load(file));
  if (!flags.compare.empty()) return results.ToReport(std::nullopt).Publish(flags.output);

  Tester tester(flags);
  RETURN_IF_ERROR(tester.Prepare());
  LoadResults::Verdict last{};
  std::optional<double> best;
  if (flags.sweep) {
    best = 0;
    bool missed = false;
    loadtest::SweepRates(std::isfinite(flags.rate) ? flags.rate : 1, [&](double rate) {
      last = tester.Run(rate, results);
      if (CatchInterrupt::flag || (last.completed == 0 && best == 0)) return std::optional<bool>();
      spdlog::info("at {:.4g} requests/s, {:.1f}% met the limits", rate, 100 * last.good_fraction);
      const bool passed = last.good_fraction >= flags.sweep_target / 100;
      if (passed) best = rate;
      missed = missed || !passed;
      return std::optional(passed);
    });
    if (!missed && best > 0) spdlog::warn("no rate missed the limits, so the server may take more");
  } else {
    last = tester.Run(flags.rate, results);
  }
  RETURN_IF_ERROR(results.ToReport(best).Publish(flags.output));
  if (CatchInterrupt::flag)
    return Invalid("interrupted; the results cover the requests that ended");
  if (best > 0) return absl::OkStatus();
  if (last.completed == 0) return Invalid("every request failed: %s", last.commonest_error);
  return best ? GateMissed("no rate that was tried met the --goodput limits") : absl::OkStatus();
}

}  // namespace

Action AddLoadtestCommand(CLI::App& command) {
  auto flags = std::make_shared<LoadFlags>();
  const auto add_count = [&](const char* name, int& value, const char* help, int least, int most) {
    return command.add_option(name, value, help)
        ->check(Between(least, most))
        ->capture_default_str();
  };
  const auto add_real = [&](const char* name, double& value, const char* help, double least,
                            double most) {
    return command.add_option(name, value, help)->check(Within(least, most))->capture_default_str();
  };
  AddClientFlags(command, flags->client);
  command.add_option("--endpoint", flags->endpoint, "The route to load")
      ->transform(CLI::IsMember({"chat", "completions", "/v1/chat/completions", "/v1/completions"},
                                CLI::ignore_case))
      ->capture_default_str();
  auto* tenants = command.add_option("--tenants", flags->tenants, "Use the keys in a tenants.yaml");
  tenants->type_name("FILE");
  command.add_option("--tenant-share", flags->tenant_shares, "Shares of the load; 1 by default")
      ->type_name("NAME=N")
      ->delimiter(',')
      ->needs(tenants);

  add_real("--request-rate", flags->rate, "Arrivals a second; inf for a closed loop", 1e-4,
           INFINITY);
  add_real("--burstiness", flags->burstiness, "1 is Poisson, and less is burstier", 1e-3, 1e9);
  add_count("--max-concurrency", flags->max_concurrency, "0 for no limit", 0, 1'000'000);
  add_count("--num-prompts", flags->num_prompts, "Conversations in a run", 1, 10'000'000);

  loadtest::WorkloadShape& shape = flags->shape;
  auto* dataset = command.add_option("--dataset", flags->dataset, "JSON Lines or ShareGPT prompts");
  dataset->type_name("FILE");
  for (CLI::Option* random : {
           add_count("--input-len", shape.input_len, "Tokens in a random prompt", 1, 1 << 24),
           add_real("--range-ratio", shape.range_ratio, "Vary lengths by this fraction", 0, 1),
           add_count("--prefix-len", shape.prefix_len, "Shared tokens before a prompt", 0, 1 << 24),
           add_count("--num-prefixes", shape.num_prefixes, "Different prefixes", 1, 1 << 24),
       }) {
    random->excludes(dataset);
  }
  command
      .add_option("--output-len", shape.output_len, "Most tokens in an answer: 128, or the file's")
      ->check(Between(1, 1 << 24));
  add_count("--turns", shape.turns, "Requests in a conversation", 1, 1000);
  command.add_flag("--ignore-eos", flags->client.request.ignore_eos,
                   "Make every answer full length");
  command.add_option("--seed", flags->seed, "For prompts and arrivals; by default a new one")
      ->check(Between(0, INT_MAX));

  auto* goodput = command.add_option("--goodput", flags->goodput, "Limits, as in ttft:500 tpot:50");
  goodput->type_name("MEASURE:MS")->delimiter(',')->check([](const std::string& text) {
    loadtest::Limits limits;
    return std::string(loadtest::AddLimit(text, limits).message());
  });
  auto* sweep =
      command.add_flag("--sweep", flags->sweep, "Find the highest rate within the limits");
  sweep->needs(goodput);
  add_real("--sweep-target", flags->sweep_target, "Percent of requests that must meet them", 1, 100)
      ->needs(sweep);
  command.add_option("--name", flags->name, "What reports call this run");
  command.add_option("--compare", flags->compare, "Send nothing; set saved runs side by side")
      ->type_name("FILE.json")
      ->excludes("--base-url", "--request-rate", "--num-prompts", "--goodput");
  AddReportFlag(command, flags->output);
  return [flags] { return Run(*flags); };
}

}  // namespace quarot
