// A prediction of a layer's time on the portable kernels, from its counted bytes and operations. Until an engine is
// tuned, it decides between one launch and two. tools/roofline.cpp prints it for the cards in docs/performance.md.
#pragma once

#include <algorithm>
#include <cstdint>

#include "waveglow/layout.h"

namespace trtwave {

struct Card {
  int multiprocessors;
  double hertz;
  double products;  // multiply-adds that a multiprocessor's tensor cores can do in a cycle, with fp32 sums
  double bytes_per_second;
};

constexpr int kFusedHeights[] = {112, 96};  // of the fused kernel's tiles

// The rows that the busiest multiprocessor gets, in tiles of a height whose columns are cut into `parts`.
inline int64_t busiest_rows(const Geometry& g, int64_t rows, int multiprocessors, int height, int parts = 1) {
  return ceil_div(ceil_div(rows, height) * g.phases * parts, multiprocessors) * height;
}

inline int fused_height(const Geometry& g, int64_t rows, int multiprocessors) {
  const auto busiest = [&](int height) { return busiest_rows(g, rows, multiprocessors, height); };
  return busiest(kFusedHeights[1]) < busiest(kFusedHeights[0]) ? kFusedHeights[1] : kFusedHeights[0];
}

// For a layer with three taps and a residual. It takes every operand to come from DRAM, once.
class Roofline {
  // The multiply-adds that a multiprocessor of an H200 reaches in a cycle of its boost clock, though its tensor cores
  // could do more: in a whole layer, in the gate's own launch, and in the mix's, whose short loop mostly waits.
  static constexpr double kFused = 680, kGate = 730, kMix = 330;

 public:
  Roofline(const Geometry& g, int64_t rows, const Card& card)
      : card_(card),
        columns_(double(rows) * g.phases),
        fused_rows_(busiest_rows(g, rows, card.multiprocessors, fused_height(g, rows, card.multiprocessors))),
        split_rows_(double(busiest_rows(g, rows, card.multiprocessors, kTileRows, g.channel_blocks())) /
                    g.channel_blocks()),
        row_gate_(double(g.gate_columns()) * g.gate_blocks(1) * kBlock),
        row_mix_(double(g.mix_columns()) * g.channels),
        x_bytes_(columns_ * g.channels * sizeof(half)),
        conditioning_bytes_(double(g.phases) * g.cond_width() * (g.folded ? g.gate_columns() : rows) * sizeof(half)) {}

  double operations() const { return 2 * columns_ * (row_gate_ + row_mix_); }
  double fused_bytes() const { return conditioning_bytes_ + 2 * x_bytes_; }  // x is read and written
  double two_launch_bytes() const { return fused_bytes() + 3 * x_bytes_; }   // so is g, and x is read again

  double fused_seconds() const { return seconds(fused_rows_ * (row_gate_ + row_mix_), fused_bytes(), kFused); }
  double two_launch_seconds() const {
    return seconds(split_rows_ * row_gate_, fused_bytes(), kGate) + seconds(split_rows_ * row_mix_, 3 * x_bytes_, kMix);
  }

 private:
  // A launch lasts as long as the products of its busiest multiprocessor take, or as its bytes do.
  double seconds(double products, double bytes, double attainable) const {
    return std::max(products / std::min(card_.products, attainable) / card_.hertz, bytes / card_.bytes_per_second);
  }

  Card card_;
  double columns_;
  double fused_rows_, split_rows_;  // of the busiest multiprocessor
  double row_gate_, row_mix_, x_bytes_, conditioning_bytes_;
};

}  // namespace trtwave
