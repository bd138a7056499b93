// The warps that feed the low-latency kernel's consumers, and the one that announces their results.
#pragma once

#include "common/wgmma.cuh"
#include "waveglow/latency_pipeline.cuh"
#include "waveglow/prefetch.cuh"

namespace trtwave::latency {

// Copies each step's rows as soon as other blocks have written them.
template <int N>
__device__ __forceinline__ void feed_rows(const Layers& layers, const Plan& plan, const Maps& maps, Shared<N>& shared) {
  typename Shared<N>::Rows::Position at;
  const auto feed = [&](const Run& run, auto await) {
    const CUtensorMap* map = &maps.sources[run.source];
    pin(map);
    const auto copy = [&](half* target, int block, Barrier& full) {
      copy_box(target, *map, {block * kBlock, run.shift, run.plane}, full);
    };
    shared.row_ring.fill(shared.rows, at, run.blocks, gate_rows(layers), await, copy);
  };
  const auto at_once = [](int) {};
  for (Step step = Step::first(plan); step.index < plan.end_step; step = step.next(layers)) {
    const auto gate_run = [&](int run) { return layers.gate_run(step.layer, own_phase(), run); };
    feed(gate_run(0), at_once);
    const Run taps[] = {gate_run(1), gate_run(2), gate_run(3)};
    const int* counter = finished(layers, awaited_phase(layers, step.layer, min(lane(), kAwaitedPhases - 1)));
    feed(taps[0], [&](int block) {
      if (block == 0) await_counters(counter, finished_before(step.index)), fence_bulk_reads();
    });
    if (step.layer > 0) {
      feed(taps[1], at_once), feed(taps[2], at_once);
    } else {
      feed(layers.mix_run(0, own_phase(), 1), at_once);
    }
  }
  // It outlasts the consumers, so that it can trap if they are stuck.
  await_counter(finished(layers, own_phase()), finished_before(plan.end_step));
}

// Keeps the ring of weights full, running ahead while the rows are handed over.
//
// Both hand-overs would queue behind the next step's folded conditioning: the polls for the gated values would take
// 3,000 cycles instead of 1,200. So its second stage yields until those have arrived, and its third until x has been
// announced. With more rows, or unfolded, that gains nothing.
template <int N>
__device__ __forceinline__ void feed_weights(const Layers& layers, const Plan& plan, const Maps& maps,
                                             Shared<N>& shared) {
  typename Shared<N>::Weights::Position at;
  for (Step step = Step::first(plan); step.index < plan.end_step; step = step.next(layers)) {
#pragma unroll 1
    for (int index = 0; index < layers.gate_runs(step.layer); ++index) {
      const Run run = layers.gate_run(step.layer, own_phase(), index);
      const auto yield = [&](int block) {
        if (!Shared<N>::kYields || !run.common_rows || step.index == plan.first_step) return;
        const int parity = (step.index - plan.first_step - 1) % 2;
        if (block == Shared<N>::kBlocks) shared.gated_arrived.wait_or_trap(parity);
        if (block == 2 * Shared<N>::kBlocks) shared.announced.wait_or_trap(parity);
      };
      const auto copy = [&](half* target, int block, Barrier& full) {
        const int row = run.weight_row + block * run.weight_step;
        copy_box(target, maps.gate_weights, {0, row + own_part() * kGateColumns, step.flow}, full);
      };
      shared.weight_ring.fill(shared.weights, at, run.blocks, kGateColumns, yield, copy);
    }
#pragma unroll 1
    for (int index = 0; index < layers.mix_runs(step.layer); ++index) {
      const Run run = layers.mix_run(step.layer, own_phase(), index);
      const auto copy = [&](half* target, int block, Barrier& full) {
        const int row = run.weight_row + block * run.weight_step;
        copy_box(target, maps.mix_weights, {0, row + own_part() * kBlock, step.flow}, full);
        copy_box(target + kBlock * kBlock, maps.out_weights, {0, row + layers.channels, step.flow}, full);
      };
      shared.weight_ring.fill(shared.weights, at, run.blocks, kMixColumns, [](int) {}, copy);
    }
  }
}

// Brings a step's weights and biases from DRAM into L2. Each block asks for a share of those that all of them read.
__device__ __forceinline__ void prefetch_weights(const Layers& layers, const Step& step, unsigned pause) {
  const unsigned start = clock();
  const int layer = step.layer, column = own_part() * kGateColumns;
  const half* weights = layers.weights_of(step.flow);
  prefetch_bytes(layers.biases_of(step.flow) + layers.gate_bias(layer, own_phase()) + column,
                 kGateColumns * sizeof(float));
  const Share share = Share{own_phase(), layers.phases}.part(own_part(), part_count());
  prefetch_common_weights(layers, weights, layer, share);
  if (!layers.folded) return;

  // The folded conditioning is nearly all the bytes. Asked for at once, it would hold up this step's own reads. So
  // each block paces its requests, and starts at its own moment within the first pause, which keeps DRAM evenly busy.
  const Run run = layers.gate_run(layer, own_phase(), 0);
  const unsigned delay = pause * share.index / share.count;
  for (int block = 0; block < run.blocks; ++block) {
    while (unsigned(clock()) - start < delay + block * pause) continue;
    prefetch_bytes(weights + size_t(run.weight_row + block * run.weight_step + column) * kBlock,
                   kGateColumns * kRowBytes);
  }
}

// Tells other blocks that a step is stored, so that no consumer waits on a fence. Between times, it prefetches.
__device__ __forceinline__ void announce(const Layers& layers, const Plan& plan, Barrier& announced) {
  const auto raise = [&] {
    meet_at_end_of_step();
    if (elect_one()) raise_counter(finished(layers, own_phase()));
    __syncwarp();
  };
  if (plan.first_step == 0) raise();
  for (Step step = Step::first(plan); step.index < plan.end_step;) {
    step = step.next(layers);
    if (step.index < plan.end_step && elect_one()) prefetch_weights(layers, step, plan.pause);
    __syncwarp();
    raise();
    if (lane() == 0) announced.arrive();
  }
}

}  // namespace trtwave::latency
