// The low-latency kernel's two consumer warpgroups, for N rows.
//
// In the gate, the weights are on wgmma's 64-row side and the rows on its N side, so that few rows cost little. A
// warp's 16 rows of weights are eight channels' tanh and sigmoid. The mix is small, and is the usual way round.
#pragma once

#include "common/wgmma.cuh"
#include "waveglow/latency_pipeline.cuh"
#include "waveglow/latency_rows.cuh"

namespace trtwave::latency {

template <int N>
class Consumer {
  static constexpr int kBlocks = Shared<N>::kBlocks;  // in a stage
  static constexpr int kSlices = kBlock / 16;         // wgmma instructions in a block
  static constexpr int kMixRows = 16 * kConsumerWarps;
  using WeightPosition = typename Shared<N>::Weights::Position;
  using MixBias = float2[kBlock / 8];

 public:
  __device__ __forceinline__ Consumer(const Layers& layers, const Plan& plan, Shared<N>& shared, int warp)
      : layers_(layers),
        plan_(plan),
        shared_(shared),
        warp_(warp),
        gated_(layers, plan.first_step, own_phase(), 0, own_part() * kBlock + 8 * warp) {}

  __device__ __forceinline__ void run() {
    WarpRows rows(layers_, plan_, 16 * warp_), more_rows(layers_, plan_, N > kMixRows ? kMixRows + 16 * warp_ : N);
    Step step = Step::first(plan_);
    float2 gate_bias = gate_bias_of(step);
    if (step.index == 0) gated_.empty<N>(), meet_at_end_of_step();
    for (; step.index < plan_.end_step; step = step.next(layers_)) {
      MixBias mix_bias;
      if (const int spare = N - gate_rows(layers_); spare < 16) {
        spare == 0 ? gate<N>(step, gate_bias, mix_bias) : gate<N - 8>(step, gate_bias, mix_bias);
      } else {
        spare == 16 ? gate<N - 16>(step, gate_bias, mix_bias) : gate<N - 24>(step, gate_bias, mix_bias);
      }
      if (step.index + 1 < plan_.end_step) gate_bias = gate_bias_of(step.next(layers_));
      if (warp_ / 4 * 64 < N) mix(step, rows, mix_bias, warp_ / 4 * 64);
      if (N > kMixRows && warp_ < 4) {
        load_mix_bias(step, mix_bias);  // Held through the first turn, it would spill.
        mix(step, more_rows, mix_bias, kMixRows);
      }
      meet_at_end_of_step();
      free_stages_of_mix(step);
    }
    if (plan_.flows.couplings) return;
    rows.store_out();
    if (N > kMixRows) more_rows.store_out();
  }

 private:
  __device__ __forceinline__ float2 gate_bias_of(const Step& step) const {
    const float* bias = layers_.biases_of(step.flow) + layers_.gate_bias(step.layer, own_phase()) +
                        (own_part() * kGateColumns + 16 * warp_ + lane() / 4);
    return {bias[0], bias[8]};
  }

  __device__ __forceinline__ void load_mix_bias(const Step& step, MixBias& mix_bias) const {
    const float* first = layers_.biases_of(step.flow) + layers_.mix_bias(step.layer) + own_part() * kBlock;
#pragma unroll
    for (int j = 0; j < kBlock / 8; ++j) mix_bias[j] = reinterpret_cast<const float2*>(first)[4 * j + quad_lane()];
  }

  // For the first `Rows` rows. It also reads the mix's bias, while it waits for the taps' rows.
  template <int Rows>
  __device__ __forceinline__ void gate(const Step& step, float2 bias, MixBias& mix_bias) {
    float pre[Rows / 2];
#pragma unroll
    for (int i = 0; i < Rows / 2; ++i) pre[i] = i / 2 % 2 ? bias.y : bias.x;
    pin(pre);
    uint32_t held = 0;  // the address of a stage's barrier, which this lane frees once its products are done
    gate_run(pre, layers_.cond_width() / kBlock, held);
    load_mix_bias(step, mix_bias);
#pragma unroll 1
    for (int run = 1; run < layers_.gate_runs(step.layer); ++run) gate_run(pre, step.layer ? part_count() : 1, held);
    wgmma_wait<0>();
    pin(pre);
    const auto gated = [&](int row) {
      const float* t = pre + row / 2;
      return row < Rows ? transposed(pack(gate_value(t[0], t[2]), gate_value(t[1], t[3]))) : 0;
    };
#pragma unroll
    for (int row = 0; row < N; row += 16) gated_.fill(row, gated(row), gated(row + 8));
    if (held) Barrier::arrive_at(held);
    gated_.advance();
    gated_.empty<N>();
  }

  template <int Count>
  __device__ __forceinline__ void gate_run(float (&pre)[Count], int blocks, uint32_t& held) {
#pragma unroll 1
    for (; blocks >= kBlocks; blocks -= kBlocks) gate_stage<kBlocks>(pre, held);
    if (kBlocks > 1 && blocks) gate_stage<1>(pre, held);
  }

