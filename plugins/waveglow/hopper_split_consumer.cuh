// The Hopper kernel's consumers when a pair of blocks splits the columns of a layer, for tiles whose rows come in 8s.
//
// Each block of the pair has 128 of the 256 channels, for all the tile's rows:
//
//   gate   A consumer takes 64 channels. The weights are on wgmma's 64-row side and the tile is on its N side, so the
//          tile's height need not be a multiple of 64. A warp's 16 rows of weights are eight channels' tanh and
//          sigmoid.
//   share  A consumer's gated values are one block of the mix's inner dimension. It writes them into the stage that
//          brings that block's weights, and copies them to the same stage of the other block.
//   mix    This is the usual way round, in slabs of 64 rows. A consumer takes one slab. The rows past 128 are a third,
//          the tail, of which each consumer takes half the channels.
//
// Every sum has the order that it has in hopper_consumer.cuh, and so the same bits.
#pragma once

#include <numeric>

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

// A warp's share of the mix of 64 rows: some channels of x, and the eight columns after them, which may be `out`'s.
template <int Channels>
class Slab {
 public:
  __device__ __forceinline__ Slab(const RowPair& rows, int channel) : rows_(rows), channel_(channel) {}

  __device__ __forceinline__ void load() {
    rows_.load_x<Channels>(x_, channel_);
    rows_.load_out(out_);
    owned_ = rows_.owned();
  }

  __device__ __forceinline__ void start(const float* bias) {
    start_from_bias<Channels>(sums, bias);
    pin(sums);
  }

  __device__ __forceinline__ void store(bool with_out) {
    pin(sums);
    RowPair::add_x<Channels>(sums, x_);
    rows_.store_x<Channels>(sums, channel_, owned_);
    if (with_out) rows_.store_out(out_, sums + Channels / 2);
  }

  float sums[(Channels + kSlots) / 2] = {};

 private:
  const RowPair rows_;
  const int channel_;
  uint4 x_[Channels / 16];
  float out_[4];
  int owned_;
};

template <class T>
class SplitConsumer {
  static constexpr int kRows = T::kRows, kSlabRows = 64;
  static constexpr bool kHasTail = kConsumers * kSlabRows < kRows;
  static_assert(T::kGateN == 2 * kConsumers * kBlock && T::kStages >= 2 * kConsumers);
  static_assert(kRows + kRowQuantum - std::gcd(kRows, kRowQuantum) <= (kConsumers + kHasTail) * kSlabRows,
                "the last tile's slabs must reach the end of the workspace");

  // For each 64 of a consumer's 128 columns of the gate, a register for every 8 rows.
  using Gated = uint32_t[2][kRows / 8];

 public:
  __device__ __forceinline__ SplitConsumer(const Layers& layers, const Flows& flows, Shared<T>& shared, int index)
      : layers_(layers),
        flows_(flows),
        shared_(shared),
        ring_(shared),
        index_(index),
        warp_(__shfl_sync(~0u, threadIdx.x % kWarpgroup / 32, 0)) {}

  __device__ __forceinline__ void compute(const Item& item) {
    Gated gated;
    gate(item, gated);
    if (layers_.has_residual(item.step)) {
      mix(item, gated);
    } else {
      end_flow(layers_, flows_, item.flow, rows_of(item, place_in_pair(item)), [&](float (&out)[4]) {
        share(item, gated);
        mix_out(item, out);
      });
    }
  }

 private:
  __device__ __forceinline__ void gate(const Item& item, Gated& gated) {
    const int first_column = index_ * 2 * kBlock;
    float pre[2][kRows / 2];
    const float* bias = ring_.peek().bias + first_column + 16 * warp_ + lane() / 4;
#pragma unroll
    for (int m = 0; m < 2; ++m) {
#pragma unroll
      for (int i = 0; i < kRows / 2; ++i) pre[m][i] = bias[64 * m + i / 2 % 2 * 8];
      pin(pre[m]);
    }
    ring_.multiply_in_turn(layers_.gate_blocks(item.step), kHeldBlocks, index_, [&](int) {
      const Stage<T>& stage = ring_.peek();
      wgmma_fence();
#pragma unroll
      for (int k = 0; k < kSlices; ++k) {
#pragma unroll
        for (int m = 0; m < 2; ++m) {
          wgmma(pre[m], descriptor(stage.weights + (first_column + 64 * m) * kBlock, k), descriptor(stage.rows, k));
        }
      }
    });
    ring_.drain(pre[0], pre[1]);
#pragma unroll
    for (int m = 0; m < 2; ++m) {
#pragma unroll
      for (int j = 0; j < kRows / 8; ++j) {
        const float* t = pre[m] + 4 * j;
        gated[m][j] = pack(gate_value(t[0], t[2]), gate_value(t[1], t[3]));
      }
      pin<kRows / 8>(gated[m]);
    }
  }

