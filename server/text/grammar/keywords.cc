#include "server/text/grammar/keywords.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "engine/base/json.h"
#include "server/text/grammar/schema.h"

namespace quarot::grammar {
namespace {

bool IsWhole(const Json& v) { return v.is_number() && std::fmod(v.get<double>(), 1) == 0; }
bool IsSchema(const Json& v) { return v.is_object() || v.is_boolean(); }

struct Form {
  bool (*fits)(const Json&);
  const char* fault;
};

constexpr Form kAnything = {[](const Json&) { return true; }, ""};
constexpr Form kText = {[](const Json& v) { return v.is_string(); }, "must be a string"};
constexpr Form kFlag = {[](const Json& v) { return v.is_boolean(); }, "must be true or false"};
constexpr Form kNumber = {[](const Json& v) { return v.is_number(); }, "must be a number"};
constexpr Form kMap = {[](const Json& v) { return v.is_object(); }, "must be an object"};
constexpr Form kList = {[](const Json& v) { return v.is_array(); }, "must be a list"};
constexpr Form kSchema = {IsSchema, "must be a schema"};
constexpr Form kItems = {[](const Json& v) { return IsSchema(v) || v.is_array(); }, kSchema.fault};
constexpr Form kSchemas = {[](const Json& v) { return v.is_array() && !v.empty(); },
                           "must be a list of at least one schema"};
constexpr Form kCount = {[](const Json& v) { return IsWhole(v) && v.get<double>() >= 0; },
                         "must be a whole number from 0"};
constexpr Form kDivisor = {
    [](const Json& v) { return IsWhole(v) && v.get<double>() >= 1 && v.get<double>() <= 1000; },
    "is enforced only for whole numbers from 1 to 1000"};
constexpr Form kNames = {
    [](const Json& v) { return v.is_array() && std::all_of(v.begin(), v.end(), kText.fits); },
    "must be a list of strings"};
constexpr Form kTypes = {
    [](const Json& v) {
      return v.is_array() ? std::all_of(v.begin(), v.end(), TypeNamed) : TypeNamed(v) != 0;
    },
    "must be null, boolean, integer, number, string, array or object, or a list of them"};
constexpr Form kFormat = {
    [](const Json& v) { return v.is_string() && !FormatSchema(v.get<std::string>()).is_null(); },
    "is not enforced for this value; use a pattern"};
constexpr Form kOnlyFalse = {[](const Json& v) { return v.is_boolean() && !v.get<bool>(); },
                             "is not enforced; remove it"};
constexpr Form kOnlyEmpty = {[](const Json& v) { return v.is_object() && v.empty(); },
                             kOnlyFalse.fault};

const std::map<std::string_view, Form> kLimiting = {{"type", kTypes},
                                                    {"nullable", kFlag},
                                                    {"enum", kList},
                                                    {"const", kAnything},
                                                    {"not", kOnlyEmpty},
                                                    {"minimum", kNumber},
                                                    {"maximum", kNumber},
                                                    {"exclusiveMinimum", kNumber},
                                                    {"exclusiveMaximum", kNumber},
                                                    {"multipleOf", kDivisor},
                                                    {"minLength", kCount},
                                                    {"maxLength", kCount},
                                                    {"pattern", kText},
                                                    {"items", kItems},
                                                    {"prefixItems", kList},
                                                    {"additionalItems", kSchema},
                                                    {"minItems", kCount},
                                                    {"maxItems", kCount},
                                                    {"properties", kMap},
                                                    {"required", kNames},
                                                    {"additionalProperties", kSchema},
                                                    {"propertyNames", kSchema}};

const std::map<std::string_view, Form> kOthers = {{"$ref", kText},
                                                  {"allOf", kSchemas},
                                                  {"anyOf", kSchemas},
                                                  {"oneOf", kSchemas},
                                                  {"format", kFormat},
                                                  {"discriminator", kAnything},
                                                  {"uniqueItems", kOnlyFalse},
                                                  {"$defs", kMap},
                                                  {"definitions", kMap},
                                                  {"$schema", kAnything},
                                                  {"$id", kAnything},
                                                  {"$comment", kAnything},
                                                  {"title", kAnything},
                                                  {"description", kAnything},
                                                  {"default", kAnything},
                                                  {"example", kAnything},
                                                  {"examples", kAnything},
                                                  {"deprecated", kAnything},
                                                  {"readOnly", kAnything},
                                                  {"writeOnly", kAnything},
                                                  {"contentEncoding", kAnything},
                                                  {"contentMediaType", kAnything}};

// Each pattern matches only valid values, and the ones that people write.
Json MakeFormats() {
  const std::string leap_year =
      R"((\d\d(0[48]|[2468][048]|[13579][26])|(0[48]|[2468][048]|[13579][26])00))";
  const std::string year = R"(([1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9]))";
  const std::string day =
      R"(((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31))";
  const std::string date = "(" + year + "-" + day + "|" + leap_year + "-02-29)";
  const std::string clock = R"(([01]\d|2[0-3]):[0-5]\d)";
  const std::string time = clock + R"(:[0-5]\d(\.\d{1,9})?(Z|[-+])" + clock + ")";
  const auto units = [](const std::string& a, const std::string& b, const std::string& c) {
    const std::string n = R"(\d{1,5})";
    const std::string from_b = n + b + "(" + n + c + ")?";
    return "(" + n + a + "(" + from_b + ")?|" + from_b + "|" + n + c + ")";
  };
  const std::string hours = "T" + units("H", "M", "S");
  const std::string label = "[a-zA-Z0-9]+(-[a-zA-Z0-9]+)*";
  const std::string host = label + R"((\.)" + label + ")*";
  const std::string word = "[a-zA-Z0-9_%+'-]+";
  const std::string octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  const std::string hex = "[0-9a-fA-F]";
  const auto groups = [&](int least, int most) {
    return absl::StrFormat("%s{1,4}(:%s{1,4}){%d,%d}", hex, hex, least - 1, most - 1);
  };
  std::string ipv6 = groups(8, 8) + "|::(" + groups(1, 7) + ")?|" + groups(7, 7) + "::";
  for (int n = 1; n < 7; ++n) ipv6 += "|" + groups(n, n) + "::(" + groups(1, 7 - n) + ")?";
  const std::string url_text = "([a-zA-Z0-9._~!$&'()*+,;=:@/?-]|%" + hex + "{2})*";

  Json formats;
  const auto add = [&](const char* name, const std::string& pattern) -> Json& {
    formats[name]["pattern"] = "^(" + pattern + ")$";
    return formats[name];
  };
  add("date", date);
  add("time", time);
  add("date-time", date + "T" + time);
  add("duration", "P(" + units("Y", "M", "D") + "(" + hours + ")?|" + hours + R"(|\d{1,5}W))");
  add("hostname", host)["maxLength"] = 63;
  add("email", word + R"((\.)" + word + ")*@" + host + R"(\.[a-zA-Z]{2,})")["maxLength"] = 64;
  add("ipv4", octet + R"((\.)" + octet + "){3}");
  add("ipv6", ipv6);
  add("uuid", hex + "{8}(-" + hex + "{4}){3}-" + hex + "{12}");
  add("uri", "[a-z][a-z0-9+.-]{0,15}://" + host + R"((:\d{1,4})?([/?])" + url_text + ")?(#" +
                 url_text + ")?");
  formats["int32"] = {{"minimum", INT32_MIN}, {"maximum", INT32_MAX}};
  formats["int64"] = {{"minimum", INT64_MIN}, {"maximum", INT64_MAX}};
  for (const char* hint : {"float", "double", "password", "binary", "path"}) formats[hint] = true;
  return formats;
}

}  // namespace

std::optional<std::string> KeywordFault(std::string_view keyword, const Json& value) {
  if (keyword.starts_with("x-")) return std::nullopt;
  const auto& forms = LimitsValue(keyword) ? kLimiting : kOthers;
  const auto form = forms.find(keyword);
  if (form == forms.end()) return kOnlyFalse.fault;
  if (!form->second.fits(value)) return form->second.fault;
  return std::nullopt;
}

bool LimitsValue(std::string_view keyword) { return kLimiting.contains(keyword); }

const Json& FormatSchema(std::string_view format) {
  static const Json kFormats = MakeFormats();
  return JsonMember(kFormats, format);
}

uint8_t TypeNamed(const Json& name) {
  static const std::map<std::string, uint8_t> kNamed = {
      {"null", kNull},       {"boolean", kBoolean},
      {"integer", kInteger}, {"number", kInteger | kFraction},
      {"string", kString},   {"array", kArray},
      {"object", kObject}};
  const auto named = name.is_string() ? kNamed.find(name.get<std::string>()) : kNamed.end();
  return named == kNamed.end() ? 0 : named->second;
}

}  // namespace quarot::grammar
