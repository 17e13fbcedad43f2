#include "kernels/cuda/cuda_device.h"

#include <algorithm>
#include <bit>
#include <map>

#include "kernels/cuda/kernels.h"
#include "kernels/cuda/transfers.h"
#include "kernels/cuda/work_lists.h"

namespace quarot {
namespace {

// Longer steps hide their launches.
constexpr int kMaxGraphRows = 512;

constexpr int PadRowCount(int row_count) {
  if (row_count <= 8) return static_cast<int>(std::bit_ceil(static_cast<unsigned>(row_count)));
  return RoundUp(row_count, row_count <= 256 ? 8 : 32);
}

// Without prefill items, a step's launches depend only on its rows.
bool CanUseGraph(const Batch& batch) {
  return batch.longest_run <= cuda::kMaxDecodeRun && batch.rows <= kMaxGraphRows;
}

// Above the default, so that the side stream's few blocks do not queue behind a linear's many.
constexpr int kSidePriority = -1;

template <typename Handle, cudaError_t (*Destroy)(Handle)>
struct Destroyer {
  void operator()(Handle handle) const { Destroy(handle); }
};

template <typename Handle, cudaError_t (*Destroy)(Handle)>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<Handle, Destroy>>;

class Gpu final : public CudaDevice {
 public:
  explicit Gpu(int index) : index_(index), name_("cuda:" + std::to_string(index)) {
    cudaDeviceProp properties = {};
    if (!Check(cudaSetDevice(index), "starting") ||
        !Check(cudaGetDeviceProperties(&properties, index), "starting") ||
        !Check(cudaStreamCreateWithFlags(&gpu_.stream, cudaStreamNonBlocking), "starting")) {
      return;
    }
    stream_.reset(gpu_.stream);
    cudaStream_t side = nullptr;
    cudaEvent_t handover = nullptr;
    Check(cudaStreamCreateWithPriority(&side, cudaStreamNonBlocking, kSidePriority), "starting");
    Check(cudaEventCreateWithFlags(&handover, cudaEventDisableTiming), "starting");
    side_.reset(side);
    handover_.reset(handover);
    name_ += std::string(" (") + properties.name + ")";
    gpu_.capability = 10 * properties.major + properties.minor;
    gpu_.sm_count = properties.multiProcessorCount;
    gpu_.max_shared_bytes = static_cast<int>(properties.sharedMemPerBlockOptin);
    gpu_.l2_bytes = properties.l2CacheSize;
    if (!Check(transfers_.Open(gpu_.stream), "pinning memory")) return;
    gemm_table_ = cuda::GemmTable(gpu_);
    gemm_workspace_ = Allocate(cuda::GetGemmWorkspaceBytes(gpu_));
    attention_workspace_ = Allocate(cuda::kAttentionWorkspaceBytes);
    Check(gemm_workspace_ && attention_workspace_ ? cudaSuccess : cudaErrorMemoryAllocation,
          "starting");
  }

  const cuda::Gpu& gpu() const override { return gpu_; }
  int index() const override { return index_; }
  std::string name() const override { return name_; }
  std::string failure() const override { return failure_; }
  bool has_16_bit_tensors() const override { return true; }
  cuda::GemmTable& gemm_table() override { return gemm_table_; }

  bool Check(cudaError_t error, const char* doing) override {
    if (error != cudaSuccess && failure_.empty())
      failure_ = std::string(doing) + ": " + cudaGetErrorString(error);
    return failure_.empty();
  }

  DeviceMemory Allocate(int64_t bytes) override {
    DeviceMemory memory = Reserve(bytes);
    if (memory) Check(cudaMemsetAsync(memory.get(), 0, bytes, gpu_.stream), "clearing memory");
    return memory;
  }

  DeviceMemory Place(const void* host, int64_t bytes) override {
    DeviceMemory memory = Reserve(bytes);
    if (memory) Upload(host, bytes, memory.get());
    return memory;
  }

  std::optional<DeviceWeight> RepackWeight(const Matrix& w, int gate_rows) override {
    if (int64_t{w.segments} * w.depth > kMaxGemmK)
      Check(cudaErrorInvalidValue, "a linear has more than 131,071 inputs");
    DeviceWeight weight{.memory = Allocate(GetRepackedBytes(w))};
    if (weight.memory)
      Check(cuda::RepackWeight(gpu_, w, gate_rows, weight.memory.get(), weight.matrix),
            "RepackWeight");
    // A GEMM reads its weights before it waits for earlier kernels.
    Reached(Mark(), true);
    return weight;
  }

