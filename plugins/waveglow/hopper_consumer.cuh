// The Hopper kernel's consumers: each a warpgroup that computes 64 of an item's 128 rows.
#pragma once

#include "waveglow/flow_end.cuh"
#include "waveglow/hopper_reader.cuh"

namespace trtwave::hopper {

template <class T>
class Consumer {
  static constexpr int kGateN = T::kGateN, kMixN = T::kMixN;

 public:
  __device__ __forceinline__ Consumer(const Layers& layers, const Flows& flows, Shared<T>& shared, int index)
      : layers_(layers), flows_(flows), ring_(shared), first_row_(index * kTileRows / kConsumers) {}

  __device__ __forceinline__ void compute(const Item& item) {
    const int layer = T::layer(item.step);
    if constexpr (T::kForm == kFused) {
      has_rows(item, first_row_) ? whole_layer(item, layer) : sit_out(layer);
    } else if (T::gates(item.step)) {
      gate_step(item, layer);
    } else if (layers_.has_residual(layer)) {
      mix_step(item, layer);
    } else {
      ring_.peek();  // Its arrival shows that out and the audio are ready too.
      end_flow(layers_, flows_, item.flow, rows_of(item),
               [&](float (&out)[4]) { mix_blocks(layers_.mix_blocks(layer), out); });
    }
  }

 private:
  // The gate's output is laid out as the mix's A operand, so each thread keeps the gated values that it computes.
  __device__ __forceinline__ void whole_layer(const Item& item, int layer) {
    const int shift = resident_shift<T>(layers_, layer);
    uint32_t gated[kMixN / 4];
    gate_passes(gated, layer, shift, has_rows(item, kTileRows / kConsumers) ? kHeldBlocks : 0);
    if (!layers_.has_residual(layer)) {
      ring_.peek();  // Its arrival shows that out and the audio are ready too.
      end_flow(layers_, flows_, item.flow, rows_of(item), [&](float (&out)[4]) {
#pragma unroll
        for (int part = 0; part < T::kStripStages; ++part)
          start_strip(out, ring_.peek(), gated, part, kBlock), ring_.end_stage(part);
        ring_.drain(out);
      });
    } else if (layer == 0) {
      mix_strips<true>(rows_of(item), gated, 0);
    } else {
      mix_strips<false>(rows_of(item), gated, shift);
    }
  }

  // Beside the accumulators, there are registers for the results of two passes. Those of any earlier pass wait in local
  // memory, which is this thread's own and stays in L2. Only a real loop keeps the compiler from loading them too soon.
  __device__ __forceinline__ void gate_passes(uint32_t (&gated)[kMixN / 4], int layer, int shift, int most_held) {
    constexpr int kParked = T::kPasses - 2, kPairs = kGateN / 8;  // of gated values in a pass
    float pre[kGateN / 2];
    const auto gate_pass = [&](uint32_t* pairs, bool more) {
      start_gate_product(pre, layer, shift, most_held);
      // The next pass's bias is read among the gate's instructions, which leave the other units idle.
      const float* bias = more ? ring_.peek().bias : nullptr;
      ring_.drain(pre);
#pragma unroll
      for (int column = 0; column < kGateN; column += 16) {
        gate<16>(pre + column / 2, pairs + column / 8);
        if (more) start_from_bias<16>(pre + column / 2, bias + column);
      }
      pin<kPairs>(pairs);
    };
    start_from_bias<kGateN>(pre, ring_.peek().bias);
    if constexpr (kParked <= 0) {
#pragma unroll
      for (int pass = 0; pass < T::kPasses; ++pass) gate_pass(gated + pass * kPairs, pass + 1 < T::kPasses);
    } else {
      alignas(16) uint32_t parked[kParked][kPairs];
      uint32_t* const latest = gated + (T::kPasses - 1) * kPairs;
#pragma unroll
      for (int i = 0; i < kPairs; ++i) latest[i] = 0;
#pragma unroll 1
      for (int pass = 0; pass < T::kPasses; ++pass) {
#pragma unroll
        for (int i = 0; i < kPairs; ++i) latest[i - kPairs] = latest[i];
        gate_pass(latest, true);  // The last pass reads the mix's bias, and nothing uses it.
        if (pass >= kParked) continue;
#pragma unroll
        for (int i = 0; i < kPairs; ++i) parked[pass][i] = latest[i];
      }
#pragma unroll
      for (int i = 0; i < kParked * kPairs; ++i) gated[i] = parked[i / kPairs][i % kPairs];
    }
  }

  // The last tile may have no rows for the second consumer.
  __device__ __forceinline__ void sit_out(int layer) {
    const int strips = layers_.has_residual(layer) ? T::kStrips : 1;
    ring_.skip(T::kPasses * layers_.gate_blocks(layer) + strips * T::kStripStages);
  }

