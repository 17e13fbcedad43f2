#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "server/text/jinja/lexer.h"
#include "server/text/jinja/syntax.h"

namespace quarot::jinja {

// A cursor over the tokens that reads expressions by recursive descent. `line` follows it.
class ExpressionParser {
 public:
  static constexpr int kMaxDepth = 300;

  ExpressionParser(std::vector<Token> tokens, int& line)
      : tokens_(std::move(tokens)), line_(line) {}

  // Expressions, or a tuple of them. Without `conditional`, an `if` is left for the caller.
  Node Tuple(bool conditional = true);
  Node Expression();
  Node Primary();
  // `name(arguments)`, the part after a `|`.
  Node FilterOf(Node subject);

  const Token& Peek(size_t ahead = 0) const;
  const Token& Next();
  // These match a symbol or a keyword.
  bool At(std::string_view text, size_t ahead = 0) const;
  bool Accept(std::string_view text);
  void Expect(std::string_view text);
  std::string ExpectName();
  Error Unexpected(std::string_view wanted) const;

  template <typename... Children>
  Node Make(Node::Kind kind, std::string name = "", Children... children) const {
    Node node{.kind = kind, .line = line_, .name = std::move(name)};
    (Add(node, std::move(children)), ...);
    return node;
  }
  Node Constant(Value value) const;
  static void Add(Node& parent, Node child);

 private:
  Node Or();
  Node And();
  Node Not();
  Node Comparison();
  Node Binary(size_t level);
  Node Unary(bool with_filters);
  Node Postfix(Node node);
  Node Subscript(Node object);
  Node Test(Node subject);
  Node Number();
  Node Items(Node::Kind kind, std::string_view close);
  // Adds the arguments of a list whose "(" has been read.
  Node WithArguments(Node node);

  std::vector<Token> tokens_;
  size_t at_ = 0;
  int depth_ = 0;
  int& line_;
};

}  // namespace quarot::jinja
