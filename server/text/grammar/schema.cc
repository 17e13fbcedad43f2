#include "server/text/grammar/schema.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "engine/base/json.h"
#include "server/text/grammar/keywords.h"
#include "server/text/grammar/rules.h"

namespace quarot::grammar {
namespace {

constexpr int kMaxIndirection = 64;
constexpr char kTooIndirect[] = "$ref, allOf, anyOf and oneOf form a loop or nest over 64 deep";

// How far a proof that two alternatives exclude each other looks.
constexpr int kProofChoices = 8;
constexpr int kProofLevels = 2;

uint8_t TypeOf(const Json& value) {
  if (value.is_number()) return std::fmod(value.get<double>(), 1) == 0 ? kInteger : kFraction;
  return TypeNamed(value.type_name());
}

const Json* FirstChoice(const Parts& parts) {
  const auto choice = std::ranges::find_if(parts, [](const Json* p) { return p->is_array(); });
  return choice == parts.end() ? nullptr : *choice;
}

bool FindPath(const Json& json, const Json& wanted, std::string& path) {
  if (&json == &wanted) return true;
  if (!json.is_structured()) return false;
  for (const auto& item : json.items()) {
    if (!FindPath(item.value(), wanted, path)) continue;
    path.insert(0, "/" + item.key());
    return true;
  }
  return false;
}

std::string PercentDecoded(const std::string& text) {
  std::string decoded;
  for (size_t i = 0; i < text.size(); ++i) {
    uint8_t byte = 0;
    const bool coded = text[i] == '%' && i + 2 < text.size() &&
                       std::from_chars(&text[i + 1], &text[i + 3], byte, 16).ptr == &text[i + 3];
    decoded += coded ? static_cast<char>(byte) : text[i];
    if (coded) i += 2;
  }
  return decoded;
}

int32_t Count(const Json& value) { return std::min<double>(value.get<double>(), kNoLimit); }

}  // namespace

Schema::Schema(const Json& document, Budget& budget) : document_(document), budget_(budget) {}
Schema::~Schema() = default;

std::string Schema::PathOf(const Json& value) const {
  std::string path;
  return FindPath(document_, value, path) ? "#" + path : "";
}

void Schema::Refuse(const Json& where, const std::string& reason) const {
  const std::string path = PathOf(where);
  throw Refusal((path.empty() ? "#" : path) + ": " + reason);
}

const Json& Schema::Member(const Json& object, std::string_view key) {
  budget_.Spend(1 + object.size() * (1 + key.size() / 64) / 8);
  return JsonMember(object, key);
}

const Json& Schema::Resolve(const Json& reference) {
  budget_.Spend(reference.get_ref<const std::string&>().size());
  const std::vector<std::string> steps =
      absl::StrSplit(PercentDecoded(reference.get<std::string>()), '/');
  if (steps[0] != "#") Refuse(reference, "$ref must be # or start with #/");
  const Json* target = &document_;
  for (size_t i = 1; i < steps.size(); ++i) {
    size_t index = 0;
    const bool is_item = target->is_array() && absl::SimpleAtoi(steps[i], &index);
    target = is_item && index < target->size()
                 ? &(*target)[index]
                 : &Member(*target, absl::StrReplaceAll(steps[i], {{"~1", "/"}, {"~0", "~"}}));
  }
  if (target->is_null()) Refuse(reference, "$ref points at nothing");
  return *target;
}

void Schema::Check(const Json& schema, int depth) {
  if (schema.is_boolean() || checked_.contains(&schema)) return;
  if (!schema.is_object()) Refuse(schema, "a schema must be an object, true or false");
  if (depth > kMaxIndirection) Refuse(schema, kTooIndirect);
  for (const auto& [keyword, value] : schema.get_ref<const Json::object_t&>()) {
    budget_.Spend(4 + value.size());
    if (const auto fault = KeywordFault(keyword, value)) Refuse(value, keyword + " " + *fault);
    if (keyword == "$ref") Check(Resolve(value), depth + 1);
    if (keyword == "oneOf") exclusive_.insert(&value);
    if (keyword == "allOf" || keyword == "anyOf" || keyword == "oneOf") {
      for (const Json& inner : value) Check(inner, depth + 1);
    }
  }
  // Alternatives whose tags have defaults differ only if the tag is written.
  if (const Json& tag = Member(Member(schema, "discriminator"), "propertyName"); tag.is_string()) {
    tags_[&schema] = std::make_unique<Json>(Json::object({{"required", Json::array({tag})}}));
  }
  checked_.insert(&schema);
}

void Schema::Add(const Json& schema, Parts& parts, int depth) {
  static const Json kNothing = Json::object({{"not", Json::object()}});
  Check(schema, depth);
  if (depth > kMaxIndirection) Refuse(schema, kTooIndirect);
  const auto add = [&](const Json* part) {
    budget_.Spend(1 + parts.size() / 4);
    if (std::ranges::count(parts, part) == 0) parts.push_back(part);
  };
  if (schema.is_boolean()) return schema.get<bool>() ? void() : add(&kNothing);
  budget_.Spend(4 + 2 * schema.size());
  for (const auto& [keyword, value] : schema.get_ref<const Json::object_t&>()) {
    if (LimitsValue(keyword)) add(&schema);
    if (keyword == "anyOf" || keyword == "oneOf") add(&value);
    if (keyword == "$ref") Add(Resolve(value), parts, depth + 1);
    if (keyword == "format") Add(FormatSchema(value.get<std::string>()), parts, depth + 1);
    if (keyword != "allOf") continue;
    for (const Json& inner : value) Add(inner, parts, depth + 1);
  }
  if (const auto tag = tags_.find(&schema); tag != tags_.end()) add(tag->second.get());
}

std::vector<Parts> Schema::Alternatives(const Parts& parts, const Json& choice) {
  budget_.Spend(choice.size() * (4 + parts.size()));
  Parts rest = parts;
  std::erase(rest, &choice);
  std::vector<Parts> alternatives(choice.size(), rest);
  for (size_t i = 0; i < choice.size(); ++i) Add(choice[i], alternatives[i]);
  return alternatives;
}

std::vector<Parts> Schema::Choose(const Parts& parts) {
  const Json* choice = FirstChoice(parts);
  if (choice == nullptr) return {};
  std::vector<Parts> alternatives = Alternatives(parts, *choice);
  for (size_t i = 0; exclusive_.contains(choice) && i < choice->size(); ++i) {
    for (size_t j = 0; j < i; ++j) {
      Parts both = alternatives[i];
      Add((*choice)[j], both);
      if (ProvablyEmpty(both, kProofChoices, 1) || ProvablyEmpty(both, kProofChoices, kProofLevels))
        continue;
      Refuse(*choice, absl::StrFormat("oneOf is enforced only if the alternatives differ in type "
                                      "or in a required constant, and %d and %d do not; use anyOf",
                                      j, i));
    }
  }
  return alternatives;
}

bool Schema::ProvablyEmpty(const Parts& parts, int choices, int levels) {
  if (const Json* choice = FirstChoice(parts)) {
    const auto empty = [&](const Parts& one) { return ProvablyEmpty(one, choices - 1, levels); };
    return choices > 0 && std::ranges::all_of(Alternatives(parts, *choice), empty);
  }
  if (const auto values = Values(parts)) return values->empty();
  const uint8_t types = Types(parts);
  if (types != kObject || levels == 0) return types == 0;
  for (const Json* required : All(parts, "required")) {
    for (const Json& name : *required) {
      const Parts property = Property(parts, name.get_ptr<const std::string*>());
      if (ProvablyEmpty(property, choices, levels - 1)) return true;
    }
  }
  return false;
}

Parts Schema::All(const Parts& parts, std::string_view keyword) {
  Parts values;
  for (const Json* part : parts) {
    budget_.Spend(1 + part->size() / 8);
    if (const auto value = part->find(keyword); value != part->end()) values.push_back(&*value);
  }
  return values;
}

int32_t Schema::Least(const Parts& parts, std::string_view keyword) {
  int32_t least = 0;
  for (const Json* value : All(parts, keyword)) least = std::max(least, Count(*value));
  return least;
}

int32_t Schema::Most(const Parts& parts, std::string_view keyword) {
  int32_t most = kNoLimit;
  for (const Json* value : All(parts, keyword)) most = std::min(most, Count(*value));
  return most;
}

uint8_t Schema::Types(const Parts& parts) {
  uint8_t types = All(parts, "not").empty() ? kAnyType : 0;
  for (const Json* part : parts) {
    const Json& type = Member(*part, "type");
    if (type.is_null()) continue;
    budget_.Spend(type.size());
    uint8_t named = Member(*part, "nullable") == true ? kNull : 0;
    for (const Json& name : type) named |= TypeNamed(name);  // a string iterates as itself
    types &= named;
  }
  return types;
}

std::optional<Parts> Schema::Values(const Parts& parts) {
  std::vector<Parts> lists;
  for (const Json* value : All(parts, "const")) lists.push_back({value});
  for (const Json* list : All(parts, "enum")) {
    budget_.Spend(4 * list->size());
    lists.emplace_back();
    for (const Json& value : *list) lists.back().push_back(&value);
  }
  if (lists.empty()) return std::nullopt;
  const uint8_t types = Types(parts);
  Parts values = lists[0];
  std::erase_if(values, [&](const Json* value) { return (TypeOf(*value) & types) == 0; });
  for (size_t i = 1; i < lists.size(); ++i) {
    std::erase_if(values, [&](const Json* value) {
      if (value->is_structured()) Refuse(*value, "this value must meet only one enum or const");
      const size_t length = value->is_string() ? value->get_ref<const std::string&>().size() : 0;
      budget_.Spend(lists[i].size() * (1 + length / 64));
      return std::ranges::none_of(lists[i], [&](const Json* other) { return *other == *value; });
    });
  }
  return values;
}

Parts Schema::Item(const Parts& parts, size_t index) {
  Parts item;
  for (const Json* part : parts) {
    const Json& items = Member(*part, "items");
    const Json& prefix = items.is_array() ? items : Member(*part, "prefixItems");
    const Json& rest = items.is_array() ? Member(*part, "additionalItems") : items;
    if (index < prefix.size() || !rest.is_null())
      Add(index < prefix.size() ? prefix[index] : rest, item);
  }
  return item;
}

Parts Schema::Property(const Parts& parts, const std::string* name) {
  Parts property;
  for (const Json* part : parts) {
    const Json& listed = Member(*part, "properties");
    const Json* schema = name != nullptr ? &Member(listed, *name) : nullptr;
    if (schema == nullptr || schema->is_null()) schema = &Member(*part, "additionalProperties");
    if (!schema->is_null()) Add(*schema, property);
  }
  return property;
}

}  // namespace quarot::grammar
