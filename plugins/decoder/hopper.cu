// The product for sm_90, with wgmma. kernels.cuh says what a product does.
//
//   the first warpgroups  consumers, which split the tile's rows, and multiply with both operands in shared memory
//   one more warp         the producer, which streams the weights into a ring, a step to a slot, by bulk copies
//
// The weights depend on no kernel, so the ring fills while the kernel before is still running.
#include "common/hopper.cuh"
#include "common/wgmma.cuh"
#include "decoder/kernels.cuh"

namespace trtwave::decoder {

using namespace hopper;

// The barrier counts the bytes as they land.
__device__ __forceinline__ void copy_cells(Cell* target, const Cell* source, int count, Barrier& barrier) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
                   shared_address(target)),
               "l"(source), "r"(count * int(sizeof(Cell))), "r"(barrier.address())
               : "memory");
}

// The same value. The compiler then knows that it is uniform, and cannot work it out anew in every turn of a loop,
// which it would do from special registers that take longer to read than a narrow product takes to run.
__device__ __forceinline__ int held(int value) { return __shfl_sync(~0u, value, 0); }

// An operand of two planes, without swizzling: matrices of 8 cells, which are `plane_pitch` cells apart from one plane
// to the next, and MatrixPitch apart within a plane.
template <int MatrixPitch>
class Operand {
 public:
  __device__ __forceinline__ Operand(const Cell* first, int plane_pitch)
      : low_(held((shared_address(first) & 0x3ffff) / sizeof(Cell) | plane_pitch << 16)) {}

  __device__ __forceinline__ void move(int cells) { low_ += cells; }
  __device__ __forceinline__ uint64_t descriptor(int offset) const {
    return uint64_t{MatrixPitch} << 32 | uint32_t(low_ + offset);
  }

 private:
  uint32_t low_;
};

namespace {

template <int Rows, int Columns, int Consumers, int Slots, int ResidentBlocks>
class Wgmma {
  static constexpr int kFragments = Rows / Consumers / 64, kStepCells = kGroupPlanes * Columns;

  struct alignas(128) Ring {
    Cell steps[Slots][kStepCells];
    Barrier full[Slots], empty[Slots];
  };

 public:
#if __CUDA_ARCH__ == 900
  static constexpr bool kCompiled = true;
#else
  static constexpr bool kCompiled = false;
#endif
  static constexpr int kRows = Rows, kColumns = Columns, kSharedCells = sizeof(Ring) / sizeof(Cell);
  static constexpr int kThreads = 128 * Consumers, kBlockThreads = kThreads + 32, kResidentBlocks = ResidentBlocks;

  Sums<kFragments, 64, Columns> sums;

  __device__ __forceinline__ explicit Wgmma(const WeightStream& weights)
      : ring_(*reinterpret_cast<Ring*>(shared_cells)), weights_(weights), warp_(held(threadIdx.x / 32)) {
    sums.first_row = consumer_row() + warp_ % 4 * 16 + lane() / 4;
    sums.first_plane = 0;
  }

  __device__ __forceinline__ bool begin() {
    if (threadIdx.x < Slots) {
      ring_.full[threadIdx.x].init(1), ring_.empty[threadIdx.x].init(kThreads / 32);
      Barrier::publish_inits();
    }
    __syncthreads();
    if (warp_ < kThreads / 32) return await_kernel_before(), true;
    if (elect_one()) produce();
    return false;
  }

  __device__ __forceinline__ void publish() const { fence_for_wgmma(), named_sync(1, kThreads); }

  __device__ __forceinline__ void multiply(const Window& window, int planes, int taps, int dilation) {
    const int groups = whole_halves(planes) / kGroupPlanes, done = groups * kGroupPlanes;
    if (groups) multiply_groups<kGroupPlanes>(window, groups, taps, dilation);
    if (done < planes) multiply_groups<kGroupPlanes / 2>({window.at(done, 0), window.height}, 1, taps, dilation);
  }

 private:
  // Of each step's weights, it takes the first `Planes`.
  template <int Planes>
  __device__ __forceinline__ void multiply_groups(const Window& window, int groups, int taps, int dilation) {
    Operand<kMatrixCells> inputs(shared_cells + window.at(0, consumer_row()), window.height);
    const Operand<kGroupPlanes * kMatrixCells> weights(ring_.steps[0], kMatrixCells);
    const int to_next_group = held(kGroupPlanes * window.height - (taps - 1) * dilation), to_next_tap = held(dilation);
    const uint32_t full = held(ring_.full[0].address());
    const auto release = [&](int slot) {
      if (elect_one()) Barrier::arrive_at(full + (Slots + slot) * sizeof(Barrier));
    };
    taps = held(taps);
    int previous = -1, taps_left = taps, steps = groups * taps;
    pin_sums();
#pragma unroll 1
    do {  // If the loop could be skipped, ptxas would serialise the products.
      Barrier::wait_at(full + slot_.index * sizeof(Barrier), slot_.parity);
      wgmma_fence();
#pragma unroll
      for (int plane = 0; plane < Planes; plane += 2) {
#pragma unroll
        for (int fragment = 0; fragment < kFragments; ++fragment) {
          wgmma(sums.values[fragment], inputs.descriptor(plane * window.height + 64 * fragment),
                weights.descriptor(slot_.index * kStepCells + plane * kMatrixCells));
        }
      }
      wgmma_commit();
      wgmma_wait<1>();
      if (previous >= 0) release(previous);
      previous = slot_.index;
      slot_.advance();
      inputs.move(taps_left > 1 ? to_next_tap : to_next_group);
      taps_left = taps_left > 1 ? taps_left - 1 : taps;
    } while (--steps);
    wgmma_wait<0>();
    release(previous);
    pin_sums();
  }

