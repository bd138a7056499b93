// A thread's share of a tile's fp32 sums, in the layout that mma.sync and wgmma share, and what is done with them
// before and after a product.
//
// A warp holds `Fragments` fragments of 16 rows by `Columns` columns, `Spacing` rows apart. Lane 4 r + q holds rows r
// and r + 8 of each, and of each cell, word q. So a warp's access to one word a lane covers 8 whole adjacent cells.
#pragma once

#include "decoder/window.cuh"

namespace trtwave::decoder {

// Where the weights of a tile lie: step after step, `pitch` cells apart.
struct WeightStream {
  const Cell* first;
  int pitch, steps;

  __device__ __forceinline__ WeightStream(const Cell* weights, int columns, int first_column, int steps)
      : first(weights + kGroupPlanes * first_column), pitch(kGroupPlanes * columns), steps(steps) {}
};

template <int Fragments, int Spacing, int Columns>
struct Sums {
  static constexpr int kRows = 2 * Fragments, kPlanes = Columns / kCellChannels;
  static constexpr int kCellWords = sizeof(Cell) / sizeof(uint32_t);

  float values[Fragments][Columns / 2];
  int first_row, first_plane;  // of this thread, within the tile

  // `bias` is that of the tile's first column.
  __device__ __forceinline__ void start_from(const float* bias) {
#pragma unroll
    for (int plane = 0; plane < kPlanes; ++plane) {
      const float2 pair = *channels_of(bias, plane);
#pragma unroll
      for (int i = 0; i < kRows; ++i) at(i, plane)[0] = pair.x, at(i, plane)[1] = pair.y;
    }
  }

  __device__ __forceinline__ void add(const Window& window, const Leak& leak) {
#pragma unroll
    for (int plane = 0; plane < kPlanes; ++plane) {
      const uint32_t* words = words_of(window, plane);
#pragma unroll
      for (int i = 0; i < kRows; ++i) add_stored(at(i, plane), words[offset(i) * kCellWords], leak);
    }
  }

  // Adds a signal or a vector in global memory. The tile starts at its plane `tile_plane`, and it has `planes`.
  __device__ __forceinline__ void add(const Signal& signal, const Tile& tile, int tile_plane, int planes) {
    const int plane_0 = tile_plane + first_plane, row_0 = tile.rows.start + first_row;
    const uint32_t* words = word_of(tile.cells(signal, plane_0) + row_0 * signal.repeat);
#pragma unroll
    for (int plane = 0; plane < kPlanes; ++plane, words += int64_t(signal.pitch) * kCellWords) {
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        const bool present = plane_0 + plane < planes && row_0 + offset(i) < tile.rows.stop;
        add_stored(at(i, plane), present ? __ldcg(words + offset(i) * kCellWords * signal.repeat) : 0, signal.leak);
      }
    }
  }

  // Adds a depthwise convolution of a window, whose first tap is `lead` rows before each row. `weights` are those of
  // the tile's first column, and each two taps' are `pitch` after the last's.
  //
  // Two taps of a plane are one product on a tensor core, with two diagonal matrices. Most of it is wasted on zeros,
  // and it still takes a sixth of the instructions that multiply-adds would.
  __device__ __forceinline__ void add_taps(const Window& window, const float* weights, int pitch, int taps,
                                           int dilation, int lead) {
    const int column = lane() / 4, row = first_row - column + lane() % 16 - lead;
    const uint32_t first_tap = column / 2 != quad_lane() ? 0x4444 : column % 2 ? 0x1044 : 0x4410;  // byte selectors
    const uint32_t second_tap = column / 2 != quad_lane() ? 0x4444 : column % 2 ? 0x3244 : 0x4432;
    const uint32_t* pairs = reinterpret_cast<const uint32_t*>(weights) + first_plane * kCellChannels + column;
#pragma unroll 1
    for (int tap = 0; tap < taps; tap += 2, pairs += pitch) {
      const int own_tap = min(tap + lane() / 16, taps - 1);  // An odd last tap is paired with itself, at no weight.
      const uint32_t rows = shared_address(shared_cells + window.at(first_plane, row + own_tap * dilation));
#pragma unroll
      for (int plane = 0; plane < kPlanes; ++plane) {
        const uint32_t pair = __ldg(pairs + plane * kCellChannels);
        const uint32_t diagonals[] = {__byte_perm(pair, 0, first_tap), __byte_perm(pair, 0, second_tap)};
#pragma unroll
        for (int fragment = 0; fragment < Fragments; ++fragment) {
          uint32_t inputs[4];
          portable::load_matrices(inputs, rows + (plane * window.height + fragment * Spacing) * sizeof(Cell));
          portable::mma(values[fragment] + 4 * plane, inputs, diagonals);
        }
      }
    }
  }

