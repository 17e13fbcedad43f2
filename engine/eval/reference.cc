#include "engine/eval/reference.h"

#include <fcntl.h>
#include <xxhash.h>

#include "engine/base/log.h"

namespace quarot {
namespace {

std::string FileName(const std::string& identity, const Script& script) {
  std::vector<int32_t> words;
  const auto add = [&](const std::vector<int32_t>& list) {
    words.push_back(static_cast<int32_t>(list.size()));
    words.insert(words.end(), list.begin(), list.end());
  };
  for (const Step& step : script) {
    for (const StepSequence& s : step.sequences) {
      for (const auto& list : {{s.position, s.logit_rows}, s.tokens, s.pages, s.targets}) add(list);
    }
  }
  return absl::StrFormat("%016x-%016x", XXH3_64bits(identity.data(), identity.size()),
                         XXH3_64bits(words.data(), 4 * words.size()));
}

// It covers the name, so that one file cannot pass for another.
uint64_t Checksum(const Path& path, std::span<const float> values) {
  const std::string name = path.filename();
  return XXH3_64bits_withSeed(values.data(), values.size_bytes(),
                              XXH3_64bits(name.data(), name.size()));
}

// A file is the checksum, and then the values.
absl::Status WriteValues(const Path& path, std::span<const float> values) {
  const uint64_t checksum = Checksum(path, values);
  const std::string_view parts[] = {
      {reinterpret_cast<const char*>(&checksum), sizeof checksum},
      {reinterpret_cast<const char*>(values.data()), values.size_bytes()}};
  return WriteFileAtomically(path, parts);
}

absl::StatusOr<std::vector<float>> ReadValues(const Path& path) {
  ASSIGN_OR_RETURN(const File file, File::Open(path, O_RDONLY));
  ASSIGN_OR_RETURN(const int64_t size, file.Size());
  uint64_t checksum = 0;
  RETURN_IF_ERROR(file.ReadAt(0, std::as_writable_bytes(std::span(&checksum, 1))));
  std::vector<float> values((size - sizeof checksum) / 4);
  RETURN_IF_ERROR(file.ReadAt(sizeof checksum, std::as_writable_bytes(std::span(values))));
  if (checksum != Checksum(path, values)) return Invalid("%s is damaged; run again", path.string());
  return values;
}

}  // namespace

absl::StatusOr<std::vector<Path>> Reference::Files(std::span<const Script> scripts,
                                                   const Reduce& reduce) {
  std::vector<Path> files, missing_files;
  std::vector<Script> missing;
  for (const Script& script : scripts) {
    files.push_back(folder_ / FileName(model_->identity(), script));
    if (ReadValues(files.back()).ok()) continue;
    missing.push_back(script);
    missing_files.push_back(files.back());
  }
  spdlog::info("The reference has run {} of {} batches before; its results are kept in {}",
               scripts.size() - missing.size(), scripts.size(), folder_.string());
  if (missing.empty()) return files;
  RETURN_IF_ERROR(CreateFolder(folder_));
  RETURN_IF_ERROR(
      model_->Run(missing, memory_, [&](size_t i, StreamedModel::States states) -> absl::Status {
        ASSIGN_OR_RETURN(const std::vector<float> values, reduce(missing[i], std::move(states)));
        return WriteValues(missing_files[i], values);
      }));
  return files;
}

absl::StatusOr<RunStep> Reference::Replay(std::span<const Script> scripts) {
  const auto whole = [](const Script& /*script*/, StreamedModel::States states) { return states; };
  ASSIGN_OR_RETURN(const std::vector<Path> files, Files(scripts, whole));
  return model_->Replay([files](size_t script) { return ReadValues(files[script]); });
}

absl::StatusOr<std::vector<float>> Reference::Logprobs(std::span<const Script> scripts) {
  const auto score = [&](const Script& script, StreamedModel::States states) {
    return ScoreTargets(script, model_->Replay([&](size_t /*only*/) { return std::move(states); }));
  };
  ASSIGN_OR_RETURN(const std::vector<Path> files, Files(scripts, score));
  std::vector<float> logprobs;
  for (const Path& file : files) {
    ASSIGN_OR_RETURN(const std::vector<float> values, ReadValues(file));
    logprobs.insert(logprobs.end(), values.begin(), values.end());
  }
  return logprobs;
}

}  // namespace quarot
