// The Hopper kernel's consumers: each a warpgroup that computes 64 of an item's 128 rows.
#pragma once

#include "common/wgmma.cuh"
#include "waveglow/flow_end.cuh"
#include "waveglow/hopper_pipeline.cuh"

namespace trtwave::hopper {

template <class T>
class Consumer {
  static constexpr int kGateN = T::kGateN, kMixN = T::kMixN;
  static constexpr int kSlices = kBlock / 16;  // wgmma instructions in a block
  static constexpr int kHeldBlocks = 3;        // See start_gate_product().
  static_assert(kHeldBlocks < T::kStages);

 public:
  __device__ __forceinline__ Consumer(const Layers& layers, const Flows& flows, Shared<T>& shared, int index)
      : layers_(layers), flows_(flows), shared_(shared), first_row_(index * kTileRows / kConsumers) {}

  __device__ __forceinline__ void compute(const Item& item) {
    const int layer = T::layer(item.step);
    if constexpr (T::kFused) {
      has_rows(item, first_row_) ? whole_layer(item, layer) : sit_out(layer);
    } else if (T::gates(item.step)) {
      gate_step(item, layer);
    } else if (layers_.has_residual(layer)) {
      mix_step(item, layer);
    } else {
      end_flow(item, [&](float (&out)[4]) { mix_blocks(layers_.mix_blocks(layer), out); });
    }
  }

 private:
  // The gated values never leave the registers: the gate's output is laid out as the mix's A operand.
  __device__ __forceinline__ void whole_layer(const Item& item, int layer) {
    const int shift = resident_shift<T>(layers_, layer);
    uint32_t gated[kMixN / 4];
    float pre[kGateN / 2];
    start_from_bias<kGateN>(pre, peek().bias);
#pragma unroll
    for (int pass = 0; pass < T::kPasses; ++pass) {
      const bool more = pass + 1 < T::kPasses;
      start_gate_product(pre, layer, shift, has_rows(item, kTileRows / kConsumers) ? kHeldBlocks : 0);
      // The next pass's bias is read among the gate's instructions, which leave the other units idle.
      const float* bias = more ? peek().bias : nullptr;
      drain(pre);
#pragma unroll
      for (int column = 0; column < kGateN; column += 16) {
        gate<16>(pre + column / 2, gated + (pass * kGateN + column) / 8);
        if (more) start_from_bias<16>(pre + column / 2, bias + column);
      }
      pin<kGateN / 8>(gated + pass * kGateN / 8);
    }
    if (!layers_.has_residual(layer)) {
      end_flow(item, [&](float (&out)[4]) {
        start_strip(out, peek(), gated, kBlock);
        end_stage(0), drain(out);
      });
    } else if (layer == 0) {
      mix_strips<true>(rows_of(item), gated, 0);
    } else {
      mix_strips<false>(rows_of(item), gated, shift);
    }
  }

  // The last tile may have no rows for the second consumer.
  __device__ __forceinline__ void sit_out(int layer) {
    const int stages = T::kPasses * layers_.gate_blocks(layer) + (layers_.has_residual(layer) ? T::kStrips : 1);
#pragma unroll 1
    for (int stage = 0; stage < stages; ++stage) peek(), at_.advance(), free_previous_stage();
  }

