// Changing bytes nearly always breaks JSON's syntax, so most changes to an input that is JSON are
// made to its tree.

#include <algorithm>
#include <random>
#include <vector>

#include "engine/base/json.h"

extern "C" size_t LLVMFuzzerMutate(char* data, size_t size, size_t max_size);

namespace quarot::fuzz {
namespace {

using Random = std::minstd_rand;

struct Place {
  std::string key;  // empty outside an object
  Json* value;
};

void Collect(const std::string& key, Json& value, std::vector<Place>& places) {
  places.push_back({key, &value});
  if (!value.is_structured()) return;
  for (auto it = value.begin(); it != value.end(); ++it) {
    Collect(value.is_object() ? it.key() : "", *it, places);
  }
}

Place Pick(Json& root, Random& random) {
  std::vector<Place> places;
  Collect("", root, places);
  return places[random() % places.size()];
}

std::string MutateText(std::string text) {
  const size_t size = text.size();
  text.resize(size + 32);
  text.resize(LLVMFuzzerMutate(text.data(), size, text.size()));
  return text;
}

// Puts a part of `donor` into a container of `root`, or in the place of one of its values.
void Graft(Json& root, Json donor, Random& random) {
  const Place part = Pick(donor, random);
  Json& target = *Pick(root, random).value;
  if (target.is_object() && random() % 4 != 0) {
    target[random() % 4 == 0 ? MutateText(part.key) : part.key] = *part.value;
  } else if (target.is_array() && random() % 4 != 0) {
    target.push_back(*part.value);
  } else {
    target = *part.value;
  }
}

void Mutate(Json& root, Random& random) {
  static const Json edges = *ParseJson(R"([null, true, false, "", [], {}, 0, 1, -1, 2, 255, 1000,
      65536, 0.5, -0.0, 1e-9, 1e18, 1e39, 1e308, -1e308, 5e-324, 2147483647, 2147483648,
      -2147483648, 4294967296, 9223372036854775807, -9223372036854775808, 18446744073709551615])");
  if (random() % 4 == 0) return Graft(root, root, random);
  Json& value = *Pick(root, random).value;
  if (value.is_string() && random() % 4 != 0) {
    value = MutateText(value.get<std::string>());
  } else if (value.is_structured() && !value.empty() && random() % 4 != 0) {
    value.erase(std::next(value.begin(), static_cast<int>(random() % value.size())));
  } else {
    value = edges[random() % edges.size()];
  }
}

// The size written, or 0 if it does not fit.
size_t Write(const Json& json, char* out, size_t max_size) {
  const std::string text = json.dump(-1, ' ', false, Json::error_handler_t::replace);
  return text.size() > max_size ? 0 : text.copy(out, max_size);
}

}  // namespace

extern "C" size_t LLVMFuzzerCustomMutator(char* data, size_t size, size_t max_size, unsigned seed) {
  Random random(seed);
  absl::StatusOr<Json> json = ParseJson({data, size});
  if (!json.ok() || random() % 8 == 0) return LLVMFuzzerMutate(data, size, max_size);
  Mutate(*json, random);
  return Write(*json, data, max_size);
}

extern "C" size_t LLVMFuzzerCustomCrossOver(const char* data, size_t size, const char* other,
                                            size_t other_size, char* out, size_t max_size,
                                            unsigned seed) {
  Random random(seed);
  absl::StatusOr<Json> json = ParseJson({data, size});
  absl::StatusOr<Json> donor = ParseJson({other, other_size});
  if (json.ok() && donor.ok()) {
    Graft(*json, *std::move(donor), random);
    return Write(*json, out, max_size);
  }
  const size_t from = random() % (other_size + 1);
  return std::string(data, size)
      .insert(random() % (size + 1), other + from, random() % (other_size - from + 1))
      .copy(out, max_size);
}

}  // namespace quarot::fuzz
