#include "server/text/jinja/interpreter.h"

#include <algorithm>

#include "server/text/jinja/builtins.h"
#include "server/text/jinja/format.h"
#include "server/text/jinja/operators.h"

namespace quarot::jinja {
namespace {

using enum Node::Kind;
constexpr int kMaxDepth = 1000;

// A pass through a loop, a macro call and a captured block each have one; an `if` has none.
struct Scope {
  std::shared_ptr<const Scope> parent;
  Variables variables;
};
using ScopePtr = std::shared_ptr<Scope>;

ScopePtr Inside(const ScopePtr& parent) {
  Sandbox::Charge(3);
  return std::make_shared<Scope>(Scope{parent, {}});
}

void Define(Scope& scope, std::string_view name, Value value) {
  Sandbox::Charge(2 + name.size() / 64);
  scope.variables[name] = std::move(value);
}

Value Lookup(const std::string& name, const Scope* scope) {
  for (; scope != nullptr; scope = scope->parent.get()) {
    Sandbox::Charge(1 + name.size() / 64);
    const auto found = scope->variables.find(name);
    if (found != scope->variables.end()) return found->second;
  }
  return FindGlobal(name);
}

// The `loop` variable.
struct Loop : Object {
  Value Get(const std::string& name) override {
    const int64_t size = std::ssize(items.items());
    if (name == "first") return Value::Bool(index == 0);
    if (name == "last") return Value::Bool(index == size - 1);
    if (name == "index0") return Value::Int(index);
    if (name == "index") return Value::Int(index + 1);
    if (name == "revindex0") return Value::Int(size - index - 1);
    if (name == "revindex") return Value::Int(size - index);
    if (name == "length") return Value::Int(size);
    if (name == "previtem" && index > 0) return items.items()[index - 1];
    if (name == "nextitem" && index + 1 < size) return items.items()[index + 1];
    if (name != "cycle") return {};
    return MakeFunction([this](const Arguments& arguments) {
      return arguments.Get(index % std::max<size_t>(arguments.positional.size(), 1));
    });
  }

  Value items;
  int64_t index = 0;
};

class Interpreter {
 public:
  explicit Interpreter(Position& position) : position_(position) {}

  // Returns the `break` or `continue` that ended the statement, or else kBody.
  Node::Kind Run(const Node& node, const ScopePtr& scope, MarkedText& out) {
    const Nesting nesting(depth_, kMaxDepth);
    Sandbox::Charge(1);
    const std::vector<Node>& parts = node.children;
    switch (node.kind) {
      case kBody:
        for (const Node& statement : parts) {
          if (const Node::Kind jump = Run(statement, scope, out); jump != kBody) return jump;
        }
        return kBody;
      case kPrint:
        Append(out, ToString(Evaluate(parts[0], scope)).text());
        return kBody;
      case kIf:
        for (size_t i = 0; i < parts.size(); i += 2) {
          if (Evaluate(parts[i], scope).Truthy()) return Run(parts[i + 1], scope, out);
        }
        return kBody;
      case kFor:
        return RunLoop(node, scope, out);
      case kSet:
        Assign(parts[0], Evaluate(parts[1], scope), scope);
        return kBody;
      case kMacro:
        Define(*scope, node.name, MakeFunction([this, &node, scope](const Arguments& arguments) {
          return CallMacro(node, scope, arguments);
        }));
        return kBody;
      default:
        return node.kind;
    }
  }

 private:
  void Assign(const Node& target, const Value& value, const ScopePtr& scope) {
    if (target.kind == kVariable) return Define(*scope, target.name, value);
    if (target.kind == kAttribute) {
      return Evaluate(target.children[0], scope).object().Set(target.name, value);
    }
    const Value parts = Iterate(value);
    if (parts.items().size() != target.children.size()) {
      throw Error("expected " + std::to_string(target.children.size()) + " values to unpack");
    }
    for (size_t i = 0; i < target.children.size(); ++i) {
      Assign(target.children[i], parts.items()[i], scope);
    }
  }

  Node::Kind RunLoop(const Node& node, const ScopePtr& scope, MarkedText& out) {
    const Node& target = node.children[0];
    const Node& condition = node.children[2];
    Value items = Iterate(Evaluate(node.children[1], scope));
    if (!condition.value.Truthy() || condition.kind != kConstant) {
      List kept;
      const ScopePtr inner = Inside(scope);
      for (const Value& item : items.items()) {
        Assign(target, item, inner);
        if (Evaluate(condition, inner).Truthy()) kept.push_back(item);
      }
      items = Value::Sequence(std::move(kept));
    }
    if (items.items().empty()) return Run(node.children[4], Inside(scope), out);
    const Value loop_value = Value::Of(std::make_unique<Loop>());
    auto& loop = static_cast<Loop&>(loop_value.object());
    loop.items = items;
    const int outer_tag = position_.loop_tag;
    for (int64_t i = 0; i < std::ssize(items.items()); ++i) {
      const Value& item = items.items()[i];
      loop.index = i;
      position_.loop_tag = item.tag() == Value::kUntagged ? outer_tag : item.tag();
      const ScopePtr inner = Inside(scope);
      Define(*inner, "loop", loop_value);
      Assign(target, item, inner);
      if (Run(node.children[3], inner, out) == kBreak) break;
    }
    position_.loop_tag = outer_tag;
    return kBody;
  }

