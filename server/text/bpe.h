#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "engine/base/status.h"

namespace quarot {

struct BpeSpec {
  // Joins text[0, split) and text[split, end). The lowest rank goes first, then the leftmost.
  struct Merge {
    std::string text;
    uint32_t split;
    uint32_t rank;
  };

  std::vector<std::pair<std::string, int32_t>> vocabulary;
  std::vector<Merge> merges;
  std::optional<std::string> unknown;
  bool fuse_unknown = false;   // a run of unknown characters is one token
  bool byte_fallback = false;  // an unknown character becomes <0xNN> tokens
  bool ignore_merges = false;  // a word that is in the vocabulary is one token
};

// Byte-pair encoding of single words, in O(n log n). Immutable.
class Bpe {
 public:
  // Memory that one thread reuses from word to word.
  struct Scratch {
    struct Link {
      int32_t previous;
      int32_t next;
    };
    std::vector<int32_t> symbols;
    std::vector<Link> links;
    std::vector<uint64_t> queue;  // a min-heap of rank << 32 | position
  };

  // No word is merged into a token for which `reserved[id]` is set.
  static absl::StatusOr<Bpe> Create(BpeSpec spec, const std::vector<bool>& reserved);

  // Appends the tokens of `word`, which is valid UTF-8.
  void Encode(std::string_view word, Scratch& scratch, std::vector<int32_t>& ids) const;

 private:
  static constexpr int32_t kNone = -1;

  struct Merged {
    uint32_t rank;
    int32_t id;
  };
  // The first and last byte of a token's spelling.
  struct Ends {
    uint8_t first;
    uint8_t last;
  };

  int32_t Find(std::string_view token) const;
  const Merged* FindMerge(int32_t left, int32_t right) const;
  size_t Junction(int32_t left, int32_t right) const;
  void SplitIntoSymbols(std::string_view word, std::vector<int32_t>& symbols) const;
  void MergeRun(std::span<int32_t> run, Scratch& scratch, std::vector<int32_t>& ids) const;

  absl::flat_hash_map<std::string, int32_t> vocabulary_;
  absl::flat_hash_map<uint64_t, Merged> merges_;  // by left << 32 | right
  std::vector<int32_t> short_chars_;              // the tokens of U+0000 to U+07FF
  std::array<int32_t, 256> byte_tokens_{};
  std::vector<Ends> ends_;
  // The byte pairs across which some merge joins. A word can be cut everywhere else, which keeps
  // the queue short when, as in Llama 2, the whole text is one word.
  std::bitset<256 * 256> junctions_;
  int32_t unknown_ = kNone;
  bool fuse_unknown_ = false;
  bool ignore_merges_ = false;
};

}  // namespace quarot
