#include "server/worker/messages.h"

#include <gmock/gmock.h>

#include "proto/worker.pb.h"

namespace quarot {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;
using testing::IsEmpty;
using testing::Optional;

template <typename Message, typename T>
T RoundTrip(const T& value) {
  Message sent;
  Encode(value, sent);
  Message received;
  EXPECT_TRUE(received.ParseFromString(sent.SerializeAsString()));
  return Decode(received);
}

// FieldsAre needs every field, so one that is added to a struct cannot be forgotten on the wire.

TEST(Messages, Options) {
  EXPECT_THAT(RoundTrip<wire::Assignment>(
                  ReplicaOptions{"caf\xe9", 2, 4, 5, 6, 7, 8, 9, "w4", "draft", 3, "{}"}),
              FieldsAre("caf\xe9", 2, 4, 5, 6, 7, 8, 9, "w4", "draft", 3, "{}"));
}

TEST(Messages, Step) {
  const Sampling sampling{0, 0.5, 0.25, 4, -1, 2, 3, {{7, -100}}, ~0ULL, 5, 6, {8, 9}, 0};
  const Step step = RoundTrip<wire::Step>(Step{
      1ULL << 40,
      {{3, SlotBinding{sampling, 2, {1, 2}}, 33, {kLastSampled, 5}, {9, 0}, true, {6}, 2, true, 1},
       {.binding = SlotBinding{}},
       {}}});
  EXPECT_EQ(step.number, 1ULL << 40);
  ASSERT_EQ(step.sequences.size(), 3);
  EXPECT_THAT(step.sequences[0], FieldsAre(3, testing::_, 33, ElementsAre(kLastSampled, 5),
                                           ElementsAre(9, 0), true, ElementsAre(6), 2, true, 1));
  EXPECT_THAT(step.sequences[0].binding.value(),
              FieldsAre(FieldsAre(0, 0.5, 0.25, 4, -1, 2, 3, ElementsAre(FieldsAre(7, -100)), ~0ULL,
                                  5, 6, ElementsAre(8, 9), Optional(0)),
                        2, ElementsAre(1, 2)));
  EXPECT_FALSE(step.sequences[1].binding.value().sampling.top_logprobs);
  EXPECT_FALSE(step.sequences[2].binding);
}

TEST(Messages, Result) {
  const StepResult result = RoundTrip<wire::StepResult>(
      StepResult{9, {{ScoredToken{}, {{4, -0.1F, {{5, -1e-30F}}}}, {1, -2}, {{3}}}, {}}});
  EXPECT_EQ(result.number, 9);
  ASSERT_EQ(result.sequences.size(), 2);
  EXPECT_THAT(result.sequences[0],
              FieldsAre(Optional(FieldsAre(0, 0, IsEmpty())),
                        ElementsAre(FieldsAre(4, -0.1F, ElementsAre(FieldsAre(5, -1e-30F)))),
                        ElementsAre(1, -2), ElementsAre(FieldsAre(3, 0, IsEmpty()))));
  EXPECT_FALSE(result.sequences[1].sampled);
}

}  // namespace
}  // namespace quarot
