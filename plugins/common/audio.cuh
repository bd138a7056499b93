// What every model does with its segments: noting the input's range on the way in, and denoising on the way out.
//
// `Samples` is a model's view of its finished audio: samples(segment, n) is sample n of a segment.
#pragma once

#include <cmath>

#include "common/vocoder.h"
#include "common/warp.cuh"

namespace trtwave {

// Floats order as their bits do: upwards when positive, and downwards when negative.
__device__ inline void raise_to(float* bound, float value) {
  signbit(value) ? void(atomicMin(reinterpret_cast<unsigned*>(bound), __float_as_uint(value)))
                 : void(atomicMax(reinterpret_cast<int*>(bound), __float_as_int(value)));
}

__device__ inline void lower_to(float* bound, float value) {
  signbit(value) ? void(atomicMax(reinterpret_cast<unsigned*>(bound), __float_as_uint(value)))
                 : void(atomicMin(reinterpret_cast<int*>(bound), __float_as_int(value)));
}

// One warp widens the outcome's range to hold those of its threads.
__device__ inline void widen_range(trtwave_outcome& outcome, float low, float high) {
  for (int distance = 16; distance; distance /= 2) {
    low = fminf(low, __shfl_xor_sync(~0u, low, distance));
    high = fmaxf(high, __shfl_xor_sync(~0u, high, distance));
  }
  if (lane() == 0) lower_to(&outcome.mel_low, low), raise_to(&outcome.mel_high, high);
}

// One radix-2 stage in place. Going forward, the spans shrink and leave the spectrum in bit-reversed order; going
// back, they grow and undo that, so nothing is ever reordered.
template <bool Forward>
__device__ void butterflies(float2* x, int size, int span) {
  __syncthreads();
  for (int i = threadIdx.x; i < size / 2; i += blockDim.x) {
    const int k = i & (span - 1), top = 2 * i - k;
    float sine, cosine;
    sincospif(float(Forward ? -k : k) / span, &sine, &cosine);
    const auto turned = [&](float2 v) { return make_float2(v.x * cosine - v.y * sine, v.x * sine + v.y * cosine); };
    const float2 a = x[top], b = Forward ? x[top + span] : turned(x[top + span]);
    const float2 difference = make_float2(a.x - b.x, a.y - b.y);
    x[top] = make_float2(a.x + b.x, a.y + b.y);
    x[top + span] = Forward ? turned(difference) : difference;
  }
}

extern __shared__ float2 transformed[];

// A block for each frame of the centred STFT. A segment has one more than its mel, which takes the gap's first row.
template <class Samples>
__global__ void subtract_bias(Segments segments, int hop, Samples samples, Denoiser denoiser, float* frames) {
  float2* const x = transformed;
  const PlacedSegment segment = segments.table[segments.before(blockIdx.x)];
  const int frame = blockIdx.x - segment.first_row, size = denoiser.size;
  if (segment.denoise == 0 || frame > segment.frames) return;

  const int last = segment.frames * hop - 1;
  for (int i = threadIdx.x; i < size; i += blockDim.x) {
    const int reflected = last - abs(abs(frame * hop + i - size / 2) % (2 * last) - last);
    x[i] = make_float2(samples(segment, reflected) * denoiser.window[i], 0);
  }
  for (int span = size / 2; span >= 1; span /= 2) butterflies<true>(x, size, span);
  __syncthreads();
  for (int i = threadIdx.x; i < size; i += blockDim.x) {
    const int bin = __brev(i) >> (__clz(size) + 1);
    const float magnitude = hypotf(x[i].x, x[i].y);
    const float left = magnitude - segment.denoise * denoiser.bias[min(bin, size - bin)];
    const float scale = left > 0 ? left / magnitude / size : 0;
    x[i] = make_float2(x[i].x * scale, x[i].y * scale);
  }
  for (int span = 1; span < size; span *= 2) butterflies<false>(x, size, span);
  __syncthreads();
  for (int i = threadIdx.x; i < size; i += blockDim.x)
    frames[size_t(blockIdx.x) * size + i] = x[i].x * denoiser.window[i];
}

// Sample n of the inverse STFT.
__device__ inline float overlap_add(const PlacedSegment& segment, const Denoiser& denoiser, const float* frames,
                                    int hop, int n) {
  float sum = 0, weight = 0;
  const int padded = n + denoiser.size / 2;
  for (int frame = min(padded / hop, segment.frames); frame >= 0 && padded - frame * hop < denoiser.size; --frame) {
    const int i = padded - frame * hop;
    sum += frames[size_t(segment.first_row + frame) * denoiser.size + i];
    weight += denoiser.window[i] * denoiser.window[i];
  }
  return sum / fmaxf(weight, 1e-20f);
}

// Blocks along x take the rows, and those along y share a row's samples.
template <class Samples>
__global__ void write_segments(Segments segments, int hop, Samples samples, Denoiser denoiser, const float* frames) {
  const int index = segments.before(blockIdx.x);
  const PlacedSegment segment = segments.table[index];
  const int t = blockIdx.x - segment.first_row;
  const int first = blockIdx.y * blockDim.x + threadIdx.x;
  await_kernel_before();
  trtwave_outcome& report = segments.reports[index];
  if (t == 0 && first == 0) {
    report.mel_low = segments.outcomes[index].mel_low, report.mel_high = segments.outcomes[index].mel_high;
  }
  if (t < segment.skip || t >= segment.skip + segment.keep) return;
  const int stop = (t + 1) * hop + (t + 1 == segment.frames ? segment.tail : 0);
  for (int n = t * hop + first; n < stop; n += gridDim.y * blockDim.x) {
    const float value = segment.denoise == 0 ? samples(segment, n) : overlap_add(segment, denoiser, frames, hop, n);
    segment.out[n - segment.skip * hop] = value;
    if (!isfinite(value)) report.audio_finite = 0;
  }
}

// Denoises the segments that ask for it, and writes every segment's audio. `frames` has denoiser.frame_floats(rows).
// `overlaps` is that of a Grid.
template <class Samples>
void finish_call(const Call& call, int hop, const Samples& samples, const Denoiser& denoiser, float* frames,
                 bool overlaps = false) {
  constexpr unsigned kThreads = 256;
  Queue queue(call.stream);
  if (call.denoises) {
    const Grid grid{dim3(call.rows + 1), kThreads, unsigned(denoiser.size * sizeof(float2))};
    queue.launch(subtract_bias<Samples>, grid, call.segments, hop, samples, denoiser, frames);
  }
  const Grid grid{dim3(call.rows, std::max(hop / kThreads, 1u)), kThreads, 0, 0, overlaps};
  queue.launch(write_segments<Samples>, grid, call.segments, hop, samples, denoiser, frames);
}

}  // namespace trtwave
