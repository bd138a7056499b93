// The Hopper kernel's consumers when a pair of blocks splits the columns of a layer, for tiles whose rows come in 8s.
//
// Each of the pair's four consumers has 64 of the 256 channels, for all the tile's rows:
//
//   gate   The weights are on wgmma's 64-row side and the tile is on its N side, so the tile's height need not be a
//          multiple of 64. A warp's 16 rows of weights are eight channels' tanh and sigmoid.
//   share  A consumer's gated values are one block of the mix's inner dimension. It writes them into the stage that
//          brings that block's weights, and copies them to the same stage of the other block.
//   mix    This is the usual way round, in slabs of 64 rows.
//
// Every sum has the order that it has in hopper_consumer.cuh, and so the same bits.
//
// The stores of x hold up the next item's loads, whoever issues them. So these gained nothing: moving x by TMA in
// either direction, storing one slab while the next is multiplied, and giving the first consumer its whole mix first.
#pragma once

#include "waveglow/flow_end.cuh"
#include "waveglow/hopper_reader.cuh"

namespace trtwave::hopper {

// Stores two 8 x 8 matrices of fp16, each transposed. Lane 8 i + r gives the address of row r of matrix i.
__device__ __forceinline__ void store_transposed(void* row, uint32_t first, uint32_t second) {
  asm volatile("stmatrix.sync.aligned.m8n8.x2.trans.shared.b16 [%0], {%1, %2};" ::"r"(shared_address(row)), "r"(first),
               "r"(second)
               : "memory");
}

// Copies shared memory to the same place in another block of the cluster. That block's barrier counts the bytes.
__device__ __forceinline__ void copy_to_block(int rank, const void* source, int bytes, Barrier& barrier) {
  asm volatile("cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
                   address_in(rank, source)),
               "r"(shared_address(source)), "r"(bytes), "r"(address_in(rank, &barrier))
               : "memory");
}

constexpr int kSlabRows = 64;

// A warp's share of the mix of 64 rows: 64 channels of x, and perhaps the eight columns of `out` after them.
template <bool WithOut>
class Slab {
 public:
  __device__ __forceinline__ void start(const float* bias) {
    start_from_bias<kBlock>(sums, bias);
    pin(sums);
  }

  __device__ __forceinline__ void load(const RowPair& rows, int channel) {
    rows.load_x<kBlock>(x_, channel);
    owned_ = rows.owned();
    if constexpr (WithOut) rows.load_out(out_);
  }

  __device__ __forceinline__ void store_x(const RowPair& rows, int channel) {
    pin(sums);
    RowPair::add_x<kBlock>(sums, x_);
    rows.store_x<kBlock>(sums, channel, owned_);
  }

  __device__ __forceinline__ void store_out(const RowPair& rows) const { rows.store_out(out_, sums + kBlock / 2); }

  float sums[(kBlock + WithOut * kSlots) / 2] = {};

 private:
  uint4 x_[kBlock / 16];
  float out_[4];
  int owned_;
};

// A tile has one of two heights, `Rows`. A stage has room for T::kRows, and is always filled with as many.
template <class T>
class SplitConsumer {
  static constexpr int kMixBlocks = 2 * kConsumers;
  static constexpr int kLastBlocks = 2;  // of the gate, which has at least as many
  static_assert(T::kGateN == kMixBlocks * kBlock && T::kStages >= kMixBlocks && T::kRows <= kMixBlocks * kSlabRows);

  // Of one half of a consumer's 128 columns of the gate: its sums, and its gated values with a register for 8 rows.
  template <int Rows>
  using Sums = float[Rows / 2];
  template <int Rows>
  using Gated = uint32_t[Rows / 8];

 public:
  __device__ __forceinline__ SplitConsumer(const Layers& layers, const Flows& flows, Shared<T>& shared, int index)
      : layers_(layers),
        flows_(flows),
        shared_(shared),
        ring_(shared),
        index_(index),
        warp_(__shfl_sync(~0u, threadIdx.x % kWarpgroup / 32, 0)) {}

  __device__ __forceinline__ void compute(const Item& item) {
    item.tile < T::tall_tiles(layers_) ? compute_tile<T::kRows>(item) : compute_tile<T::kShortRows>(item);
  }