  template <int Blocks, int Count>
  __device__ __forceinline__ void gate_stage(float (&pre)[Count], uint32_t& held) {
    const uint32_t weights = descriptor(shared_.weights[weights_.index][0] + warp_ / 4 * 64 * kBlock, 0);
    const uint32_t rows = descriptor(shared_.rows[rows_.index][0], 0);
    shared_.weight_ring.full[weights_.index].wait(weights_.parity);
    shared_.row_ring.full[rows_.index].wait(rows_.parity);
    wgmma_fence();
#pragma unroll
    for (int k = 0; k < Blocks * kSlices; ++k) wgmma(pre, slice<kGateColumns>(weights, k), slice<N>(rows, k));
    wgmma_commit();
    const uint32_t weight_barrier = shared_.weight_ring.empty[weights_.index].address();
    const uint32_t row_barrier = shared_.row_ring.empty[rows_.index].address();
    rows_.advance(), weights_.advance();
    wgmma_wait<1>();
    if (held) Barrier::arrive_at(held);
    held = lane() == 0 ? row_barrier : lane() == 1 ? weight_barrier : 0;
  }

  // For the warpgroup's 64 rows from `first_row` on.
  __device__ __forceinline__ void mix(const Step& step, WarpRows& rows, const MixBias& bias, int first_row) const {
    Ending end;
    if (!layers_.has_residual(step.layer)) rows.prepare_end(step, end);
    Residual residual;
    if (N <= kMixRows) rows.prepare_residual(step, residual);
    MixSums sums = {};
#pragma unroll
    for (int i = 0; i < kBlock / 2; ++i) sums[i] = i % 2 ? bias[i / 4].y : bias[i / 4].x;
    auto at = weights_;
    part_count() == 4   ? mix_gated<4>(sums, rows, at)
    : part_count() == 2 ? mix_gated<2>(sums, rows, at)
                        : mix_gated<1>(sums, rows, at);
    if (step.layer == 0) {  // Its x is its input times `start`.
      const uint32_t weights = awaited_weights(at),
                     input = descriptor(shared_.rows[rows_.index][0] + first_row * kBlock, 0);
      shared_.row_ring.full[rows_.index].wait(rows_.parity);
      multiply<1>(sums, [&](int k) { wgmma(sums, slice<N>(input, k), slice<kGateColumns>(weights, k)); });
    }
    if (N > kMixRows) rows.prepare_residual(step, residual);  // Beside a second turn's rows, it would spill.
    rows.add(step, sums, residual, end);
    rows.exchange.advance();
  }

  template <int Blocks>
  __device__ __forceinline__ void mix_gated(MixSums& sums, const WarpRows& rows, WeightPosition& at) const {
    uint32_t weights[ceil_div(Blocks, kBlocks)];
#pragma unroll
    for (uint32_t& stage : weights) stage = awaited_weights(at);
    pin<ceil_div(Blocks, kBlocks)>(weights);
    uint32_t gated[4 * Blocks * kSlices];
    if (rows.exist()) {
      rows.exchange.take(gated);
    } else {
#pragma unroll
      for (uint32_t& pair : gated) pair = 0;
    }
    if (Shared<N>::kYields && threadIdx.x == 0) shared_.gated_arrived.arrive();
    multiply<Blocks>(sums, [&](int k) {
      wgmma(sums, gated + 4 * k, slice<kGateColumns>(weights[k / (kBlocks * kSlices)], k % (kBlocks * kSlices)));
    });
  }

  template <int Blocks, class Slice>
  __device__ __forceinline__ static void multiply(MixSums& sums, Slice product) {
    pin(sums);
    wgmma_fence();
#pragma unroll
    for (int k = 0; k < Blocks * kSlices; ++k) product(k);
    wgmma_commit();
    wgmma_wait<0>();
    pin(sums);
  }

  __device__ __forceinline__ uint32_t awaited_weights(WeightPosition& at) const {
    shared_.weight_ring.full[at.index].wait(at.parity);
    const uint32_t weights = descriptor(shared_.weights[at.index][0], 0);
    at.advance();
    return weights;
  }

  // The meeting before this shows that the stages have arrived and been read, even to a warp that had no rows to mix.
  __device__ __forceinline__ void free_stages_of_mix(const Step& step) {
    const auto free = [](auto& ring, auto& at) {
      if (lane() == 0) ring.empty[at.index].arrive();
      at.advance();
    };
#pragma unroll 1
    for (int block = 0; block < part_count(); block += kBlocks) free(shared_.weight_ring, weights_);
    if (step.layer == 0) free(shared_.weight_ring, weights_), free(shared_.row_ring, rows_);
  }

  // The k-th 16 columns of a stage whose blocks have `Rows` rows, from the low word of the stage's descriptor. Joined
  // in C++, the words would be added with a carry, which takes longer than the product before it.
  template <int Rows>
  __device__ __forceinline__ static uint64_t slice(uint32_t stage, int k) {
    const uint32_t low = stage + (k / kSlices * Rows * kRowBytes >> 4) + 2 * (k % kSlices);
    uint64_t both;
    asm("mov.b64 %0, {%1, %2};" : "=l"(both) : "r"(low), "n"(uint32_t(kSwizzledRows >> 32)));
    return both;
  }

  const Layers& layers_;
  const Plan& plan_;
  Shared<N>& shared_;
  const int warp_;
  Exchange gated_;  // this warp's eight channels
  typename Shared<N>::Rows::Position rows_;
  WeightPosition weights_;
};

}  // namespace trtwave::latency
