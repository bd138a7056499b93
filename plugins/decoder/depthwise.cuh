// Depthwise taps on tensor cores, for the rows that a thread has of some `Sums`.
//
// Two taps of a plane are one product with two diagonal matrices. Most of it is wasted on zeros, and it still takes a
// sixth of the instructions that multiply-adds would.
#pragma once

#include "decoder/sums.cuh"

namespace trtwave::decoder {

// Up to kCellTaps taps of a window, of which the first is `lead` rows before each row.
template <class Sums>
class Taps {
 public:
  __device__ __forceinline__ Taps(const Sums& sums, const Window& window, int taps, int dilation, int lead)
      : pitch_(window.height * sizeof(Cell)) {
    const int row = sums.first_row - column() + lane() % 16 - lead;
#pragma unroll
    for (int pair = 0; pair < kPairs; ++pair) {
      const int tap = min(2 * pair + lane() / 16, taps - 1);  // The last stands in for those that have no weight.
      rows_[pair] = shared_address(shared_cells + window.at(0, row + tap * dilation));
    }
  }

  // The channel of a plane whose weights this lane supplies.
  __device__ __forceinline__ static int column() { return lane() / 4; }

  // Adds the taps of a group's i-th plane, which is the window's `plane_at(i)`, to each fragment's four sums of it.
  // The planes take turns, so that no product waits for the one before.
  template <class PlaneAt, class WeightsOf, class SumsOf>
  __device__ __forceinline__ void add(PlaneAt plane_at, WeightsOf weights_of, SumsOf sums_of) const {
    const bool on_diagonal = column() / 2 == quad_lane();
    const uint32_t first_tap = !on_diagonal ? 0x4444 : column() % 2 ? 0x1044 : 0x4410;  // byte selectors
    const uint32_t second_tap = !on_diagonal ? 0x4444 : column() % 2 ? 0x3244 : 0x4432;
    constexpr int kTogether = kGroupPlanes / (Sums::kFragments > 1 ? 2 : 1);
#pragma unroll
    for (int first = 0; first < kGroupPlanes; first += kTogether) {
      Cell weights[kTogether];
#pragma unroll
      for (int i = 0; i < kTogether; ++i) weights[i] = weights_of(first + i);
#pragma unroll
      for (int turn = 0; turn < kPairs * kTogether; ++turn) {
        const int pair = turn / kTogether, i = turn % kTogether;
        const uint32_t both = (&weights[i].x)[pair];
        const uint32_t diagonals[] = {__byte_perm(both, 0, first_tap), __byte_perm(both, 0, second_tap)};
#pragma unroll
        for (int fragment = 0; fragment < Sums::kFragments; ++fragment) {
          uint32_t inputs[4];
          portable::load_matrices(
              inputs, rows_[pair] + plane_at(first + i) * pitch_ + fragment * Sums::kSpacing * sizeof(Cell));
          portable::mma(sums_of(first + i, fragment), inputs, diagonals);
        }
      }
    }
  }

 private:
  static constexpr int kPairs = kCellTaps / 2;

  uint32_t pitch_, rows_[kPairs];
};

// The depthwise half of a separable link. A tensor core lays out its result as it does its first operand, so that
// passes to the dense half in registers, a group at a time.
template <class Sums>
class DepthwiseOperand {
 public:
  using Fragments = uint32_t[2][Sums::kFragments][4];  // for each half of a group

  // `first` is the cell at which the chain's constants start.
  __device__ __forceinline__ DepthwiseOperand(const Sums& sums, const Window& window, const Link& link, int first,
                                              int columns)
      : taps_(sums, window, link.taps, link.dilation, link.lead),
        constants_(first + link.depthwise.bias, first + link.depthwise.snake),
        weights_(reinterpret_cast<const Cell*>(constants_.bias + columns) + Taps<Sums>::column()),
        has_snake_(link.depthwise.snake != TRTWAVE_NONE),
        leak_(link.depthwise_result) {}

  // The window has `planes`. Past those, the last stands in, where the dense weights are zeros.
  __device__ __forceinline__ void operator()(int first_plane, int planes, Fragments& fragments) const {
    const auto plane_at = [&](int i) {
      return planes % kGroupPlanes ? min(first_plane + i, planes - 1) : first_plane + i;
    };
    float sums[kGroupPlanes][Sums::kFragments][4];
#pragma unroll
    for (int i = 0; i < kGroupPlanes; ++i) {
      const float2 bias = own_bias(constants_.bias, plane_at(i));
#pragma unroll
      for (auto& four : sums[i]) four[0] = four[2] = bias.x, four[1] = four[3] = bias.y;
    }
    taps_.add(
        plane_at, [&](int i) { return weights_[plane_at(i) * kCellChannels]; },
        [&](int i, int fragment) { return sums[i][fragment]; });
    const auto finish = [&](const auto& how) {
#pragma unroll
      for (int i = 0; i < kGroupPlanes; ++i) {
        const auto own = own_share(how, plane_at(i));
#pragma unroll
        for (int k = 0; k < 2 * Sums::kFragments; ++k)
          fragments[i / 2][k / 2][i % 2 * 2 + k % 2] = to_stored(sums[i][k / 2] + k % 2 * 2, own);
      }
    };
    has_snake_ ? finish(constants_.snakes) : finish(leak_);
  }

 private:
  Taps<Sums> taps_;
  ColumnConstants constants_;
  const Cell* weights_;
  bool has_snake_;
  Leak leak_;
};

}  // namespace trtwave::decoder