 private:
  template <int Rows>
  __device__ __forceinline__ void compute_tile(const Item& item) {
    Sums<Rows> pre[2];
    Gated<Rows> gated[2];
    start_gate<Rows>(item, pre);
    end_gate<Rows>(pre, gated);
    share<Rows>(item, gated);
    if (layers_.has_residual(item.step)) {
      // The columns of `out` follow the second consumer's, in both blocks.
      index_ == 1 && item.part == 0 ? mix<Rows, true>(item) : mix<Rows, false>(item);
    } else {
      end_flow(layers_, flows_, item.flow, rows_of<Rows>(item, block_of(item)),
               [&](float (&out)[4]) { mix_out(item, out); });
    }
  }

  // Multiplies all but the last blocks.
  template <int Rows>
  __device__ __forceinline__ void start_gate(const Item& item, Sums<Rows> (&pre)[2]) {
    const float* bias = ring_.peek().bias + index_ * T::kPartStep + 16 * warp_ + lane() / 4;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
#pragma unroll
      for (int i = 0; i < Rows / 2; ++i) pre[half][i] = bias[64 * half + i / 2 % 2 * 8];
      pin(pre[half]);
    }
    const int blocks = layers_.gate_blocks(item.step) - kLastBlocks;
#pragma unroll 1
    for (int block = 0; block < blocks; ++block) {
      const Stage<T>& stage = ring_.peek();
      wgmma_fence();
      start_half<Rows>(pre[0], stage, 0), start_half<Rows>(pre[1], stage, 1);
      ring_.end_stage(block);
    }
    if (blocks) ring_.drain();
  }

  // The two consumers' four halves take the last blocks one after another, and each is gated during the next one's.
  template <int Rows>
  __device__ __forceinline__ void end_gate(Sums<Rows> (&pre)[2], Gated<Rows> (&gated)[2]) {
    await_turn(kGate);
    int stages[kLastBlocks];
#pragma unroll
    for (int& stage : stages) stage = ring_.take();
    wgmma_fence();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
#pragma unroll
      for (int stage : stages) start_half<Rows>(pre[half], shared_.stages[stage], half);
      wgmma_commit();
    }
    pass_turn(kGate);
    wgmma_wait<1>();
    gate_half<Rows>(pre[0], gated[0]), finish<Rows>(gated[0]);
    wgmma_wait<0>();
