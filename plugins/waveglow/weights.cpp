#include "waveglow/weights.h"

#include "waveglow/limits.h"

namespace trtwave {
namespace {

constexpr int kMaxColumns = 1 << 27;  // keeps every index of a column's slots within an int
static_assert(kGroup.maximum == kSlots && kReach.maximum == kTileRows && kLayers.maximum <= kTicketCounters);

}  // namespace

Geometry checked_geometry(const trtwave_shape& s, bool folded) {
  kChannels.check(s.channels), kGroup.check(s.group), kLayers.check(s.layers);
  kBands.check(s.bands), kWindow.check(s.window), kPhases.check(s.phases);
  require(s.channels % kBlock == 0, "the channels must be padded to a multiple of 64");
  const Geometry geometry{s.bands, s.window, s.group, s.phases, s.channels, s.layers, folded};
  kReach.check(geometry.gap());
  require(int64_t(s.layers) * s.phases * geometry.window_width() / kBlock * geometry.gate_columns() < 1 << 30,
          "the folded weights would be too large");
  return geometry;
}

void check_weights(const trtwave_model& model, const trtwave_stack_weights& weights) {
  const Geometry packed = checked_geometry(model.shape, false);
  const auto holds = [](trtwave_bytes bytes, size_t size) { return bytes.data && bytes.size == size; };
  require(1 <= weights.half_width && weights.half_width <= packed.group / 2,
          "a flow must be conditioned by at most half of the group");
  require(holds(model.upsampler, Upsampler::weight_count(packed) * sizeof(half)),
          "the upsampler's size does not match the shape");
  require(holds(weights.matrices, size_t(packed.weight_rows()) * kRowBytes),
          "the matrices' size does not match the shape");
  require(holds(weights.biases, packed.bias_count() * sizeof(float)), "the biases' size does not match the shape");
}

FrameSizes frame_sizes(const Geometry& g) {
  return {{{g.bands, 1, false}, {g.group, g.phases, true}},
          g.phases * g.group,
          g.gap(),
          kRowQuantum,
          kMaxColumns / g.phases};
}

FlowWeights::FlowWeights(const Geometry& g, int flows)
    : geometry_(g),
      matrices_(device_array<half>(size_t(flows) * g.weight_rows() * kBlock)),
      biases_(device_array<float>(size_t(flows) * g.bias_count())) {}

void FlowWeights::load(int flow, const Upsampler& upsampler, const trtwave_stack_weights& weights,
                       cudaStream_t stream) {
  const Geometry& g = geometry_;
  upload(biases(flow), weights.biases.data, weights.biases.size, stream);
  const size_t kept = g.folded ? size_t(g.cond_row(0, 0)) * kRowBytes : weights.matrices.size;
  upload(matrices(flow), weights.matrices.data, kept, stream);
  DeviceArray<half> conditioning;
  if (g.folded) {
    const trtwave_bytes rest{static_cast<const char*>(weights.matrices.data) + kept, weights.matrices.size - kept};
    conditioning = uploaded<half>(rest, stream);
    Queue queue(stream);
    upsampler.fold(conditioning.get(), matrices(flow) + kept / sizeof(half), queue);
  }
  check(cudaStreamSynchronize(stream), "preparing the weights");
}

}  // namespace trtwave
