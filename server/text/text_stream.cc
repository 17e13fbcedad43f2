#include "server/text/text_stream.h"

#include <algorithm>
#include <utility>

#include "server/text/utf8.h"

namespace quarot {

TextStream::Stop::Stop(std::string stop) : text(std::move(stop)), border(text.size()) {
  for (size_t i = 1; i < text.size(); ++i) {
    Advance(text[i]);
    border[i] = matched;
  }
  matched = 0;
}

void TextStream::Stop::Advance(char byte) {
  while (matched > 0 && text[matched] != byte) matched = border[matched - 1];
  if (text[matched] == byte) ++matched;
}

TextStream::TextStream(const Tokenizer& tokenizer, Options options)
    : tokenizer_(&tokenizer),
      kept_special_tokens_(std::move(options.kept_special_tokens)),
      keep_special_tokens_(options.keep_special_tokens),
      strip_space_(!options.continues_text && tokenizer.strips_leading_space()) {
  for (std::string& stop : options.stop) {
    // A broken sequence never occurs in the text, but could match inside a character.
    const bool usable = !stop.empty() && ValidUtf8Prefix(stop) == stop.size();
    if (usable) stops_.emplace_back(std::move(stop));
  }
}

std::string TextStream::Push(int32_t token) {
  const bool kept = keep_special_tokens_ || std::ranges::count(kept_special_tokens_, token) > 0;
  if (stopped_ || (!kept && tokenizer_->IsSpecial(token))) return "";
  std::string_view bytes = tokenizer_->TokenBytes(token);
  if (bytes.empty()) return "";
  if (std::exchange(strip_space_, false) && bytes[0] == ' ') bytes.remove_prefix(1);
  partial_ += bytes;
  std::string text;
  partial_.erase(0, AppendRepairedUtf8(partial_, /*last=*/false, text));
  return Release(text);
}

std::string TextStream::Finish() {
  if (stopped_) return "";
  std::string text;
  AppendRepairedUtf8(std::exchange(partial_, ""), /*last=*/true, text);
  text = Release(text);
  if (!stopped_) text.append(held_, std::exchange(released_, held_.size()));
  return text;
}

std::string TextStream::Release(std::string_view text) {
  size_t keep = held_.size() - released_;
  for (size_t i = 0; i < text.size() && !stopped_; ++i) {
    held_ += text[i];
    keep = 0;
    size_t completed = 0;
    for (Stop& stop : stops_) {
      stop.Advance(text[i]);
      keep = std::max(keep, stop.matched);
      if (stop.matched == stop.text.size()) completed = std::max(completed, stop.matched);
    }
    stopped_ = completed > 0;
    if (stopped_) keep = completed;
  }
  std::string safe = held_.substr(released_, held_.size() - keep - released_);
  released_ += safe.size();
  // Erasing only once most of `held_` is dead keeps a long stop string from costing each token.
  if (released_ >= keep) held_.erase(0, std::exchange(released_, 0));
  return safe;
}

}  // namespace quarot
