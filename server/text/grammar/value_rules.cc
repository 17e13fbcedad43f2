#include "server/text/grammar/value_rules.h"

#include <algorithm>

#include "engine/base/json.h"
#include "server/text/grammar/numbers.h"
#include "server/text/grammar/pattern.h"
#include "server/text/grammar/schema.h"
#include "server/text/utf8.h"

namespace quarot::grammar {
namespace {

std::string Decimal(const Json& number) {
  return number.is_number_float() ? PlainDecimal(number.get<double>()) : number.dump();
}

// JSON text with a space after each comma and colon, as models write it.
std::string Spelling(const Json& value) {
  if (!value.is_structured()) return value.dump();
  std::string text;
  for (const auto& item : value.items()) {
    if (!text.empty()) text += ", ";
    if (value.is_object()) text += Json(item.key()).dump() + ": ";
    text += Spelling(item.value());
  }
  return value.is_object() ? "{" + text + "}" : "[" + text + "]";
}

struct Strings {
  CharDfa dfa;
  int32_t max_length = kNoLimit;

  bool Holds(const std::string& text) const {
    return std::ssize(text) - std::ranges::count_if(text, IsContinuationByte) <= max_length &&
           dfa.Matches(text);
  }
};

class ValueRules {
 public:
  ValueRules(const Json& document, RuleBuilder& rules, Budget& budget)
      : document_(document), schema_(document, budget), rules_(rules), budget_(budget) {}

  int32_t Build(bool only_objects) {
    static const Json kObjects = Json::object({{"type", "object"}});
    Parts root;
    schema_.Add(document_, root);
    if (only_objects) schema_.Add(kObjects, root);
    const int32_t rule = RuleFor(root);
    // A queue, not recursion: a chain of definitions may be longer than the stack.
    for (; current_ < values_.size(); ++current_)
      AddValue(*values_[current_].parts, values_[current_].rule);
    const std::vector<bool> live = rules_.Prune(rule);
    if (!live[0]) RefuseEmpty(live);
    return rule;
  }

 private:
  struct Value {
    const Parts* parts;
    int32_t rule;
    std::vector<size_t> needs;  // the values that it cannot do without, or is made to choose from
  };

  int32_t RuleFor(const Parts& parts, bool needed = false) {
    budget_.Spend(10 + parts.size());
    const auto [entry, added] = ids_.try_emplace(parts, values_.size());
    if (added) values_.push_back({&entry->first, rules_.AddRule(), {}});
    if (needed) values_[current_].needs.push_back(entry->second);
    return values_[entry->second].rule;
  }

  // Blames the innermost value that is needed and impossible.
  [[noreturn]] void RefuseEmpty(const std::vector<bool>& live) {
    std::vector<bool> visited(values_.size());
    const auto is_dead = [&](size_t id) {
      return !visited[id] && !live[values_[id].rule - values_[0].rule];
    };
    std::vector<size_t> chain = {0};
    while (true) {
      visited[chain.back()] = true;
      const std::vector<size_t>& needs = values_[chain.back()].needs;
      const auto next = std::ranges::find_if(needs, is_dead);
      if (next == needs.end()) break;
      chain.push_back(*next);
    }
    // `false` has no place of its own, so its parent takes the blame.
    const auto own = [&](size_t id) { return schema_.All(*values_[id].parts, "not").empty(); };
    if (chain.size() > 1 && !own(chain.back())) chain.pop_back();
    schema_.Refuse(*values_[chain.back()].parts->front(), "no value satisfies this schema");
  }

