#include "server/cli/config_file.h"

#include <yaml-cpp/yaml.h>

#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "engine/base/files.h"

namespace quarot {
namespace {

void ReadConfigFile(const Path& path, CLI::App& command) {
  const auto error = [&](const YAML::Mark& at, const std::string& problem) {
    return CLI::ValidationError(absl::StrFormat("%s, line %d", path.string(), at.line + 1),
                                problem);
  };
  const absl::StatusOr<std::string> text = ReadTextFile(path);
  if (!text.ok()) throw CLI::ValidationError(std::string(text.status().message()));
  std::vector<YAML::Node> documents;
  try {
    documents = YAML::LoadAll(*text);
  } catch (const YAML::Exception& exception) {
    throw error(exception.mark, "not valid YAML: " + exception.msg);
  }

  std::set<std::string> seen;
  for (const YAML::Node& settings : documents) {
    if (settings.IsNull()) continue;
    if (!settings.IsMap()) throw error(settings.Mark(), "expected lines such as `port: 8000`");
    for (const auto& setting : settings) {
      const YAML::Mark at = setting.first.Mark();
      const std::string name =
          absl::StrReplaceAll(absl::AsciiStrToLower(setting.first.Scalar()), {{"_", "-"}});
      CLI::Option* option = command.get_option_no_throw(name == "model" ? name : "--" + name);
      if (option == nullptr || name == "config" || name == "help") {
        throw error(at, name + " is not a setting");
      }
      if (!seen.insert(name).second) throw error(at, name + " is given twice");
      if (!setting.second.IsScalar()) throw error(at, name + " needs one value");
      if (option->count() > 0) continue;
      try {
        option->add_result(setting.second.Scalar())->run_callback();
      } catch (const CLI::ParseError& exception) {
        throw error(at, exception.what());
      }
    }
  }
}

}  // namespace

// An option's callback runs before CLI11 checks which options need others, so those may be split
// between the file and the command line.
void AddConfigFlag(CLI::App& command) {
  const auto read = [&command](const std::string& path) { ReadConfigFile(path, command); };
  command
      .add_option_function<std::string>("--config", read,
                                        "A YAML file of these settings; flags come first")
      ->type_name("FILE");
}

}  // namespace quarot
