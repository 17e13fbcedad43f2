#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "server/text/grammar/budget.h"

namespace quarot::grammar {

using Json = nlohmann::ordered_json;

// What one value must satisfy, all at once: schema objects whose $ref, allOf and format are already
// in the list, and the arrays of anyOf and oneOf that are still to be chosen from.
using Parts = std::vector<const Json*>;

enum Type : uint8_t {
  kNull = 1,
  kBoolean = 2,
  kInteger = 4,
  kFraction = 8,  // a number that is not an integer
  kString = 16,
  kArray = 32,
  kObject = 64,
  kAnyType = 127,
};

// Reads one JSON Schema document, which must outlive it. Throws a Refusal that names the place.
// Every part that it hands out has only known keywords, with values of the right type.
class Schema {
 public:
  Schema(const Json& document, Budget& budget);
  ~Schema();

  // Adds `schema`'s demands to `parts`.
  void Add(const Json& schema, Parts& parts, int depth = 0);

  // `parts` once for each way to make its first choice, or nothing if no choice is left.
  std::vector<Parts> Choose(const Parts& parts);

  // The rest take parts without choices.

  // The value of `keyword` in each part that has it.
  Parts All(const Parts& parts, std::string_view keyword);

  // The most that is demanded by a minimum such as minItems, and the least allowed by a maximum.
  int32_t Least(const Parts& parts, std::string_view keyword);
  int32_t Most(const Parts& parts, std::string_view keyword);

  uint8_t Types(const Parts& parts);

  // The values of the right type that enum and const leave, if there is either.
  std::optional<Parts> Values(const Parts& parts);

  // The demands on an array's item, and on an object's property (with null, one not listed).
  Parts Item(const Parts& parts, size_t index);
  Parts Property(const Parts& parts, const std::string* name);

  // Such as "#/properties/age". Empty if `value` is not in the document.
  std::string PathOf(const Json& value) const;
  [[noreturn]] void Refuse(const Json& where, const std::string& reason) const;

 private:
  const Json& Member(const Json& object, std::string_view key);
  const Json& Resolve(const Json& reference);
  void Check(const Json& schema, int depth);
  std::vector<Parts> Alternatives(const Parts& parts, const Json& choice);
  bool ProvablyEmpty(const Parts& parts, int choices, int levels);

  const Json& document_;
  Budget& budget_;
  std::set<const Json*> checked_;
  std::set<const Json*> exclusive_;                    // the arrays of oneOf
  std::map<const Json*, std::unique_ptr<Json>> tags_;  // each discriminator, as a `required`
};

}  // namespace quarot::grammar