  void AddValue(const Parts& parts, int32_t rule) {
    const int32_t end = EndOf(rule);
    const std::vector<Parts> alternatives = schema_.Choose(parts);
    for (const Parts& one : alternatives) rules_.Link(rule, end, RuleFor(one, true));
    if (!alternatives.empty()) return;
    if (const auto values = schema_.Values(parts)) return AddConstants(parts, *values, rule);
    const uint8_t types = schema_.Types(parts);
    if ((types & kNull) != 0) rules_.Link(rules_.Text(rule, "null"), end);
    if ((types & kBoolean) != 0) {
      for (const char* word : {"true", "false"}) rules_.Link(rules_.Text(rule, word), end);
    }
    if ((types & kInteger) != 0) {
      const NumberRange range = RangeOf(parts, (types & kFraction) == 0);
      const auto [entry, added] = number_rules_.try_emplace(range);
      if (added) entry->second = rules_.AsciiRule(CompileNumbers(range, budget_));
      rules_.Link(rule, end, entry->second);
    }
    if ((types & kString) != 0) {
      const Strings strings = StringsOf(parts);
      rules_.Link(rule, end, rules_.StringRule(strings.dfa, strings.max_length));
    }
    if ((types & kArray) != 0) AddArray(parts, rule);
    if ((types & kObject) != 0) AddObject(parts, rule);
  }

  void AddConstants(const Parts& parts, const Parts& values, int32_t rule) {
    const Strings strings = StringsOf(parts);
    const NumberRange range = RangeOf(parts, false);
    std::optional<CharDfa> numbers;
    if (range != NumberRange{}) numbers = CompileNumbers(range, budget_);
    for (const Json* value : values) {
      const std::string spelling = Spelling(*value);
      budget_.Spend(spelling.size());
      if (value->is_string() && !strings.Holds(value->get<std::string>())) continue;
      if (value->is_number() && numbers && !numbers->Matches(Decimal(*value))) continue;
      if (value->is_structured()) {
        for (const char* keyword : {"items", "prefixItems", "minItems", "maxItems", "properties",
                                    "required", "additionalProperties", "propertyNames"}) {
          for (const Json* other : schema_.All(parts, keyword)) {
            schema_.Refuse(*other, keyword + std::string(" is not enforced beside enum or const"));
          }
        }
      }
      rules_.Link(rules_.Branch(rule, spelling), EndOf(rule));
    }
  }

  NumberRange RangeOf(const Parts& parts, bool integer) {
    NumberRange range;
    const auto add = [&](const char* keyword, bool lower, bool exclusive) {
      for (const Json* bound : schema_.All(parts, keyword)) {
        range.bounds.push_back({Decimal(*bound), lower, exclusive});
      }
    };
    add("minimum", true, false);
    add("maximum", false, false);
    add("exclusiveMinimum", true, true);
    add("exclusiveMaximum", false, true);
    for (const Json* n : schema_.All(parts, "multipleOf")) range.divisors.push_back(n->get<int>());
    range.integer = integer || !range.divisors.empty();
    return range;
  }

  Strings StringsOf(const Parts& parts) {
    Strings strings = {AtLeast(schema_.Least(parts, "minLength"), budget_),
                       schema_.Most(parts, "maxLength")};
    for (const Json* pattern : schema_.All(parts, "pattern")) {
      try {
        const auto& text = pattern->get_ref<const std::string&>();
        budget_.Spend(text.size());
        const auto [entry, added] = patterns_.try_emplace(text);
        if (added) entry->second = CompilePattern(text, budget_);
        strings.dfa = Intersect(strings.dfa, entry->second, budget_);
      } catch (const Refusal& refusal) {
        schema_.Refuse(*pattern, std::string("pattern: ") + refusal.what());
      }
    }
    return strings;
  }

  int32_t Comma(int32_t from) { return rules_.Space(rules_.Text(from, ",")); }

  void AddArray(const Parts& parts, int32_t rule) {
    const int32_t least = schema_.Least(parts, "minItems");
    const int32_t most = schema_.Most(parts, "maxItems");
    if (least > most) return;
    size_t spelled = std::max(least, 1);  // items with nodes of their own; the rest loop
    for (const char* keyword : {"prefixItems", "items"}) {
      for (const Json* prefix : schema_.All(parts, keyword)) {
        if (prefix->is_array()) spelled = std::max(spelled, prefix->size());
      }
    }
    const int32_t closing = rules_.AddNode();
    rules_.Bytes(rules_.Space(closing), ']', ']', EndOf(rule));
    int32_t at = rules_.Space(rules_.Text(rule, "["));
    if (least == 0) rules_.Bytes(at, ']', ']', EndOf(rule));
    int32_t count = 0;
    for (; count < most && count < static_cast<int64_t>(spelled); ++count) {
      at = rules_.Call(count == 0 ? at : Comma(at),
                       RuleFor(schema_.Item(parts, count), count < least));
      if (count + 1 >= least) rules_.Link(at, closing);
    }
    if (count == most) return;
    const int32_t more = rules_.AddNode();
    rules_.Link(at, more, kNone, most == kNoLimit ? kNoLimit : most - count);
    rules_.Link(Comma(more), at, RuleFor(schema_.Item(parts, count)));
  }

