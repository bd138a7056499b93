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
    float read[kCellChannels];
    input.visit([&](const auto* data) {
#pragma unroll
      for (int i = 0; i < kCellChannels; ++i) {  // All the loads are in flight before the first is used.
        const int channel = plane * kCellChannels + i;
        read[i] = data && channel < channels ? data[channel * input.stride + row] : 0;
      }
    });
    const auto normalised = [&](int i) {
      const int channel = plane * kCellChannels + i;
      if (channel >= channels) return 0.f;
      const float value = input.data ? range.note(read[i], job.shape.limit)
                                     : segment.sigma * gaussian(segment.seed, first_sample + channel);
      return fmaf(job.normalisation[channel].x, value, job.normalisation[channel].y);
    };
    Values values;
#pragma unroll
    for (int i = 0; i < kCellChannels; ++i) values.at[i] = normalised(i);
    values.store(job, tile, plane, row);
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
    input.visit([&](const auto* data) {
#pragma unroll 4
      for (int channel = 0; channel < job.shape.channels; ++channel) {
        const int code = range.note(data[channel * input.stride + row], limit);
        values.add(__ldg(job.tables + (int64_t(channel) * limit + code) * job.planes + plane), Leak{1, 0});
      }
    });
    values.store(job, tile, plane, row);
  }
  if (plane == 0) range.report(jobs.segments.outcomes[tile.segment], job.reports_range);
}

constexpr int kAudioWarps = 4, kAudioThreads = 32 * kAudioWarps;

// The warps split the planes. A lane works out each tap's product with a few rows, and a thread for each sample then
// gathers its taps from every warp. The tile's last rows only supply the others' taps.
__global__ __launch_bounds__(kAudioThreads, 3) void convolve_to_audio(const __grid_constant__ Jobs<Audio> jobs) {
  __shared__ float products[kAudioWarps][kAudioTaps][kAudioThreads];
  const Audio& job = jobs.each[0];
  const Tile tile(jobs.segments, job);
  await_kernel_before();
  if (tile.empty()) return;
  const int warp = threadIdx.x / 32, row = tile.rows.start + threadIdx.x;
  // A warp takes its planes one after the other, so it asks for the later ones now, a line of L2 for each lane.
  for (int plane = warp + kAudioWarps * (1 + lane() / 16); plane < job.mix.planes; plane += 2 * kAudioWarps) {
    const int ahead = max(unpadded(job.mix, tile, tile.rows.start + lane() % 16 * kMatrixCells), 0);
    prefetch_to_l2(cell_of(job.mix.terms[0], tile, plane, ahead));
  }
  float taps[kAudioWarps][kAudioTaps] = {};
#pragma unroll 1
  for (int plane = warp; plane < job.mix.planes; plane += kAudioWarps) {
    Values x[kAudioWarps];
    read_mix(x, job.mix, tile, plane, tile.rows.start + lane(), 32);
#pragma unroll
    for (int quad = 0; quad < kCellChannels * kAudioTaps / 4; ++quad) {
      const float4 four = __ldg(job.weights + 1 + plane * kCellChannels * kAudioTaps / 4 + quad);
      const float weights[] = {four.x, four.y, four.z, four.w};
#pragma unroll
      for (int i = 0; i < 4 * kAudioWarps; ++i) {
        const int place = 4 * quad + i % 4;
        float& product = taps[i / 4][place % kAudioTaps];
        product = fmaf(weights[i % 4], x[i / 4].at[place / kAudioTaps], product);
      }
    }
  }
#pragma unroll
  for (int i = 0; i < kAudioWarps * kAudioTaps; ++i) {
    products[warp][i % kAudioTaps][i / kAudioTaps * 32 + lane()] = taps[i / kAudioTaps][i % kAudioTaps];
  }
  __syncthreads();
  if (row >= tile.rows.stop) return;
  float sum[1] = {};
  for (int tap = 0; tap < job.taps; ++tap) {
    for (const auto& own : products) sum[0] += own[tap][threadIdx.x + tap * job.dilation];
  }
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

void write_audio(const Call& call, int hop, const float* audio, const Denoiser& denoiser, float* frames,
                 bool overlaps) {
  finish_call(call, hop, Samples{audio, hop}, denoiser, frames, overlaps);
}

}  // namespace trtwave::decoder
