// The product for every GPU from sm_75 on, with mma.sync. kernels.cuh says what a product does.
//
// Warps split the tile both ways. Each reads the window with ldmatrix, and its weights straight from global memory into
// registers, one step ahead: 8 cells of a plane are one operand and one line of L1, which the warps of a column share.
// That leaves all of shared memory to the windows, and the loop free of barriers.
#include "decoder/kernels.cuh"

namespace trtwave::decoder {
namespace {

// With a Lookahead, weights are also brought into L1 that many steps earlier. That pays where a multiprocessor has too
// few warps to hide L2's latency, and costs a few percent where it has enough.
template <int Rows, int Columns, int WarpRows, int WarpColumns, int ResidentBlocks, int Lookahead>
class Mma {
  static constexpr int kWarpsDown = Rows / WarpRows, kFragments = WarpRows / 16, kPlanes = WarpColumns / kCellChannels;

 public:
  static constexpr bool kCompiled = true;
  static constexpr int kRows = Rows, kColumns = Columns, kSharedCells = 0;
  static constexpr int kThreads = 32 * kWarpsDown * (Columns / WarpColumns), kBlockThreads = kThreads;
  static constexpr int kResidentBlocks = ResidentBlocks;

  Sums<kFragments, 16, WarpColumns> sums;

  __device__ __forceinline__ explicit Mma(const WeightStream& weights)
      : warp_row_(threadIdx.x / 32 % kWarpsDown * WarpRows), pitch_(weights.pitch), steps_left_(weights.steps) {
    sums.first_row = warp_row_ + lane() / 4;
    sums.first_plane = threadIdx.x / 32 / kWarpsDown * kPlanes;
    step_ = weights.first + sums.first_plane * kCellChannels * kGroupPlanes;
  }

  __device__ __forceinline__ bool begin() {
    fetch(0), fetch(1);
    return true;
  }

  __device__ __forceinline__ void publish() const { __syncthreads(); }

  __device__ __forceinline__ void multiply(const Window& window, int planes, int taps, int dilation) {
    const int pitch = window.height * sizeof(Cell);
    const uint32_t first = shared_address(shared_cells + window.at(lane() / 16, warp_row_ + lane() % 16));
#pragma unroll 1
    for (int plane = 0; plane < planes; plane += kGroupPlanes) {
      const bool has_second_half = planes % kGroupPlanes == 0 || plane + kGroupPlanes / 2 < planes;
#pragma unroll 1
      for (int tap = 0; tap < taps; ++tap) {
        start_step();
        const uint32_t rows = first + plane * pitch + tap * dilation * sizeof(Cell);
        multiply_half(0, rows), fetch(0);
        if (has_second_half) multiply_half(1, rows + 2 * pitch);
        fetch(1);
      }
    }
  }

  template <class Operand>
  __device__ __forceinline__ void multiply(const Operand& operand, int planes) {
#pragma unroll 1
    for (int plane = 0; plane < planes; plane += kGroupPlanes) {
      start_step();
      uint32_t inputs[2][kFragments][4];
      operand(plane, planes, inputs);
#pragma unroll
      for (int half = 0; half < 2; fetch(half++)) {
#pragma unroll
        for (int fragment = 0; fragment < kFragments; ++fragment)
          multiply_fragment(half, fragment, inputs[half][fragment]);
      }
    }
  }

 private:
  __device__ __forceinline__ void start_step() {
    if (--steps_left_) step_ += pitch_;  // The last step is fetched twice, to stay in bounds.
    if (Lookahead && steps_left_ > Lookahead) prefetch(step_ + Lookahead * pitch_);
  }

  __device__ __forceinline__ static void prefetch(const Cell* step) {
    prefetch_to_l1(step + lane() % (kPlanes * kGroupPlanes) * kMatrixCells);
  }

  // A half of a step is 16 channels.
  __device__ __forceinline__ void fetch(int half) {
    const uint32_t* words = reinterpret_cast<const uint32_t*>(step_) + lane();
#pragma unroll
    for (int plane = 0; plane < kPlanes; ++plane) {
#pragma unroll
      for (int k = 0; k < 2; ++k) weights_[half][plane][k] = __ldg(words + 32 * (plane * kGroupPlanes + 2 * half + k));
    }
  }

  __device__ __forceinline__ void multiply_half(int half, uint32_t rows) {
#pragma unroll
    for (int fragment = 0; fragment < kFragments; ++fragment) {
      uint32_t inputs[4];
      portable::load_matrices(inputs, rows + fragment * 16 * sizeof(Cell));
      multiply_fragment(half, fragment, inputs);
    }
  }

  __device__ __forceinline__ void multiply_fragment(int half, int fragment, const uint32_t* inputs) {
#pragma unroll
    for (int plane = 0; plane < kPlanes; ++plane) {
      portable::mma(sums.values[fragment] + 4 * plane, inputs, weights_[half][plane]);
    }
  }

  const int warp_row_, pitch_;
  int steps_left_;
  const Cell* step_;  // the one that weights_ holds
  uint32_t weights_[2][kPlanes][2];
};

using Mma128x128 = Mma<128, 128, 64, 32, 2, 0>;
using Mma128x128Prefetching = Mma<128, 128, 64, 32, 2, 2>;
using Mma128x96 = Mma<128, 96, 64, 24, 2, 0>;
using Mma256x64 = Mma<256, 64, 64, 32, 2, 0>;
using Mma128x64 = Mma<128, 64, 64, 32, 3, 3>;
using Mma64x64 = Mma<64, 64, 32, 32, 4, 3>;
using Mma128x48 = Mma<128, 48, 64, 24, 4, 0>;
using Mma256x32 = Mma<256, 32, 64, 32, 3, 0>;
using Mma128x32 = Mma<128, 32, 32, 32, 4, 0>;
using Mma128x24 = Mma<128, 24, 32, 24, 4, 0>;
using Mma256x16 = Mma<256, 16, 64, 16, 4, 0>;

}  // namespace

std::vector<Tactic> portable_tactics() {
  const std::vector low{convolutions<Mma64x64>(100), convolutions<Mma128x48>(150), convolutions<Mma128x32>(120),
                        convolutions<Mma128x24>(110), convolutions<Mma256x16>(150)};
  const auto tall = joined({convolutions<Mma128x128Prefetching>(256)}, low);
  const std::vector general{chains<Mma128x96, kAnyLinks>(12), chains<Mma128x64, kAnyLinks>(12),
                            chains<Mma128x48, kAnyLinks>(16), chains<Mma256x32, kAnyLinks>(36)};
  const auto small = joined(
      {chains<Mma128x64, kPlainLinks>(16), chains<Mma256x32, kPlainLinks>(36), chains<Mma256x16, kPlainLinks>(36)},
      general);
  // Turing's 64 KiB of shared memory hold only the last three of the plain ones.
  const auto large =
      joined({chains<Mma128x128, kPlainLinks>(8), chains<Mma256x64, kPlainLinks>(16), chains<Mma128x64, kPlainLinks>(8),
              chains<Mma256x32, kPlainLinks>(16), chains<Mma256x16, kPlainLinks>(36)},
             general);
  return {
      {{kMmaUnfused, "mma_unfused", true, false}, tall, {}},
      {{kMmaSmall, "mma_small", true, false}, low, small},
      {{kMmaLarge, "mma_large", true, false}, tall, large},
  };
}

}  // namespace trtwave::decoder