  // Writes the gated values as TMA would have swizzled them. The stage's barrier counts only the other block's. If the
  // stage is never freed, the producer waits for it too, and the scheduler traps.
  __device__ __forceinline__ void share(const Item& item, const Gated& gated) {
    const int stage = ring_.await_free(place_in_pair(item));
    half* rows = shared_.stages[stage].rows;
    half* first = rows + lane() % 8 * kBlock + ((lane() / 8 % 2 * 4 + warp_) ^ lane() % 8) * 8;
#pragma unroll
    for (int j = 0; j < kRows / 8; ++j) store_transposed(first + 8 * j * kBlock, gated[0][j], gated[1][j]);
    fence_for_wgmma();
    meet_own_warps(index_);
    if (warp_ == 0 && elect_one()) copy_to_block(item.part ^ 1, rows, kRows * kRowBytes, shared_.full[stage]);
    meet_other_consumer();
  }

  __device__ __forceinline__ void mix(const Item& item, const Gated& gated) {
    share(item, gated);
    Slab<T::kMixN> slab(rows_of(item, index_), item.part * T::kMixN);
    Slab<kBlock> tail(rows_of(item, kConsumers), place_in_pair(item) * kBlock);
    const float* bias = ring_.peek().bias;
    slab.start(bias);
    if (kHasTail) tail.start(bias + index_ * kBlock);
    const auto multiply = [&](int block) {
      const Stage<T>& stage = ring_.peek();
      const half* tail_weights = stage.weights + index_ * kBlock * kBlock;
      wgmma_fence();
#pragma unroll
      for (int k = 0; k < kSlices; ++k) {
        wgmma(slab.sums, slab_of(stage, index_, k), descriptor(stage.weights, k));
        if (kHasTail) wgmma(tail.sums, slab_of(stage, kConsumers, k), descriptor(tail_weights, k));
      }
      ring_.end_stage(block);
    };
    // Loads take several hundred cycles to issue, so they go behind the first products.
    multiply(0);
    slab.load();
    multiply(1);
    if (kHasTail) tail.load();
#pragma unroll 1
    for (int block = 2; block < layers_.mix_blocks(item.step); ++block) multiply(block);
    ring_.drain();
    slab.store(item.part == 0);  // Both blocks have computed `out`. Of the tail, only the second consumers have.
    if (kHasTail) tail.store(item.part == 1 && index_ == 1);
  }

  // A flow's last layer has only the columns of `out`, so the pair's consumers take a slab each.
  __device__ __forceinline__ void mix_out(const Item& item, float (&out)[4]) {
    pin(out);
#pragma unroll 1
    for (int block = 0; block < layers_.mix_blocks(item.step); ++block) {
      const Stage<T>& stage = ring_.peek();
      wgmma_fence();
#pragma unroll
      for (int k = 0; k < kSlices; ++k) {
        wgmma(out, slab_of(stage, place_in_pair(item), k), descriptor(stage.weights + T::kMixN * kBlock, k));
      }
      ring_.end_stage(block);
    }
    ring_.drain(out);
  }

  // A slab may run past the tile's rows into the stage's weights. What it gives there is not stored.
  __device__ __forceinline__ static uint64_t slab_of(const Stage<T>& stage, int slab, int k) {
    return descriptor(stage.rows + slab * kSlabRows * kBlock, k);
  }

  // Past the last tile the workspace may have a few more rows, which are a gap, and which its slabs keep at zero.
  __device__ __forceinline__ RowPair rows_of(const Item& item, int slab) const {
    const int first = item.tile * kRows, row = first + slab * kSlabRows + 16 * warp_;
    const int end = first + kRows < layers_.used_rows ? first + kRows : layers_.rows;
    return {layers_, item.step, item.phase, row, end};
  }

  // Which of the pair's four consumers this is.
  __device__ __forceinline__ int place_in_pair(const Item& item) const { return item.part * kConsumers + index_; }

  const Layers& layers_;
  const Flows& flows_;
  Shared<T>& shared_;
  RingReader<T> ring_;
  const int index_, warp_;  // The shuffle tells the compiler that the second is uniform.
};

}  // namespace trtwave::hopper
