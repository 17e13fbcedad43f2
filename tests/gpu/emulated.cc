// The devices that the emulator plays, and the tests that need a fault.

#include <gmock/gmock.h>

#include "engine/runtime/self_check.h"
#include "kernels/cuda/cuda_device.h"
#include "tests/kernels/devices.h"
#include "tests/support/scoped_environment.h"

namespace quarot {

std::vector<NamedDevice> DevicesUnderTest() {
  const auto model = [](const char* description) {
    return [description] {
      setenv("QUAROT_EMULATED_GPUS", description, 1);
      std::unique_ptr<Device> device = MakeCudaDevice(0);
      unsetenv("QUAROT_EMULATED_GPUS");
      return device;
    };
  };
  return {{"emulated_sm_90", model("1,90,8")}, {"emulated_sm_89", model("1,89,8")}};
}

namespace {

constexpr Shape kShape = {.slices = 2,
                          .layers = 1,
                          .hidden = 192,
                          .vocab = 304,
                          .head_dim = 64,
                          .group = 2,
                          .slice_kv_heads = 1,
                          .slice_ffn = 192};

// One sum in each warp is off by one, which no tolerance on logits would notice.
TEST(SelfCheck, RejectsAGemmThatIsOffByOne) {
  const ScopedEnvironment fault("QUAROT_EMULATED_FAULTS", "wrong:8");
  EXPECT_THAT(
      CheckAgainstReference(*MakeCudaDevice(0), kShape, *Scheme::Parse("w4a8kv4"), 0).ToString(),
      testing::ContainsRegex("fails its start-up check: GEMM .*differing values"));
}

TEST(SelfCheck, PassesEveryWidthOfAFit) {
  Scheme scheme = *Scheme::Parse("w4g64a8kv8");
  scheme.fit_bytes = 1;
  EXPECT_EQ(CheckAgainstReference(*MakeCudaDevice(0), kShape, scheme, 4), absl::OkStatus());
}

}  // namespace
}  // namespace quarot
