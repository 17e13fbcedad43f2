#include "kernels/cpu/cpu_device.h"

#include <algorithm>
#include <atomic>
#include <span>
#include <utility>
#include <vector>

#include "kernels/cpu/sampling.h"
#include "kernels/host_device.h"

namespace quarot {
namespace {

// Tokens in one task of a linear: their activations stay in L2 while the weights pass by.
constexpr int kRowBlock = 144;

// Less work than this is not worth another thread's cache misses.
constexpr int64_t kValuesPerTask = 4096;
constexpr int64_t kProductsPerTask = int64_t{1} << 20;

// So many let the threads finish nearly together.
constexpr int kTasksPerThread = 4;

// With so many rows for each, threads can afford to read all the weights.
constexpr int kRowsPerThread = 48;

// Names the blocks of rows of every linear in the process.
std::atomic<int64_t> block_ids = 0;

// The calling thread's own copy of a block, made when it first asks.
StagedInput Staged(const KernelTable& kernels, int64_t id, const Activations& x, int rows,
                   const Matrix& w) {
  thread_local Scratch scratch;
  thread_local int64_t staged_id = -1;
  StagedInput in{rows, x.depth};
  in.data = scratch.AtLeast(x.segments * in.segment_bytes());
  if (std::exchange(staged_id, id) != id) kernels.stage(x, w, in);
  return in;
}

// Cuts each operation into tasks for the pool. Moving a line between cores can take longer than
// reading it from memory, so a thread keeps to the same rows from one operation to the next, or
// with few rows, to the same heads and segments.
class CpuDevice final : public HostDevice {
 public:
  CpuDevice(ThreadPool& pool, const KernelTable& kernels) : pool_(pool), kernels_(kernels) {}

  std::string name() const override {
    return std::string("cpu (") + kernels_.name + ", " + std::to_string(pool_.threads()) +
           (pool_.threads() == 1 ? " thread)" : " threads)");
  }

  void AddNorm(const Partials& partials, int rows, float* residual, const Norm& norm,
               const Activations& out) override {
    ForItems(rows, partials.width, [&](int row) {
      kernels_.add_norm(partials, row, residual + int64_t{row} * partials.width, norm,
                        out.From(row), ThreadScratch(int64_t{2} * partials.width));
    });
  }

  void Linear(const Activations& x, int rows, const Matrix& w, const FloatTensor& output) override {
    float* out = output.floats();
    if (rows == 0) return;
    const int64_t blocks = RoundUp(CeilDiv(rows, kRowBlock), ByRows(rows) ? pool_.threads() : 1);
    const int64_t tiles = w.rows / kTileRows;
    const int64_t products = rows * x.width() * w.rows;
    const int64_t per_thread =
        std::clamp<int64_t>(products / kProductsPerTask / pool_.threads(), 1, 32);
    const int64_t parts = std::min(tiles, CeilDiv(per_thread * pool_.threads(), blocks));
    const int64_t first_id = block_ids.fetch_add(blocks);
    pool_.For(blocks * parts, [=, &kernels = kernels_](int64_t task) {
      const int64_t block = task / parts, part = task % parts;
      const int64_t row = rows * block / blocks;
      const auto count = static_cast<int>(rows * (block + 1) / blocks - row);
      const auto first = static_cast<int>(tiles * part / parts);
      const auto end = static_cast<int>(tiles * (part + 1) / parts);
      if (x.integer) {
        kernels.integer_linear(Staged(kernels, first_id + block, x.From(row), count, w), w, first,
                               end, out + row * w.rows);
      } else {
        kernels.float_linear(x.From(row), count, w, first, end, out + row * w.rows);
      }
    });
  }

  void AppendKv(const Batch& batch, const Heads& heads, const float* key_mean,
                const FloatTensor& input, const KvCache& cache) override {
    float* qkv = input.floats();
    ListHeadTasks(batch, heads);
    const auto count = static_cast<int>(tasks_.size());
    ForItems(count, heads.QkvAt(batch.rows, 0, 0) / count, [&](int i) {
      kernels_.append_kv(tasks_[i], heads, batch.angles, key_mean, qkv, cache,
                         ThreadScratch(int64_t{2} * heads.head_dim));
    });
  }

  void Attend(const Batch& batch, const Heads& heads, const FloatTensor& input,
              const KvCache& cache, const FloatTensor& output) override {
    const float* qkv = input.floats();
    float* out = output.floats();
    ListHeadTasks(batch, heads);
    const int64_t spans = CeilDiv(batch.longest_context, kSpanTokens);
    if (spans > 1 && std::ssize(tasks_) < kTasksPerThread * pool_.threads()) {
      return AttendSpansApart(spans, heads, qkv, cache, out);
    }
    pool_.For(std::ssize(tasks_), [&](int64_t i) {
      const HeadTask& task = tasks_[i];
      float* first = ThreadScratch(2 * SpanFloats(task, heads) + AttentionScratch(heads));
      float* later = first + SpanFloats(task, heads);
      for (int span = 0; span < task.spans(); ++span) {
        float* part = span == 0 ? first : later;
        kernels_.attend_span(task, span, heads, qkv, cache, part, later + SpanFloats(task, heads));
        kernels_.merge_span(task, span, heads, part, first, out);
      }
    });
  }

