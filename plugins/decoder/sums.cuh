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

// A tile's bias and Snakes in shared memory, from those of its first column on.
struct ColumnConstants {
  const float* bias;
  const float4* snakes;  // for two channels each

  __device__ __forceinline__ ColumnConstants(int bias_cell, int snake_cell)
      : bias(reinterpret_cast<const float*>(shared_cells + bias_cell)),
        snakes(reinterpret_cast<const float4*>(shared_cells + snake_cell)) {}

  // Starts to copy a convolution's to the cell `first` on.
  template <int Threads, int Columns>
  __device__ __forceinline__ static ColumnConstants start_load(int first, const Convolution& job, int column) {
    const int snake_cell = first + Columns / kCellFloats, plane = column / kCellChannels / job.stride;
    start_copy<Threads>(first, job.bias + column, Columns / kCellFloats);
    const int planes = job.snake ? min(Columns / kCellChannels, job.planes - plane) : 0;
    start_copy<Threads>(snake_cell, job.snake + plane * kCellChannels / 2, planes * kCellChannels / 2);
    return {first, snake_cell};
  }
};

// What a thread's two channels of a plane have of some constants.
__device__ __forceinline__ float2 own_bias(const float* bias, int plane) {
  return reinterpret_cast<const float2*>(bias)[plane * kCellChannels / 2 + quad_lane()];
}
__device__ __forceinline__ float4 own_share(const float4* snakes, int plane) {
  return snakes[plane * kCellChannels / 2 + quad_lane()];
}
template <class Same>
__device__ __forceinline__ Same own_share(const Same& for_all, int) {
  return for_all;
}

template <int Fragments, int Spacing, int Columns>
struct Sums {
  static constexpr int kFragments = Fragments, kSpacing = Spacing;
  static constexpr int kRows = 2 * Fragments, kPlanes = Columns / kCellChannels;
  static constexpr int kCellWords = sizeof(Cell) / sizeof(uint32_t);

  // The same share of a stored signal.
  struct Words {
    uint32_t at[kPlanes][kRows];
  };

  // One number for each of its rows.
  struct Factors {
    uint32_t at[kRows];
  };

  float values[Fragments][Columns / 2];
  int first_row, first_plane;  // of this thread, within the tile

  __device__ __forceinline__ void start_from(const float* bias) {
#pragma unroll
    for (int plane = 0; plane < kPlanes; ++plane) start_plane(plane, bias);
  }

  // Plane by plane, so that the sums can take the words' registers.
  template <class AnyLeak>
  __device__ __forceinline__ void start_from(const float* bias, const Words& residual, const AnyLeak& leak) {
#pragma unroll
    for (int plane = 0; plane < kPlanes; ++plane) start_plane(plane, bias), add_plane(plane, residual, leak);
  }

  template <class AnyLeak>
  __device__ __forceinline__ void add(const Words& words, const AnyLeak& leak) {
#pragma unroll
    for (int plane = 0; plane < kPlanes; ++plane) add_plane(plane, words, leak);
  }

  __device__ __forceinline__ Words load(const Window& window) const {
    return each_word([&](int i, int plane) { return words_of(window, plane)[offset(i) * kCellWords]; });
  }

  // From global memory, where `cells` is at the tile's first row and plane. Only those `rows` and `planes` are read.
  // `repeat` is 1 for a signal, and 0 for a vector.
  __device__ __forceinline__ Words load(const Cell* cells, int pitch, Rows rows, int planes, int repeat = 1) const {
    const uint32_t* words = word_of(cells + int64_t(first_plane) * pitch + first_row * repeat);
    return each_word([&](int i, int plane) {
      const bool present = (first_plane + plane < planes) & rows.holds(first_row + offset(i));
      return load_if(present, words + (int64_t(plane) * pitch + offset(i) * repeat) * kCellWords);
    });
  }

  // What a step that read them from memory would get.
  __device__ __forceinline__ Words rounded() {
    return each_word([&](int i, int plane) { return to_stored(at(i, plane), NoLeak{}); });
  }

  // The first channel of a signal. `cells` is at the tile's first row, and only those `rows` are read.
  __device__ __forceinline__ Factors load_factors(const Cell* cells, Rows rows) const {
    Factors factors;
#pragma unroll
    for (int i = 0; i < kRows; ++i)
      factors.at[i] = load_if(rows.holds(first_row + offset(i)), &cells[first_row + offset(i)].x);
    return factors;
  }

