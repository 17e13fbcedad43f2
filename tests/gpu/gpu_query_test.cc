#include "kernels/cuda/gpu_query.h"

#include <gmock/gmock.h>

#include "tests/support/scoped_environment.h"

namespace quarot {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::MatchesRegex;

TEST(QueryGpus, DescribesEachGpuDespiteAnUnusableOne) {
  const ScopedEnvironment host("QUAROT_EMULATED_GPUS", "4,90,8");
  const ScopedEnvironment busy("QUAROT_EMULATED_GPU_0", "busy");
  const ScopedEnvironment mig("QUAROT_EMULATED_GPU_3", "mig");
  const GpuQuery query = QueryGpus();
  EXPECT_EQ(FormatCudaVersion(query.driver.driver_version), "13.0");
  ASSERT_EQ(query.gpus.size(), 4);
  EXPECT_THAT(query.gpus[0].error, HasSubstr("busy"));

  const GpuInfo& gpu = query.gpus[1];
  EXPECT_EQ(gpu.error, "");
  EXPECT_EQ(gpu.name, "emulated sm_90");
  EXPECT_EQ(gpu.uuid, "GPU-f1000000-0000-0000-0000-000000000000");
  EXPECT_EQ(gpu.compute_capability, 90);
  EXPECT_EQ(gpu.total_bytes, int64_t{8} << 30);
  EXPECT_EQ(gpu.free_bytes, gpu.total_bytes);
  EXPECT_FALSE(gpu.is_mig);
  EXPECT_THAT(gpu.peer_indices, ElementsAre(0, 2));

  EXPECT_TRUE(query.gpus[3].is_mig);
  EXPECT_THAT(query.gpus[3].uuid, MatchesRegex("MIG-f3.*"));
}

}  // namespace
}  // namespace quarot
