#include <gtest/gtest.h>

#include <cmath>
#include <numeric>
#include <random>

#include "engine/model/safetensors.h"
#include "engine/model/synthetic.h"
#include "tests/support/scratch_folder.h"

namespace quarot {
namespace {

TEST(Safetensors, RoundTripsAndAligns) {
  const ScratchFolder folder;
  std::vector<uint8_t> values(256);
  std::iota(values.begin(), values.end(), 0);
  const auto bytes = std::as_bytes(std::span(values));
  const TensorMap tensors = {{"a", {"U8", {7}, bytes.first(7)}},
                             {"b", {"F32", {3}, bytes.subspan(8, 12)}},
                             {"c", {"F16", {2, 32}, bytes.last(128)}},
                             {"d", {"F32", {0, 4}, {}}}};
  const TensorMetadata metadata = {{"note", "a \"quoted\"\nline"}};
  ASSERT_TRUE(WriteSafetensors(folder.path() / "file", tensors, metadata).ok());

  const SafetensorsFile file = SafetensorsFile::Open(folder.path() / "file").value();
  EXPECT_EQ(file.metadata, metadata);
  for (const auto& [name, written] : tensors) {
    const TensorView& read = file.tensors.at(name);
    EXPECT_EQ(read.dtype, written.dtype);
    EXPECT_EQ(read.shape, written.shape);
    EXPECT_TRUE(std::ranges::equal(read.bytes, written.bytes)) << name;
  }
  EXPECT_EQ(reinterpret_cast<uintptr_t>(file.tensors.at("c").bytes.data()) % 64, 0);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(file.tensors.at("b").bytes.data()) % 4, 0);
}

TEST(Safetensors, ADamagedHeaderNeverYieldsAViewOutsideTheFile) {
  const ScratchFolder folder;
  const std::vector<std::byte> data(24);
  const Path path = folder.path() / "file";
  ASSERT_TRUE(WriteSafetensors(path, {{"a", {"F32", {2, 3}, data}}}, {}).ok());
  const std::string intact = ReadFile(path).value();
  std::mt19937 random(1);
  for (int i = 0; i < 100; ++i) {
    EXPECT_FALSE(
        SafetensorsFile::Open(folder.Write("file", intact.substr(0, i % intact.size()))).ok());
    std::string damaged = intact;
    damaged[random() % 64] = "0189-.e\"[]"[random() % 10];
    const auto file = SafetensorsFile::Open(folder.Write("file", damaged));
    if (!file.ok()) continue;
    for (const auto& [name, tensor] : file->tensors) {
      EXPECT_LE(tensor.bytes.data() + tensor.bytes.size(),
                file->file.bytes().data() + damaged.size());
    }
  }
}

class Synthetic : public testing::Test {
 protected:
  static constexpr int kHidden = 300;
  static constexpr int kFfn = 500;

  Synthetic() {
    folder.Write("config.json", R"({"model_type": "llama", "num_hidden_layers": 2,
        "hidden_size": 300, "intermediate_size": 500, "num_attention_heads": 3, "vocab_size": 9})");
  }

  std::vector<float> Read(Weight weight, int layer, int first, int count) const {
    std::vector<float> rows(count * kHidden);
    const auto model = OpenSyntheticModel(folder.path()).value();
    EXPECT_EQ(model->ReadRows(weight, layer, first, count, rows.data()), absl::OkStatus());
    return rows;
  }

  static double MeanProduct(std::span<const float> a, std::span<const float> b) {
    return std::inner_product(b.begin(), b.end(), a.begin(), 0.0) / b.size();
  }

  ScratchFolder folder;
};

TEST_F(Synthetic, RowsDoNotDependOnTheSplit) {
  std::vector<float> joined = Read(Weight::kUp, 1, 0, 123);
  const std::vector<float> rest = Read(Weight::kUp, 1, 123, kFfn - 123);
  joined.insert(joined.end(), rest.begin(), rest.end());
  EXPECT_EQ(joined, Read(Weight::kUp, 1, 0, kFfn));
}

TEST_F(Synthetic, LinearsKeepTheSizeOfTheirInputAndAreUncorrelated) {
  const std::vector<float> up = Read(Weight::kUp, 0, 0, kFfn);
  EXPECT_NEAR(MeanProduct(up, up) * kHidden, 1, 0.02);
  const double noise = 5 / std::sqrt(up.size());
  EXPECT_NEAR(MeanProduct(up, Read(Weight::kUp, 1, 0, kFfn)) * kHidden, 0, noise);
  EXPECT_NEAR(MeanProduct(up, Read(Weight::kGate, 0, 0, kFfn)) * kHidden, 0, noise);
  for (const int shift : {1, 64, kHidden}) {
    EXPECT_NEAR(MeanProduct(up, std::span(up).subspan(shift)) * kHidden, 0, noise);
  }
}

TEST_F(Synthetic, NormGainsSpreadAroundOne) {
  const auto [low, high] = std::ranges::minmax(Read(Weight::kFfnNorm, 0, 0, 1));
  EXPECT_NEAR(low, 0.5, 0.25);
  EXPECT_NEAR(high, 1.5, 0.25);
}

TEST_F(Synthetic, RefusesRowsThatDoNotExist) {
  const auto model = OpenSyntheticModel(folder.path()).value();
  EXPECT_FALSE(model->ReadRows(Weight::kUp, 0, kFfn, 1, nullptr).ok());
  EXPECT_FALSE(model->ReadRows(Weight::kUp, 2, 0, 1, nullptr).ok());
  EXPECT_FALSE(model->ReadRows(Weight::kQBias, 0, 0, 1, nullptr).ok());
}

}  // namespace
}  // namespace quarot