  void RotateQuantize(const FloatTensor& input, int rows, const Rotation& rotation,
                      const Activations& out) override {
    float* x = input.floats();
    ForSegments(rows, out.segments, out.depth,
                [&](int i) { RotateSegment(x + int64_t{i} * out.depth, i, rotation, out); });
  }

  void GateQuantize(float* x, int rows, const Rotation& rotation, const Activations& out) override {
    ForSegments(rows, out.segments, int64_t{2} * out.depth, [&](int i) {
      float* gate = x + int64_t{2} * i * out.depth;
      kernels_.gate(gate, gate + out.depth, out.depth);
      RotateSegment(gate, i, rotation, out);
    });
  }

  void PackPartials(const FloatTensor& input, int rows, const Partials& out) override {
    const float* x = input.floats();
    ForItems(rows, out.width,
             [&](int row) { kernels_.pack_partials(x + int64_t{row} * out.width, out, row); });
  }

  void Sample(const LogitRows& logits, const Draw* draws, const SamplerState& state,
              DrawResult* out) override {
    pool_.For(logits.rows, [&](int64_t row) {
      out[row] = SampleRow(kernels_, logits, static_cast<int>(row), draws[row], state);
    });
  }

 private:
  bool ByRows(int rows) const { return rows >= kRowsPerThread * pool_.threads(); }

  template <typename Visit>
  void ForItems(int count, int64_t values_each, const Visit& visit) {
    const int64_t most = std::min(count, kTasksPerThread * pool_.threads());
    const int64_t wanted = count * values_each / kValuesPerTask + 1;
    const int64_t parts =
        std::min(most, wanted - (wanted > pool_.threads() ? wanted % pool_.threads() : 0));
    pool_.For(parts, [&](int64_t part) {
      for (int64_t i = count * part / parts; i < count * (part + 1) / parts; ++i) {
        visit(static_cast<int>(i));
      }
    });
  }

  // Calls visit(row * segments + segment).
  template <typename Visit>
  void ForSegments(int rows, int segments, int64_t values_each, const Visit& visit) {
    const bool by_rows = ByRows(rows);
    ForItems(rows * segments, values_each,
             [&](int i) { visit(by_rows ? i : i % rows * segments + i / rows); });
  }

  // With few tasks, each span is one. The arithmetic stays the same.
  void AttendSpansApart(int64_t spans, const Heads& heads, const float* qkv, const KvCache& cache,
                        float* out) {
    const int64_t count = std::ssize(tasks_);
    const int64_t each = SpanFloats(std::ranges::max(tasks_, {}, &HeadTask::count), heads);
    auto* parts = reinterpret_cast<float*>(span_parts_.AtLeast(4 * count * spans * each));
    pool_.For(count * spans, [&](int64_t i) {
      const auto span = static_cast<int>(i / count);
      if (span >= tasks_[i % count].spans()) return;
      kernels_.attend_span(tasks_[i % count], span, heads, qkv, cache, parts + i * each,
                           ThreadScratch(AttentionScratch(heads)));
    });
    ForItems(static_cast<int>(count), spans * each, [&](int i) {
      for (int span = 0; span < tasks_[i].spans(); ++span) {
        kernels_.merge_span(tasks_[i], span, heads, parts + (span * count + i) * each,
                            parts + i * each, out);
      }
    });
  }

  void RotateSegment(float* x, int index, const Rotation& rotation, const Activations& out) const {
    kernels_.rotate(rotation, false, x, ThreadScratch(int64_t{16} * rotation.order));
    kernels_.quantize(x, out.From(index / out.segments), index % out.segments);
  }

  // One task for each head and page.
  void ListHeadTasks(const Batch& batch, const Heads& heads) {
    const int inner_heads = ByRows(batch.rows) ? heads.kv_heads : 1;
    tasks_.clear();
    for (int first_head = 0; first_head < heads.kv_heads; first_head += inner_heads) {
      for (const TokenRun& run : std::span(batch.runs, batch.run_count)) {
        for (int done = 0, count = 0; done < run.count; done += count) {
          count = std::min(run.count - done, kPageTokens - (run.position + done) % kPageTokens);
          for (int head = first_head; head < first_head + inner_heads; ++head) {
            tasks_.push_back({run.first_row + done, count, run.position + done, head,
                              batch.pages + run.page_table});
          }
        }
      }
    }
  }

  ThreadPool& pool_;
  const KernelTable& kernels_;
  std::vector<HeadTask> tasks_;
  Scratch span_parts_;
};

}  // namespace

std::unique_ptr<Device> MakeCpuDevice(ThreadPool& pool, const KernelTable& kernels) {
  return std::make_unique<CpuDevice>(pool, kernels);
}

}  // namespace quarot
