#include "server/cli/gguf_models.h"

#include <xxhash.h>

#include "engine/base/log.h"
#include "engine/gguf/gguf_model.h"
#include "engine/gguf/writer.h"
#include "server/text/gguf/gguf_text.h"

namespace quarot {
namespace {

// The folder is named for its contents, so processes that race write the same bytes.
absl::StatusOr<Path> Unpack(const GgufModel& gguf, const Path& path) {
  auto files = UnpackGgufText(gguf.file().metadata);
  if (!files.ok()) return Invalid("%s: %s", path.string(), files.status().message());
  (*files)["config.json"] = gguf.config_json();
  uint64_t hash = 0;
  for (const auto& [name, text] : *files)
    hash = XXH3_64bits_withSeed(text.data(), text.size(), hash);
  Path folder =
      CacheHome() / "quarot" / absl::StrFormat("%.100s-%016x", path.filename().string(), hash);
  RETURN_IF_ERROR(CreateFolder(folder));
  for (const auto& [name, text] : *files) {
    if (!Exists(folder / name)) RETURN_IF_ERROR(WriteFileAtomically(folder / name, text));
  }
  return folder;
}

absl::Status Adopt(std::unique_ptr<GgufModel> gguf, OpenedModel& model) {
  RETURN_IF_ERROR(gguf->SetFolder(model.folder));
  model.gguf_scheme = gguf->scheme();
  model.gguf_bytes = gguf->file().bytes;
  model.source = std::move(gguf);
  return absl::OkStatus();
}

}  // namespace

absl::Status OpenIfGguf(OpenedModel& model) {
  if (!GgufFile::IsAt(model.name)) return absl::OkStatus();
  ASSIGN_OR_RETURN(std::unique_ptr<GgufModel> gguf, GgufModel::Open(model.name));
  ASSIGN_OR_RETURN(model.folder, Unpack(*gguf, model.name));
  return Adopt(std::move(gguf), model);
}

absl::StatusOr<const GgmlMix*> ChooseMix(const std::string& scheme) {
  if (scheme.empty() || scheme == "auto") return GgmlMix::Find("Q4_K_M");
  if (const GgmlMix* mix = GgmlMix::Find(scheme == "float" ? "F16" : scheme)) return mix;
  return Invalid("a GGUF cannot hold %s; use one of ggml's schemes, such as Q4_K_M", scheme);
}

absl::StatusOr<int64_t> ExportGguf(const OpenedModel& model, const GgmlMix& mix, int threads,
                                   const Path& path) {
  if (Exists(path)) {
    return absl::AlreadyExistsError(path.string() +
                                    " already exists; remove it or choose another name");
  }
  absl::StatusOr<GgufMetadata> text = PackGgufText(model.folder, model.source->config());
  if (!text.ok() && model.synthetic) {
    text.emplace().SetText("tokenizer.ggml.model", "none");  // llama.cpp can still time it
  }
  RETURN_IF_ERROR(text.status());
  if (path.has_parent_path()) RETURN_IF_ERROR(CreateFolder(path.parent_path()));
  RETURN_IF_ERROR(WriteGguf(*model.source, mix, *std::move(text), threads, path));
  ASSIGN_OR_RETURN(const GgufFile written, GgufFile::Open(path));
  return written.bytes;
}

absl::Status ConvertToMix(OpenedModel& model, const GgmlMix& mix, int threads,
                          const std::string& name) {
  if (model.gguf_scheme == mix.name) return absl::OkStatus();
  const Path path = CacheHome() / "quarot" /
                    absl::StrFormat("%s-%s-%s-%d.gguf", name, mix.name, model.source->fingerprint(),
                                    kGgufEncoderVersion);
  if (!Exists(path)) {
    spdlog::info("Preparing {} as {}, once; it is kept in {}", model.name, mix.name, path.string());
    RETURN_IF_ERROR(CreateFolder(path.parent_path()));
    // The model's own tokenizer is what runs. The one in the file only makes its size the real one.
    GgufMetadata text = PackGgufText(model.folder, model.source->config()).value_or(GgufMetadata());
    RETURN_IF_ERROR(WriteGguf(*model.source, mix, std::move(text), threads, path));
  }
  ASSIGN_OR_RETURN(std::unique_ptr<GgufModel> gguf, GgufModel::Open(path));
  return Adopt(std::move(gguf), model);
}

}  // namespace quarot
