#include "server/text/bpe.h"

#include <algorithm>
#include <functional>

#include "server/text/utf8.h"

namespace quarot {
namespace {

uint64_t Pack(uint32_t high, uint32_t low) { return uint64_t{high} << 32 | low; }

}  // namespace

absl::StatusOr<Bpe> Bpe::Create(BpeSpec spec, const std::vector<bool>& reserved) {
  Bpe bpe;
  bpe.fuse_unknown_ = spec.fuse_unknown;
  bpe.ignore_merges_ = spec.ignore_merges;
  bpe.ends_.resize(reserved.size());
  bpe.vocabulary_.reserve(spec.vocabulary.size());
  std::vector<std::string> reserved_tokens;
  for (auto& [token, id] : spec.vocabulary) {
    if (token.empty()) continue;
    bpe.ends_[id] = {static_cast<uint8_t>(token.front()), static_cast<uint8_t>(token.back())};
    if (reserved[id]) reserved_tokens.push_back(token);
    bpe.vocabulary_[std::move(token)] = id;
  }
  bpe.merges_.reserve(spec.merges.size());
  for (const BpeSpec::Merge& merge : spec.merges) {
    const std::string_view text = merge.text;
    const int32_t left = bpe.Find(text.substr(0, merge.split));
    const int32_t right = bpe.Find(text.substr(merge.split));
    const int32_t id = bpe.Find(text);
    if (left == kNone || right == kNone || id == kNone) {
      return Invalid("merge %d names a token that is not in the vocabulary", merge.rank);
    }
    if (reserved[id]) continue;
    bpe.merges_[Pack(left, right)] = {merge.rank, id};
    bpe.junctions_.set(bpe.Junction(left, right));
  }
  if (spec.unknown) bpe.unknown_ = bpe.Find(*spec.unknown);
  for (const std::string& token : reserved_tokens) bpe.vocabulary_.erase(token);
  for (int byte = 0; byte < 256; ++byte) {
    bpe.byte_tokens_[byte] =
        spec.byte_fallback ? bpe.Find(absl::StrFormat("<0x%02X>", byte)) : kNone;
  }
  for (char32_t code = 0; code < 0x800; ++code) {
    std::string token;
    AppendUtf8(code, token);
    bpe.short_chars_.push_back(bpe.Find(token));
  }
  return bpe;
}

int32_t Bpe::Find(std::string_view token) const {
  const auto found = vocabulary_.find(absl::string_view(token.data(), token.size()));
  return found == vocabulary_.end() ? kNone : found->second;
}

const Bpe::Merged* Bpe::FindMerge(int32_t left, int32_t right) const {
  const auto found = merges_.find(Pack(left, right));
  return found == merges_.end() ? nullptr : &found->second;
}

size_t Bpe::Junction(int32_t left, int32_t right) const {
  return ends_[left].last << 8 | ends_[right].first;
}

void Bpe::SplitIntoSymbols(std::string_view word, std::vector<int32_t>& symbols) const {
  symbols.clear();
  const auto byte_token = [&](char byte) { return byte_tokens_[static_cast<uint8_t>(byte)]; };
  bool after_unknown = false;
  for (size_t at = 0; at < word.size();) {
    const size_t begin = at;
    const char32_t code = NextChar(word, at);
    const std::string_view bytes = word.substr(begin, at - begin);
    const int32_t id = code < short_chars_.size() ? short_chars_[code] : Find(bytes);
    const bool fuse = std::exchange(after_unknown, false) && fuse_unknown_;
    if (id != kNone) {
      symbols.push_back(id);
    } else if (std::ranges::all_of(bytes, [&](char byte) { return byte_token(byte) != kNone; })) {
      for (const char byte : bytes) symbols.push_back(byte_token(byte));
    } else if (unknown_ != kNone) {
      if (!fuse) symbols.push_back(unknown_);
      after_unknown = true;
    }
  }
}

void Bpe::MergeRun(std::span<int32_t> run, Scratch& scratch, std::vector<int32_t>& ids) const {
  const auto size = static_cast<int32_t>(run.size());
  std::vector<Scratch::Link>& links = scratch.links;
  std::vector<uint64_t>& queue = scratch.queue;
  const auto merge_at = [&](int32_t at) {
    return links[at].next == size ? nullptr : FindMerge(run[at], run[links[at].next]);
  };
  const auto offer = [&](int32_t at) {
    if (const Merged* merged = merge_at(at)) {
      queue.push_back(Pack(merged->rank, at));
      std::push_heap(queue.begin(), queue.end(), std::greater<>());
    }
  };
  links.resize(size);
  for (int32_t at = 0; at < size; ++at) {
    links[at] = {at - 1, at + 1};
    offer(at);
  }
  while (!queue.empty()) {
    std::pop_heap(queue.begin(), queue.end(), std::greater<>());
    const uint64_t entry = queue.back();
    queue.pop_back();
    const auto at = static_cast<int32_t>(entry);
    // An entry is stale if either of its symbols has since been merged.
    const Merged* merged = run[at] == kNone ? nullptr : merge_at(at);
    if (merged == nullptr || merged->rank != entry >> 32) continue;
    const int32_t right = links[at].next;
    run[at] = merged->id;
    run[right] = kNone;
    links[at].next = links[right].next;
    if (links[at].next < size) links[links[at].next].previous = at;
    if (at > 0) offer(links[at].previous);
    offer(at);
  }
  for (int32_t at = 0; at < size; at = links[at].next) ids.push_back(run[at]);
}

void Bpe::Encode(std::string_view word, Scratch& scratch, std::vector<int32_t>& ids) const {
  if (const int32_t id = ignore_merges_ ? Find(word) : kNone; id != kNone) {
    ids.push_back(id);
    return;
  }
  SplitIntoSymbols(word, scratch.symbols);
  const std::span<int32_t> symbols = scratch.symbols;
  size_t begin = 0;
  for (size_t end = 1; end <= symbols.size(); ++end) {
    if (end < symbols.size() && junctions_[Junction(symbols[end - 1], symbols[end])]) continue;
    MergeRun(symbols.subspan(begin, end - begin), scratch, ids);
    begin = end;
  }
}

}  // namespace quarot