  __device__ __forceinline__ void scale(const Factors& factors) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const float factor = unpack(factors.at[i]).x;
#pragma unroll
      for (int plane = 0; plane < kPlanes; ++plane) at(i, plane)[0] *= factor, at(i, plane)[1] *= factor;
    }
  }

  // `how` is a Leak, or each channel's Snake. Rows that are not `inside` the segment get zeros, which are the next
  // convolution's padding.
  template <class How>
  __device__ __forceinline__ void store(const Window& window, const How& how, Rows inside) {
    auto next = own_share(how, first_plane);
#pragma unroll
    for (int plane = 0; plane < kPlanes; ++plane) {
      uint32_t* words = words_of(window, plane);
      const auto own = next;
      if (plane + 1 < kPlanes) next = own_share(how, first_plane + plane + 1);  // No load may pass the stores below.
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
  __device__ __forceinline__ void store_words(const Job& job, const float4* snakes, const Tile& tile, Rows rows,
                                              int origin, int tile_cell, int stride = 1, int crop = 0) {
    const int cell = tile_cell + first_plane, row_0 = (origin + first_row) * stride - crop;
    const auto store_in = [&](Cell* cells, const auto& how) {
      int result_plane = cell / stride, phase = cell % stride;
      uint32_t* words = word_of(tile.cells(cells, job.result, result_plane) + row_0 + phase);
#pragma unroll
      for (int plane = 0; plane < kPlanes; ++plane) {
        const bool exists = result_plane < job.planes;
        const auto own = own_share(how, result_plane - tile_cell / stride);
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
    for_each_result<HasSecond>(job, snakes, store_in);
  }

  // The same for a convolution's tile, but each quad first trades its words of four cells for one whole cell a lane.
  // A stride scatters the rows of a cell of columns, and this lets adjacent phases leave in one request.
  __device__ __forceinline__ void store_cells(const Convolution& job, const float4* snakes, const Tile& tile, Rows rows,
                                              int tile_cell) {
    const int stride = job.stride;
    if constexpr (kPlanes % kCellWords) {
      store_words<true>(job, snakes, tile, rows, tile.rows.start, tile_cell, stride, job.crop);
    } else {
      const int cell = tile_cell + first_plane, row_0 = (tile.rows.start + first_row) * stride - job.crop;
      for_each_result<true>(job, snakes, [&](Cell* cells, const auto& how) {
        int result_plane = cell / stride, phase = cell % stride;
#pragma unroll
        for (int plane = 0; plane < kPlanes; plane += kCellWords) {
          uint32_t words[kRows][kCellWords];
          int own_plane = 0, own_row = 0;
#pragma unroll
          for (int k = 0; k < kCellWords; ++k) {
            const auto own = own_share(how, result_plane - tile_cell / stride);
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

  __device__ __forceinline__ void start_plane(int plane, const float* bias) {
    const float2 pair = own_bias(bias, first_plane + plane);
#pragma unroll
    for (int i = 0; i < kRows; ++i) at(i, plane)[0] = pair.x, at(i, plane)[1] = pair.y;
  }

  template <class AnyLeak>
  __device__ __forceinline__ void add_plane(int plane, const Words& words, const AnyLeak& leak) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) add_stored(at(i, plane), words.at[plane][i], leak);
  }

  template <class Word>
  __device__ __forceinline__ static Words each_word(Word word) {
    Words words;
#pragma unroll
    for (int plane = 0; plane < kPlanes; ++plane) {
#pragma unroll
      for (int i = 0; i < kRows; ++i) words.at[plane][i] = word(i, plane);
    }
    return words;
  }

  template <bool HasSecond, class Store>
  __device__ __forceinline__ static void for_each_result(const Job& job, const float4* snakes, Store store) {
    if (job.result.cells) store(job.result.cells, job.result.leak);
    if (HasSecond && job.second) job.snake ? store(job.second, snakes) : store(job.second, RoundingError{});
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

  template <class AnyCell>
  __device__ __forceinline__ static auto word_of(AnyCell* cell) {
    return &cell->x + quad_lane();
  }
  __device__ __forceinline__ uint32_t* words_of(const Window& window, int plane) const {
    return word_of(shared_cells + window.at(first_plane + plane, first_row));
  }
};

// `first_plane` is that of the tile's first column.
template <class Sums>
__device__ __forceinline__ auto load_residual(const Sums& sums, const Convolution& job, const Tile& tile,
                                              int first_plane) {
  const Signal& residual = job.residual;
  return sums.load(tile.cells(residual, first_plane) + tile.rows.start * residual.repeat, residual.pitch,
                   tile.own_rows(), job.planes - first_plane, residual.repeat);
}

}  // namespace trtwave::decoder