  // Each strip is stored while the next is multiplied. The first also has the columns of `out`.
  template <bool FirstLayer>
  __device__ __forceinline__ void mix_strips(const RowPair& rows, const uint32_t* gated, int shift) {
    float first[(kBlock + kSlots) / 2] = {}, later[T::kStrips][kBlock / 2], out_before[4];
    uint32_t input[4];
    uint4 x[T::kStrips][kBlock / 16];
    if (FirstLayer) rows.load_input(input);
    const int owned = rows.owned();
    const auto multiply = [&](auto& acc, int strip) {
      const Stage<T>& stage = peek();
      start_from_bias<kBlock>(acc, stage.bias);
      start_strip(acc, stage, gated, 0);
      FirstLayer ? wgmma(acc, input, descriptor(stage.start, kOwnTap)) : read_x(x[strip], stage.rows, shift);
      if (strip + 1 == T::kStrips) rows.load_out(out_before);
      end_stage(strip);
    };
    const auto store = [&](auto& acc, int strip) {
      pin(acc);
      if (!FirstLayer) RowPair::add_x<kBlock>(acc, x[strip]);
      rows.store_x<kBlock>(acc, strip * kBlock, owned);
    };
    multiply(first, 0);
#pragma unroll
    for (int strip = 0; strip < T::kStrips; ++strip) {
      strip + 1 < T::kStrips ? multiply(later[strip], strip + 1) : drain();
      strip ? store(later[strip - 1], strip) : store(first, 0);
    }
    rows.store_out(out_before, first + kBlock / 2);
  }

  // With a strip's weights from `column` on.
  template <int Count>
  __device__ __forceinline__ static void start_strip(float (&acc)[Count], const Stage<T>& stage, const uint32_t* gated,
                                                     int column) {
    pin(acc);
    wgmma_fence();
#pragma unroll
    for (int k = 0; k < kMixN / 16; ++k) {
      wgmma(acc, gated + 4 * k, descriptor(stage.strip[k / kSlices] + column * kBlock, k % kSlices));
    }
  }

  // As RowPair::load_x() orders it, from a tile that TMA has swizzled.
  __device__ __forceinline__ void read_x(uint4 (&x)[kBlock / 16], const half* tile, int shift) const {
#pragma unroll
    for (int i = 0; i < kBlock / 16; ++i) {
      const unsigned row = warp_row() + lane() / 4 + shift;
      x[i] = reinterpret_cast<const uint4*>(tile + (row + i % 2 * 8) * kBlock)[(i / 2 * 4 + quad_lane()) ^ row % 8];
    }
  }

  __device__ __forceinline__ void gate_step(const Item& item, int layer) {
    float pre[kGateN / 2];
    uint32_t gated[kGateN / 8];
    start_from_bias<kGateN>(pre, peek().bias);
    start_gate_product(pre, layer, 0, 0);
    drain(pre);
    gate<kGateN>(pre, gated);
    rows_of(item).template store_gated<kGateN / 2>(gated, item.part * kGateN / 2);
  }

  __device__ __forceinline__ void mix_step(const Item& item, int layer) {
    const RowPair rows = rows_of(item);
    const int owned = rows.owned(), column = item.part * kMixN;
    const Stage<T>& first = peek();  // Its arrival shows that x and out are ready too.
    float acc[kMixN / 2], out[4] = {}, out_before[4];
    uint4 x[kMixN / 16];
    rows.load_out(out_before);
    rows.load_x<kMixN>(x, column);
    start_from_bias<kMixN>(acc, first.bias);
    mix_blocks(layers_.mix_blocks(layer), out, acc);
    RowPair::add_x<kMixN>(acc, x);
    rows.store_x<kMixN>(acc, column, owned);
    if (item.part == 0) rows.store_out(out_before, out);
  }

  // The mix of a flow's last layer, which adds to `out` alone, and then the coupling.
  template <class Mix>
  __device__ __forceinline__ void end_flow(const Item& item, Mix mix) {
    const RowPair rows = rows_of(item);
    const bool couples = flows_.couplings && rows.inside();
    float added[4] = {}, out[4];
    FlowEnd end{};
    FlowEnd::Turn turns[4] = {};
    peek();  // Its arrival shows that out and the audio are ready too.
    rows.load_out(out);
    if (couples) {
      end.load(layers_, flows_, item.flow);
#pragma unroll
      for (int i = 0; i < 4; ++i)
        turns[i].load(layers_, flows_, item.phase, item.tile * kTileRows + warp_row() + 4 * i);
    }
    mix(added);
#pragma unroll
    for (int i = 0; i < 4; ++i) out[i] += added[i];
    if (couples) {
#pragma unroll
      for (const FlowEnd::Turn& turn : turns) end.apply(layers_, turn, out);
      end.restart(out);
    }
    rows.store_out(out);
  }

