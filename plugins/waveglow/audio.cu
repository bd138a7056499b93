#include "waveglow/audio.h"

#include <cmath>

#include "common/audio.cuh"
#include "common/noise.cuh"
#include "waveglow/inputs.cuh"

namespace trtwave {
namespace {

constexpr unsigned kThreads = 256;

struct Samples {
  const float* audio;
  int rows, phases, group;

  __device__ float operator()(const PlacedSegment& segment, int n) const {
    const int column = n / group;
    return audio[(size_t(column % phases) * rows + segment.first_row + column / phases) * kSlots + n % group];
  }
};

// One warp widens the outcome's range by one frame.
__device__ void note_range(trtwave_outcome& outcome, const float* frame, int bands, int64_t band_stride) {
  float low = INFINITY, high = -INFINITY;
  for (int band = lane(); band < bands; band += 32) {
    const float value = frame[band * band_stride];
    low = fminf(low, value);
    high = isnan(value) ? INFINITY : fmaxf(high, value);
  }
  widen_range(outcome, low, high);
}

// A block for each row.
__global__ void read_segments(const __grid_constant__ Layers layers, Segments segments,
                              const __grid_constant__ NoiseOrder order, Flows flows) {
  SlotCondition condition;
  condition.load(flows.couplings[0], threadIdx.x % kSlots);
  const int row = blockIdx.x, index = segments.before(row);
  const PlacedSegment segment = segments.table[index];
  const PlacedInput mel = segments.input(index, 0), z = segments.input(index, 1);
  const int t = row - segment.first_row;
  const bool inside = t < segment.frames;
  if (threadIdx.x == 0) layers.owner[row] = inside ? index : -1;
  fill_window(layers, row, inside ? mel.data + t : nullptr, mel.stride, t);
  if (inside && threadIdx.x < 32) note_range(segments.outcomes[index], mel.data + t, layers.bands, mel.stride);

  for (int i = threadIdx.x; i < round_up(layers.phases * kSlots, 32); i += blockDim.x) {  // A whole warp must select.
    const Slot slot{i / kSlots, row, i % kSlots};
    const int z_row = order.row_of_slot[slot.index];
    float value = 0;
    if (inside && slot.phase < layers.phases && slot.index < layers.group) {
      const uint64_t sample = ((segment.position + t) * layers.phases + slot.phase) * layers.group + z_row;
      value = z.data ? z.data[z_row * z.stride + t * layers.phases + slot.phase]
                     : segment.sigma * gaussian(segment.seed, sample);
    }
    const float kept = condition.select(value);
    if (slot.phase >= layers.phases) break;
    flows.audio[layers.index(slot.phase, row) * kSlots + slot.index] = value;
    begin_flow(layers, slot, inside, kept);
  }
}

__global__ void couple_columns(const __grid_constant__ Layers layers, Flows flows, int flow) {
  const Slot slot = Slot::of_thread();
  const bool owned = layers.owner[slot.row] >= 0;
  float& audio = flows.audio[layers.index(slot.phase, slot.row) * kSlots + slot.index];
  SlotCoupling coupling;
  SlotCondition next;
  coupling.load(flows.couplings[flow], slot.index), next.load(flows.couplings[flow + 1], slot.index);
  const float value = audio = coupling.apply(audio, layers.out_at(slot.phase, slot.row)[slot.index]);
  if (flow + 1 < flows.count) begin_flow(layers, slot, owned, next.select(value));
}

}  // namespace

void begin_segments(const Layers& layers, const Segments& segments, const NoiseOrder& order, const Flows& flows,
                    Queue& queue) {
  queue.launch(read_segments, {dim3(layers.rows), kThreads}, layers, segments, order, flows);
}

void couple(const Layers& next, const Flows& flows, int flow, Queue& queue) {
  queue.launch(couple_columns, {Slot::grid(next), Slot::kThreads}, next, flows, flow);
}

void finish_segments(const Layers& layers, const Call& call, const Denoiser& denoiser, const float* audio,
                     float* frames) {
  finish_call(call, layers.phases * layers.group, Samples{audio, layers.rows, layers.phases, layers.group}, denoiser,
              frames);
}

}  // namespace trtwave
