// The product for sm_90, with wgmma. kernels.cuh says what a product does.
//
// Warpgroups split the tile's rows, and its columns too if they are more than one wgmma's 256. The weights stream
// through a ring in shared memory, a step to a slot, by bulk copies. They depend on no kernel, so the ring fills while
// the kernel before is still running.
//
// Those copies are started by producer warps, which do nothing else, or by the computing warps in turn. Registers are
// handed out as if every scheduler had a producer, so two thread blocks of two warpgroups get 96 a thread with one, and
// 128 without.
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

// One warp takes about 200 clocks to pass a step through the ring, which is longer than a small tile takes to multiply
// it. So such a tile has several producers, and multiplies a `Batch` of steps at a time.
template <int Rows, int Columns, int Consumers, int Slots, int ResidentBlocks, int Producers, int Batch = 1>
class Wgmma {
  static_assert(Producers ? Slots % Producers == 0 && Slots > 2 * Batch : Batch == 1 && Slots <= 4 * Consumers);
  static constexpr int kAcross = Columns > 256 ? 2 : 1, kOwnColumns = Columns / kAcross;
  static constexpr int kOwnRows = Rows * kAcross / Consumers, kFragments = kOwnRows / 64,
                       kStepCells = kGroupPlanes * Columns;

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
  static constexpr int kWarps = 4 * Consumers, kThreads = 32 * kWarps, kBlockThreads = kThreads + 32 * Producers;
  static constexpr int kResidentBlocks = ResidentBlocks;

  Sums<kFragments, 64, kOwnColumns> sums;

  __device__ __forceinline__ explicit Wgmma(const WeightStream& weights)
      : ring_(*reinterpret_cast<Ring*>(shared_cells)), weights_(weights), warp_(held(threadIdx.x / 32)) {
    sums.first_row = consumer_row() + warp_ % 4 * 16 + lane() / 4;
    sums.first_plane = warp_ / 4 % kAcross * (kOwnColumns / kCellChannels);
  }

  __device__ __forceinline__ bool begin() {
    if (threadIdx.x < Slots) {
      ring_.full[threadIdx.x].init(1), ring_.empty[threadIdx.x].init(kWarps);
      Barrier::publish_inits();
    }
    __syncthreads();
    if constexpr (Producers) {
      if (warp_ < kWarps) return true;  // Past a join with the producers, ptxas would use no uniform registers.
      if (elect_one()) produce();
      return false;
    } else {
      if (warp_ < min(Slots, weights_.steps) && elect_one()) fill(warp_, warp_);
      return true;
    }
  }

  __device__ __forceinline__ void publish() const { fence_for_wgmma(), named_sync(1, kThreads); }

  __device__ __forceinline__ void multiply(const Window& window, int planes, int taps, int dilation) {
    const int groups = whole_halves(planes) / kGroupPlanes, done = groups * kGroupPlanes;
    if (groups) multiply_groups<kGroupPlanes>(window, groups, taps, dilation);
    if (done < planes) multiply_groups<kGroupPlanes / 2>({window.at(done, 0), window.height}, 1, taps, dilation);
  }

  // An operand's registers cannot be written while a product reads them, so it is other warps that hide its time.
  template <class Compute>
  __device__ __forceinline__ void multiply(const Compute& compute, int planes) {
    const auto weights = own_weights();
    const uint32_t full = held(ring_.full[0].address());
    int plane = 0;
    pin_sums();
#pragma unroll 1
    do {
      uint32_t inputs[2][kFragments][4];
      compute(plane, planes, inputs);
      pin<2 * kFragments * 4>(inputs[0][0]);
      Barrier::wait_at(full + slot_.index * sizeof(Barrier), slot_.parity);
      wgmma_fence();
#pragma unroll
      for (int i = 0; i < 2 * kFragments; ++i) {
        const int half = i / kFragments, fragment = i % kFragments;
        wgmma(sums.values[fragment], inputs[half][fragment],
              weights.descriptor(slot_.index * kStepCells + 2 * half * kMatrixCells));
      }
      wgmma_commit();
      wgmma_wait<0>();
      release<1>(full, slot_);
      slot_.advance();
    } while ((plane += kGroupPlanes) < planes);
    pin_sums();
  }

 private:
  using Slot = RingPosition<Slots>;

