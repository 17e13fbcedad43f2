// The host implementations of mma and wgmma, computed once for each warp. All types are multiplied
// as floats: each product is exact, and so is an integer instruction's sum, which is below 2^24.

#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <csignal>
#include <cstring>
#include <ranges>
#include <string_view>

#include "tests/support/emulator/scheduler.h"

// Clang rejects this combination of attributes.
#if defined(__x86_64__) && !defined(__clang__)
#define QUAROT_VECTORIZED [[gnu::target_clones("arch=x86-64-v3", "default"), gnu::flatten]]
#else
#define QUAROT_VECTORIZED
#endif

namespace quarot::emulator {
namespace {

enum class Type { kS8, kU8, kS4, kF16, kBf16 };

constexpr int kRowCount = 16;
constexpr int kColumnCount = 8;
constexpr int kWordCount = 8;  // along K

constexpr int GetWordCapacity(Type type) {
  return type == Type::kS4 ? 8 : type == Type::kS8 || type == Type::kU8 ? 4 : 2;
}

template <Type T>
float DecodeElement(uint32_t word, int index) {
  constexpr int kBitWidth = 32 / GetWordCapacity(T);
  if constexpr (T == Type::kF16) return DecodeHalf(word >> 16 * index);
  if constexpr (T == Type::kBf16) return std::bit_cast<float>(word >> 16 * index << 16);
  if constexpr (T == Type::kU8)
    return static_cast<float>(static_cast<int>(word >> 8 * index & 255));
  return static_cast<float>(static_cast<int32_t>(word << (32 - kBitWidth * (index + 1))) >>
                            (32 - kBitWidth));
}

// The rows of A or the columns of B, as values[element of a word][word][row or column].
template <Type T, int Count>
struct DecodedOperand {
  explicit DecodedOperand(const uint32_t (&words)[kWordCount * Count]) {
    QUAROT_UNROLL
    for (int element = 0; element < GetWordCapacity(T); ++element) {
      for (int i = 0; i < kWordCount * Count; ++i)
        values[element * kWordCount * Count + i] = DecodeElement<T>(words[i], element);
    }
  }
  alignas(32) float values[GetWordCapacity(T) * kWordCount * Count];
};

template <Type T>
DecodedOperand<T, kRowCount> DecodeA(const uint32_t (&a)[kLaneCount][4]) {
  uint32_t words[kWordCount * kRowCount];
  QUAROT_UNROLL
  for (int lane = 0; lane < kLaneCount; ++lane) {
    for (int i = 0; i < 4; ++i)
      words[(lane % 4 + i / 2 * 4) * kRowCount + lane / 4 + i % 2 * 8] = a[lane][i];
  }
  return DecodedOperand<T, kRowCount>(words);
}

// Adds A B to the C fragments: lane `lane` has its four at get_sums(lane). The order of each sum is
// fixed, and involves no other row or column.
template <typename Sum, Type A, Type B, typename GetSums>
void MultiplyAccumulate(const DecodedOperand<A, kRowCount>& a,
                        const DecodedOperand<B, kColumnCount>& b, GetSums get_sums) {
  using Row = float __attribute__((vector_size(4 * kColumnCount)));
  using SumRow __attribute__((vector_size(4 * kColumnCount))) = Sum;
  SumRow products[kRowCount];
  for (int first_row = 0; first_row < kRowCount; first_row += 8) {
    Row rows[8] = {};
    for (int k = 0; k < GetWordCapacity(A) * kWordCount; ++k) {
      Row b_row;
      std::memcpy(&b_row, &b.values[k * kColumnCount], sizeof b_row);
      QUAROT_UNROLL
      for (int i = 0; i < 8; ++i) rows[i] += a.values[k * kRowCount + first_row + i] * b_row;
    }
    QUAROT_UNROLL
    for (int i = 0; i < 8; ++i) products[first_row + i] = __builtin_convertvector(rows[i], SumRow);
  }
  QUAROT_UNROLL
  for (int lane = 0; lane < kLaneCount; ++lane) {
    Sum* sums = get_sums(lane);
    for (int i = 0; i < 4; ++i) sums[i] += products[lane / 4 + i / 2 * 8][lane % 4 * 2 + i % 2];
  }
}

template <typename Sum, Type A, Type B>
void ComputeMma(const WarpOperands& operands) {
  uint32_t b_words[kWordCount * kColumnCount];
  QUAROT_UNROLL
  for (int lane = 0; lane < kLaneCount; ++lane) {
    for (int i = 0; i < 2; ++i)
      b_words[(lane % 4 + 4 * i) * kColumnCount + lane / 4] = operands.b[lane][i];
  }
  MultiplyAccumulate<Sum>(DecodeA<A>(operands.a), DecodedOperand<B, kColumnCount>(b_words),
                          [&](int lane) { return static_cast<Sum*>(operands.destination[lane]); });
}

// `b_type` identifies the instruction.
QUAROT_VECTORIZED void DispatchMma(Type b_type, const WarpOperands& operands) {
  switch (b_type) {
    case Type::kS8:
      return ComputeMma<int32_t, Type::kS8, Type::kS8>(operands);
    case Type::kU8:
      return ComputeMma<int32_t, Type::kS8, Type::kU8>(operands);
    case Type::kS4:
      return ComputeMma<int32_t, Type::kS4, Type::kS4>(operands);
    case Type::kF16:
      return ComputeMma<float, Type::kF16, Type::kF16>(operands);
    case Type::kBf16:
      return ComputeMma<float, Type::kBf16, Type::kBf16>(operands);
  }
}

template <Type B>
void ExecuteMma(void* c, const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  static constexpr WarpInstruction kMma = {"mma",
                                           [](Warp& warp) { DispatchMma(B, warp.operands); }};
  const Thread& thread = GetCurrentThread();
  WarpOperands& operands = thread.warp->operands;
  std::memcpy(operands.a[thread.lane], a, sizeof a);
  operands.b[thread.lane][0] = b0;
  operands.b[thread.lane][1] = b1;
  operands.destination[thread.lane] = c;
  ExecuteWarpInstruction(kMma);
}

// The fields of a descriptor of K-major rows under the 128-byte swizzle, in bytes.
struct Descriptor {
  uint32_t start_address;
  uint32_t stride;  // between groups of 8 rows
};

Descriptor DecodeDescriptor(uint64_t bits) {
  // The leading-dimension offset, in bits 16 to 29, is unused in this mode.
  if ((bits & ~0x3fff'3fff'3fffULL) != 1ULL << 62)
    Fail("wgmma: descriptor %016lx is not of the 128-byte swizzle with base offset 0", bits);
  const Descriptor descriptor = {static_cast<uint32_t>(bits & 0x3fff) << 4,
                                 static_cast<uint32_t>(bits >> 32 & 0x3fff) << 4};
  if (descriptor.start_address % 1024 > 96 || descriptor.start_address % 32 != 0 ||
      descriptor.stride % 1024 != 0) {
    Fail("wgmma: start address %u or stride %u is misaligned for the 128-byte swizzle",
         descriptor.start_address, descriptor.stride);
  }
  return descriptor;
}

QUAROT_VECTORIZED void ComputeWgmma(const Cta& cta, const PendingWgmma& wgmma) {
  const Descriptor descriptor = DecodeDescriptor(wgmma.descriptor);
  const auto a = DecodeA<Type::kS8>(wgmma.a);
  const uint32_t first_byte = descriptor.start_address % 128;
  for (int tile = 0; tile < wgmma.n / kColumnCount; ++tile) {
    const std::byte* rows = cta.ResolveAddress(
        descriptor.start_address - first_byte + tile * descriptor.stride, 1024, 1024, "wgmma");
    uint32_t b_words[kWordCount * kColumnCount];
    QUAROT_UNROLL
    for (int chunk = 0; chunk < 2 * kColumnCount; ++chunk) {
      const int column = chunk / 2, first_word = chunk % 2 * 4;
      const std::byte* source = rows + SwizzleAddress(128 * column + first_byte + 4 * first_word);
      for (int i = 0; i < 4; ++i)
        std::memcpy(&b_words[(first_word + i) * kColumnCount + column], source + 4 * i, 4);
    }
    MultiplyAccumulate<int32_t>(a, DecodedOperand<Type::kS8, kColumnCount>(b_words),
                                [&](int lane) { return wgmma.sums[lane] + 4 * tile; });
  }
}

void InjectFaults(std::string_view faults, const PendingWgmma& wgmma) {
  for (const auto item : std::views::split(faults, ',')) {
    const std::string_view fault(item), kind = fault.substr(0, fault.find(':'));
    const std::string_view number = fault.substr(std::min(kind.size() + 1, fault.size()));
    int n = 0;
    std::from_chars(number.data(), number.data() + number.size(), n);
    if (n == 0 || (kind != "wrong" && kind != "fault" && kind != "crash" && kind != "hang")) {
      Fail("QUAROT_EMULATED_FAULTS: '%.*s' is not wrong:N, fault:N, crash:N or hang:N",
           static_cast<int>(fault.size()), fault.data());
    }
    if (n != wgmma.n) continue;
    if (kind == "wrong") ++wgmma.sums[0][0];
    if (kind == "fault") SetStickyError(cudaErrorLaunchFailure);
    if (kind == "crash") std::raise(SIGKILL);
    while (kind == "hang") pause();
  }
}

// The end of the warp's pending wgmmas whose groups precede `end_group`.
auto FindEndOfGroups(Warp& warp, int end_group) {
  return std::ranges::lower_bound(warp.pending_wgmmas, end_group, {}, &PendingWgmma::group);
}

// a[lane] holds the first group that stays pending, and the lane's count of issued wgmmas.
void CompleteWgmmaGroups(Warp& warp) {
  const auto& operands = warp.operands.a;
  for (const auto& lane_operands : operands) {
    Require(lane_operands[0] == operands[0][0] && lane_operands[1] == warp.wgmma_count,
            "divergent warp: lanes issued, committed or waited for different wgmmas");
  }
  const auto end = FindEndOfGroups(warp, static_cast<int>(operands[0][0]));
  const Cta& cta = *warp.lanes[0].cta;
  for (const PendingWgmma& wgmma : std::ranges::subrange(warp.pending_wgmmas.begin(), end)) {
    ComputeWgmma(cta, wgmma);
    if (cta.faults != nullptr) InjectFaults(cta.faults, wgmma);
  }
  warp.pending_wgmmas.erase(warp.pending_wgmmas.begin(), end);
}

}  // namespace

// It captures A, and does not block. B and the sums are read when a wait completes the group.
void IssueWgmma(int n, int32_t* sums, const uint32_t (&a)[4], uint64_t descriptor) {
  Thread& thread = GetCurrentThread();
  Warp& warp = *thread.warp;
  Require(thread.wgmma_fenced, "wgmma was issued before the thread's first WgmmaFence");
  if (thread.wgmma_count == warp.wgmma_count) {
    if (thread.cta->capability != 90) Fail("sm_%d has no wgmma", thread.cta->capability);
    ++warp.wgmma_count;
    warp.pending_wgmmas.push_back({n, descriptor, thread.wgmma_group_count});
  }
  PendingWgmma& wgmma = *(warp.pending_wgmmas.end() - (warp.wgmma_count - thread.wgmma_count++));
  Require(wgmma.n == n && wgmma.descriptor == descriptor && wgmma.group == thread.wgmma_group_count,
          "divergent warp: lanes issued wgmmas of different N, descriptors or groups");
  std::memcpy(wgmma.a[thread.lane], a, sizeof a);
  wgmma.sums[thread.lane] = sums;
}

void WaitForWgmmaGroups(int pending_count) {
  const Thread& thread = GetCurrentThread();
  Warp& warp = *thread.warp;
  const int end_group = thread.wgmma_group_count - pending_count;
  if (thread.lane == 0) {
    // A wgmma cannot complete before all warps of its warpgroup have issued it.
    const size_t first_warp = (&warp - thread.cta->warps.data()) & -kWarpgroupWarpCount;
    Require(first_warp + kWarpgroupWarpCount <= thread.cta->warps.size(),
            "WgmmaWait was called by an incomplete warpgroup");
    const uint32_t required_count =
        warp.wgmma_count - (warp.pending_wgmmas.end() - FindEndOfGroups(warp, end_group));
    for (const Warp& other : thread.cta->warps.subspan(first_warp, kWarpgroupWarpCount)) {
      while (other.wgmma_count < required_count)
        WaitWhileEqual(other.wgmma_count, other.wgmma_count, "WgmmaWait, for its warpgroup");
    }
  }
  warp.operands.a[thread.lane][0] = end_group;
  warp.operands.a[thread.lane][1] = thread.wgmma_count;
  static constexpr WarpInstruction kWgmmaWait = {"WgmmaWait", CompleteWgmmaGroups};
  ExecuteWarpInstruction(kWgmmaWait);
}

}  // namespace quarot::emulator

namespace quarot::cuda {

using emulator::ExecuteMma;
using emulator::Type;

void MmaS8S8(int32_t (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  ExecuteMma<Type::kS8>(c, a, b0, b1);
}
void MmaS8U8(int32_t (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  ExecuteMma<Type::kU8>(c, a, b0, b1);
}
void MmaS4S4(int32_t (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  ExecuteMma<Type::kS4>(c, a, b0, b1);
}
void MmaF16(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  ExecuteMma<Type::kF16>(c, a, b0, b1);
}
void MmaBf16(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  ExecuteMma<Type::kBf16>(c, a, b0, b1);
}

void WgmmaFence() { emulator::GetCurrentThread().wgmma_fenced = true; }
void WgmmaCommit() { ++emulator::GetCurrentThread().wgmma_group_count; }

}  // namespace quarot::cuda
