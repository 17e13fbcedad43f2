#include "engine/eval/speed.h"

#include <gmock/gmock.h>

namespace quarot {
namespace {

TEST(MeasureSpeed, QueuesOneStepAheadAndDrainsEachPhase) {
  std::string calls;
  const StepQueue queue{
      .submit = [&](const Step& step) { calls += step.sequences[0].tokens.size() > 1 ? 'P' : 'D'; },
      .receive =
          [&] {
            calls += 'r';
            return StepResult{};
          }};
  ASSERT_TRUE(MeasureSpeed(queue, {.prompt = 24, .generate = 4, .depth = 8}, /*vocab=*/10,
                           /*step_tokens=*/8, /*repetitions=*/1)
                  .ok());
  EXPECT_EQ(calls, std::string("Pr") + "PPrPrr" + "DDrDrDrr");
}

}  // namespace
}  // namespace quarot
