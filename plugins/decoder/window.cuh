// Filling a window in shared memory, and applying a mix's function there.
#pragma once

#include "common/mma.cuh"
#include "decoder/tile.cuh"

namespace trtwave::decoder {

extern __shared__ __align__(128) Cell shared_cells[];

// Tensor cores take 16 channels at a time.
TRTWAVE_INLINE int whole_halves(int planes) { return round_up(planes, kGroupPlanes / 2); }

__device__ __forceinline__ void copy_cell(uint32_t target, const void* source, bool present) {
  portable::Copy copy;
  copy.start(target, static_cast<const half*>(source), present), copy.finish(target);
}

// Starts to copy constants to the shared cells from `first` on. The next window's copy waits for them too.
template <int Threads>
__device__ __forceinline__ void start_copy(int first, const void* constants, int cells) {
#pragma unroll 1
  for (int i = threadIdx.x; i < cells; i += Threads) {
    copy_cell(shared_address(shared_cells + first + i), static_cast<const Cell*>(constants) + i, true);
  }
}

// Starts to copy a signal's first `planes` planes into some rows of a window, and zeros into those up to `all_planes`.
// `source(row)` is the signal's row for each, or -1 for zeros. portable::Copy::wait<0>() waits for the copy.
template <int Threads, class Source>
__device__ __forceinline__ void start_copy(const Window& window, Rows rows, const Cell* signal, int pitch, int planes,
                                           int all_planes, Source source) {
  const uint32_t window_pitch = window.height * sizeof(Cell);
#pragma unroll 1
  for (int row = rows.start + threadIdx.x; row < rows.stop; row += Threads) {
    const int from = source(row);
    const Cell* cell = signal + max(from, 0);
    uint32_t target = shared_address(shared_cells + window.at(0, row));
    int plane = 0;
#pragma unroll 1
    for (; plane + kGroupPlanes <= planes; plane += kGroupPlanes, target += kGroupPlanes * window_pitch) {
      portable::Copy copies[kGroupPlanes];
#pragma unroll
      for (int i = 0; i < kGroupPlanes; ++i, cell += pitch)
        copies[i].start(target + i * window_pitch, reinterpret_cast<const half*>(cell), from >= 0);
#pragma unroll
      for (int i = 0; i < kGroupPlanes; ++i) copies[i].finish(target + i * window_pitch);
    }
#pragma unroll 1
    for (; plane < all_planes; ++plane, target += window_pitch, cell += pitch)
      copy_cell(target, plane < planes ? cell : signal, (plane < planes) & (from >= 0));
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
    shared_cells[target.at(plane, row)] = sum.cell(leak);
  }
}

// Writes the activation of the terms' sum into some rows of a window, which may be the first term's. Rows that are not
// `inside` the segment get zeros. `coefficients(channel)` counts from the window's first channel.
//
// A warp takes 48 rows of a plane at a time, which wastes little of a window of 128 rows and its margins. A thread has
// half a cell of three of them, so that its coefficients fit in registers beside a tile's sums.
template <int Threads, class Leaks, class Coefficients>
__device__ __forceinline__ void activate_window(const Terms<Leaks>& terms, const Activation& activation,
                                                Coefficients coefficients, const Window& target, int planes, Rows rows,
                                                Rows inside) {
  if (!activation.coefficients) return leak_window<Threads>(terms, activation.leak, target, planes, rows);
  constexpr int kChannels = kCellChannels / 2, kThreadRows = 3, kRowsApart = 16, kWarps = Threads / 32;
  uint2* const halves = reinterpret_cast<uint2*>(shared_cells) + lane() % 2;
#pragma unroll 1
  for (int plane = threadIdx.x / 32, first = rows.start + lane() / 2;; plane += kWarps) {
    for (; plane >= planes; plane -= planes) first += kThreadRows * kRowsApart;
    if (first >= rows.stop) return;
    float4 own[kChannels];
#pragma unroll
    for (int i = 0; i < kChannels; ++i) own[i] = coefficients(plane * kCellChannels + lane() % 2 * kChannels + i);
    const auto row_at = [&](int i) { return first + i * kRowsApart; };
    float values[kThreadRows * kChannels] = {};
    const auto add_term = [&](int term) {
#pragma unroll
      for (int i = 0; i < kThreadRows; ++i) {
        const int cell = terms.first.at(plane, row_at(i)) + term * terms.spacing;
        const uint2 words = row_at(i) < rows.stop ? halves[2 * cell] : uint2{};
        add_stored(values + i * kChannels, words.x, terms.leak(term));
        add_stored(values + i * kChannels + 2, words.y, terms.leak(term));
      }
    };
    add_term(0);
#pragma unroll 1
    for (int term = 1; term < terms.count; ++term) add_term(term);
    activate(values, activation.function, own);
#pragma unroll
    for (int i = 0; i < kThreadRows; ++i) {
      const float* x = values + i * kChannels;
      const uint2 words = inside.holds(row_at(i)) ? uint2{pack(x[0], x[1]), pack(x[2], x[3])} : uint2{};
      if (row_at(i) < rows.stop) halves[2 * target.at(plane, row_at(i))] = words;
    }
  }
}

// Some planes of a convolution's mix, on their way into a window whose row 0 is the first tap of the tile's first row.
template <int Threads>
class MixWindow {
 public:
  // Each term has room for `capacity` planes, from the cell `first` on. The coefficients follow the last.
  __device__ __forceinline__ MixWindow(const Mix& mix, const Tile& tile, int first, int height, int capacity)
      : mix_(mix), tile_(tile), window_{first, height}, spacing_(capacity * height) {}

  __device__ __forceinline__ const Window& window() const { return window_; }

  __device__ __forceinline__ void start_load(int first_plane, int planes) const {
    if (const Activation& activation = mix_.activation; activation.coefficients) {
#pragma unroll 1
      for (int i = threadIdx.x; i < planes * kCellChannels; i += Threads)
        copy_cell(shared_address(coefficients() + i), tile_.coefficients(activation, first_plane * kCellChannels + i),
                  true);
    }
#pragma unroll 1
    for (int i = 0; i < mix_.count; ++i) {
      const Signal& term = mix_.terms[i];
      start_copy<Threads>({window_.first + i * spacing_, window_.height}, {0, window_.height},
                          tile_.cells(term, first_plane), term.pitch, planes, whole_halves(planes), [&](int row) {
                            const int from = unpadded(mix_, tile_, tile_.rows.start + row);
                            return from < 0 ? from : stored_row(term, from);
                          });
    }
  }

  // Once the load has landed, and only if the mix's activation is needed.
  __device__ __forceinline__ void activate(int planes) const {
    const int first = mix_.lead - tile_.rows.start;
    const Rows all{0, window_.height}, segment{first, first + tile_.length(mix_.rate, mix_.extra)};
    const Terms terms{window_, mix_.count, spacing_, [&](int i) { return mix_.terms[i].leak; }};
    activate_window<Threads>(
        terms, mix_.activation, [&](int channel) { return coefficients()[channel]; }, window_, planes, all,
        mix_.padding == TRTWAVE_ZEROS ? segment : all);
  }

 private:
  __device__ __forceinline__ const float4* coefficients() const {
    return reinterpret_cast<const float4*>(shared_cells + window_.first + mix_.count * spacing_);
  }

  const Mix& mix_;
  const Tile& tile_;
  Window window_;
  int spacing_;
};

}  // namespace trtwave::decoder
