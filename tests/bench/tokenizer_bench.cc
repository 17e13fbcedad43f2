// tokenizer_bench MODEL_FOLDER TEXT_FILE: the CPU time to load a tokenizer and to encode with it.

#include <algorithm>
#include <ctime>
#include <iostream>

#include "absl/functional/function_ref.h"
#include "server/text/tokenizer.h"

namespace quarot {
namespace {

absl::StatusOr<double> MedianSeconds(absl::FunctionRef<absl::Status()> work) {
  std::vector<double> seconds(5);
  for (double& taken : seconds) {
    const std::clock_t start = std::clock();
    RETURN_IF_ERROR(work());
    taken = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
  }
  std::sort(seconds.begin(), seconds.end());
  return seconds[seconds.size() / 2];
}

absl::Status Run(const Path& folder, const Path& text_file) {
  ASSIGN_OR_RETURN(const double load,
                   MedianSeconds([&] { return Tokenizer::Load(folder).status(); }));
  absl::PrintF("load: %.0f ms\n", load * 1e3);
  ASSIGN_OR_RETURN(const auto tokenizer, Tokenizer::Load(folder));
  ASSIGN_OR_RETURN(const std::string text, ReadFile(text_file));
  const std::vector<std::pair<const char*, std::string>> inputs = {
      {"the file", text},
      {"one 2 MB word", std::string(2'000'000, 'a')},
      {"2 MB of spaces", std::string(2'000'000, ' ')}};
  for (const auto& input : inputs) {
    ASSIGN_OR_RETURN(const double seconds, MedianSeconds([&] {
                       return tokenizer->Encode(input.second, false).status();
                     }));
    absl::PrintF("%s: %.1f MB/s\n", input.first, input.second.size() / seconds / 1e6);
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace quarot

int main(int argc, char** argv) {
  const absl::Status status =
      argc == 3 ? quarot::Run(argv[1], argv[2])
                : quarot::Invalid("usage: tokenizer_bench MODEL_FOLDER TEXT_FILE");
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
