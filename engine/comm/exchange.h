#pragma once

#include "engine/comm/collective.h"
#include "kernels/device.h"

namespace quarot {

// Turns the ranks' partial sums into the next linear's input, the same on every rank.
class RankExchange {
 public:
  // Up to Collective::max_single_round_tokens() there is one round, and every rank adds up every
  // token. Above it each token has an owner, and there are two. The routes give the same bits.
  static constexpr int kMaxSingleRoundTokens = 64;

  // Rows that the output of AddNorm must have room for.
  static int PaddedRows(int rows, int ranks) { return RoundUp(rows, ranks); }
  static int64_t ScratchBytes(int max_rows, int width, int ranks);

  // `scratch` has ScratchBytes of the device's memory.
  RankExchange(Device& device, Collective& collective, int wire_bits, int width, std::byte* scratch)
      : device_(device),
        collective_(collective),
        wire_bits_(wire_bits),
        width_(width),
        scratch_(scratch) {}

  // Device::AddNorm over all ranks' `sums`, [rows, width]. Afterwards only a token's owner has its
  // residual, so a residual's rows must stay together until it is set anew.
  absl::Status AddNorm(float* sums, int rows, float* residual, const Norm& norm,
                       const Activations& out);

  // The same in three moves, with the same bits, so that the device can do other work while the
  // bytes travel. One exchange is under way at a time.
  //   Start    finishes the one before, and sends the sums. They are then free.
  //   Advance  waits for them, adds them up, and sends the codes. From here it writes to `out`.
  //   Finish   advances, and waits for the codes.
  // The last two do nothing if they have been done. After Finish or an error, nothing is under way.
  absl::Status Start(const float* sums, int rows, float* residual, const Norm& norm,
                     const Activations& out);
  absl::Status Advance();
  absl::Status Finish();

 private:
  enum class Travelling { kNothing, kSums, kCodes };

  // An exchange in which each token has an owner.
  struct Job {
    int rows = 0;
    int share = 0;  // the rows of each owner, with padding
    float* residual = nullptr;
    Norm norm;
    Activations out;
  };

  // [ranks][bytes], for an all-gather.
  struct Codes {
    std::byte* parts;
    int64_t bytes;
  };

  Partials Received(int rows_each) const;
  Partials PackForOwners(const float* sums, int rows, float* residual, const Norm& norm,
                         const Activations& out);
  Codes AddOwnRows();
  void UnpackCodes();

  Device& device_;
  Collective& collective_;
  int wire_bits_;
  int width_;
  std::byte* scratch_;
  Job job_;
  Travelling travelling_ = Travelling::kNothing;
};

}  // namespace quarot
