#include "server/text/jinja/expression_parser.h"

#include <algorithm>
#include <array>
#include <charconv>

namespace quarot::jinja {

using enum Node::Kind;

const Token& ExpressionParser::Peek(size_t ahead) const {
  return tokens_[std::min(at_ + ahead, tokens_.size() - 1)];
}

const Token& ExpressionParser::Next() {
  const Token& token = Peek();
  line_ = token.line;
  ++at_;
  return token;
}

bool ExpressionParser::At(std::string_view text, size_t ahead) const {
  const Token& token = Peek(ahead);
  return (token.kind == Token::Kind::kSymbol || token.kind == Token::Kind::kName) &&
         token.text == text;
}

bool ExpressionParser::Accept(std::string_view text) {
  if (!At(text)) return false;
  Next();
  return true;
}

void ExpressionParser::Expect(std::string_view text) {
  if (!Accept(text)) throw Unexpected("'" + std::string(text) + "'");
}

std::string ExpressionParser::ExpectName() {
  if (Peek().kind != Token::Kind::kName) throw Unexpected("a name");
  return Next().text;
}

Error ExpressionParser::Unexpected(std::string_view wanted) const {
  line_ = Peek().line;
  const std::string quote = Peek().kind == Token::Kind::kEnd ? "" : "'";
  return Error("expected " + std::string(wanted) + ", not " + quote + Peek().text + quote);
}

Node ExpressionParser::Constant(Value value) const {
  return {.line = line_, .value = std::move(value)};
}

void ExpressionParser::Add(Node& parent, Node child) {
  parent.height = std::max(parent.height, child.height + 1);
  if (parent.height > kMaxDepth) throw Error("the template is nested too deeply");
  parent.children.push_back(std::move(child));
}

Node ExpressionParser::Tuple(bool conditional) {
  Node first = conditional ? Expression() : Or();
  if (!At(",")) return first;
  Node tuple = Make(kTuple, "", std::move(first));
  while (Accept(",") && !At(")") && !At("}}") && !At("%}")) {
    Add(tuple, conditional ? Expression() : Or());
  }
  return tuple;
}

Node ExpressionParser::Expression() {
  const Nesting nesting(depth_, kMaxDepth);
  Node node = Or();
  while (Accept("if")) {
    Node condition = Or();
    Node otherwise = Accept("else") ? Expression() : Constant({});
    node = Make(kConditional, "", std::move(condition), std::move(node), std::move(otherwise));
  }
  return node;
}

Node ExpressionParser::Or() {
  Node node = And();
  while (Accept("or")) node = Make(kOr, "", std::move(node), And());
  return node;
}

Node ExpressionParser::And() {
  Node node = Not();
  while (Accept("and")) node = Make(kAnd, "", std::move(node), Not());
  return node;
}

Node ExpressionParser::Not() {
  const Nesting nesting(depth_, kMaxDepth);
  return Accept("not") ? Make(kNot, "", Not()) : Comparison();
}

Node ExpressionParser::Comparison() {
  Node chain = Make(kComparison, "", Binary(0));
  while (At("==") || At("!=") || At("<") || At("<=") || At(">") || At(">=") || At("in") ||
         (At("not") && At("in", 1))) {
    std::string op = Accept("not") ? "not " : "";
    op += Next().text;
    Add(chain, Make(kNamed, op, Binary(0)));
  }
  return std::move(chain.children.size() > 1 ? chain : chain.children[0]);
}

Node ExpressionParser::Binary(size_t level) {
  static const std::array<std::vector<std::string_view>, 4> kLoosestFirst = {
      {{"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}}};
  if (level == kLoosestFirst.size()) return Unary(true);
  Node node = Binary(level + 1);
  while (std::ranges::any_of(kLoosestFirst[level], [&](std::string_view op) { return At(op); })) {
    const std::string& op = Next().text;
    node = Make(kArithmetic, op, std::move(node), Binary(level + 1));
  }
  return node;
}

Node ExpressionParser::Unary(bool with_filters) {
  const Nesting nesting(depth_, kMaxDepth);
  Node node;
  if (At("-") || At("+")) {
    const std::string& op = Next().text;
    node = Make(kArithmetic, op, Constant(Value::Int(0)), Unary(false));
  } else {
    node = Postfix(Primary());
  }
  while (with_filters && (At("|") || At("is"))) {
    node = Next().text == "|" ? FilterOf(std::move(node)) : Test(std::move(node));
  }
  return node;
}

Node ExpressionParser::Number() {
  const Token& token = Next();
  const auto parse = [&](auto number) {
    const char* digits = token.text.data();
    if (std::from_chars(digits, digits + token.text.size(), number).ec != std::errc()) {
      throw Error("a number is out of range");
    }
    return number;
  };
  return Constant(token.kind == Token::Kind::kFloat ? Value::Float(parse(0.0))
                                                    : Value::Int(parse(int64_t{0})));
}

Node ExpressionParser::Primary() {
  if (Accept("true") || Accept("True")) return Constant(Value::Bool(true));
  if (Accept("false") || Accept("False")) return Constant(Value::Bool(false));
  if (Accept("none") || Accept("None")) return Constant(Value::None());
  if (Peek().kind == Token::Kind::kName) return Make(kVariable, Next().text);
  if (Peek().kind == Token::Kind::kInteger || Peek().kind == Token::Kind::kFloat) return Number();
  if (Peek().kind == Token::Kind::kString) {
    std::string text;
    while (Peek().kind == Token::Kind::kString) text += Next().text;
    return Constant(Value::String(std::move(text)));
  }
  if (Accept("[")) return Items(kList, "]");
  if (Accept("{")) return Items(kDict, "}");
  if (!Accept("(")) throw Unexpected("an expression");
  Node node = At(")") ? Make(kTuple) : Tuple();
  Expect(")");
  return node;
}

Node ExpressionParser::Items(Node::Kind kind, std::string_view close) {
  Node node = Make(kind);
  while (!Accept(close)) {
    Add(node, Expression());
    if (kind == kDict) {
      Expect(":");
      Add(node, Expression());
    }
    if (!At(close)) Expect(",");
  }
  return node;
}

Node ExpressionParser::WithArguments(Node node) {
  while (!Accept(")")) {
    if (At("=", 1)) {
      const std::string name = ExpectName();
      Next();
      Add(node, Make(kNamed, name, Expression()));
    } else {
      Add(node, Expression());
    }
    if (!At(")")) Expect(",");
  }
  return node;
}

Node ExpressionParser::Postfix(Node node) {
  while (true) {
    if (Accept("(")) {
      node = WithArguments(Make(kCall, "", std::move(node)));
    } else if (Accept("[")) {
      node = Subscript(std::move(node));
      Expect("]");
    } else if (!Accept(".")) {
      return node;
    } else if (Peek().kind == Token::Kind::kInteger) {
      node = Make(kItem, "", std::move(node), Number());
    } else {
      node = Make(kAttribute, ExpectName(), std::move(node));
      node.value = Value::String(node.name);
    }
  }
}

Node ExpressionParser::Subscript(Node object) {
  const auto bound = [&] { return At(":") || At("]") ? Constant(Value::None()) : Expression(); };
  Node node = Make(kItem, "", std::move(object), At(":") ? bound() : Expression());
  if (!Accept(":")) return node;
  node.kind = kSlice;
  Add(node, bound());
  Add(node, Accept(":") ? bound() : Constant(Value::None()));
  return node;
}

Node ExpressionParser::FilterOf(Node subject) {
  Node node = Make(kFilter, ExpectName(), std::move(subject));
  if (Accept("(")) return WithArguments(std::move(node));
  return node;
}

Node ExpressionParser::Test(Node subject) {
  const bool negated = Accept("not");
  Node node = Make(kTest, ExpectName(), std::move(subject));
  const bool operand_follows = Peek().kind != Token::Kind::kSymbol || At("[") || At("{");
  if (Accept("(")) {
    node = WithArguments(std::move(node));
  } else if (operand_follows && !At("and") && !At("or") && !At("if") && !At("else")) {
    Add(node, Postfix(Primary()));
  }
  if (negated) return Make(kNot, "", std::move(node));
  return node;
}

}  // namespace quarot::jinja
