// How a thread block finds its rows, and how it reads a mix from global memory.
//
// A kernel may start while the one before it is still writing, so signals are read past L1.
#pragma once

#include "common/warp.cuh"
#include "decoder/functions.cuh"
#include "decoder/layout.h"

namespace trtwave::decoder {

struct Tile {
  int segment, first_frame, frames;
  Rows rows;  // to give
  int share;  // of the columns

  // Whole warps construct it. It depends on no kernel.
  __device__ __forceinline__ Tile(const Segments& segments, const Job& job) : segment(0) {
    const Tiling& tiling = job.tiling;
    const unsigned block = tiling.backwards ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
    const int number = block / job.across;
    share = block - number * job.across;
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

  // Its rows, counted from the first.
  __device__ __forceinline__ Rows own_rows() const { return {0, rows.stop - rows.start}; }

  __device__ __forceinline__ int length(int rate, int extra) const { return rate * frames + extra; }

  // The segment's first cell in a plane.
  __device__ __forceinline__ Cell* cells(const Signal& signal, int plane) const {
    return cells(signal.cells, signal, plane);
  }

  // The same for cells that lie as a signal's do.
  template <class Type>
  __device__ __forceinline__ Type* cells(Type* cells, const Signal& like, int plane) const {
    return cells + int64_t(plane) * like.pitch + (like.rate ? first_frame * like.rate : segment);
  }

  __device__ __forceinline__ const float4* coefficients(const Activation& activation, int channel) const {
    return activation.coefficients + channel * activation.pitch + (activation.by_segment ? segment : 0);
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

  __device__ __forceinline__ void add(const Cell& cell, const Signal& term) {
    const uint32_t first = __byte_perm(cell.x, 0, 0x1010);
    add(term.broadcast ? Cell{first, first, first, first} : cell, term.leak);
  }

  // Drops the first two channels, and appends these.
  __device__ __forceinline__ void rotate_in(const float* pair) {
#pragma unroll
    for (int i = 0; i < kCellChannels; ++i) at[i] = i < kCellChannels - 2 ? at[i + 2] : pair[i % 2];
  }

  // `how` is a Leak, or asks for the rounding errors.
  template <class How>
  __device__ __forceinline__ Cell cell(const How& how) const {
    return {to_stored(at, how), to_stored(at + 2, how), to_stored(at + 4, how), to_stored(at + 6, how)};
  }

  // As one row of a plane of a job's results.
  __device__ __forceinline__ void store(const Job& job, const Tile& tile, int plane, int row) const {
    if (job.result.cells) tile.cells(job.result, plane)[row] = cell(job.result.leak);
    if (!job.second) return;
    const float4* snakes = job.snake + plane * kCellChannels / 2;
    const auto snaked = [&](int i) { return to_stored(at + 2 * i, __ldg(snakes + i)); };
    tile.cells(job.second, job.result, plane)[row] =
        job.snake ? Cell{snaked(0), snaked(1), snaked(2), snaked(3)} : cell(RoundingError{});
  }
};

__device__ __forceinline__ const Cell* cell_of(const Signal& term, const Tile& tile, int plane, int row) {
  return tile.cells(term, term.broadcast ? 0 : plane - term.start) + stored_row(term, row);
}

__device__ __forceinline__ Cell load_cell(const Signal& term, const Tile& tile, int plane, int row) {
  return load_if((term.start <= plane) & (plane < term.stop), cell_of(term, tile, plane, row));
}

// `Count` cells of one plane of a mix, `spacing` rows apart from a row of its padded form on.
template <int Count>
__device__ __forceinline__ void read_mix(Values (&values)[Count], const Mix& mix, const Tile& tile, int plane,
                                         int padded_row, int spacing = 0) {
  int rows[Count];
  Cell cells[TRTWAVE_MAX_TERMS][Count];
#pragma unroll
  for (int i = 0; i < Count; ++i) rows[i] = unpadded(mix, tile, padded_row + i * spacing);
#pragma unroll
  for (int term = 0; term < TRTWAVE_MAX_TERMS; ++term) {  // All the loads are in flight before the first is used.
    if (term == mix.count) break;
#pragma unroll
    for (int i = 0; i < Count; ++i) cells[term][i] = load_cell(mix.terms[term], tile, plane, max(rows[i], 0));
  }
#pragma unroll
  for (int term = 0; term < TRTWAVE_MAX_TERMS; ++term) {
    if (term == mix.count) break;
#pragma unroll
    for (int i = 0; i < Count; ++i) values[i].add(cells[term][i], mix.terms[term]);
  }
  const Activation& activation = mix.activation;
  if (activation.coefficients) {
#pragma unroll 1
    for (int turn = 0; turn < kCellChannels / 2; ++turn) {  // The channels take turns, which keeps the code short.
      const int channel = plane * kCellChannels + 2 * turn;
      float pairs[2 * Count];
#pragma unroll
      for (int i = 0; i < 2 * Count; ++i) pairs[i] = values[i / 2].at[i % 2];
      activate(pairs, activation.function,
               {__ldca(tile.coefficients(activation, channel)), __ldca(tile.coefficients(activation, channel + 1))});
#pragma unroll
      for (int i = 0; i < Count; ++i) values[i].rotate_in(pairs + 2 * i);
    }
  } else if (activation.needed) {
#pragma unroll
    for (int i = 0; i < Count * kCellChannels; ++i) {
      float& value = values[i / kCellChannels].at[i % kCellChannels];
      value = leaked(value, activation.leak);
    }
  }
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    if (rows[i] < 0) values[i] = {};
  }
}

}  // namespace trtwave::decoder