  // After a failure no transfer is finished, since its destination may be gone.
  void Upload(const void* host, int64_t bytes, void* out) override {
    if (!Use()) return;
    Check(
        transfers_.Upload(static_cast<const std::byte*>(host), bytes, static_cast<std::byte*>(out)),
        "uploading");
  }

  void StartDownload(const void* in, int64_t bytes, void* host) override {
    if (!Use()) return;
    Check(transfers_.Download(static_cast<const std::byte*>(in), bytes,
                              static_cast<std::byte*>(host)),
          "downloading");
  }

  uint64_t Mark() override {
    if (Use()) Check(transfers_.Mark(), "marking the stream");
    return transfers_.queued();
  }

  bool Reached(uint64_t mark, bool wait) override {
    if (!Use()) return true;
    const cudaError_t error = transfers_.Finish(mark, wait);
    if (error == cudaErrorNotReady) return false;
    Check(error, "running kernels");
    return true;
  }

  int GetPaddedRowCount(const Batch& batch) const override {
    return CanUseGraph(batch) ? PadRowCount(batch.rows) : batch.rows;
  }

  int64_t GetBatchBytes(int max_row_count, const Heads& heads) const override {
    return cuda::GetWorkListBytes(max_row_count, heads, gpu_.sm_count);
  }

  Batch PrepareBatch(std::span<const TokenRun> host_runs, int row_count, const Heads& heads,
                     std::byte* storage) override {
    Batch batch = MeasureBatch(host_runs, row_count);
    const std::vector<std::byte> lists =
        cuda::MakeWorkLists(host_runs, heads, gpu_.sm_count, batch);
    Upload(lists.data(), std::ssize(lists), storage);
    batch.work_lists = storage;
    return batch;
  }

  void Replay(const Batch& batch, const std::function<void()>& operations) override {
    if (!CanUseGraph(batch)) return operations();
    const std::pair key(batch.pages, batch.rows);
    if (graphs_.size() == cuda::kMaxGraphCount && !graphs_.contains(key)) return operations();
    CapturedGraph& entry = graphs_[key];
    if (!entry.graph && ++entry.run_count < cuda::kRunsBeforeCapture) return operations();
    if (!entry.graph) CaptureGraph(operations, entry);
    if (entry.graph) Check(cudaGraphLaunch(entry.graph.get(), gpu_.stream), "launching a graph");
  }

  cudaStream_t Fork() override {
    HandOver(gpu_.stream, side_.get());
    return side_.get();
  }

  void Join() override { HandOver(side_.get(), gpu_.stream); }

  void ClearGraphCache() override { graphs_.clear(); }

  void FillRandom(uint64_t first, uint32_t mask, int64_t count, uint32_t* out) override {
    Check(cuda::FillRandom(gpu_, first, mask, count, out), "FillRandom");
  }
  void Gather(const std::byte* in, int64_t row_bytes, const int32_t* indices, int rows,
              std::byte* out) override {
    Check(cuda::Gather(gpu_, in, row_bytes, indices, rows, out), "Gather");
  }
  void Embed(const Matrix& table, const int32_t* tokens, const int32_t* last_tokens, int rows,
             float* out) override {
    Check(cuda::Embed(gpu_, table, tokens, last_tokens, rows, out), "Embed");
  }
  void AddNorm(const Partials& partials, int rows, float* residual, const Norm& norm,
               const Activations& out) override {
    Check(cuda::AddNorm(gpu_, partials, rows, residual, norm, out),
          partials.width > cuda::kMaxNormWidth ? "the hidden size exceeds 16,384" : "AddNorm");
  }
  void ComputeRopeAngles(const Batch& batch, int head_dim, const float* frequencies,
                         int frequency_count, float* out) override {
    Check(cuda::ComputeRopeAngles(gpu_, batch, head_dim, frequencies, frequency_count, out),
          "ComputeRopeAngles");
  }
  void Linear(const Activations& x, int rows, const Matrix& w, const FloatTensor& out) override {
    if (rows == 0 || w.rows == 0) return;
    if (!w.repacked) {
      Check(cuda::RunSimpleGemm(gpu_, x, rows, w, 0, out), "Linear");
      return;
    }
    const cuda::GemmChoice choice = gemm_table_.Choose(cuda::GetGemmShape(w), rows);
    if (choice.kernel == nullptr) {
      Check(cudaErrorNotSupported, "every GEMM kernel for these weights failed its check");
      return;
    }
    const cuda::GemmProblem problem = {
        .x = x, .token_count = rows, .w = w, .out = out, .workspace = gemm_workspace_.get()};
    Check(choice.kernel->launch(gpu_, problem, choice.schedule), "Linear");
  }
  void AppendKv(const Batch& batch, const Heads& heads, const float* key_mean,
                const FloatTensor& qkv, const KvCache& cache) override {
    Check(cuda::AppendKv(gpu_, batch, heads, key_mean, qkv, cache), "AppendKv");
  }
  void Attend(const Batch& batch, const Heads& heads, const FloatTensor& qkv, const KvCache& cache,
              const FloatTensor& out) override {
    Check(cuda::Attend(gpu_, batch, heads, qkv, cache, attention_workspace_.get(), out), "Attend");
  }
  void RotateQuantize(const FloatTensor& x, int rows, const Rotation& rotation,
                      const Activations& out) override {
    CheckSlice(out.integer ? cuda::RotateQuantize(gpu_, x, rows, rotation, out)
                           : cuda::RotateFloats(gpu_, x.floats(), rows, false, rotation, out));
  }
  void GateQuantize(float* x, int rows, const Rotation& rotation, const Activations& out) override {
    CheckSlice(cuda::RotateFloats(gpu_, x, rows, true, rotation, out));
  }
  void PackPartials(const FloatTensor& x, int rows, const Partials& out) override {
    Check(cuda::PackPartials(gpu_, x, rows, out), "PackPartials");
  }
  void PackNibbles(const Activations& x, int rows, std::byte* out) override {
    Check(cuda::PackNibbles(gpu_, x, rows, out), "PackNibbles");
  }
  void UnpackNibbles(const std::byte* in, int rows, const Activations& out) override {
    Check(cuda::UnpackNibbles(gpu_, in, rows, out), "UnpackNibbles");
  }
  void Sample(const LogitRows& logits, const Draw* draws, const SamplerState& state,
              DrawResult* out) override {
    Check(cuda::Sample(gpu_, logits, draws, state, out), "Sample");
  }