  // Of each step's weights, it takes the first `Planes`.
  template <int Planes>
  __device__ __forceinline__ void multiply_groups(const Window& window, int groups, int taps, int dilation) {
    Operand<kMatrixCells> inputs(shared_cells + window.at(0, consumer_row()), window.height);
    const auto weights = own_weights();
    const int to_next_group = held(kGroupPlanes * window.height - (taps - 1) * dilation), to_next_tap = held(dilation);
    const uint32_t full = held(ring_.full[0].address());
    taps = held(taps);
    int taps_left = taps;
    const auto start_step = [&] {
#pragma unroll
      for (int plane = 0; plane < Planes; plane += 2) {
#pragma unroll
        for (int fragment = 0; fragment < kFragments; ++fragment) {
          wgmma(sums.values[fragment], inputs.descriptor(plane * window.height + 64 * fragment),
                weights.descriptor(slot_.index * kStepCells + plane * kMatrixCells));
        }
      }
    };
    const auto move_on = [&] {
      slot_.advance();
      inputs.move(taps_left > 1 ? to_next_tap : to_next_group);
      taps_left = taps_left > 1 ? taps_left - 1 : taps;
    };
    const int steps = groups * taps;
    if constexpr (Batch > 1 && Planes == kGroupPlanes) {
      if (steps >= Batch) run_batches<Batch>(steps / Batch, full, start_step, move_on);
      if (steps % Batch) run_batches<1>(steps % Batch, full, start_step, move_on);
    } else {
      run_batches<1>(steps, full, start_step, move_on);
    }
  }

  // Each lane waits for one slot of a batch, and later releases it.
  template <int Steps, class StartStep, class MoveOn>
  __device__ __forceinline__ void run_batches(int count, uint32_t full, StartStep start_step, MoveOn move_on) {
    Slot previous{-1};
    pin_sums();
#pragma unroll 1
    do {  // If the loop could be skipped, ptxas would serialise the products.
      const Slot own = Steps > 1 ? slot_.after(lane() % Steps) : slot_;
      Barrier::wait_at(full + own.index * sizeof(Barrier), own.parity);
      if (Steps > 1) __syncwarp();
      wgmma_fence();
#pragma unroll
      for (int step = 1; step < Steps; ++step) start_step(), move_on();
      start_step();
      wgmma_commit();
      wgmma_wait<1>();
      if (previous.index >= 0) release<Steps>(full, previous);
      previous = own;
      move_on();
    } while (--count);
    wgmma_wait<0>();
    release<Steps>(full, previous);
    pin_sums();
  }

  // With no producer, the warp whose turn it is also waits for the others to release the slot, and fills it again.
  template <int Steps>
  __device__ __forceinline__ void release(uint32_t full, const Slot& slot) {
    const uint32_t empty = full + (Slots + slot.index) * sizeof(Barrier);
    if (Steps > 1 ? lane() < Steps : elect_one()) Barrier::arrive_at(empty);
    if constexpr (!Producers) {
      if (next_step_ % kWarps == warp_ && next_step_ < weights_.steps) {
        Barrier::wait_at(empty, slot.parity);
        if (elect_one()) fill(slot.index, next_step_);
      }
      ++next_step_;
    }
  }

  __device__ __forceinline__ void produce() {
    Slot slot{Producers > 1 ? warp_ - kWarps : 0};
#pragma unroll 1
    for (int step = slot.index; step < weights_.steps; step += Producers, slot = slot.after(Producers)) {
      if (step >= Slots) ring_.empty[slot.index].wait_or_trap(slot.parity ^ 1);
      fill(slot.index, step);
    }
  }

  __device__ __forceinline__ void fill(int slot, int step) {
    ring_.full[slot].arrive_expecting(kStepCells * sizeof(Cell));
    copy_cells(ring_.steps[slot], weights_.first + step * weights_.pitch, kStepCells, ring_.full[slot]);
  }

  __device__ __forceinline__ int consumer_row() const { return warp_ / 4 / kAcross * kOwnRows; }

  // A warpgroup's columns of the first slot.
  __device__ __forceinline__ Operand<kGroupPlanes * kMatrixCells> own_weights() const {
    return {ring_.steps[0] + sums.first_plane * kGroupPlanes * kMatrixCells, kMatrixCells};
  }

  __device__ __forceinline__ void pin_sums() {
#pragma unroll
    for (auto& fragment : sums.values) pin(fragment);
  }