  // Where there are registers for both, each strip is stored while the next is multiplied. The first also has the
  // columns of `out`.
  template <bool FirstLayer>
  __device__ __forceinline__ void mix_strips(const RowPair& rows, const uint32_t* gated, int shift) {
    constexpr bool kOverlaps = T::kStripStages == 1;
    float first[(kBlock + kSlots) / 2] = {}, later[T::kStrips][kBlock / 2], out_before[4];
    uint32_t input[4];
    uint4 x[T::kStrips][kBlock / 16];
    if (FirstLayer) rows.load_input(input);
    const int owned = rows.owned();
    const auto multiply = [&](auto& acc, int strip) {
#pragma unroll
      for (int part = 0; part < T::kStripStages; ++part) {
        const Stage<T>& stage = ring_.peek();
        if (part == 0) start_from_bias<kBlock>(acc, stage.bias);
        start_strip(acc, stage, gated, part, 0);
        if (part + 1 == T::kStripStages) {
          FirstLayer ? wgmma(acc, input, descriptor(stage.start, kOwnTap)) : read_x(x[strip], stage.rows, shift);
          if (strip + 1 == T::kStrips) rows.load_out(out_before);
        }
        ring_.end_stage(kOverlaps ? strip : part);
      }
    };
    const auto store = [&](auto& acc, int strip) {
      pin(acc);
      if (!FirstLayer) RowPair::add_x<kBlock>(acc, x[strip]);
      rows.store_x<kBlock>(acc, strip * kBlock, owned);
    };
    multiply(first, 0);
#pragma unroll
    for (int strip = 0; strip < T::kStrips; ++strip) {
      const bool more = strip + 1 < T::kStrips;
      more&& kOverlaps ? multiply(later[strip], strip + 1) : ring_.drain();
      strip ? store(later[strip - 1], strip) : store(first, 0);
      if (more && !kOverlaps) multiply(later[strip], strip + 1);
    }
    rows.store_out(out_before, first + kBlock / 2);
  }

  // With the weights from `column` on, in one of a strip's stages.
  template <int Count>
  __device__ __forceinline__ static void start_strip(float (&acc)[Count], const Stage<T>& stage, const uint32_t* gated,
                                                     int part, int column) {
    constexpr int kCount = T::kStripBlocks * kSlices;
    if (part == 0) pin(acc);
    wgmma_fence();
#pragma unroll
    for (int k = 0; k < kCount; ++k) {
      wgmma(acc, gated + 4 * (part * kCount + k), descriptor(stage.strip[k / kSlices] + column * kBlock, k % kSlices));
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
    start_from_bias<kGateN>(pre, ring_.peek().bias);
    start_gate_product(pre, layer, 0, kGateN == 256 ? kHeldBlocks : 0);
    ring_.drain(pre);
    gate<kGateN>(pre, gated);
    rows_of(item).template store_gated<kGateN / 2>(gated, item.part * kGateN / 2);
  }

  __device__ __forceinline__ void mix_step(const Item& item, int layer) {
    const RowPair rows = rows_of(item);
    const int owned = rows.owned(), column = item.part * kMixN;
    const Stage<T>& first = ring_.peek();  // Its arrival shows that x and out are ready too.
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

  __device__ __forceinline__ void start_gate_product(float (&pre)[kGateN / 2], int layer, int shift, int most_held) {
    const int blocks = layers_.gate_blocks(layer);
    pin(pre);
    ring_.multiply_in_turn(blocks, most_held, first_row_, [&](int block) {
      const int tap = max(2 - int(unsigned(blocks - 1 - block) / T::kStages), 0);  // if `shift` is not 0
      const Stage<T>& stage = ring_.peek();
      wgmma_fence();
#pragma unroll
      for (int k = 0; k < kSlices; ++k) wgmma(pre, own_rows(stage, k, tap * shift), descriptor(stage.weights, k));
    });
  }

  // `acc` is the residual's accumulators, or nothing in a flow's last layer.
  template <class... Acc>
  __device__ __forceinline__ void mix_blocks(int blocks, float (&out)[4], Acc&... acc) {
    pin(out), (pin(acc), ...);
#pragma unroll 1
    for (int index = 0; index < blocks; ++index) {
      const Stage<T>& stage = ring_.peek();
      wgmma_fence();
#pragma unroll
      for (int k = 0; k < kSlices; ++k) {
        (wgmma(acc, own_rows(stage, k), descriptor(stage.weights, k)), ...);
        wgmma(out, own_rows(stage, k), descriptor(stage.weights + kMixN * kBlock, k));
      }
      ring_.end_stage(index);
    }
    ring_.drain(out, acc...);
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

  const Layers& layers_;
  const Flows& flows_;
  RingReader<T> ring_;
  const int first_row_;
};

}  // namespace trtwave::hopper
