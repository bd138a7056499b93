// How a thread block finds its rows, and how it reads a mix from global memory.
//
// A kernel may start while the one before it is still writing, so signals are read past L1.
#pragma once

#include "common/warp.cuh"
#include "decoder/functions.cuh"
#include "decoder/layout.h"

namespace trtwave::decoder {

// Waits until the kernel before has finished, and lets the one after start to wait in its turn.
__device__ __forceinline__ void await_kernel_before() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

struct Tile {
  int segment, first_frame, frames;
  Rows rows;  // to give
  int share;  // of the columns

  // Whole warps construct it. It depends on no kernel.
  __device__ __forceinline__ Tile(const Segments& segments, const Job& job) : segment(0) {
    const Tiling& tiling = job.tiling;
    const int number = blockIdx.x / job.across;
    share = blockIdx.x - number * job.across;
    const auto narrow = [&](int spacing) {
      const int index = segment + lane() * spacing;
      const bool begun = index < segments.count &&
                         tiling.rows_before(segments.table[index], index) < int64_t(number + 1) * tiling.height;
      segment += (__popc(__ballot_sync(~0u, begun)) - 1) * spacing;
    };
    if (segments.count > 32) narrow(32);
    if (segments.count > 1) narrow(1);
    const PlacedSegment& placed = segments.table[segment];
    const Rows all = tiling.rows_of(placed);
    const int start =
        all.start + (number - unsigned(tiling.rows_before(placed, segment)) / tiling.height) * tiling.height;
    first_frame = placed.first_row, frames = placed.frames, rows = {start, min(all.stop, start + tiling.height)};
  }

  __device__ __forceinline__ bool empty() const { return rows.start >= rows.stop; }

  __device__ __forceinline__ int length(int rate, int extra) const { return rate * frames + extra; }

  // The segment's first cell in a plane.
  __device__ __forceinline__ Cell* cells(const Signal& signal, int plane) const {
    return signal.cells + int64_t(plane) * signal.pitch + (signal.rate ? first_frame * signal.rate : segment);
  }

  __device__ __forceinline__ float4 coefficients(const Activation& activation, int channel) const {
    return __ldca(activation.coefficients + channel * activation.pitch + (activation.by_segment ? segment : 0));
  }
};

// The row of a mix that stands at a row of its padded form, or -1 for a row of zeros.
__device__ __forceinline__ int unpadded(const Mix& mix, const Tile& tile, int row) {
  const int last = tile.length(mix.rate, mix.extra) - 1;
  row -= mix.lead;
  if (mix.padding == TRTWAVE_ZEROS) return 0 <= row && row <= last ? row : -1;
  if (mix.padding == TRTWAVE_REFLECT) row = last - abs(last - abs(row));
  return min(max(row, 0), last);
}

__device__ __forceinline__ int stored_row(const Signal& term, int row) {
  return term.repeat == 1 ? row : term.repeat ? unsigned(row) / term.repeat : 0;
}

// One cell's channels in fp32.
struct Values {
  float at[kCellChannels] = {};

  __device__ __forceinline__ void add(const Cell& cell, const Leak& leak) {
    const uint32_t words[] = {cell.x, cell.y, cell.z, cell.w};
#pragma unroll
    for (int i = 0; i < kCellChannels / 2; ++i) add_stored(at + 2 * i, words[i], leak);
  }

  __device__ __forceinline__ Cell stored(const Leak& leak) const {
    return {to_stored(at, leak), to_stored(at + 2, leak), to_stored(at + 4, leak), to_stored(at + 6, leak)};
  }
};

__device__ __forceinline__ Cell read_cell(const Signal& term, const Tile& tile, int plane, int row) {
  const Cell cell = __ldcg(tile.cells(term, term.broadcast ? 0 : plane) + stored_row(term, row));
  const uint32_t first = __byte_perm(cell.x, 0, 0x1010);
  return term.broadcast ? Cell{first, first, first, first} : cell;
}

// One cell of a mix, at a row of its padded form.
__device__ __forceinline__ Values read_mix(const Mix& mix, const Tile& tile, int plane, int padded_row) {
  const int row = unpadded(mix, tile, padded_row);
  Values values;
  if (row < 0) return values;
  Cell cells[TRTWAVE_MAX_TERMS];
#pragma unroll
  for (int i = 0; i < TRTWAVE_MAX_TERMS; ++i) {  // All the loads are in flight before the first is used.
    if (i < mix.count) cells[i] = read_cell(mix.terms[i], tile, plane, row);
  }
#pragma unroll
  for (int i = 0; i < TRTWAVE_MAX_TERMS; ++i) {
    if (i < mix.count) values.add(cells[i], mix.terms[i].leak);
  }
  if (mix.activation.coefficients) {
    float4 coefficients[kCellChannels];
#pragma unroll
    for (int i = 0; i < kCellChannels; ++i)
      coefficients[i] = tile.coefficients(mix.activation, plane * kCellChannels + i);
    activate(values.at, mix.activation.function, coefficients);
  }
  return values;
}

}  // namespace trtwave::decoder
