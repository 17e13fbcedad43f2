#pragma once

// From a MODEL argument to a checkpoint, as every command does it.

#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <string>

#include "engine/checkpoint/scheme.h"
#include "engine/model/source_model.h"
#include "engine/runtime/runner_options.h"

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
}

namespace quarot {

struct ModelFlags {
  std::string scheme;  // empty: as MODEL:SCHEME says, or the command's default
  int threads = 0;
  int ranks = 1;
  int replicas = 1;  // with ranks on this host
  int nodes = 1;     // the hosts that a replica spans
  int wire_bits = 8;
  std::string device = "auto";
  bool share_gpus = false;
  bool synthetic_weights = false;
  double max_kl = std::numeric_limits<double>::infinity();  // for a model that is quantized here
  bool config_only = false;  // no weights are downloaded, and only a GGUF has a source

  // Synthetic weights are made as floats and quantized, so that all schemes have the same model.
  // Otherwise each rank makes random codes in place, which is far quicker.
  bool quantize_synthetic = false;
};

void AddSchemeFlag(CLI::App& command, ModelFlags& flags);

// Declares --scheme, --threads, --device and --synthetic-weights, with their defaults.
void AddSourceFlags(CLI::App& command, ModelFlags& flags);

// Those, and --tensor-parallel-size, --wire and --share-gpus.
void AddModelFlags(CLI::App& command, ModelFlags& flags);

// Declares --max-kl, for the commands that must not go on with a ruined model.
void AddQualityFlag(CLI::App& command, ModelFlags& flags);

// A SCHEME as quarot spells it: "auto", "float", "w4a8kv4" or "Q4_K_M".
absl::StatusOr<std::string> CanonicalScheme(const std::string& text);

// A MODEL argument, found and opened.
struct OpenedModel {
  std::string name;    // MODEL without its scheme
  std::string scheme;  // as asked for, in its canonical spelling, or empty
  Path folder;
  std::unique_ptr<SourceModel> source;  // null for a checkpoint
  bool synthetic = false;
  std::string gguf_scheme;  // if the source is a GGUF: its mix, and the size of its files
  int64_t gguf_bytes = 0;
};

absl::StatusOr<OpenedModel> OpenModel(const std::string& model, const ModelFlags& flags);

// Refuses a checkpoint of `scheme` if another was asked for.
absl::Status CheckAskedScheme(const OpenedModel& model, const Scheme& scheme);

// What a command will ask of each replica. 0 stands for the device's default, or for no minimum.
struct RequestedSizes {
  int slots = 0;
  int max_step_tokens = 0;
  int context = 0;
  int64_t kv_bytes = 0;
};

struct PreparedModel {
  std::string name;    // MODEL without its scheme
  std::string scheme;  // such as "w4a8kv4"
  Path folder;         // the checkpoint, with its tokenizer and template
  ModelConfig config;
  int64_t weight_bytes = 0;
  int64_t page_bytes = 0;  // one KV page, over all layers and ranks

  // The checkpoint, ranks, wire and devices are set, with the requested sizes. The pages are
  // the caller's to choose.
  ReplicaOptions replica;

  // Hardware::RoomForPages, for the sizes in `replica`.
  std::function<absl::StatusOr<int64_t>(const ReplicaOptions& replica, int64_t least_pages)>
      room_for_pages;

  // What to report beside its quality. These are `scheme` and `weight_bytes`, except that a GGUF
  // or a ggml scheme that runs as `float` has the name of its mix and the size of its file.
  std::string stored_scheme;
  int64_t stored_bytes = 0;

  std::string quality;  // as measured when it was quantized, in words; or empty
};

// Downloads and quantizes `model` where needed, caches the result, and checks that it can be split
// over the ranks. A float model with no scheme given gets `default_scheme`. On a GPU, `sizes` that
// do not fit are an error before anything is quantized.
absl::StatusOr<PreparedModel> PrepareModel(const std::string& model, const ModelFlags& flags,
                                           const std::string& default_scheme,
                                           const RequestedSizes& sizes = {});

}  // namespace quarot
