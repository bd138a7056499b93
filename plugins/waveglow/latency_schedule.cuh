// Who computes what in the low-latency kernel, and what each waits for.
//
// A block has all the rows of one phase, and 64 of the channels, in every step (a layer of a flow). So it knows its
// weights long before their inputs, and keeps its share of x and `out` in registers.
//
// A mix waits for the gated values themselves (latency_exchange.cuh). A gate waits on counters, one for each phase,
// which rise as its blocks finish a step. It needs the three phases that its taps read. It also waits for the phases
// that read its own in the step before, since the mix that follows it overwrites what they read.
//
// Blocks wait for one another in both directions, so all must be resident: the launch is cooperative.
#pragma once

#include "waveglow/coupling.h"

namespace trtwave::latency {

__device__ __forceinline__ int own_phase() { return blockIdx.x; }
__device__ __forceinline__ int own_part() { return blockIdx.y; }
__device__ __forceinline__ int part_count() { return gridDim.y; }

// The rows that a gate multiplies: wgmma's N side goes in steps of 8.
TRTWAVE_INLINE int gate_rows(const Layers& layers) { return round_up(layers.used_rows, 8); }

struct Plan {
  Flows flows;
  int first_step, end_step;  // counted through all the flows; the first is in the first flow
  unsigned pause;            // cycles between a block's prefetches of the folded conditioning
};

struct Step {
  int index, flow, layer;

  __device__ __forceinline__ static Step first(const Plan& plan) { return {plan.first_step, 0, plan.first_step}; }

  __device__ __forceinline__ Step next(const Layers& layers) const {
    return layers.has_residual(layer) ? Step{index + 1, flow, layer + 1} : Step{index + 1, flow + 1, 0};
  }
};

__device__ __forceinline__ int* finished(const Layers& layers, int phase) {
  return layers.counters + phase * kCounterSpacing;
}

// What a phase's counter reads when a step may begin. Each block also counts once before step 0, when it is ready.
__device__ __forceinline__ int finished_before(int step) { return (step + 1) * part_count(); }

constexpr int kAwaitedPhases = 5;

// The phases that a gate waits for: its own, and those one dilation of this layer or of the one before to either side.
__device__ __forceinline__ int awaited_phase(const Layers& layers, int layer, int index) {
  if (index >= 3) layer = (layer ? layer : layers.layers) - 1;
  const int direction = index == 0 ? 0 : index % 2 ? -1 : 1;
  return layers.tap(own_phase(), direction * (1 << layer)).phase;
}

}  // namespace trtwave::latency