 private:
  struct CapturedGraph {
    int run_count = 0;
    Owned<cudaGraphExec_t, cudaGraphExecDestroy> graph;
  };

  // The current GPU belongs to the thread, and every step starts with a transfer.
  bool Use() { return Check(cudaSetDevice(index_), "choosing the GPU"); }

  // One event is enough, since a wait is not affected by a later record.
  void HandOver(cudaStream_t from, cudaStream_t to) {
    Check(cudaEventRecord(handover_.get(), from), "ordering the streams");
    Check(cudaStreamWaitEvent(to, handover_.get(), 0), "ordering the streams");
  }

  void CheckSlice(cudaError_t error) {
    Check(error, error == cudaErrorLaunchOutOfResources
                     ? "a slice does not fit in shared memory, so quantize with more --slices"
                     : "RotateQuantize");
  }

  // New memory may lie where a recorded batch did, and be taken for it.
  DeviceMemory Reserve(int64_t bytes) {
    ClearGraphCache();
    void* memory = nullptr;
    if (!Use() || cudaMalloc(&memory, std::max<int64_t>(bytes, 1)) != cudaSuccess) return nullptr;
    return {static_cast<std::byte*>(memory), [stream = gpu_.stream](std::byte* start) {
              cudaStreamSynchronize(stream);
              cudaFree(start);
            }};
  }

  void CaptureGraph(const std::function<void()>& operations, CapturedGraph& entry) {
    // Relaxed, because NCCL's own threads call CUDA meanwhile.
    if (!Check(cudaStreamBeginCapture(gpu_.stream, cudaStreamCaptureModeRelaxed),
               "capturing a graph"))
      return;
    operations();
    cudaGraph_t captured = nullptr;
    const cudaError_t error = cudaStreamEndCapture(gpu_.stream, &captured);
    const Owned<cudaGraph_t, cudaGraphDestroy> owner(captured);
    cudaGraphExec_t graph = nullptr;
    if (!Check(error, "capturing a graph") ||
        !Check(cudaGraphInstantiate(&graph, captured, 0), "building a graph"))
      return;
    entry.graph.reset(graph);
  }

  int index_;
  std::string name_;
  std::string failure_;
  cuda::Gpu gpu_;
  Owned<cudaStream_t, cudaStreamDestroy> stream_, side_;
  Owned<cudaEvent_t, cudaEventDestroy> handover_;
  cuda::Transfers transfers_;
  cuda::GemmTable gemm_table_;
  DeviceMemory gemm_workspace_, attention_workspace_;
  std::map<std::pair<const int32_t*, int>, CapturedGraph> graphs_;
};

}  // namespace

std::unique_ptr<CudaDevice> MakeCudaDevice(int index) { return std::make_unique<Gpu>(index); }

}  // namespace quarot
