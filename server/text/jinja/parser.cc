#include <algorithm>
#include <initializer_list>

#include "server/text/jinja/expression_parser.h"

namespace quarot::jinja {
namespace {

using enum Node::Kind;

class Parser : private ExpressionParser {
 public:
  using ExpressionParser::ExpressionParser;

  // Reads statements up to the name of a tag in `ends`, or with none to the end of the template.
  Node Body(std::initializer_list<std::string_view> ends) {
    const Nesting nesting(depth_, kMaxDepth);
    Node body = Make(kBody);
    while (Peek().kind != Token::Kind::kEnd) {
      if (Peek().kind == Token::Kind::kText) {
        Add(body, Make(kPrint, "", Constant(Value::String(Next().text))));
      } else if (Accept("{{")) {
        Add(body, Make(kPrint, "", Tuple()));
        Expect("}}");
      } else {
        Expect("{%");
        if (std::ranges::any_of(ends, [&](std::string_view end) { return At(end); })) return body;
        Add(body, Statement());
        Expect("%}");
      }
    }
    if (ends.size() > 0) throw Unexpected("'" + std::string(*std::rbegin(ends)) + "'");
    return body;
  }

 private:
  // Each of these stops before the "%}" of its last tag.
  Node Statement() {
    const std::string tag = ExpectName();
    if (tag == "if") return If();
    if (tag == "for") return For();
    if (tag == "set") return Set();
    if (tag == "macro") return Macro();
    if (tag == "filter") return Make(kPrint, "", Filtered("endfilter"));
    if (tag == "generation") return Make(kPrint, "", Capture("endgeneration"));
    if (tag != "break" && tag != "continue") throw Error("unexpected tag '" + tag + "'");
    if (!in_loop_) throw Error("'" + tag + "' is outside a loop");
    return Make(tag == "break" ? kBreak : kContinue);
  }

  Node Block(std::initializer_list<std::string_view> ends) {
    Accept(":");
    Expect("%}");
    return Body(ends);
  }

  Node Capture(std::string_view end) {
    const bool in_loop = std::exchange(in_loop_, false);
    Node node = Make(kCapture, "", Block({end}));
    in_loop_ = in_loop;
    Expect(end);
    return node;
  }

  // A chain of filters, then the block that is their subject.
  Node Filtered(std::string_view end) {
    std::vector<Node> filters;
    do {
      filters.push_back(FilterOf({}));
    } while (Accept("|"));
    Node node = Capture(end);
    for (Node& filter : filters) {
      Add(filter, std::move(node));
      filter.children[0] = std::move(filter.children.back());
      filter.children.pop_back();
      node = std::move(filter);
    }
    return node;
  }

  Node If() {
    Node node = Make(kIf);
    do {
      Add(node, Tuple(false));
      Add(node, Block({"elif", "else", "endif"}));
    } while (Accept("elif"));
    if (Accept("else")) {
      Add(node, Constant(Value::Bool(true)));
      Add(node, Block({"endif"}));
    }
    Expect("endif");
    return node;
  }

  // A name, or names to unpack into.
  Node Target() {
    const Nesting nesting(depth_, kMaxDepth);
    Node tuple = Make(kTuple);
    do {
      if (Accept("(")) {
        Add(tuple, Target());
        Expect(")");
      } else {
        Add(tuple, Make(kVariable, ExpectName()));
      }
    } while (Accept(","));
    return std::move(tuple.children.size() > 1 ? tuple : tuple.children[0]);
  }

  Node For() {
    Node node = Make(kFor, "", Target());
    Expect("in");
    Add(node, Tuple(false));
    Add(node, Accept("if") ? Expression() : Constant(Value::Bool(true)));
    const bool in_loop = std::exchange(in_loop_, true);
    Add(node, Block({"else", "endfor"}));
    in_loop_ = in_loop;
    Add(node, Accept("else") ? Block({"endfor"}) : Make(kBody));
    Expect("endfor");
    return node;
  }

  Node Set() {
    Node target = Target();
    if (Accept(".")) target = Make(kAttribute, ExpectName(), std::move(target));
    Node node = Make(kSet, "", std::move(target));
    Add(node, Accept("=") ? Tuple() : Accept("|") ? Filtered("endset") : Capture("endset"));
    return node;
  }

  Node Macro() {
    Node node = Make(kMacro, ExpectName());
    Expect("(");
    while (!Accept(")")) {
      const std::string name = ExpectName();
      Add(node, Make(kNamed, name, Accept("=") ? Expression() : Constant({})));
      if (!At(")")) Expect(",");
    }
    Add(node, Capture("endmacro"));
    return node;
  }

  int depth_ = 0;
  bool in_loop_ = false;
};

}  // namespace

Node Parse(std::string_view source, int& line) { return Parser(Lex(source, line), line).Body({}); }

}  // namespace quarot::jinja
