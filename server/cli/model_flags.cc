// The flags that models.h declares.

#include "engine/base/host.h"
#include "engine/checkpoint/checkpoint.h"
#include "engine/checkpoint/shape.h"
#include "server/cli/command.h"
#include "server/cli/models.h"

namespace quarot {

void AddSchemeFlag(CLI::App& command, ModelFlags& flags) {
  command
      .add_option("--scheme", flags.scheme,
                  "auto, float, widths such as w4a8kv4, or ggml's Q4_K_M and the like")
      ->type_name("SCHEME")
      ->check([](const std::string& text) {
        return std::string(CanonicalScheme(text).status().message());
      });
}

void AddSourceFlags(CLI::App& command, ModelFlags& flags) {
  AddSchemeFlag(command, flags);
  flags.threads = UsableCores();
  command.add_option("--threads", flags.threads, "Threads in all, shared among the ranks")
      ->check(Between(1, 1024))
      ->capture_default_str();
  command.add_option("--device", flags.device, "auto is the GPUs, if there are any")
      ->transform(CLI::IsMember({"auto", "cpu", "cuda"}, CLI::ignore_case))
      ->capture_default_str();
  command.add_flag("--synthetic-weights", flags.synthetic_weights,
                   "Use random weights, which needs only config.json");
}

void AddQualityFlag(CLI::App& command, ModelFlags& flags) {
  flags.max_kl = kDefaultMaxKl;
  command
      .add_option("--max-kl", flags.max_kl,
                  "Fail if quantizing takes the model further than this from float")
      ->check(Within(0, HUGE_VAL))
      ->capture_default_str();
}

void AddModelFlags(CLI::App& command, ModelFlags& flags) {
  AddSourceFlags(command, flags);
  command.add_option("--tensor-parallel-size", flags.ranks, "Ranks to split the model over")
      ->check(Between(1, 1024))
      ->capture_default_str();
  command
      .add_option_function<std::string>(
          "--wire",
          [&flags](const std::string& name) {
            flags.wire_bits = name == "int8" ? 8 : name == "int4" ? 4 : kWireFloatBits;
          },
          "The partial sums that ranks exchange")
      ->transform(CLI::IsMember({"int8", "int4", "f32"}, CLI::ignore_case))
      ->default_str("int8");
  command.add_flag("--share-gpus", flags.share_gpus,
                   "Allow more ranks than GPUs, which is only good for testing");
}

}  // namespace quarot
