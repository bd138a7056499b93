// Filling a window in shared memory, and applying a mix's function there.
#pragma once

#include "common/mma.cuh"
#include "decoder/tile.cuh"

namespace trtwave::decoder {

extern __shared__ __align__(128) Cell shared_cells[];

// Tensor cores take 16 channels at a time.
TRTWAVE_INLINE int whole_halves(int planes) { return round_up(planes, kGroupPlanes / 2); }

// Starts to copy a signal into some rows of a window's first `planes` planes, which must be an even number.
// `source(row)` is the signal's row for each, or -1. That gives zeros, as do the planes from `present_planes` on.
// portable::Copy::wait<0>() waits for the copy.
template <int Threads, class Source>
__device__ __forceinline__ void start_copy(const Window& window, Rows rows, int planes, const Cell* signal, int pitch,
                                           int present_planes, Source source) {
  const uint32_t window_pitch = window.height * sizeof(Cell);
#pragma unroll 1
  for (int row = rows.start + threadIdx.x; row < rows.stop; row += Threads) {
    const int from = source(row), present = from < 0 ? 0 : present_planes;
    const Cell* cell = signal + from;
    uint32_t target = shared_address(shared_cells + window.at(0, row));
#pragma unroll 2
    for (int plane = 0; plane < planes; plane += 2, target += 2 * window_pitch) {
      portable::Copy copies[2];
#pragma unroll
      for (int i = 0; i < 2; ++i, cell += pitch) {
        const bool wanted = plane + i < present;
        copies[i].start(target + i * window_pitch, reinterpret_cast<const half*>(wanted ? cell : signal), wanted);
      }
#pragma unroll
      for (int i = 0; i < 2; ++i) copies[i].finish(target + i * window_pitch);
    }
  }
  portable::Copy::end_group();
}

// Stored terms in shared memory, each `spacing` cells after the one before. `leak(i)` is how term i was stored.
template <class Leaks>
struct Terms {
  Window first;
  int count, spacing;
  Leaks leak;
};

template <class Leaks>
__device__ Terms(Window, int, int, Leaks) -> Terms<Leaks>;

// Writes the leaky ReLU of the terms' sum into some rows of a window, which may be the first term's. Zeros stay zeros.
template <int Threads, class Leaks>
__device__ __forceinline__ void leak_window(const Terms<Leaks>& terms, const Leak& leak, const Window& target,
                                            int planes, Rows rows) {
#pragma unroll 1
  for (int plane = 0, row = rows.start + threadIdx.x;; row += Threads) {
    for (; row >= rows.stop; row -= rows.stop - rows.start) ++plane;
    if (plane >= planes) return;
    const Cell* first = shared_cells + terms.first.at(plane, row);
    Values sum;
#pragma unroll
    for (int term = 0; term < TRTWAVE_MAX_TERMS; ++term) {
      if (term < terms.count) sum.add(first[term * terms.spacing], terms.leak(term));
    }
    const auto word = [&](int i) { return to_stored(sum.at + 2 * i, leak); };
    shared_cells[target.at(plane, row)] = {word(0), word(1), word(2), word(3)};
  }
}

// Writes the activation of the terms' sum into some rows of a window, which may be the first term's. Rows that are not
// `inside` the segment get zeros. `first_plane` is the window's first among the mix's planes.
//
// A thread takes half a cell of two rows at a time, so that its coefficients fit in registers beside a tile's sums.
template <int Threads, class Leaks>
__device__ __forceinline__ void activate_window(const Terms<Leaks>& terms, const Activation& activation,
                                                const Tile& tile, const Window& target, int first_plane, int planes,
                                                Rows rows, Rows inside) {
  if (!activation.coefficients) return leak_window<Threads>(terms, activation.leak, target, planes, rows);
  constexpr int kChannels = kCellChannels / 2, kPlaneThreads = Threads / kGroupPlanes, kRowsApart = kPlaneThreads / 2;
  uint2* const halves = reinterpret_cast<uint2*>(shared_cells) + threadIdx.x % 2;
#pragma unroll 1
  for (int plane = threadIdx.x / kPlaneThreads; plane < planes; plane += kGroupPlanes) {
    float4 coefficients[kChannels];
#pragma unroll
    for (int i = 0; i < kChannels; ++i) {
      coefficients[i] =
          tile.coefficients(activation, (first_plane + plane) * kCellChannels + threadIdx.x % 2 * kChannels + i);
    }
#pragma unroll 1
    for (int row = rows.start + threadIdx.x % kPlaneThreads / 2; row < rows.stop; row += 2 * kRowsApart) {
      const int both[] = {row, row + kRowsApart < rows.stop ? row + kRowsApart : row};
      float values[2 * kChannels] = {};
#pragma unroll
      for (int term = 0; term < TRTWAVE_MAX_TERMS && (term == 0 || term < terms.count); ++term) {
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          const uint2 words = halves[2 * (terms.first.at(plane, both[i]) + term * terms.spacing)];
          add_stored(values + i * kChannels, words.x, terms.leak(term));
          add_stored(values + i * kChannels + 2, words.y, terms.leak(term));
        }
      }
      activate(values, activation.function, coefficients);
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const float* x = values + i * kChannels;
        halves[2 * target.at(plane, both[i])] =
            inside.holds(both[i]) ? uint2{pack(x[0], x[1]), pack(x[2], x[3])} : uint2{};
      }
    }
  }
}

// Some planes of a convolution's mix, on their way into a window whose row 0 is the first tap of the tile's first row.
template <int Threads>
class MixWindow {
 public:
  // Each term has room for `capacity` planes, from the cell `first` on.
  __device__ __forceinline__ MixWindow(const Mix& mix, const Tile& tile, int first, int height, int capacity)
      : mix_(mix), tile_(tile), window_{first, height}, spacing_(capacity * height) {}

  __device__ __forceinline__ const Window& window() const { return window_; }

  __device__ __forceinline__ void start_load(int first_plane, int planes) const {
#pragma unroll 1
    for (int i = 0; i < mix_.count; ++i) {
      const Signal& term = mix_.terms[i];
      start_copy<Threads>({window_.first + i * spacing_, window_.height}, {0, window_.height}, whole_halves(planes),
                          tile_.cells(term, first_plane), term.pitch, planes, [&](int row) {
                            const int from = unpadded(mix_, tile_, tile_.rows.start + row);
                            return from < 0 ? from : stored_row(term, from);
                          });
    }
  }

  // Once the load has landed, and only if the mix's activation is needed.
  __device__ __forceinline__ void activate(int first_plane, int planes) const {
    const int first = mix_.lead - tile_.rows.start;
    const Rows all{0, window_.height}, segment{first, first + tile_.length(mix_.rate, mix_.extra)};
    const Terms terms{window_, mix_.count, spacing_, [&](int i) { return mix_.terms[i].leak; }};
    activate_window<Threads>(terms, mix_.activation, tile_, window_, first_plane, planes, all,
                             mix_.padding == TRTWAVE_ZEROS ? segment : all);
  }

 private:
  const Mix& mix_;
  const Tile& tile_;
  Window window_;
  int spacing_;
};

}  // namespace trtwave::decoder
