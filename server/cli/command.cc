#include "server/cli/command.h"

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "engine/base/host.h"
#include "server/cli/report.h"

namespace quarot {

constexpr char kGatePayload[] = "quarot/gate";

absl::Status GateMissed(const std::string& message) {
  absl::Status status = absl::FailedPreconditionError(message);
  status.SetPayload(kGatePayload, {});
  return status;
}

bool IsGateMissed(const absl::Status& status) {
  return status.GetPayload(kGatePayload).has_value();
}

CLI::Validator Between(int least, int most) {
  const auto problem = [=](const std::string& text) {
    int value = 0;
    if (!absl::SimpleAtoi(text, &value) || value < least || value > most) {
      return absl::StrFormat("'%s' is not a whole number from %d to %d", text, least, most);
    }
    const bool octal = std::strtol(text.c_str(), nullptr, 0) != value;  // as CLI11 would read it
    return octal ? absl::StrFormat("write '%s' without its leading zero", text) : "";
  };
  return {problem, ""};
}

int64_t SizeFlag(const char* name, const std::string& text) {
  const absl::StatusOr<int64_t> size = ParseSize(text);
  if (!size.ok()) throw CLI::ValidationError(name, std::string(size.status().message()));
  if (*size <= 0) throw CLI::ValidationError(name, "must be above 0");
  return *size;
}

CLI::Option* AddSize(CLI::App& command, const char* name, int64_t& bytes, const char* help) {
  const auto set = [&bytes, name](const std::string& text) { bytes = SizeFlag(name, text); };
  return command.add_option_function<std::string>(name, set, help)->type_name("SIZE");
}

void AddReportFlag(CLI::App& command, std::string& file) {
  command.add_option("-o,--output", file, "Also write the results to a .json, .md or .html file")
      ->type_name("FILE")
      ->check(ReportFileProblem);
}

CLI::Validator Within(double least, double most) {
  const auto problem = [=](const std::string& text) {
    double value = 0;
    if (absl::SimpleAtod(text, &value) && value >= least && value <= most) return std::string();
    return absl::StrFormat("'%s' is not a number from %.10g to %.10g", text, least, most);
  };
  return {problem, ""};
}

CLI::Option* AddSeconds(CLI::App& command, const char* name, absl::Duration& duration,
                        const char* help, double least) {
  const auto set = [&duration](double seconds) { duration = absl::Seconds(seconds); };
  return command.add_option_function<double>(name, set, help)
      ->type_name("SECONDS")
      ->check(Within(least, 1e6))
      ->default_str(absl::StrCat(absl::ToDoubleSeconds(duration)));
}

CLI::Option* AddApiKeyFlag(CLI::App& command, std::string& key, const char* help) {
  return command.add_option("--api-key", key, help)
      ->envname("QUAROT_API_KEY")
      ->transform(
          [](const std::string& text) { return std::string(absl::StripAsciiWhitespace(text)); })
      ->check([](const std::string& text) {
        return std::ranges::all_of(text, absl::ascii_isprint)
                   ? ""
                   : "it, or QUAROT_API_KEY, must be one line of printable ASCII";
      });
}

void AddTlsFlags(CLI::App& command, const std::string& prefix, TlsFiles& files,
                 const std::string& authorities) {
  const auto add = [&](const char* name, std::string& path, const std::string& help) {
    return command.add_option(prefix + name, path, help)->check(CLI::ExistingFile);
  };
  CLI::Option* certificate = add("certfile", files.certificate, "The certificate to show, as PEM");
  add("keyfile", files.key, "Its private key, unless it is in the same file")->needs(certificate);
  add("ca-certs", files.authorities, authorities);
}

}  // namespace quarot
