// Fills the workspace with what a flow's layers start from.
#pragma once

#include "waveglow/coupling.h"
#include "waveglow/fragments.cuh"

namespace trtwave {

// A block writes one row of the window: a frame and those before it, latest first. `frame` points at band 0 of frame
// `t` of its utterance, or is null in a gap.
__device__ __forceinline__ void fill_window(const Workspace& workspace, int row, const float* frame,
                                            int64_t band_stride, int t) {
  for (int i = threadIdx.x; i < workspace.window_width(); i += blockDim.x) {
    const int back = i / workspace.bands, band = i % workspace.bands;
    const bool present = frame && back < workspace.window && back <= t;
    const float value = present ? frame[band * band_stride - back] : 0;
    workspace.mel[size_t(row) * workspace.window_width() + i] = value - workspace.mel_centre(band);
  }
}

// Kernels that work on audio give each column eight adjacent threads. Rows come in 32s, so every block is full.
struct Slot {
  static constexpr unsigned kThreads = kRowQuantum * kSlots;
  static dim3 grid(const Layers& layers) { return dim3(layers.rows / kRowQuantum, layers.phases); }

  int phase, row, index;

  // In a launch with grid().
  __device__ __forceinline__ static Slot of_thread() {
    return {int(blockIdx.y), int(blockIdx.x * kRowQuantum + threadIdx.x / kSlots), int(threadIdx.x % kSlots)};
  }

  // The `value` of another slot of the same column.
  __device__ __forceinline__ static float from(int index, float value) {
    return __shfl_sync(~0u, value, index, kSlots);
  }
};

// One slot's share of a flow's coupling.
class SlotCoupling {
 public:
  __device__ __forceinline__ void load(const Coupling& coupling, int index) {
    channel_ = index - coupling.first_changed, half_width_ = coupling.half_width;
#pragma unroll
    for (int k = 0; k < kSlots; ++k) inverse_[k] = coupling.inverse[index][k];
  }

  // The slot's audio after the flow, from its audio before and its value of the layers' output.
  __device__ __forceinline__ float apply(float audio, float out) const {
    const float shift = Slot::from(channel_ & 3, out), log_scale = Slot::from(4 + (channel_ & 3), out);
    const float coupled = 0 <= channel_ && channel_ < half_width_ ? (audio - shift) * expf(-log_scale) : audio;
    float mixed = 0;
#pragma unroll
    for (int k = 0; k < kSlots; ++k) mixed = fmaf(inverse_[k], Slot::from(k, coupled), mixed);
    return mixed;
  }

 private:
  int channel_, half_width_;
  float inverse_[kSlots];
};

// Which of the audio's channels a slot passes to a flow's first layer.
class SlotCondition {
 public:
  __device__ __forceinline__ void load(const Coupling& coupling, int index) {
    source_ = coupling.first_kept + index % 4, present_ = index % 4 < coupling.half_width;
  }

  __device__ __forceinline__ float select(float audio) const {
    const float kept = Slot::from(source_ % kSlots, audio);
    return present_ ? kept : 0.f;
  }

 private:
  int source_;
  bool present_;
};

// Writes a column's share of the first layer's input. `value` is its conditioning channel slot.index % 4, or zero where
// there is none.
//
// A column of the input has 16 values for each tap (the column before, itself, the column after), and 16 zeros:
//
//   high 0, low 0, ..., high 3, low 3,   high 0, 1, ..., high 3, 1
//
// `high` is a channel in fp16 and `low` the rounding error, so the first layer sees audio at nearly fp32's precision.
// The second group meets the weights' own rounding errors, and its ones the bias. All are zero in a gap.
__device__ __forceinline__ void store_input(const Layers& layers, const Slot& slot, bool owned, float value) {
  const float high = __half2float(__float2half(value));
  const uint32_t pair = owned ? pack(high, slot.index < 4 ? value - high : 1.f) : 0;
  // The first column has none before it and the last none after, so each writes the other's zeros.
  const auto store = [&](int phase, int row, int tap, uint32_t bits) {
    if (row < 0 || row == layers.rows) row = row < 0 ? layers.rows - 1 : 0, bits = 0;
    reinterpret_cast<uint32_t*>(layers.input + layers.index(phase, row) * kBlock)[tap * kSlots + slot.index] = bits;
  };
  const bool first = slot.phase == 0, last = slot.phase + 1 == layers.phases;
  store(last ? 0 : slot.phase + 1, slot.row + last, 0, pair);
  store(slot.phase, slot.row, 1, pair);
  store(first ? layers.phases - 1 : slot.phase - 1, slot.row - first, 2, pair);
  store(slot.phase, slot.row, 3, 0);
}

// Readies one column, and the counters, for a launch of a flow's layers.
__device__ __forceinline__ void begin_flow(const Layers& layers, const Slot& slot, bool owned, float value) {
  store_input(layers, slot, owned, value);
  layers.out_at(slot.phase, slot.row)[slot.index] = layers.biases[layers.out_bias() + slot.index];
  const int thread = layers.index(slot.phase, slot.row) * kSlots + slot.index;
  if (thread < layers.counter_count()) layers.counters[thread] = 0;
}

}  // namespace trtwave
