// WaveGlow's own functions of the C interface.
#include "trtwave/launcher.h"

#include "common/entry_points.h"
#include "waveglow/stack.h"
#include "waveglow/vocoder.h"

using namespace trtwave;

namespace {

Geometry geometry_of(const trtwave_model* model) { return checked_geometry(present(model).shape, model->fold); }

}  // namespace

trtwave_status trtwave_check_weights(const trtwave_model* model, const trtwave_stack_weights* weights) {
  return guarded([&] { check_weights(present(model), present(weights)); });
}

const trtwave_tactic* trtwave_tactics(int32_t* count) { return tactic_infos(all_tactics, count); }

int32_t trtwave_tactic_max_frames(int32_t tactic) {
  return value_or(0, [&] {
    for (const Tactic& each : all_tactics()) {
      if (each.info.id == tactic) return each.max_rows;
    }
    return 0;
  });
}

const char* trtwave_tactic_refusal(const trtwave_shape* shape, int32_t tactic) {
  return reason_from([&] { return TacticSet(checked_geometry(present(shape), true)).unsupported(tactic); });
}

int32_t trtwave_default_tactic(const trtwave_shape* shape, int64_t frames) {
  return value_or(TRTWAVE_FALLBACK_TACTIC,
                  [&] { return TacticSet(checked_geometry(present(shape), true)).default_for(frames); });
}

trtwave_status trtwave_stack_create(const trtwave_model* model, const trtwave_stack_weights* weights,
                                    trtwave_stack** stack) {
  return guarded([&] {
    present(stack) = nullptr;
    check_weights(present(model), present(weights));
    *stack = new trtwave_stack(*model, *weights);
  });
}

void trtwave_stack_destroy(trtwave_stack* stack) { delete stack; }

size_t trtwave_stack_workspace_bytes(const trtwave_model* model, int32_t batch, int32_t frames) {
  return value_or(size_t{0}, [&] { return trtwave_stack::workspace_bytes(geometry_of(model), batch, frames); });
}

trtwave_status trtwave_stack_enqueue(const trtwave_stack* stack, int32_t tactic, int32_t batch, int32_t frames,
                                     const float* mel, const float* audio, float* out, void* workspace, void* stream) {
  return guarded([&] {
    present(stack).enqueue(tactic, batch, frames, mel, audio, out, workspace, static_cast<cudaStream_t>(stream));
  });
}

trtwave_status trtwave_vocoder_create(int32_t device, const trtwave_model* model, const trtwave_flow* flows,
                                      int32_t flow_count, const trtwave_denoiser* denoiser, int32_t frames,
                                      trtwave_vocoder** vocoder) {
  return guarded([&] {
    present(vocoder) = nullptr;
    const DeviceScope scope(device);
    *vocoder = new WaveGlow(present(model), flows, flow_count, denoiser, frames);
  });
}

size_t trtwave_vocoder_bytes(const trtwave_model* model, int32_t flow_count, const trtwave_denoiser* denoiser,
                             int32_t frames) {
  const int transform = Denoiser::size_of(denoiser);
  return value_or(size_t{0}, [&] { return WaveGlow::bytes(geometry_of(model), flow_count, transform, frames); });
}

int32_t trtwave_vocoder_start(trtwave_vocoder* vocoder, int32_t tactic, const trtwave_segment* segment) {
  return value_or(false, [&] {
    const DeviceScope scope(present(vocoder).device());
    return vocoder->start(tactic, &present(segment));
  });
}

trtwave_status trtwave_vocoder_finish(trtwave_vocoder* vocoder, trtwave_outcome* outcome) {
  return guarded([&] {
    const DeviceScope scope(present(vocoder).device());
    vocoder->finish(&present(outcome));
  });
}