  // The consumers gate in turn, so that one always multiplies. The second holds back its last few blocks until the
  // first has started all of its own, and the first is into the next product before the second gates.
  __device__ __forceinline__ void start_gate_product(float (&pre)[kGateN / 2], int layer, int shift, int most_held) {
    const int blocks = layers_.gate_blocks(layer), held = min(most_held, blocks - 1);
    const auto multiply = [&](int first, int end) {
#pragma unroll 1
      for (int block = first; block < end; ++block) {
        const int tap = max(2 - int(unsigned(blocks - 1 - block) / T::kStages), 0);  // if `shift` is not 0
        const Stage<T>& stage = peek();
        wgmma_fence();
#pragma unroll
        for (int k = 0; k < kSlices; ++k)
          wgmma(pre, own_rows(stage, k, tap * shift), descriptor(stage.block.weights, k));
        end_stage(block - first);
      }
    };
    pin(pre);
    multiply(0, first_row_ ? blocks - held : blocks);
    if (!held) return;
    if (first_row_) {
      drain();
      named_sync(kTurnBarrier, kConsumers * kWarpgroup);
      multiply(blocks - held, blocks);
    } else {
      named_sync(kTurnBarrier, kConsumers * kWarpgroup);
    }
  }

  // `acc` is the residual's accumulators, or nothing in a flow's last layer.
  template <class... Acc>
  __device__ __forceinline__ void mix_blocks(int blocks, float (&out)[4], Acc&... acc) {
    pin(out), (pin(acc), ...);
#pragma unroll 1
    for (int index = 0; index < blocks; ++index) {
      const Stage<T>& stage = peek();
      wgmma_fence();
#pragma unroll
      for (int k = 0; k < kSlices; ++k) {
        (wgmma(acc, own_rows(stage, k), descriptor(stage.block.weights, k)), ...);
        wgmma(out, own_rows(stage, k), descriptor(stage.block.out_weights, k));
      }
      end_stage(index);
    }
    drain(out, acc...);
  }

  __device__ __forceinline__ bool has_rows(const Item& item, int first_row) const {
    return item.tile * kTileRows + first_row < layers_.rows;
  }

  __device__ __forceinline__ int warp_row() const { return first_row_ + threadIdx.x % kWarpgroup / 32 * 16; }

  __device__ __forceinline__ RowPair rows_of(const Item& item) const {
    // The shuffle keeps the compiler from holding a part of this sum between items, in a register that it must spill.
    return {layers_, T::layer(item.step), item.phase, __shfl_sync(~0u, item.tile * kTileRows + warp_row(), 0)};
  }

  __device__ __forceinline__ uint64_t own_rows(const Stage<T>& stage, int k, int shift = 0) const {
    return descriptor(stage.rows + (first_row_ + shift) * kBlock, k);
  }

  __device__ __forceinline__ const Stage<T>& peek() const {
    shared_.full[at_.index].wait(at_.parity);
    return shared_.stages[at_.index];
  }

  // Leaves this stage's products running, and frees the stage before unless this is the first since a drain.
  __device__ __forceinline__ void end_stage(int index) {
    wgmma_commit();
    wgmma_wait<1>();
    if (index > 0) free_previous_stage();
    at_.advance();
  }

  template <class... Acc>
  __device__ __forceinline__ void drain(Acc&... acc) const {
    wgmma_wait<0>();
    free_previous_stage();
    (pin(acc), ...);
  }

  __device__ __forceinline__ void free_previous_stage() const {
    __syncwarp();
    if (lane() < cluster_size()) shared_.empty[at_.previous()].arrive_in(lane());
  }

  const Layers& layers_;
  const Flows& flows_;
  Shared<T>& shared_;
  const int first_row_;
  RingPosition<T::kStages> at_;
};

}  // namespace trtwave::hopper
