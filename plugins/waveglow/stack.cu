#include "waveglow/stack.h"

#include "waveglow/inputs.cuh"

namespace trtwave {
namespace {

// Utterances of one length, a gap apart.
struct Batch {
  int size, frames, pitch;

  Batch(const Geometry& geometry, int size, int frames) : size(size), frames(frames), pitch(0) {
    require(size >= 1, "the batch must not be empty");
    frame_sizes(geometry).checked_rows(frames);
    pitch = frames + geometry.gap();
    frame_sizes(geometry).checked_rows(used_rows());
  }
  int64_t used_rows() const { return int64_t(size - 1) * pitch + frames; }

  __device__ int owner(int row) const { return row / pitch < size && row % pitch < frames ? row / pitch : -1; }

  // In a tensor [size][channels][phases * frames].
  __device__ size_t index(const Layers& layers, const Slot& slot, int channel, int channels) const {
    return ((size_t(slot.row / pitch) * channels + channel) * frames + slot.row % pitch) * layers.phases + slot.phase;
  }
};

__global__ void read_mel(const __grid_constant__ Layers layers, Batch batch, const float* mel) {
  const int row = blockIdx.x, owner = batch.owner(row), t = row % batch.pitch;
  if (threadIdx.x == 0) layers.owner[row] = owner;
  const float* frame = owner < 0 ? nullptr : mel + size_t(owner) * layers.bands * batch.frames + t;
  fill_window(layers, row, frame, batch.frames, t);
}

__global__ void read_audio(const __grid_constant__ Layers layers, Batch batch, const float* audio, int half_width) {
  const Slot slot = Slot::of_thread();
  const int channel = slot.index % 4;
  const bool owned = batch.owner(slot.row) >= 0, present = owned && channel < half_width;
  begin_flow(layers, slot, owned, present ? audio[batch.index(layers, slot, channel, half_width)] : 0.f);
}

__global__ void write_out(const __grid_constant__ Layers layers, Batch batch, float* out, int half_width) {
  const Slot slot = Slot::of_thread();
  if (batch.owner(slot.row) < 0 || slot.index % 4 >= half_width) return;
  const int channel = slot.index / 4 * half_width + slot.index % 4;
  out[batch.index(layers, slot, channel, 2 * half_width)] = layers.out_at(slot.phase, slot.row)[slot.index];
}

}  // namespace
}  // namespace trtwave

using namespace trtwave;

trtwave_stack::trtwave_stack(const trtwave_model& model, const trtwave_stack_weights& weights)
    : trtwave_stack(model, weights, new_stream()) {}

trtwave_stack::trtwave_stack(const trtwave_model& model, const trtwave_stack_weights& weights, const Stream& stream)
    : geometry_(checked_geometry(model.shape, model.fold)),
      tactics_(geometry_),
      upsampler_(std::in_place, geometry_, model.upsampler, stream.get()),
      weights_(geometry_, 1),
      half_width_(weights.half_width) {
  weights_.load(0, *upsampler_, weights, stream.get());
  if (geometry_.folded) upsampler_.reset();
  load_kernels(read_mel, read_audio, write_out);
}

size_t trtwave_stack::workspace_bytes(const Geometry& geometry, int batch, int frames) {
  Carver carver;
  Workspace(geometry, Batch(geometry, batch, frames).used_rows(), carver);
  return carver.used();
}

void trtwave_stack::enqueue(int tactic, int batch_size, int frames, const float* mel, const float* audio, float* out,
                            void* workspace, cudaStream_t stream) const {
  require(mel && audio && out, "a tensor is null");
  require(workspace && reinterpret_cast<uintptr_t>(workspace) % 256 == 0, "the workspace must be aligned to 256 bytes");
  const Batch batch(geometry_, batch_size, frames);
  Carver carver(workspace);
  const Layers layers = weights_.on(Workspace(geometry_, batch.used_rows(), carver), 0);
  const Tactic& kernels = tactics_.at(tactic, layers.rows);
  const Grid slots{Slot::grid(layers), Slot::kThreads};

  Queue queue(stream);
  queue.launch(read_mel, {dim3(layers.rows), 128}, layers, batch, mel);
  if (upsampler_) upsampler_->upsample(layers, queue);
  queue.launch(read_audio, slots, layers, batch, audio, half_width_);
  kernels.enqueue(layers, 0, geometry_.layers, queue);
  queue.launch(write_out, slots, layers, batch, out, half_width_);
}
