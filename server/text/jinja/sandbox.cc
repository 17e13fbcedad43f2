#include "server/text/jinja/sandbox.h"

#include <algorithm>

#include "server/text/jinja/value.h"

namespace quarot::jinja {
namespace {

thread_local Sandbox* current = nullptr;

void ChargeGrowth(const MarkedText& out, size_t bytes) {
  if (out.size() + bytes > Sandbox::kMaxTextBytes) {
    throw Error("a text is over the limit of " + std::to_string(Sandbox::kMaxTextBytes >> 20) +
                " MiB");
  }
  Sandbox::ChargeBytes(bytes);
}

}  // namespace

Sandbox::Sandbox() { current = this; }
Sandbox::~Sandbox() { current = nullptr; }

void Sandbox::Charge(size_t steps) {
  if (current == nullptr) return;
  if (steps > current->steps_left_) {
    throw Error("rendering is over the limit of " + std::to_string(kMaxSteps) + " steps");
  }
  current->steps_left_ -= steps;
}

Object* Sandbox::Adopt(std::unique_ptr<Object> object) {
  Charge(4);
  return current->objects_.emplace_back(std::move(object)).get();
}

void Append(MarkedText& out, const MarkedText& text, size_t begin, size_t count) {
  ChargeGrowth(out, std::min(count, text.size() - begin));
  out.Append(text, begin, count);
}

void Append(MarkedText& out, std::string_view text, bool marked) {
  ChargeGrowth(out, text.size());
  out.Append(text, marked);
}

Nesting::Nesting(int& depth, int limit) : depth_(depth) {
  if (depth >= limit) throw Error("nesting is over the limit of " + std::to_string(limit));
  ++depth;
}

}  // namespace quarot::jinja