  __device__ __forceinline__ void produce() {
    const Cell* source = weights_.first;
#pragma unroll 1
    for (int step = 0; step < weights_.steps; ++step, source += weights_.pitch, slot_.advance()) {
      if (step >= Slots) ring_.empty[slot_.index].wait_or_trap(slot_.parity ^ 1);
      ring_.full[slot_.index].arrive_expecting(kStepCells * sizeof(Cell));
      copy_cells(ring_.steps[slot_.index], source, kStepCells, ring_.full[slot_.index]);
    }
  }

  __device__ __forceinline__ int consumer_row() const { return warp_ / 4 * (Rows / Consumers); }

  __device__ __forceinline__ void pin_sums() {
#pragma unroll
    for (auto& fragment : sums.values) pin(fragment);
  }

  Ring& ring_;
  const WeightStream weights_;
  const int warp_;
  RingPosition<Slots> slot_;
};

// A deep ring hides L2's latency from a thread block that has a multiprocessor to itself, but two chains of 128
// channels fit in one only with four slots each. Two at once hide each other's epilogues: tiles of twice the rows, one
// at a time, were up to 13% slower.
using Wgmma128x256 = Wgmma<128, 256, 2, 4, 1>;
using Wgmma128x192 = Wgmma<128, 192, 2, 6, 1>;
using Wgmma128x128 = Wgmma<128, 128, 2, 7, 2>;
using Wgmma128x128Shallow = Wgmma<128, 128, 2, 4, 2>;
using Wgmma64x128 = Wgmma<64, 128, 1, 7, 2>;
using Wgmma64x128Shallow = Wgmma<64, 128, 1, 3, 3>;
using Wgmma128x96 = Wgmma<128, 96, 2, 6, 2>;
using Wgmma256x64 = Wgmma<256, 64, 2, 8, 2>;
using Wgmma128x64 = Wgmma<128, 64, 2, 8, 2>;
using Wgmma64x64 = Wgmma<64, 64, 1, 12, 2>;
using Wgmma256x48 = Wgmma<256, 48, 2, 8, 2>;
using Wgmma512x32 = Wgmma<512, 32, 2, 8, 2>;
using Wgmma256x32 = Wgmma<256, 32, 2, 8, 2>;
using Wgmma64x32 = Wgmma<64, 32, 1, 16, 2>;
using Wgmma256x24 = Wgmma<256, 24, 2, 8, 3>;
using Wgmma512x16 = Wgmma<512, 16, 2, 8, 2>;
using Wgmma256x16 = Wgmma<256, 16, 2, 8, 3>;

}  // namespace

std::vector<Tactic> hopper_tactics() {
  const auto tall =
      convolution_kernels<Wgmma128x128, Wgmma128x96, Wgmma256x64, Wgmma256x48, Wgmma256x32, Wgmma256x24, Wgmma256x16>();
  const std::vector low{short_convolutions<Wgmma64x128>(1.2), short_convolutions<Wgmma64x64>(0.4),
                        short_convolutions<Wgmma64x32>(0.4)};
  const std::vector general{general_chains<Wgmma128x192>(0), general_chains<Wgmma64x128Shallow>(4),
                            general_chains<Wgmma128x96>(12), general_chains<Wgmma256x64>(12),
                            general_chains<Wgmma256x48>(40), general_chains<Wgmma256x32>(40)};
  const auto small = joined({plain_chains<Wgmma128x128>(32), plain_chains<Wgmma128x64>(32),
                             plain_chains<Wgmma256x32>(64), plain_chains<Wgmma256x16>(64)},
                            general);
  const auto medium = joined({plain_chains<Wgmma128x128Shallow>(8), plain_chains<Wgmma256x64>(36),
                              plain_chains<Wgmma512x32>(64), plain_chains<Wgmma512x16>(64)},
                             general);
  const auto large = joined(medium, {plain_chains<Wgmma128x256>(0)});
  return {
      {{kWgmmaUnfused, "wgmma_unfused", false, false}, tall, low, {}},
      {{kWgmmaSmall, "wgmma_small", false, false}, tall, low, small},
      {{kWgmmaMedium, "wgmma_medium", false, false}, tall, low, medium},
      {{kWgmmaLarge, "wgmma_large", false, false}, tall, low, large},
  };
}

}  // namespace trtwave::decoder
