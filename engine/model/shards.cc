#include "engine/model/shards.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "engine/base/json.h"

namespace quarot {
namespace {

bool IsPlainFileName(const std::string& name) {
  return !name.empty() && name != "." && name != ".." &&
         std::ranges::none_of(name, [](char c) { return c == '/' || absl::ascii_iscntrl(c); });
}

}  // namespace

absl::StatusOr<std::map<std::string, std::string>> ReadWeightIndex(const Path& folder) {
  const Path path = folder / kWeightIndexFile;
  ASSIGN_OR_RETURN(const Json index, ReadJsonFile(path));
  const Json& weight_map = JsonMember(index, "weight_map");
  if (!weight_map.is_object() || weight_map.empty()) {
    return Invalid("%s has no weight_map from tensors to files", path.string());
  }
  std::map<std::string, std::string> files;
  for (const auto& [tensor, file] : weight_map.items()) {
    if (!file.is_string() || !IsPlainFileName(file.get<std::string>())) {
      return Invalid("%s names %s, which is outside the model's folder or is no file name",
                     path.string(), file.dump());
    }
    files[tensor] = file.get<std::string>();
  }
  return files;
}

absl::Status NoSafetensors(const std::string& model) {
  return Invalid(
      "%s has no %s or %s; PyTorch .bin and .pth weights are not read, so convert those to "
      "safetensors with transformers' save_pretrained",
      model, kSingleWeightFile, kWeightIndexFile);
}

}  // namespace quarot