  Value CallMacro(const Node& macro, const ScopePtr& closure, const Arguments& arguments) {
    const ScopePtr scope = Inside(closure);
    const size_t parameters = macro.children.size() - 1;
    size_t used = 0;
    for (size_t i = 0; i < parameters; ++i) {
      const Node& parameter = macro.children[i];
      const bool given =
          i < arguments.positional.size() ||
          std::ranges::any_of(
              arguments.named,
              [&](const auto& argument) { return argument.first == parameter.name; });
      const Value argument = arguments.Get(i, parameter.name);
      Define(*scope, parameter.name, given ? argument : Evaluate(parameter.children[0], scope));
      used += given ? 1 : 0;
    }
    if (used < arguments.positional.size() + arguments.named.size()) {
      throw Error("the macro '" + macro.name + "' does not take these arguments");
    }
    return Evaluate(macro.children.back(), scope);
  }

  // The children from `first` on.
  Arguments EvaluateArguments(const Node& node, size_t first, const ScopePtr& scope) {
    Arguments arguments;
    for (size_t i = first; i < node.children.size(); ++i) {
      const Node& child = node.children[i];
      if (child.kind == kNamed) {
        arguments.named.emplace_back(child.name, Evaluate(child.children[0], scope));
      } else {
        arguments.positional.push_back(Evaluate(child, scope));
      }
    }
    return arguments;
  }

  Value Evaluate(const Node& node, const ScopePtr& scope) {
    const Nesting nesting(depth_, kMaxDepth);
    Sandbox::Charge(1);
    position_.line = node.line;
    switch (node.kind) {
      case kConstant:
        return node.value;
      case kVariable:
        return Named(Lookup(node.name, scope.get()), node);
      case kList:
      case kTuple:
        return Value::Sequence(EvaluateArguments(node, 0, scope).positional,
                               node.kind == kList ? Value::Kind::kList : Value::Kind::kTuple);
      case kDict: {
        const List parts = EvaluateArguments(node, 0, scope).positional;
        Entries entries;
        for (size_t i = 0; i < parts.size(); i += 2) Put(entries, parts[i], parts[i + 1]);
        return Value::Dict(std::move(entries));
      }
      case kCapture: {
        MarkedText text;
        Run(node.children[0], Inside(scope), text);
        return Value::String(std::move(text));
      }
      default:
        return Operate(node, Evaluate(node.children[0], scope), scope);
    }
  }

  // The rest of an expression whose first child is `first`.
  Value Operate(const Node& node, Value first, const ScopePtr& scope) {
    const auto child = [&](size_t i) { return Evaluate(node.children[i], scope); };
    if (first.tag() != Value::kUntagged) position_.read_tag = first.tag();
    switch (node.kind) {
      case kAttribute:
        return Named(GetAttribute(first, node.value), node);
      case kItem:
        return GetItem(first, child(1));
      case kSlice:
        return Slice(first, child(1), child(2), child(3));
      case kCall:
        return first.object().Call(EvaluateArguments(node, 1, scope));
      case kFilter:
        return ApplyFilter(node.name, first, EvaluateArguments(node, 1, scope));
      case kTest:
        return Value::Bool(ApplyTest(node.name, first, EvaluateArguments(node, 1, scope)));
      case kNot:
        return Value::Bool(!first.Truthy());
      case kAnd:
      case kOr:
        return first.Truthy() == (node.kind == kOr) ? first : child(1);
      case kConditional:
        return child(first.Truthy() ? 1 : 2);
      case kComparison:
        for (size_t i = 1; i < node.children.size(); ++i) {
          Value next = Evaluate(node.children[i].children[0], scope);
          if (!Compare(node.children[i].name, first, next)) return Value::Bool(false);
          first = std::move(next);
        }
        return Value::Bool(true);
      default:
        return Arithmetic(node.name, first, child(1));
    }
  }

  static Value Named(Value value, const Node& node) {
    return value.is_undefined() ? Value::Undefined(node.name.c_str()) : std::move(value);
  }

  Position& position_;
  int depth_ = 0;
};

}  // namespace

MarkedText Interpret(const Node& root, Variables variables, Position& position) {
  MarkedText out;
  Interpreter(position).Run(root, std::make_shared<Scope>(Scope{nullptr, std::move(variables)}),
                            out);
  return out;
}

}  // namespace quarot::jinja