  // Multiplies each row by the first channel of a signal's cell. `cells` is at the tile's first row, and only its rows
  // that are `inside` may be read.
  __device__ __forceinline__ void scale_rows(const Cell* cells, Rows inside) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const int row = first_row + offset(i);
      const float factor = unpack(inside.holds(row) ? __ldcg(&cells[row].x) : 0).x;
#pragma unroll
      for (int plane = 0; plane < kPlanes; ++plane) at(i, plane)[0] *= factor, at(i, plane)[1] *= factor;
    }
  }

  // `how` is a Leak, or each channel's Snake. Rows that are not `inside` the segment get zeros, which are the next
  // convolution's padding.
  template <class How>
  __device__ __forceinline__ void store(const Window& window, const How& how, Rows inside) {
#pragma unroll
    for (int plane = 0; plane < kPlanes; ++plane) {
      uint32_t* words = words_of(window, plane);
      const auto own = own_share(how, first_plane + plane);
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        const uint32_t word = to_stored(at(i, plane), own);
        words[offset(i) * kCellWords] = inside.holds(first_row + offset(i)) ? word : 0;
      }
    }
  }

  // Stores those of the sums that fall within some rows of a job's results. The tile's first row is `origin`, and its
  // first cell of columns is `tile_cell`. layout.h says what a stride does.
  template <bool HasSecond>
  __device__ __forceinline__ void store_words(const Job& job, const Tile& tile, Rows rows, int origin, int tile_cell,
                                              int stride = 1, int crop = 0) {
    const int cell = tile_cell + first_plane, row_0 = (origin + first_row) * stride - crop;
    const auto store_in = [&](Cell* cells, const auto& how) {
      int result_plane = cell / stride, phase = cell % stride;
      uint32_t* words = word_of(tile.cells(cells, job.result, result_plane) + row_0 + phase);
#pragma unroll
      for (int plane = 0; plane < kPlanes; ++plane) {
        const bool exists = result_plane < job.planes;
        const auto own = own_share(how, result_plane);
#pragma unroll
        for (int i = 0; i < kRows; ++i) {
          const bool wanted = exists & rows.holds(row_0 + phase + offset(i) * stride);
          store_if(wanted, words + offset(i) * stride * kCellWords, to_stored(at(i, plane), own));
        }
        const bool wraps = ++phase == stride;
        words += (wraps ? int64_t(job.result.pitch) + 1 - stride : 1) * kCellWords;
        result_plane += wraps, phase = wraps ? 0 : phase;
      }
    };
    for_each_result<HasSecond>(job, store_in);
  }

  // The same for a convolution's tile, but each quad first trades its words of four cells for one whole cell a lane.
  // A stride scatters the rows of a cell of columns, and this lets adjacent phases leave in one request.
  __device__ __forceinline__ void store_cells(const Convolution& job, const Tile& tile, Rows rows, int tile_cell) {
    const int stride = job.stride;
    if constexpr (kPlanes % kCellWords) {
      store_words<true>(job, tile, rows, tile.rows.start, tile_cell, stride, job.crop);
    } else {
      const int cell = tile_cell + first_plane, row_0 = (tile.rows.start + first_row) * stride - job.crop;
      for_each_result<true>(job, [&](Cell* cells, const auto& how) {
        int result_plane = cell / stride, phase = cell % stride;
#pragma unroll
        for (int plane = 0; plane < kPlanes; plane += kCellWords) {
          uint32_t words[kRows][kCellWords];
          int own_plane = 0, own_row = 0;
#pragma unroll
          for (int k = 0; k < kCellWords; ++k) {
            const auto own = own_share(how, result_plane);
#pragma unroll
            for (int i = 0; i < kRows; ++i) words[i][k] = to_stored(at(i, plane + k), own);
            if (k == quad_lane()) own_plane = result_plane, own_row = row_0 + phase;
            if (++phase == stride) phase = 0, ++result_plane;
          }
          Cell* const first = tile.cells(cells, job.result, own_plane) + own_row;
#pragma unroll
          for (int i = 0; i < kRows; ++i) {
            const bool wanted = (own_plane < job.planes) & rows.holds(own_row + offset(i) * stride);
            store_if(wanted, first + offset(i) * stride, transposed_in_quad(words[i]));
          }
        }
      });
    }
  }

 private:
  __device__ __forceinline__ static constexpr int offset(int i) { return i / 2 * Spacing + i % 2 * 8; }
  __device__ __forceinline__ float* at(int i, int plane) { return &values[i / 2][4 * plane + i % 2 * 2]; }

  template <bool HasSecond, class Store>
  __device__ __forceinline__ static void for_each_result(const Job& job, Store store) {
    if (job.result.cells) store(job.result.cells, job.result.leak);
    if (HasSecond && job.second) job.snake ? store(job.second, job.snake) : store(job.second, RoundingError{});
  }

  // Lane q of a quad gets word q of each of its lanes.
  __device__ __forceinline__ static Cell transposed_in_quad(uint32_t (&words)[kCellWords]) {
    const auto trade = [&](int distance, uint32_t& low, uint32_t& high) {
      const bool is_upper = quad_lane() & distance;
      const uint32_t received = __shfl_xor_sync(~0u, is_upper ? low : high, distance);
      low = is_upper ? received : low, high = is_upper ? high : received;
    };
    trade(1, words[0], words[1]), trade(1, words[2], words[3]), trade(2, words[0], words[2]),
        trade(2, words[1], words[3]);
    return {words[0], words[1], words[2], words[3]};
  }

  template <class Same>
  __device__ __forceinline__ static Same own_share(const Same& for_all, int) {
    return for_all;
  }
  __device__ __forceinline__ static float4 own_share(const float4* snakes, int plane) {
    return __ldg(snakes + plane * kCellWords + quad_lane());
  }

  __device__ __forceinline__ static uint32_t* word_of(Cell* cell) {
    return reinterpret_cast<uint32_t*>(cell) + quad_lane();
  }
  __device__ __forceinline__ uint32_t* words_of(const Window& window, int plane) const {
    return word_of(shared_cells + window.at(first_plane + plane, first_row));
  }
  __device__ __forceinline__ const float2* channels_of(const float* columns, int plane) const {
    return reinterpret_cast<const float2*>(columns) + (first_plane + plane) * kCellWords + quad_lane();
  }
};

}  // namespace trtwave::decoder
