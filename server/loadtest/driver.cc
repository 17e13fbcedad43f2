#include "server/loadtest/driver.h"

#include <algorithm>
#include <cmath>

#include "engine/base/progress.h"

namespace quarot::loadtest {
namespace {

constexpr double kTickSeconds = 0.1;

int64_t CountTurns(const Plan& plan) {
  int64_t turns = 0;
  for (const Conversation& conversation : plan.conversations) turns += conversation.turns.size();
  return turns;
}

class Driver {
 public:
  Driver(Client& client, const Plan& plan)
      : client_(client),
        plan_(plan),
        given_(plan.tenants.size()),
        progress_("load", CountTurns(plan), "requests") {}

  std::vector<Record> Run(const std::atomic<bool>& stop) {
    double tick = 0;
    while (!stop && (next_ < plan_.conversations.size() || open_ > 0)) {
      const double now = Now();
      if (now >= tick) {
        ShowProgress(now);
        tick = now + kTickSeconds;
      }
      double wake = tick;
      if (next_ < plan_.conversations.size() &&
          (plan_.max_concurrency == 0 || open_ < plan_.max_concurrency)) {
        const double due = plan_.arrivals.empty() ? now : plan_.arrivals[next_];
        if (due <= now) Begin(due);
        wake = std::min(wake, due);  // a burst takes turns with the open streams
      }
      client_.Poll(start_ + std::chrono::ceil<Clock::duration>(Seconds(wake)));
    }
    client_.CancelAll();
    return std::move(records_);
  }

 private:
  using Seconds = std::chrono::duration<double>;

  // A conversation under way. Its listener owns it.
  struct Session {
    const Conversation* conversation;
    int tenant;
    Request request;
    size_t turn = 0;
    Record record;
    std::string answer;
  };

  double Now() const { return Seconds(Clock::now() - start_).count(); }

  // The one that is furthest behind its share.
  int NextTenant() {
    const auto load = [this](size_t t) { return (given_[t] + 0.5) / plan_.tenants[t].share; };
    size_t best = 0;
    for (size_t t = 1; t < given_.size(); ++t) best = load(t) < load(best) ? t : best;
    ++given_[best];
    return static_cast<int>(best);
  }

  void Begin(double due) {
    ++open_;
    const auto session =
        std::make_shared<Session>(Session{&plan_.conversations[next_++], NextTenant(), plan_.base});
    session->request.api_key = plan_.tenants[session->tenant].api_key;
    session->request.messages = session->conversation->opening;
    SendTurn(session, due);
  }

  void SendTurn(const std::shared_ptr<Session>& session, double due) {
    const Turn& turn = session->conversation->turns[session->turn++];
    const bool last = session->turn == session->conversation->turns.size();
    session->request.messages.push_back({"user", turn.text});
    session->request.max_tokens = turn.max_tokens;
    session->record = {.tenant = session->tenant, .due = due, .sent = Now()};
    client_.Send(session->request,
                 {[this, session, last](std::string_view text) {
                    session->record.outputs.push_back(Now());
                    ++chunks_;
                    if (!last) session->answer += text;
                  },
                  [this, session](const Outcome& outcome) { EndTurn(session, outcome); }});
  }

  void EndTurn(const std::shared_ptr<Session>& session, const Outcome& outcome) {
    const double now = session->record.end = Now();
    session->record.outcome = outcome;
    records_.push_back(std::move(session->record));
    const int64_t left = session->conversation->turns.size() - session->turn;
    const bool failed = !outcome.error.empty();
    failed_ += failed;
    if (failed || left == 0) {
      --open_;
      SetNote();
      progress_.Advance(1 + left);
    } else {
      progress_.Advance(1);
      session->request.messages.push_back({"assistant", std::exchange(session->answer, {})});
      SendTurn(session, now);
    }
  }

  void SetNote() {
    progress_.set_note(
        absl::StrFormat("%d open, %d failed, %.0f chunks/s", open_, failed_, chunk_rate_));
  }

  void ShowProgress(double now) {
    if (now > 0) chunk_rate_ = static_cast<double>(chunks_) / now;
    SetNote();
    progress_.Advance(0);
  }

  Client& client_;
  const Plan& plan_;
  std::vector<int> given_;  // conversations, by tenant
  Progress progress_;
  const Clock::time_point start_ = Clock::now();
  size_t next_ = 0;
  int open_ = 0;
  int failed_ = 0;
  int64_t chunks_ = 0;
  double chunk_rate_ = 0;
  std::vector<Record> records_;
};

}  // namespace

std::vector<Record> Drive(Client& client, const Plan& plan, const std::atomic<bool>& stop) {
  return Driver(client, plan).Run(stop);
}

void SweepRates(double start, const std::function<std::optional<bool>(double)>& passes) {
  constexpr double kMostAbove = 1024, kMostBelow = 8, kPrecision = 1.1;
  std::optional<double> good, bad;
  for (double rate = start; rate <= start * kMostAbove && rate >= start / kMostBelow;) {
    const std::optional<bool> passed = passes(rate);
    if (!passed) return;
    (*passed ? good : bad) = rate;
    if (good && bad && *bad / *good <= kPrecision) return;
    rate = !bad ? rate * 2 : !good ? rate / 2 : std::sqrt(*good * *bad);
  }
}

}  // namespace quarot::loadtest
