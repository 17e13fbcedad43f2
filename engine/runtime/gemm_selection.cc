#include "engine/runtime/gemm_selection.h"

#ifdef QUAROT_CUDA

#include "engine/base/json.h"

namespace quarot {

Json EncodeGemmShape(const cuda::GemmShape& shape) {
  return {{"bits", shape.bits},
          {"grouped", shape.grouped},
          {"rows", shape.row_count},
          {"k", shape.k},
          {"swiglu", shape.swiglu}};
}

cuda::GemmShape DecodeGemmShape(const Json& json) {
  return {.bits = json.at("bits"),
          .grouped = json.at("grouped"),
          .row_count = json.at("rows"),
          .k = json.at("k"),
          .swiglu = json.at("swiglu")};
}

absl::Status ApplyGemmSelection(const std::string& selection, cuda::GemmTable& table) try {
  if (selection.empty()) return absl::OkStatus();
  const Json json = Json::parse(selection);
  for (const auto& [name, reason] : json.at("rejected").items()) table.RejectKernel(name);
  for (const Json& entry : json.at("shapes")) {
    const cuda::GemmShape shape = DecodeGemmShape(entry.at("shape"));
    for (const Json& choice : entry.at("choices")) {
      const std::string name = choice.at(1);
      const cuda::GemmKernel* kernel = table.FindKernel(name);
      if (!std::ranges::contains(table.ListCandidates(shape), kernel)) {
        return Invalid("the kernel selection names %s, which is not a candidate for its shape",
                       name);
      }
      table.SetChoice(shape, choice.at(0), {.kernel = kernel, .schedule = choice.at(2)});
    }
  }
  return absl::OkStatus();
} catch (const Json::exception& error) {
  return Invalid("the kernel selection is malformed: %s", error.what());
}

}  // namespace quarot

#endif
