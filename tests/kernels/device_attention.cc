#include <algorithm>
#include <numeric>

#include "tests/kernels/devices.h"

namespace quarot {
namespace {

constexpr int kKvHeads = 2;

// Two sequences of the same length, on scattered pages.
struct Scene {
  int key_bits, value_bits, head_dim, group;
  int tokens = 75;
  int unseen = 0;  // So many come first, and only fill the cache.
  std::vector<float> qkv, angles, key_mean, factor;

  // Feeds them `chunks` tokens at a time, and returns all the outputs. If `dirty`, the pages have
  // been used before.
  std::vector<float> Run(Bench& bench, std::vector<int> chunks, bool dirty = false) const {
    const int order = head_dim % 3 == 0 ? 3 : 1;
    const Heads heads{kKvHeads,
                      group,
                      head_dim,
                      1 / std::sqrt(static_cast<float>(head_dim)),
                      {head_dim, order, 1, bench.Copy(factor)}};
    const auto each = static_cast<int>(CeilDiv(tokens, kPageTokens));
    KvCache cache{key_bits, value_bits, head_dim};
    cache.page_bytes = 3 * kKvHeads * cache.head_bytes();
    cache.data = bench.Copy(std::vector(2 * each * cache.page_bytes, std::byte(dirty ? 0x5b : 0)));
    std::vector<int32_t> table(2 * each);
    std::iota(table.begin(), table.end(), 0);
    std::ranges::shuffle(table, std::mt19937());
    const int32_t* pages = bench.Copy(table);

    const int64_t in_width = heads.QkvAt(1, 0, 0), out_width = heads.OutputAt(1, 0, 0);
    std::vector<float> outputs(2 * tokens * out_width);
    int position = 0;
    if (unseen > 0) chunks.insert(chunks.begin(), unseen);
    for (int count : chunks) {
      const auto rows_of = [&](const std::vector<float>& all, int64_t width) {
        std::vector<float> rows;
        for (int first : {position, tokens + position}) {
          rows.insert(rows.end(), all.begin() + first * width,
                      all.begin() + (first + count) * width);
        }
        return bench.Copy(rows);
      };
      const std::vector<TokenRun> runs = {{0, count, position, 0}, {count, count, position, each}};
      const Batch batch{2 * count,
                        2,
                        count,
                        position + count,
                        bench.Copy(runs),
                        pages,
                        rows_of(angles, head_dim)};
      float* in = rows_of(qkv, in_width);
      float* out = bench.Zeros<float>(2 * count * out_width);
      bench->AppendKv(batch, heads, bench.Copy(key_mean), in, cache);
      if (position >= unseen) bench->Attend(batch, heads, in, cache, out);
      for (int s = 0; s < 2; ++s) {
        std::ranges::copy(bench.Read(out + s * count * out_width, count * out_width),
                          &outputs[(s * tokens + position) * out_width]);
      }
      position += count;
    }
    return outputs;
  }
};

TEST_P(DeviceTest, AttentionMatchesAndIgnoresChunking) {
  for (Scene scene : {Scene{4, 4, 64, 3},
                      {8, 8, 128, 8},
                      {8, 4, 64, 1},
                      {6, 6, 96, 2},
                      {16, 16, 32, 7},
                      {16, 8, 32, 1},
                      {4, 16, 64, 3},
                      {6, 6, 64, 17, 45},
                      {4, 4, 64, 1, 560},
                      {4, 8, 256, 1, 40},
                      {4, 4, 32, 2, 2090, 2010}}) {
    const int d = scene.head_dim;
    scene.qkv = Normal(2 * scene.tokens * kKvHeads * (scene.group + 2) * d, 1.3F);
    scene.angles = Normal(2 * scene.tokens * d);
    for (size_t i = 0; i < scene.angles.size(); i += d) {
      for (float* cos = &scene.angles[i]; cos < &scene.angles[i + d / 2]; ++cos) {
        cos[d / 2] = std::sin(*cos);
        *cos = std::cos(*cos);
      }
    }
    scene.key_mean = Normal(kKvHeads * d);
    scene.factor = Orthogonal(d % 3 == 0 ? 3 : 1);
    SCOPED_TRACE(testing::Message() << "k" << scene.key_bits << "v" << scene.value_bits);

    // Quantized pages meet 8-bit queries and 7-bit probabilities.
    const double tolerance = scene.key_bits + scene.value_bits == 32 ? 2e-4 : 0.02;
    const int seen = scene.tokens - scene.unseen;
    const std::vector<float> whole = scene.Run(tested_, {seen});
    EXPECT_LT(RelativeError(whole, scene.Run(reference_, {seen})), tolerance);
    EXPECT_EQ(whole, scene.Run(tested_, {1, 2, 28, 1, 1, seen - 38, 4, 1}, true));
  }
}

}  // namespace
}  // namespace quarot
