#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

namespace quarot {

// A string that knows which of its bytes came from a request. Those bytes are "marked", and never
// become part of a control token.
class MarkedText {
 public:
  MarkedText() = default;
  explicit MarkedText(std::string text, bool marked = false)
      : text_(std::move(text)), marks_(text_.size(), static_cast<char>(marked)) {}

  const std::string& str() const { return text_; }
  size_t size() const { return text_.size(); }
  bool empty() const { return text_.empty(); }

  bool AnyMarked(size_t begin = 0, size_t count = std::string::npos) const {
    return std::string_view(marks_).substr(begin, count).find('\1') != std::string_view::npos;
  }

  void Append(std::string_view text, bool marked = false) {
    text_ += text;
    marks_.append(text.size(), static_cast<char>(marked));
  }

  void Append(const MarkedText& other, size_t begin = 0, size_t count = std::string::npos) {
    text_.append(other.text_, begin, count);
    marks_.append(other.marks_, begin, count);
  }

  MarkedText Substr(size_t begin, size_t count = std::string::npos) const {
    MarkedText part;
    part.Append(*this, begin, count);
    return part;
  }

 private:
  std::string text_;
  std::string marks_;  // 0 or 1 for each byte of `text_`
};

}  // namespace quarot
