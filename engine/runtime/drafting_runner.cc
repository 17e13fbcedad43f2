#include "engine/runtime/drafting_runner.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"

namespace quarot {
namespace {

class DraftingRunner final : public Runner {
 public:
  DraftingRunner(std::unique_ptr<Runner> model, std::unique_ptr<Runner> draft)
      : model_(std::move(model)), draft_(std::move(draft)) {}

  absl::Status Submit(const Step& given) override {
    Step step = given;
    Step turn{step.number};
    std::vector<StepSequence*> owners;
    for (StepSequence& s : step.sequences) {
      turn.sequences.push_back(KnownPart(s));
      owners.push_back(&s);
    }
    while (!owners.empty()) {
      ASSIGN_OR_RETURN(const StepResult result, draft_->Run(turn));
      Step next{step.number};
      std::vector<StepSequence*> unfinished;
      for (size_t i = 0; i < owners.size(); ++i) {
        if (!result.sequences[i].sampled) continue;
        StepSequence& s = *owners[i];
        const auto guess = std::ranges::find(s.tokens, kDrafted);
        *guess = result.sequences[i].sampled->token;
        const int position = s.position + static_cast<int>(guess - s.tokens.begin());
        if (std::ranges::count(s.tokens, kDrafted) == 0) {
          unseen_[s.slot] = {position, *guess};
          continue;
        }
        next.sequences.push_back({s.slot, std::nullopt, position, {*guess}, s.pages, true});
        unfinished.push_back(&s);
      }
      turn = std::move(next);
      owners = std::move(unfinished);
    }
    return model_->Submit(step);
  }

  absl::Status SubmitMasks(const StepMasks& masks) override { return model_->SubmitMasks(masks); }
  bool Ready() override { return model_->Ready(); }
  absl::StatusOr<StepResult> Collect() override { return model_->Collect(); }
  void Abort() override {
    model_->Abort();
    draft_->Abort();
  }
  uint64_t progress() const override { return model_->progress() + draft_->progress(); }
  std::string device_name() const override { return model_->device_name(); }
  const ReplicaOptions& replica() const override { return model_->replica(); }

 private:
  // A step's last guess, which the draft model has not run. It is run later, if it was right.
  struct Unseen {
    int position;
    int32_t token;
  };

  StepSequence KnownPart(const StepSequence& s) {
    const auto end = std::ranges::find(s.tokens, kDrafted);
    StepSequence known{
        s.slot, s.binding, s.position, {s.tokens.begin(), end}, s.pages, end != s.tokens.end()};
    if (known.binding) known.binding->sampling.top_logprobs.reset();
    const auto unseen = unseen_.extract(s.slot);
    if (unseen && !s.binding && unseen.mapped().position + 1 == s.position) {
      known.tokens.insert(known.tokens.begin(), unseen.mapped().token);
      --known.position;
    }
    return known;
  }

  std::unique_ptr<Runner> model_;
  std::unique_ptr<Runner> draft_;
  absl::flat_hash_map<int, Unseen> unseen_;  // by slot
};

}  // namespace

std::unique_ptr<Runner> WithDraftModel(std::unique_ptr<Runner> model,
                                       std::unique_ptr<Runner> draft) {
  return std::make_unique<DraftingRunner>(std::move(model), std::move(draft));
}

}  // namespace quarot
