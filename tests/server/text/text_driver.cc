// Lets the Python tests compare server/text with its references: one JSON request a line on stdin,
// and on stdout one {"result": ...} or {"error": ...} for each.

#include <iostream>

#include "engine/base/json.h"
#include "server/text/chat_template.h"
#include "tests/server/text/grammar_driver.h"

namespace quarot {
namespace {

class Driver {
 public:
  absl::StatusOr<Json> Answer(const std::string& line) {
    ASSIGN_OR_RETURN(Json request, ParseJson(line));
    const auto text = [&](const char* key) { return request.at(key).get<std::string>(); };
    const auto flag = [&](const char* key) { return request[key] == true; };
    const std::string op = text("op");
    if (op == "load_tokenizer") {
      grammar_.reset();
      ASSIGN_OR_RETURN(tokenizer_, Tokenizer::Load(text("folder")));
      return Json{{"size", tokenizer_->size()},
                  {"bos", tokenizer_->bos().value_or(-1)},
                  {"eos", tokenizer_->eos().value_or(-1)}};
    }
    if (op == "load_template") {
      std::optional<Path> file;
      if (request.contains("file")) file = text("file");
      ASSIGN_OR_RETURN(template_, ChatTemplate::Load(text("folder"), file));
      return Json();
    }
    if ((op != "render" && !tokenizer_) || ((op == "render" || op == "chat") && !template_)) {
      return Invalid("load before %s", op);
    }
    if (op == "encode") return tokenizer_->Encode(text("text"), flag("special"));
    if (op == "decode") {
      return Json(tokenizer_->Decode(request["ids"].get<std::vector<int32_t>>(), flag("special")));
    }
    const ToolFormat format = template_ ? template_->tool_format() : ToolFormat::kPlain;
    if (op == "grammar") {
      if (!grammar_) grammar_.emplace(*tokenizer_);
      RETURN_IF_ERROR(grammar_->Compile(request, format));
      return Json(static_cast<int>(format));
    }
    if (op == "feed") return grammar_.value().Feed(request["ids"].get<std::vector<int32_t>>());
    if (op == "walk") {
      const auto seed = request.at("seed").get<uint32_t>();
      return grammar_.value().Walk(seed, flag("audit"));
    }
    const bool prompt = flag("add_generation_prompt");
    Json tools = request["tools"];
    if (flag("adapt")) RETURN_IF_ERROR(AdaptConversation(format, request["messages"], tools));
    ASSIGN_OR_RETURN(const MarkedText out, template_->Render(request["messages"], tools, prompt));
    if (op == "chat") return tokenizer_->EncodeMarked(out);
    return Json(out.str());
  }

 private:
  std::unique_ptr<Tokenizer> tokenizer_;
  std::unique_ptr<ChatTemplate> template_;
  std::optional<GrammarDriver> grammar_;
};

}  // namespace
}  // namespace quarot

int main() try {
  std::ios::sync_with_stdio(false);
  quarot::Driver driver;
  for (std::string line; std::getline(std::cin, line);) {
    const auto answer = driver.Answer(line);
    quarot::Json reply;
    if (answer.ok()) {
      reply["result"] = *answer;
    } else {
      reply["error"] = std::string(answer.status().message());
    }
    std::cout << reply << std::endl;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