#pragma unroll
    for (int stage : stages) ring_.free(stage);
    gate_half<Rows>(pre[1], gated[1]);
  }

  template <int Rows>
  __device__ __forceinline__ void start_half(Sums<Rows>& pre, const Stage<T>& stage, int half) const {
    const auto* weights = stage.weights + (index_ * T::kPartStep + 64 * half) * kBlock;
#pragma unroll
    for (int k = 0; k < kSlices; ++k) wgmma(pre, descriptor(weights, k), descriptor(stage.rows, k));
  }

  template <int Rows>
  __device__ __forceinline__ static void gate_half(Sums<Rows>& pre, Gated<Rows>& gated) {
    pin(pre);
#pragma unroll
    for (int j = 0; j < Rows / 8; ++j) {
      const float* t = pre + 4 * j;
      gated[j] = pack(gate_value(t[0], t[2]), gate_value(t[1], t[3]));
    }
    pin<Rows / 8>(gated);
  }

  // ptxas would move the work behind the next wait, unless a store needs its results.
  template <int Rows>
  __device__ __forceinline__ void finish(const Gated<Rows>& gated) const {
    uint32_t all = 0;
#pragma unroll
    for (uint32_t pair : gated) all ^= pair;
    *static_cast<volatile uint32_t*>(&shared_.unread[kWarpgroup * index_ + threadIdx.x % kWarpgroup]) = all;
  }

  // Each warp has one plane of each half. If the stage is never freed, the producer waits for it too, and the scheduler
  // traps.
  template <int Rows>
  __device__ __forceinline__ void share(const Item& item, const Gated<Rows> (&gated)[2]) {
    const int stage = ring_.await_free(block_of(item));
    const auto plane = [&](int half) { return shared_.stages[stage].gated[4 * half + warp_]; };
#pragma unroll
    for (int j = 0; j < Rows / 8; ++j) {
      store_transposed(plane(lane() / 8 % 2) + 8 * j + lane() % 8, gated[0][j], gated[1][j]);
    }
    fence_for_wgmma();
    __syncwarp();
    if (!elect_one()) return;
    constexpr int kPlaneBytes = T::kRows * sizeof(uint4);
#pragma unroll
    for (int half = 0; half < 2; ++half) copy_to_block(item.part ^ 1, plane(half), kPlaneBytes, shared_.full[stage]);
    shared_.full[stage].count_bytes(2 * kPlaneBytes);
  }

  template <int Rows, bool WithOut>
  __device__ __forceinline__ void mix(const Item& item) {
    constexpr int kSlabs = ceil_div(Rows, kSlabRows);
    Slab<WithOut> slabs[kSlabs];
    const auto for_slabs = [&](auto work) {
#pragma unroll
      for (int index = 0; index < kSlabs; ++index) work(slabs[index], index);
    };
    const auto weights = [&](const Stage<T>& stage, int k) {
      return descriptor(stage.weights + index_ * kBlock * kBlock, k);
    };
    const auto multiply = [&](const Stage<T>& stage) {
      wgmma_fence();
#pragma unroll
      for (int k = 0; k < kSlices; ++k) {
        for_slabs([&](auto& slab, int index) { wgmma(slab.sums, gated_slab(stage, index, k), weights(stage, k)); });
      }
    };
    const int channel = item.part * T::kMixN + index_ * kBlock;
    const Stage<T>& first = ring_.peek();
    for_slabs([&](auto& slab, int) { slab.start(first.bias + index_ * kBlock); });
    multiply(first), ring_.end_stage(0);
    multiply(ring_.peek()), ring_.end_stage(1);
    for_slabs([&](auto& slab, int index) { slab.load(rows_of<Rows>(item, index), channel); });
    ring_.drain(), await_turn(kMix);
    multiply(ring_.peek()), ring_.end_stage(0);
    multiply(ring_.peek()), pass_turn(kMix), ring_.end_stage(1);
    if (item.step == 0) {  // Its x is its input times `start`.
      const Stage<T>& stage = ring_.peek();
      wgmma_fence();
      for_slabs([&](auto& slab, int index) {
        wgmma(slab.sums, descriptor(stage.rows + index * kSlabRows * kBlock, kOwnTap), weights(stage, kOwnTap));
      });
      ring_.end_stage(2);
    }
    ring_.drain();
    for_slabs([&](auto& slab, int index) { slab.store_x(rows_of<Rows>(item, index), channel); });
    if constexpr (WithOut) for_slabs([&](auto& slab, int index) { slab.store_out(rows_of<Rows>(item, index)); });
  }

  // A flow's last layer has only the columns of `out`, so the pair's consumers take a slab each.
  __device__ __forceinline__ void mix_out(const Item& item, float (&out)[4]) {
    pin(out);
#pragma unroll 1
    for (int block = 0; block < kMixBlocks; ++block) {
      const Stage<T>& stage = ring_.peek();
      wgmma_fence();
#pragma unroll
      for (int k = 0; k < kSlices; ++k) {
        wgmma(out, gated_slab(stage, block_of(item), k), descriptor(stage.weights + T::kMixN * kBlock, k));
      }
      ring_.end_stage(block);
    }
    ring_.drain(out);
  }

  // The second consumer holds back a product's last blocks until the first has started its own. The first cannot pass
  // the same turn twice meanwhile, since each mix needs the second's gated values.
  __device__ __forceinline__ void await_turn(Product product) const {
    if (index_ == 1) meet_other_consumer(product);
  }
  __device__ __forceinline__ void pass_turn(Product product) const {
    if (index_ == 0) signal_other_consumer(product);
  }

  // A slab may run past the tile's rows, into other values of the stage. What it gives there is not stored.
  __device__ __forceinline__ static uint64_t gated_slab(const Stage<T>& stage, int slab, int k) {
    return planar_descriptor<T::kRows>(stage.gated[0] + slab * kSlabRows, k);
  }

  template <int Rows>
  __device__ __forceinline__ RowPair rows_of(const Item& item, int slab) const {
    const int first = T::first_row(layers_, item.tile);
    return {layers_, item.step, item.phase, first + slab * kSlabRows + 16 * warp_, min(first + Rows, layers_.rows)};
  }

  // Which 64 channels this consumer gates. The pair's first consumers finish first, and so have the first two blocks.
  __device__ __forceinline__ int block_of(const Item& item) const { return 2 * index_ + item.part; }

  const Layers& layers_;
  const Flows& flows_;
  Shared<T>& shared_;
  RingReader<T> ring_;
  const int index_, warp_;  // The shuffle tells the compiler that the second is uniform.
};

}  // namespace trtwave::hopper
