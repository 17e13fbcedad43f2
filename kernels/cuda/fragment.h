#pragma once

// Fragment order, in which a GPU stores packed weights, keys and values. Each lane has WordCount
// words, cut into vectors of 4, 2 and 1 words. The lanes' first vectors are adjacent, then their
// second ones, so a warp's loads are wide and have no bank conflicts. A lane's words hold quads of
// codes in the fields that ForEachField gives.

#include "kernels/cuda/common.h"

namespace quarot::cuda {

// The words in the vector that holds word `word`.
constexpr int GetVectorSize(int word_count, int word) {
  return word < word_count / 4 * 4 ? 4 : word < word_count / 2 * 2 ? 2 : 1;
}

constexpr int GetWordIndex(int word_count, int word, int lane) {
  const int size = GetVectorSize(word_count, word);
  return word / size * size * kWarpSize + lane * size + word % size;
}

template <int WordCount>
struct Fragment {
  QUAROT_DEVICE static Fragment Load(const void* start, int lane) {
    Fragment fragment;
    ForEachVector([&]<int Size>(int word) {
      const auto vector = At<Words<Size>>(static_cast<const uint32_t*>(start) +
                                          GetWordIndex(WordCount, word, lane));
      QUAROT_UNROLL
      for (int i = 0; i < Size; ++i) fragment.words[word + i] = vector.word[i];
    });
    return fragment;
  }

  QUAROT_DEVICE void Store(void* start, int lane) const {
    ForEachVector([&]<int Size>(int word) {
      Words<Size> vector;
      QUAROT_UNROLL
      for (int i = 0; i < Size; ++i) vector.word[i] = words[word + i];
      At<Words<Size>>(static_cast<uint32_t*>(start) + GetWordIndex(WordCount, word, lane)) = vector;
    });
  }

  // The codes of a quad, one in each byte, shifted left by Shift.
  template <int Bits, int Shift = 0>
  QUAROT_DEVICE uint32_t GetQuad(int quad) const {
    uint32_t codes = 0;
    ForEachField(Bits, quad, [&](Field field) {
      const int shift = field.from + Shift - field.to;
      const uint32_t word = words[field.line];
      codes |= (shift >= 0 ? word << shift : word >> -shift) & FieldMask(field)
                                                                   << (field.from + Shift);
    });
    return codes;
  }

  // The quad's fields must still be zero.
  template <int Bits>
  QUAROT_DEVICE void SetQuad(int quad, uint32_t codes) {
    ForEachField(Bits, quad, [&](Field field) {
      words[field.line] |= (codes >> field.from & FieldMask(field)) << field.to;
    });
  }

  uint32_t words[WordCount];

 private:
  template <typename Visit>
  QUAROT_DEVICE static void ForEachVector(Visit visit) {
    QUAROT_UNROLL
    for (int word = 0; word + 4 <= WordCount; word += 4) visit.template operator()<4>(word);
    if constexpr (WordCount % 4 >= 2) visit.template operator()<2>(WordCount / 4 * 4);
    if constexpr (WordCount % 2 == 1) visit.template operator()<1>(WordCount - 1);
  }
};

}  // namespace quarot::cuda
