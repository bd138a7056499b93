#include "waveglow/vocoder.h"

#include <nvtx3/nvToolsExt.h>

#include <algorithm>
#include <cstdlib>
#include <string>

namespace trtwave {
namespace {

class NamedRange {
 public:
  explicit NamedRange(const std::string& name) { nvtxRangePushA(name.c_str()); }
  ~NamedRange() { nvtxRangePop(); }
};

// A graph, or one launch for all the flows, would hide them from a profiler or from the stopwatch.
bool watches_flows(const Call& call) {
  static const bool profiler_attached = std::getenv("NVTX_INJECTION64_PATH");
  return profiler_attached || call.stopwatch.times_layers();
}

int checked_count(const trtwave_model& model, const trtwave_flow* flows, int count) {
  require(flows && count >= 1 && 2 * flows[0].stack.half_width == model.shape.group,
          "the first flow must be as wide as the group");
  for (int k = 0; k < count; ++k) {
    check_weights(model, flows[k].stack);
    const size_t width = 2 * flows[k].stack.half_width;
    require(k == 0 || flows[k].stack.half_width <= flows[k - 1].stack.half_width,
            "no flow may be wider than the one before it");
    require(flows[k].inverse.data && flows[k].inverse.size == width * width * sizeof(float),
            "an inverse has the wrong size");
  }
  return count;
}

Coupling coupling_of(const trtwave_flow& flow, int group) {
  const int half_width = flow.stack.half_width, width = 2 * half_width;
  const int first = group - width, second = first + half_width;
  Coupling coupling{{}, half_width, flow.swapped ? second : first, flow.swapped ? first : second};
  for (int slot = 0; slot < kSlots; ++slot) coupling.inverse[slot][slot] = 1;
  for (int row = 0; row < width; ++row) {
    std::copy_n(static_cast<const float*>(flow.inverse.data) + row * width, width,
                &coupling.inverse[first + row][first]);
  }
  return coupling;
}

}  // namespace

WaveGlow::Scratch::Scratch(const Geometry& geometry, int transform, int used_rows, Carver& carver)
    : Workspace(geometry, used_rows, carver),
      audio(carver.take<float>(columns() * kSlots)),
      frames(carver.take<float>(Denoiser{transform}.frame_floats(rows))) {}

size_t WaveGlow::Scratch::bytes(const Geometry& geometry, int transform, int rows) {
  Carver measure;
  Scratch(geometry, transform, rows, measure);
  return measure.used();
}

size_t WaveGlow::bytes(const Geometry& g, int flow_count, int transform, int frames) {
  const int rows = frame_sizes(g).checked_rows(frames);
  const size_t upsampler = g.folded ? 0 : Upsampler::weight_count(g) * sizeof(half);
  return flow_count * FlowWeights::bytes(g) + upsampler + Scratch::bytes(g, transform, rows) +
         Staging::bytes(frame_sizes(g), rows);
}

WaveGlow::WaveGlow(const trtwave_model& model, const trtwave_flow* flows, int flow_count,
                   const trtwave_denoiser* denoiser, int frames)
    : trtwave_vocoder(frame_sizes(checked_geometry(model.shape, model.fold)), denoiser),
      geometry_(checked_geometry(model.shape, model.fold)),
      tactics_(geometry_),
      flow_count_(checked_count(model, flows, flow_count)),
      weights_(geometry_, flow_count) {
  upsampler_.emplace(geometry_, model.upsampler, own_stream());
  std::vector<Coupling> couplings(flow_count + 1);
  for (int index = 0, rows = 0; index < flow_count; ++index) {
    const trtwave_flow& flow = flows[flow_count - 1 - index];
    weights_.load(index, *upsampler_, flow.stack, own_stream());
    couplings[index] = coupling_of(flow, geometry_.group);
    // The rows of noise that widen the audio for this flow go in front of it.
    const int width = 2 * flow.stack.half_width;
    for (int slot = geometry_.group - width; rows < width;) noise_order_.row_of_slot[slot++] = rows++;
  }
  if (geometry_.folded) upsampler_.reset();
  couplings_ = uploaded<Coupling>({couplings.data(), couplings.size() * sizeof(Coupling)}, own_stream());
  check(cudaStreamSynchronize(own_stream()), "preparing the weights");
  reserve(frame_sizes(geometry_).checked_rows(frames));
}

WaveGlow::Scratch WaveGlow::scratch_of(const Call& call) const {
  Carver carver(call.scratch);
  return Scratch(geometry_, denoiser().size, call.used_rows, carver);
}

void WaveGlow::enqueue_flows(const Call& call, Queue& queue) const {
  const Scratch scratch = scratch_of(call);
  const Tactic& tactic = tactics_.at(call.tactic, call.rows);
  if (upsampler_) upsampler_->upsample(scratch, queue);
  const Flows flows = flows_on(scratch);
  if (tactic.enqueue_flows && !watches_flows(call)) return tactic.enqueue_flows(weights_.on(scratch, 0), flows, queue);
  for (int index = 0; index < flow_count_; ++index) {
    const size_t k = flow_count_ - 1 - index;
    const NamedRange range("flow " + std::to_string(k));
    const Layers layers = weights_.on(scratch, index);
    if (call.stopwatch.times_layers()) {
      for (int layer = 0; layer < layers.layers; ++layer) {
        call.stopwatch.time_layer(k * layers.layers + layer, [&] { tactic.enqueue(layers, layer, layer + 1, queue); });
      }
    } else {
      tactic.enqueue(layers, 0, layers.layers, queue);
    }
    couple(weights_.on(scratch, (index + 1) % flow_count_), flows, index, queue);
  }
}

// The kernels that see the caller's pointers stay outside the graph, which then depends on the rows alone.
void WaveGlow::enqueue(const Call& call) {
  const Scratch scratch = scratch_of(call);
  const Layers layers = weights_.on(scratch, 0);
  Queue queue(call.stream);
  begin_segments(layers, call.segments, noise_order_, flows_on(scratch), queue);
  const bool graphed = !watches_flows(call) && !tactics_.at(call.tactic, call.rows).enqueue_flows;
  const bool replayed = graphed && graphs_.replay({call.tactic, call.rows}, call.stream);
  if (!replayed) enqueue_flows(call, queue);
  wants_graph_ = graphed && !replayed;
  finish_segments(layers, call, denoiser(), scratch.audio, scratch.frames);
}

bool WaveGlow::starts_quickly(int tactic, int rows) const {
  return tactics_.at(tactic, rows).enqueue_flows || graphs_.has({tactic, rows});
}

void WaveGlow::while_waiting(const Call& call) {
  if (wants_graph_) graphs_.add({call.tactic, call.rows}, [&](Queue& graph) { enqueue_flows(call, graph); });
}

}  // namespace trtwave
