// The low-latency kernel's shared memory: a ring of weights and a ring of rows, which fill independently.
#pragma once

#include "common/hopper.cuh"
#include "waveglow/latency_schedule.cuh"

namespace trtwave::latency {

using namespace hopper;

constexpr int kConsumerWarps = 8;
enum Warp { kRowWarp = kConsumerWarps, kWeightWarp, kAnnouncerWarp };

constexpr int kGateColumns = 2 * kBlock, kMixColumns = kBlock + kSlots;  // of a block

struct Maps {
  CUtensorMap sources[kSourceCount];                   // boxes of gate_rows()
  CUtensorMap gate_weights, mix_weights, out_weights;  // one plane for each flow
};

// The consumers and the announcer meet here when a step is stored.
__device__ __forceinline__ void meet_at_end_of_step() { named_sync(1, 32 * (kConsumerWarps + 1)); }

// A stage holds up to `Blocks` blocks of one run, each of `Rows` rows.
template <int Rows, int Blocks, int Stages>
struct Ring {
  using Position = RingPosition<Stages>;
  using Stage = half[Blocks][Rows * kBlock];

  // Fills stages with a run's blocks, by copy(target, block, barrier), which must copy `rows` rows. Before the
  // copies of a stage, await(its first block) may wait.
  //
  // That wait holds up every block, so little must be left to do after it: the stage has been taken by then, and since
  // a whole warp calls this, the copies' operands are in uniform registers.
  template <class Await, class Copy>
  __device__ __forceinline__ void fill(Stage* stages, Position& at, int blocks, int rows, Await await, Copy copy) {
#pragma unroll 1
    for (int block = 0; block < blocks; block += Blocks, at.advance()) {
      empty[at.index].wait_or_trap(at.parity ^ 1);
      if (elect_one()) full[at.index].arrive_expecting(min(Blocks, blocks - block) * rows * kRowBytes);
      await(block);
      if (elect_one()) {
#pragma unroll
        for (int i = 0; i < Blocks; ++i) {
          if (block + i < blocks) copy(stages[at.index][i], block + i, full[at.index]);
        }
      }
    }
  }

  __device__ __forceinline__ void init() {
    for (Barrier& barrier : full) barrier.init(1);
    for (Barrier& barrier : empty) barrier.init(kConsumerWarps);
  }

  Barrier full[Stages], empty[Stages];
};

// For N rows. The fewer they are, the more weights can wait in shared memory. Taking and freeing a stage
// costs a warp some 300 cycles, more than one block's product of few rows, so for those a stage holds two.
template <int N>
struct Shared {
  static constexpr int kBlocks = N <= 96 ? 2 : 1;
  static constexpr bool kYields = N <= 96;  // See feed_weights().
  static constexpr int kWeightStages = (N <= 64 ? 10 : 11 - N / 32) / kBlocks;
  static constexpr int kRowStages = (224 * 1024 / kRowBytes / kBlocks - kWeightStages * kGateColumns) / N;
  using Rows = Ring<N, kBlocks, kRowStages>;
  using Weights = Ring<kGateColumns, kBlocks, kWeightStages>;

  // The first layer's mix reads rows in 64s. What it reads past the last gives results that are not stored.
  alignas(1024) typename Rows::Stage rows[kRowStages];
  typename Weights::Stage weights[kWeightStages];
  Rows row_ring;
  Weights weight_ring;
  Barrier gated_arrived, announced;  // each once in a step
};

}  // namespace trtwave::latency
