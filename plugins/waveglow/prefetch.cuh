// Brings weights from DRAM into L2 before the sm_90 kernels need them. Each block asks for a share.
#pragma once

#include "common/hopper.cuh"
#include "waveglow/layout.h"

namespace trtwave::hopper {

struct Share {
  int index, count;

  // One of `parts` equal parts of it.
  __device__ __forceinline__ Share part(int which, int parts) const { return {index * parts + which, count * parts}; }
};

__device__ __forceinline__ void prefetch_rows(const half* weights, int first_row, int end_row, Share share) {
  const int rows = ceil_div(end_row - first_row, share.count), row = first_row + share.index * rows;
  if (row < end_row) prefetch_bytes(weights + size_t(row) * kBlock, min(rows, end_row - row) * kRowBytes);
}

// Those that every phase of a layer reads, which is all but the folded conditioning.
__device__ __forceinline__ void prefetch_common_weights(const Geometry& g, const half* weights, int layer,
                                                        Share share) {
  prefetch_rows(weights, g.taps_row(layer), g.taps_row(layer + 1), share);
  prefetch_rows(weights, layer ? g.mix_row(layer) : g.start_row(), g.mix_row(layer + 1), share);
  if (!g.folded) prefetch_rows(weights, g.cond_row(layer, 0), g.cond_row(layer + 1, 0), share);
}

}  // namespace trtwave::hopper
