// The kernels that read a segment's inputs, and that make its audio.
#include "common/audio.cuh"
#include "common/noise.cuh"
#include "decoder/tactics.h"
#include "decoder/tile.cuh"

namespace trtwave::decoder {
namespace {

constexpr int kReadingRows = 128;

// The range of the values that a thread has read.
class Range {
 public:
  // A code outside its codebook counts as a NaN, and is returned as 0 so that it can still be looked up.
  __device__ float note(float value, int limit) {
    const bool wrong = !isfinite(value) || (limit && !(0 <= value && value < limit && value == truncf(value)));
    low_ = fminf(low_, value), high_ = wrong ? INFINITY : fmaxf(high_, value);
    return wrong && limit ? 0 : value;
  }

  // A whole warp calls it. Of most inputs, only a wrong value is reported.
  __device__ void report(trtwave_outcome& outcome, bool whole_range) const {
    if (whole_range) return widen_range(outcome, low_, high_);
    if (high_ == INFINITY) raise_to(&outcome.mel_high, INFINITY);
  }

 private:
  float low_ = INFINITY, high_ = -INFINITY;
};

// A thread for each cell.
__global__ __launch_bounds__(kReadingRows) void read_input(const __grid_constant__ Jobs<Reading> jobs) {
  const Reading& job = jobs.each[blockIdx.y];
  const Tile tile(jobs.segments, job);
  await_kernel_before();
  if (tile.empty()) return;
  const PlacedSegment& segment = jobs.segments.table[tile.segment];
  const PlacedInput input = jobs.segments.input(tile.segment, job.input);
  const int row = tile.rows.start + threadIdx.x, plane = tile.share, channels = job.shape.channels;
  Range range;
  if (row < tile.rows.stop) {
    const uint64_t first_sample =
        (uint64_t(job.shape.noise) << 48) + (segment.position * job.shape.rate + row) * channels;
    const auto normalised = [&](int channel) {
      if (channel >= channels) return 0.f;
      const float value = input.data ? range.note(input.data[channel * input.stride + row], job.shape.limit)
                                     : segment.sigma * gaussian(segment.seed, first_sample + channel);
      return fmaf(job.normalisation[channel].x, value, job.normalisation[channel].y);
    };
    Values values;
#pragma unroll
    for (int i = 0; i < kCellChannels; i += 2) {
      const int place = plane * kCellChannels + i;
      const float first = values.at[i] = normalised(job.split ? place / 2 : place);
      values.at[i + 1] = job.split ? first - float(half(first)) : normalised(place + 1);
    }
    tile.cells(job.result, plane)[row] = values.stored(job.result.leak);
  }
  range.report(jobs.segments.outcomes[tile.segment], job.reports_range);
}

// A thread for each cell.
__global__ __launch_bounds__(kReadingRows) void embed_codes(const __grid_constant__ Jobs<Reading> jobs) {
  const Reading& job = jobs.each[blockIdx.y];
  const Tile tile(jobs.segments, job);
  await_kernel_before();
  if (tile.empty()) return;
  const PlacedInput input = jobs.segments.input(tile.segment, job.input);
  const int row = tile.rows.start + threadIdx.x, plane = tile.share, limit = job.shape.limit;
  Range range;
  if (row < tile.rows.stop) {
    Values values;
#pragma unroll 4
    for (int channel = 0; channel < job.shape.channels; ++channel) {
      const int code = range.note(input.data[channel * input.stride + row], limit);
      values.add(__ldg(job.tables + (int64_t(channel) * limit + code) * job.planes + plane), {1, 0});
    }
    tile.cells(job.result, plane)[row] = values.stored(job.result.leak);
  }
  if (plane == 0) range.report(jobs.segments.outcomes[tile.segment], job.reports_range);
}

constexpr int kAudioThreads = 256;

__device__ float add_dot(float sum, float4 a, float4 b) {
  return fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, sum))));
}

// A thread for each row that a tile reads. The last of them only supply the others' taps.
__global__ __launch_bounds__(kAudioThreads, 4) void convolve_to_audio(const __grid_constant__ Jobs<Audio> jobs) {
  __shared__ float4 halves[2][kAudioThreads];
  const Audio& job = jobs.each[0];
  const Tile tile(jobs.segments, job);
  await_kernel_before();
  if (tile.empty()) return;
  const int row = tile.rows.start + threadIdx.x;
  const float4* weights = job.weights + 1;
  float sum[1] = {};
  for (int plane = 0; plane < job.mix.planes; ++plane) {
    const Values x = read_mix(job.mix, tile, plane, row);
    __syncthreads();
    halves[0][threadIdx.x] = {x.at[0], x.at[1], x.at[2], x.at[3]};
    halves[1][threadIdx.x] = {x.at[4], x.at[5], x.at[6], x.at[7]};
    __syncthreads();
    for (int tap = 0; row < tile.rows.stop && tap < job.taps; ++tap) {
      for (const auto& quads : halves)
        sum[0] = add_dot(sum[0], quads[threadIdx.x + tap * job.dilation], __ldg(weights++));
    }
  }
  if (row >= tile.rows.stop) return;
  activate(sum, job.function, {__ldg(job.weights)});
  // A model that gives fewer samples than its frames hold is filled with silence.
  const int hop = job.tiling.rate;
  job.samples[tile.first_frame * hop + row] = row < tile.length(hop, job.result_extra) ? sum[0] : 0;
}

struct Samples {
  const float* audio;
  int hop;

  __device__ float operator()(const PlacedSegment& segment, int n) const { return audio[segment.first_row * hop + n]; }
};

}  // namespace

const Kernel<Reading> kReadingKernel{read_input, kReadingRows, kCellChannels, kReadingRows};
const Kernel<Reading> kEmbeddingKernel{embed_codes, kReadingRows, kCellChannels, kReadingRows};
const Kernel<Audio> kAudioKernel{convolve_to_audio, kAudioThreads, kCellChannels, kAudioThreads};

void write_audio(const Call& call, int hop, const float* audio, const Denoiser& denoiser, float* frames) {
  finish_call(call, hop, Samples{audio, hop}, denoiser, frames);
}

}  // namespace trtwave::decoder
