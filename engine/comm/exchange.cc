#include "engine/comm/exchange.h"

#include <algorithm>

namespace quarot {
namespace {

bool TravelsAsNibbles(const Activations& codes) { return codes.integer && codes.bits == 4; }

}  // namespace

int64_t RankExchange::ScratchBytes(int max_rows, int width, int ranks) {
  if (ranks == 1) return 0;
  return int64_t{4} * width *
         std::max(2 * PaddedRows(max_rows, ranks), kMaxSingleRoundTokens * ranks);
}

absl::Status RankExchange::AddNorm(float* sums, int rows, float* residual, const Norm& norm,
                                   const Activations& out) {
  if (collective_.ranks() == 1) {
    device_.AddNorm({kWireFloatBits, width_, 1, 0, reinterpret_cast<std::byte*>(sums)}, rows,
                    residual, norm, out);
    return absl::OkStatus();
  }
  if (rows <= collective_.max_single_round_tokens()) {
    const Partials all = Received(rows);
    Partials own = all;
    own.data = all.Row(collective_.rank(), 0);
    device_.PackPartials(sums, rows, own);
    RETURN_IF_ERROR(collective_.AllGather(all.data, all.rank_bytes));
    device_.AddNorm(all, rows, residual, norm, out);
    return absl::OkStatus();
  }
  const Partials sent = PackForOwners(sums, rows, residual, norm, out);
  RETURN_IF_ERROR(collective_.AllToAll(sent.data, scratch_, sent.rank_bytes));
  const Codes codes = AddOwnRows();
  RETURN_IF_ERROR(collective_.AllGather(codes.parts, codes.bytes));
  UnpackCodes();
  return absl::OkStatus();
}

absl::Status RankExchange::Start(const float* sums, int rows, float* residual, const Norm& norm,
                                 const Activations& out) {
  RETURN_IF_ERROR(Finish());
  const Partials sent = PackForOwners(sums, rows, residual, norm, out);
  collective_.StartAllToAll(sent.data, scratch_, sent.rank_bytes);
  travelling_ = Travelling::kSums;
  return absl::OkStatus();
}

absl::Status RankExchange::Advance() {
  if (travelling_ != Travelling::kSums) return absl::OkStatus();
  travelling_ = Travelling::kNothing;
  RETURN_IF_ERROR(collective_.Await());
  const Codes codes = AddOwnRows();
  collective_.StartAllGather(codes.parts, codes.bytes);
  travelling_ = Travelling::kCodes;
  return absl::OkStatus();
}

absl::Status RankExchange::Finish() {
  RETURN_IF_ERROR(Advance());
  if (travelling_ != Travelling::kCodes) return absl::OkStatus();
  travelling_ = Travelling::kNothing;
  RETURN_IF_ERROR(collective_.Await());
  UnpackCodes();
  return absl::OkStatus();
}

// The ranks' sums arrive at the start of the scratch. What is sent to owners lies behind them.
Partials RankExchange::Received(int rows_each) const {
  Partials received{wire_bits_, width_, collective_.ranks(), 0, scratch_};
  received.rank_bytes = rows_each * received.row_bytes();
  return received;
}

Partials RankExchange::PackForOwners(const float* sums, int rows, float* residual, const Norm& norm,
                                     const Activations& out) {
  const int ranks = collective_.ranks();
  job_ = {rows, PaddedRows(rows, ranks) / ranks, residual, norm, out};
  Partials sent = Received(job_.share);
  sent.data = sent.Row(ranks, 0);
  device_.PackPartials(sums, rows, sent);
  return sent;
}

RankExchange::Codes RankExchange::AddOwnRows() {
  const auto& [rows, share, residual, norm, out] = job_;
  const int first = collective_.rank() * share;
  device_.AddNorm(Received(share), std::clamp(rows - first, 0, share),
                  residual + int64_t{first} * width_, norm, out.From(first));
  if (!TravelsAsNibbles(out)) return {out.data, share * out.row_bytes()};
  device_.PackNibbles(out.From(first), share, scratch_ + first * out.nibble_row_bytes());
  return {scratch_, share * out.nibble_row_bytes()};
}

void RankExchange::UnpackCodes() {
  if (TravelsAsNibbles(job_.out)) device_.UnpackNibbles(scratch_, job_.rows, job_.out);
}

}  // namespace quarot
