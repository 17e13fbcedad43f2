#pragma once

#include <cstdint>
#include <list>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"

namespace quarot {

// What a full page holds. The tenant is no input of the hash but stands beside it, so no collision
// can lead to another tenant's page.
struct PageKey {
  int tenant = 0;
  std::pair<uint64_t, uint64_t> hash;  // of a secret, a salt and every token up to the page's end

  bool operator==(const PageKey&) const = default;
  template <typename State>
  friend State AbslHashValue(State state, const PageKey& key) {
    return State::combine(std::move(state), key.tenant, key.hash.first);
  }
};

// The key before a sequence's first page. Clients must not know `secret`.
PageKey RootKey(int tenant, std::string_view salt, uint64_t secret);
PageKey NextKey(PageKey previous, std::span<const int32_t> page_tokens, uint64_t secret);

// Who holds each KV page, and which full pages can be found by their contents.
class PagePool {
 public:
  explicit PagePool(int pages) : size_(pages) {}

  // An empty page with one holder; needs available() > 0. It prefers a freed page, whose memory the
  // OS has committed already, then a new one, then the cached page that has gone unused longest.
  int32_t Allocate();

  // How many hold the page with this key, if there is one.
  std::optional<int> Holders(PageKey key) const;

  // Adds a holder to the page with this key, if there is one.
  std::optional<int32_t> Share(PageKey key);

  // Makes a held page, which will not be written again, findable. The first page with a key stays.
  void Publish(int32_t page, PageKey key);

  // Drops a holder. A published page with none is kept as cache.
  void Release(int32_t page);

  int size() const { return size_; }
  int cached() const { return static_cast<int>(cached_.size()); }
  int used() const { return static_cast<int>(pages_.size() - free_.size()) - cached(); }
  int available() const { return size_ - used(); }

 private:
  struct Page {
    int holders = 0;
    std::optional<PageKey> key;
    std::list<int32_t>::iterator in_cached;  // valid with a key and no holder
  };

  int size_;
  std::vector<Page> pages_;  // those that were ever allocated
  std::vector<int32_t> free_;
  std::list<int32_t> cached_;  // least recently used first
  absl::flat_hash_map<PageKey, int32_t> published_;
};

}  // namespace quarot
