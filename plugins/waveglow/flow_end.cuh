// A flow's coupling, applied by the warp that holds its last layer's `out`. It also readies the next flow's input.
#pragma once

#include "waveglow/inputs.cuh"

namespace trtwave {

// A warp takes four rows in a turn. Loading is apart from applying, so that a product can hide it.
class FlowEnd {
 public:
  struct Turn {
    Slot slot;
    float *place, audio;
    int owner;

    __device__ __forceinline__ void load(const Layers& layers, const Flows& flows, int phase, int first_row) {
      slot = {phase, first_row + lane() / kSlots, lane() % kSlots};
      place = flows.audio + layers.index(slot.phase, slot.row) * kSlots + slot.index;
      audio = __ldcg(place), owner = layers.owner[slot.row];
    }
  };

  __device__ __forceinline__ void load(const Layers& layers, const Flows& flows, int flow) {
    coupling_.load(flows.couplings[flow], lane() % kSlots);
    next_.load(flows.couplings[flow + 1], lane() % kSlots);
    const float* next_bias = layers.biases_of(min(flow + 1, flows.count - 1)) + layers.out_bias();
    next_out_ = reinterpret_cast<const float2*>(next_bias)[quad_lane()];
  }

  // `out` is the flow's output for the warp's 16 rows, laid out as accumulators. The turn's rows are among the `lower`
  // eight or the upper.
  __device__ __forceinline__ void apply(const Layers& layers, const Turn& turn, const float (&out)[4],
                                        bool lower) const {
    const Slot& slot = turn.slot;
    const int holder = 4 * (slot.row % 8) + slot.index / 2;
    const float even = __shfl_sync(~0u, lower ? out[2] : out[0], holder);
    const float odd = __shfl_sync(~0u, lower ? out[3] : out[1], holder);
    const float value = *turn.place = coupling_.apply(turn.audio, slot.index % 2 ? odd : even);
    store_input(layers, slot, turn.owner >= 0, next_.select(value));
  }

  // Sets `out` to what the next flow's starts from.
  __device__ __forceinline__ void restart(float (&out)[4]) const {
    out[0] = out[2] = next_out_.x, out[1] = out[3] = next_out_.y;
  }

 private:
  SlotCoupling coupling_;
  SlotCondition next_;
  float2 next_out_;
};

// The mix of a flow's last layer, which adds to `out` alone, and then the coupling, for all of a warp's 16 rows.
template <class Mix>
__device__ __forceinline__ void end_flow(const Layers& layers, const Flows& flows, int flow, const RowPair& rows,
                                         Mix mix) {
  const bool couples = flows.couplings && rows.inside();
  float added[4] = {}, out[4];
  FlowEnd end{};
  FlowEnd::Turn turns[4] = {};
  rows.load_out(out);
  if (couples) {
    end.load(layers, flows, flow);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (rows.inside(i / 2)) turns[i].load(layers, flows, rows.phase(), rows.warp_row() + 4 * i);
    }
  }
  mix(added);
#pragma unroll
  for (int i = 0; i < 4; ++i) out[i] += added[i];
  if (couples) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (rows.inside(i / 2)) end.apply(layers, turns[i], out, i / 2);
    }
    end.restart(out);
  }
  rows.store_out(out);
}

}  // namespace trtwave
