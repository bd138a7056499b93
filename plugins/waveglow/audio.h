// The kernels round the layers: from segments of mel and noise, through each flow's coupling, to denoised audio.
#pragma once

#include <cstdint>

#include "common/vocoder.h"
#include "waveglow/coupling.h"

namespace trtwave {

struct NoiseOrder {
  int row_of_slot[kSlots];
};

// Fills the window and the audio, and readies `layers` for the first flow.
void begin_segments(const Layers& layers, const Segments& segments, const NoiseOrder& order, const Flows& flows,
                    Queue& queue);

// Applies a flow's coupling. Unless that flow is the last, it readies `next` for the one after.
void couple(const Layers& next, const Flows& flows, int flow, Queue& queue);

void finish_segments(const Layers& layers, const Call& call, const Denoiser& denoiser, const float* audio,
                     float* frames);

}  // namespace trtwave
