#include "engine/model/source_model.h"

#include <fcntl.h>

#include <algorithm>
#include <map>
#include <vector>

#include "absl/strings/str_join.h"
#include "engine/base/log.h"
#include "engine/model/described_model.h"
#include "engine/model/safetensors.h"
#include "engine/model/shards.h"
#include "engine/model/stored_tensor.h"

namespace quarot {
namespace {

absl::StatusOr<bool> HaveEqualValues(const StoredTensor& a, const StoredTensor& b, int64_t count) {
  constexpr int64_t kBlock = 1 << 16;
  std::vector<float> left(kBlock);
  std::vector<float> right(kBlock);
  for (int64_t first = 0; first < count && left == right; first += kBlock) {
    RETURN_IF_ERROR(a.Read(first, std::min(kBlock, count - first), left.data()));
    RETURN_IF_ERROR(b.Read(first, std::min(kBlock, count - first), right.data()));
  }
  return left == right;
}

// Nothing else reads the tokenizer before a checkpoint is written with a copy of it.
absl::Status RefuseLfsTokenizer(const Path& folder) {
  const Path path =
      folder / (Exists(folder / "tokenizer.json") ? "tokenizer.json" : "tokenizer.model");
  return RefuseLfsPointer(path, ReadFile(path).value_or(""));
}

class FolderModel final : public DescribedModel {
 public:
  FolderModel(Path folder, ModelConfig config)
      : DescribedModel(std::move(config)), folder_(std::move(folder)) {}

  absl::Status Load() {
    RETURN_IF_ERROR(OpenShards());
    RETURN_IF_ERROR(RefuseLfsTokenizer(folder_));
    RETURN_IF_ERROR(ResolveTables());
    for (const ModelWeight& weight : WeightsOf(config_)) {
      if (!tensors_.contains(weight.layout.name)) RETURN_IF_ERROR(Resolve(weight.layout));
    }
    if (index_.contains(LayoutOf(config_, Weight::kQ, config_.layers).name)) {
      spdlog::warn("{} stores more layers than its num_hidden_layers; using the first {}",
                   folder_.string(), config_.layers);
    }
    return Describe(folder_, WeightIdentity());
  }

 private:
  absl::Status Read(const ModelWeight& weight, int64_t first, int64_t count,
                    float* out) const override {
    const WeightLayout& layout = weight.layout;
    return tensors_.at(layout.name).Read(first * layout.columns, count * layout.columns, out);
  }

  // Only the header is read through the mapping.
  struct Shard {
    SafetensorsFile contents;
    File file;
  };

  absl::Status OpenShard(const std::string& name) {
    if (shards_.contains(name)) return absl::OkStatus();
    ASSIGN_OR_RETURN(SafetensorsFile contents, SafetensorsFile::Open(folder_ / name));
    ASSIGN_OR_RETURN(File file, File::Open(folder_ / name, O_RDONLY));
    shards_.emplace(name, Shard{std::move(contents), std::move(file)});
    return absl::OkStatus();
  }

  absl::Status OpenShards() {
    if (Exists(folder_ / kWeightIndexFile)) {
      ASSIGN_OR_RETURN(index_, ReadWeightIndex(folder_));
      for (const auto& [tensor, file] : index_) {
        const absl::Status status = OpenShard(file);
        if (absl::IsNotFound(status)) {
          return Invalid("%s is missing, and %s lists it; download or copy it again",
                         (folder_ / file).string(), kWeightIndexFile);
        }
        RETURN_IF_ERROR(status);
      }
      return absl::OkStatus();
    }
    if (!Exists(folder_ / kSingleWeightFile)) return NoSafetensors(folder_.string());
    RETURN_IF_ERROR(OpenShard(kSingleWeightFile));
    for (const auto& [tensor, view] : shards_.at(kSingleWeightFile).contents.tensors) {
      index_[tensor] = kSingleWeightFile;
    }
    return absl::OkStatus();
  }

  absl::StatusOr<StoredTensor> Find(const WeightLayout& layout) const {
    static const std::map<std::string, StoredTensor::Type> kTypes = {
        {"F32", StoredTensor::Type::kF32},
        {"F16", StoredTensor::Type::kF16},
        {"BF16", StoredTensor::Type::kBf16}};
    const auto listed = index_.find(layout.name);
    if (listed == index_.end()) {
      return Invalid("%s: tensor %s is missing, and config.json calls for it", folder_.string(),
                     layout.name);
    }
    const Shard& shard = shards_.at(listed->second);
    const std::string label = (folder_ / listed->second).string() + ": tensor " + layout.name;
    const auto found = shard.contents.tensors.find(layout.name);
    if (found == shard.contents.tensors.end()) {
      return Invalid("%s is missing, though %s puts it there", label, kWeightIndexFile);
    }
    const TensorView& view = found->second;
    if (!kTypes.contains(view.dtype)) {
      return Invalid("%s has type %s; use the original model, in F32, F16 or BF16", label,
                     view.dtype);
    }
    if (view.shape != layout.shape()) {
      return Invalid("%s has shape [%s], but config.json calls for [%s]", label,
                     absl::StrJoin(view.shape, ", "), absl::StrJoin(layout.shape(), ", "));
    }
    return StoredTensor{label, &shard.file, view.bytes.data() - shard.contents.file.bytes().data(),
                        kTypes.at(view.dtype)};
  }

  absl::Status Resolve(const WeightLayout& layout) {
    ASSIGN_OR_RETURN(tensors_[layout.name], Find(layout));
    return absl::OkStatus();
  }

  // As in transformers, a tied model may store its table under either name, and one that stores
  // two different tables is not tied after all.
  absl::Status ResolveTables() {
    const bool tied = std::exchange(config_.tied, false);
    const WeightLayout embedding = LayoutOf(config_, Weight::kEmbedding, 0);
    const WeightLayout head = LayoutOf(config_, Weight::kHead, 0);
    const bool has_head = index_.contains(head.name);
    if (tied && !(has_head && index_.contains(embedding.name))) {
      ASSIGN_OR_RETURN(tensors_[embedding.name], Find(has_head ? head : embedding));
      config_.tied = true;
      return absl::OkStatus();
    }
    RETURN_IF_ERROR(Resolve(embedding));
    RETURN_IF_ERROR(Resolve(head));
    if (!tied) return absl::OkStatus();
    ASSIGN_OR_RETURN(config_.tied, HaveEqualValues(tensors_[embedding.name], tensors_[head.name],
                                                   head.rows * head.columns));
    if (!config_.tied) {
      spdlog::warn("{} sets tie_word_embeddings, but stores a different head; using that head",
                   folder_.string());
    }
    return absl::OkStatus();
  }

  // Where each tensor is, and the state of each file.
  std::string WeightIdentity() const {
    std::string identity = absl::StrJoin(index_, ",", absl::PairFormatter("="));
    for (const auto& [name, shard] : shards_) identity += IdentityOf(shard.file);
    return identity;
  }

  Path folder_;
  std::map<std::string, Shard> shards_;          // by file name
  std::map<std::string, std::string> index_;     // from tensor to file name
  std::map<std::string, StoredTensor> tensors_;  // by WeightLayout::name
};

}  // namespace

absl::StatusOr<std::unique_ptr<SourceModel>> SourceModel::Open(const Path& folder) {
  ASSIGN_OR_RETURN(ModelConfig config, ReadModelConfig(folder));
  auto model = std::make_unique<FolderModel>(folder, std::move(config));
  RETURN_IF_ERROR(model->Load());
  return model;
}

}  // namespace quarot