  // What propertyNames allows.
  Strings KeysOf(const Parts& parts) {
    Parts key;
    for (const Json* names : schema_.All(parts, "propertyNames")) {
      schema_.Add(*names, key);
      if (!schema_.Choose(key).empty())
        schema_.Refuse(*names, "propertyNames may not hold anyOf or oneOf");
    }
    Strings keys = StringsOf(key);
    const std::optional<Parts> values = schema_.Values(key);
    if (!values && (schema_.Types(key) & kString) != 0) return keys;
    std::vector<std::string> words;
    for (const Json* value : values.value_or(Parts{})) {
      if (value->is_string()) words.push_back(value->get<std::string>());
    }
    keys.dfa = Intersect(keys.dfa, OneOf(words, budget_), budget_);
    return keys;
  }

  // Listed properties come in the schema's order, and others after them.
  void AddObject(const Parts& parts, int32_t rule) {
    std::vector<std::string> names;
    std::map<std::string, bool> required;
    const auto add_name = [&](const std::string& name, bool needed) {
      budget_.Spend(10 + name.size());
      if (!required.contains(name)) names.push_back(name);
      required[name] = needed;
    };
    for (const Json* listed : schema_.All(parts, "properties")) {
      for (const auto& item : listed->items()) add_name(item.key(), false);
    }
    const bool takes_others = schema_.All(parts, "properties").empty() ||
                              !schema_.All(parts, "additionalProperties").empty();
    for (const Json* list : schema_.All(parts, "required")) {
      for (const Json& name : *list) add_name(name.get<std::string>(), true);
    }
    const Strings keys = KeysOf(parts);

    // `first` is before any property, and `later` after one. Both move along the names.
    int32_t first = rules_.Space(rules_.Text(rule, "{"));
    int32_t later = rules_.AddNode();
    const auto before_key = [&] {
      const int32_t key = rules_.AddNode();
      rules_.Link(first, key);
      rules_.Link(Comma(later), key);
      return key;
    };
    const auto value_after = [&](int32_t key, const std::string* name, int32_t to) {
      const int32_t value = RuleFor(schema_.Property(parts, name), name && required[*name]);
      rules_.Link(rules_.Space(rules_.Text(key, ":")), to, value);
    };
    for (const std::string& name : names) {
      const int32_t next_first = rules_.AddNode();
      const int32_t next_later = rules_.AddNode();
      if (keys.Holds(name))
        value_after(rules_.Text(before_key(), Json(name).dump()), &name, next_later);
      if (!required[name]) {
        rules_.Link(first, next_first);
        rules_.Link(later, next_later);
      }
      first = next_first;
      later = next_later;
    }
    if (takes_others && schema_.All(schema_.Property(parts, nullptr), "not").empty()) {
      const CharDfa others =
          Intersect(keys.dfa, Complement(OneOf(names, budget_), budget_), budget_);
      value_after(rules_.Call(before_key(), rules_.StringRule(others, keys.max_length)), nullptr,
                  later);
    }
    rules_.Bytes(first, '}', '}', EndOf(rule));
    rules_.Bytes(rules_.Space(later), '}', '}', EndOf(rule));
  }

  const Json& document_;
  Schema schema_;
  RuleBuilder& rules_;
  Budget& budget_;
  std::map<Parts, size_t> ids_;
  std::vector<Value> values_;
  size_t current_ = 0;
  std::map<NumberRange, int32_t> number_rules_;
  std::map<std::string, CharDfa> patterns_;
};

}  // namespace

int32_t AddSchema(const Json& document, bool only_objects, RuleBuilder& rules, Budget& budget) {
  return ValueRules(document, rules, budget).Build(only_objects);
}

}  // namespace quarot::grammar