  Ring& ring_;
  const WeightStream weights_;
  const int warp_;
  Slot slot_;
  unsigned next_step_ = Slots;  // to be copied, if there is no producer
};

template <int Rows, int Columns, int Slots, int ResidentBlocks = 2>
using WithProducer = Wgmma<Rows, Columns, 2, Slots, ResidentBlocks, 1>;

template <int Rows, int Columns, int Slots, int ResidentBlocks = 2>
using WithoutProducer = Wgmma<Rows, Columns, 2, Slots, ResidentBlocks, 0>;

template <int Columns, int Slots>
using TwoAcross = Wgmma<128, Columns, 4, Slots, 1, 0>;

}  // namespace

// Two thread blocks in a multiprocessor hide each other's loads and epilogues, and that is worth more than a deep ring
// or a tall tile. Only plain chains have the registers to spare for a producer. The costs are fitted to
// every tile's time on the layers of six decoders, at five lengths each.
//
// A residual unit of DAC stores its result twice, as it is and through Snake. Taking the Snake as the next unit loads
// its tile halves that traffic, and was 4% slower.
std::vector<Tactic> hopper_tactics() {
  const std::vector single{
      convolutions<WithoutProducer<128, 192, 4>>(385),   convolutions<WithoutProducer<128, 128, 5>>(280),
      convolutions<WithoutProducer<128, 96, 6>>(230),    convolutions<WithoutProducer<256, 64, 8>>(285),
      convolutions<WithoutProducer<256, 48, 8>>(250),    convolutions<WithProducer<256, 32, 8>>(290),
      convolutions<WithoutProducer<256, 24, 8, 3>>(250), convolutions<WithoutProducer<256, 16, 8, 3>>(230),
      convolutions<Wgmma<64, 128, 1, 7, 2, 1>>(180),     convolutions<Wgmma<128, 64, 2, 16, 2, 2, 4>>(210),
      convolutions<Wgmma<64, 64, 1, 16, 2, 4, 4>>(160),  convolutions<Wgmma<64, 32, 1, 20, 2, 4, 4>>(125),
  };
  const std::vector low{
      chains<WithoutProducer<128, 192, 4>, kSnakeLinks>(0),  chains<WithoutProducer<128, 192, 3>, kSnakeLinks>(0),
      chains<WithoutProducer<128, 128, 4>, kAnyLinks>(12),   chains<WithoutProducer<128, 96, 5, 3>, kSnakeLinks>(0),
      chains<WithoutProducer<128, 64, 6, 3>, kAnyLinks>(12), chains<WithoutProducer<256, 48, 8>, kAnyLinks>(40),
      chains<WithoutProducer<256, 32, 8>, kAnyLinks>(40),
  };
  const auto tall = joined(
      {chains<WithoutProducer<256, 96, 6>, kSnakeLinks>(0), chains<WithoutProducer<256, 64, 6>, kAnyLinks>(12)}, low);
  const auto small =
      joined({chains<WithProducer<128, 128, 7>, kPlainLinks>(32), chains<WithProducer<128, 64, 8>, kPlainLinks>(32),
              chains<WithProducer<256, 32, 8>, kPlainLinks>(64), chains<WithProducer<256, 16, 8, 3>, kPlainLinks>(64)},
             low);
  const auto medium =
      joined({chains<WithProducer<128, 128, 4>, kPlainLinks>(8), chains<WithProducer<256, 64, 8>, kPlainLinks>(36),
              chains<WithProducer<512, 32, 8>, kPlainLinks>(64), chains<WithProducer<512, 16, 8>, kPlainLinks>(64)},
             tall);
  const auto large =
      joined(medium, {chains<TwoAcross<384, 4>, kSnakeLinks>(0), chains<TwoAcross<384, 3>, kSnakeLinks>(0),
                      chains<WithProducer<128, 256, 4, 1>, kPlainLinks>(0),
                      chains<WithoutProducer<128, 256, 4, 1>, kAnyLinks>(4)});
  return {
      {{kWgmmaUnfused, "wgmma_unfused", false, false}, single, {}},
      {{kWgmmaSmall, "wgmma_small", false, false}, single, small},
      {{kWgmmaMedium, "wgmma_medium", false, false}, single, medium},
      {{kWgmmaLarge, "wgmma_large", false, false}, single, large},
  };
}

}  // namespace trtwave::decoder
