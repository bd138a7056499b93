// The kernels that read a segment's inputs, and that make its audio.
#include "common/audio.cuh"
#include "common/mma.cuh"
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

constexpr int kAudioThreads = 128;

// Works out each tap's product with each row of the tile, and a thread for each sample then gathers its taps. The
// tile's last rows only supply the others' taps.
//
// The products are a tensor core's, with nearly fp32's precision: its 16 rows are the weights of the 8 taps and then
// their rounding errors, and a mix that is not stored as it is goes through twice, as its value and its rounding error.
// The order of the channels is free, so lane 4 r + q brings the whole cell of plane q, for row r and for tap r.
template <bool AsStored>
__global__ __launch_bounds__(kAudioThreads,
                             AsStored ? 8 : 3) void convolve_to_audio(const __grid_constant__ Jobs<Audio> jobs) {
  constexpr int kFragments = 32 / kMatrixCells;  // in a warp's rows
  __shared__ __align__(8) float products[kAudioTaps][kAudioThreads + kMatrixCells];
  const Audio& job = jobs.each[0];
  const Mix& mix = job.mix;
  const Tile tile(jobs.segments, job);
  await_kernel_before();
  if (tile.empty()) return;
  const int warp_row = threadIdx.x - lane(), tap = lane() / 4, first_row = tile.rows.start + warp_row + lane() / 4;
  // A warp takes four planes at a time, so it asks for the later ones now, a line of L2 for each lane.
  for (int plane = kGroupPlanes + lane() / 4; plane < mix.planes; plane += 8) {
    const int ahead = max(unpadded(mix, tile, tile.rows.start + warp_row + quad_lane() * kMatrixCells), 0);
    prefetch_to_l2(cell_of(mix.terms[0], tile, plane, ahead));
  }
  float sums[kFragments][4] = {};
#pragma unroll 1
  for (int group = 0; group < mix.planes; group += kGroupPlanes) {
    const int plane = min(group + quad_lane(), mix.planes - 1);
    Cell cells[2][kFragments];  // The second are the rounding errors.
    if constexpr (AsStored) {
#pragma unroll
      for (int i = 0; i < kFragments; ++i) {
        const int row = unpadded(mix, tile, first_row + i * kMatrixCells);
        cells[0][i] = load_if(row >= 0, cell_of(mix.terms[0], tile, plane, row));
      }
    } else {
      Values x[kFragments];
      read_mix(x, mix, tile, plane, first_row, kMatrixCells);
#pragma unroll
      for (int i = 0; i < kFragments; ++i) cells[0][i] = x[i].cell(NoLeak{}), cells[1][i] = x[i].cell(RoundingError{});
    }
    Values weights;
#pragma unroll
    for (int i = 0; i < kCellChannels; ++i) {
      if (plane == group + quad_lane())
        weights.at[i] = __ldg(job.weights + (plane * kCellChannels + i) * kAudioTaps + tap);
    }
    const Cell high = weights.cell(NoLeak{}), low = weights.cell(RoundingError{});
    const uint32_t taps[2][4] = {{high.x, low.x, high.y, low.y}, {high.z, low.z, high.w, low.w}};
#pragma unroll
    for (int i = 0; i < (AsStored ? 1 : 2) * kFragments; ++i) {
      const Cell& cell = cells[i / kFragments][i % kFragments];
      const uint32_t words[2][2] = {{cell.x, cell.y}, {cell.z, cell.w}};
      portable::mma(sums[i % kFragments], taps[0], words[0]), portable::mma(sums[i % kFragments], taps[1], words[1]);
    }
  }
#pragma unroll
  for (int i = 0; i < kFragments; ++i) {
    float* pair = &products[tap][warp_row + i * kMatrixCells + 2 * quad_lane()];
    *reinterpret_cast<float2*>(pair) = {sums[i][0] + sums[i][2], sums[i][1] + sums[i][3]};
  }
  __syncthreads();
  const int row = tile.rows.start + threadIdx.x;
  if (row >= tile.rows.stop) return;
  float sum[1] = {};
#pragma unroll
  for (int i = 0; i < kAudioTaps; ++i) sum[0] += i < job.taps ? products[i][threadIdx.x + i * job.dilation] : 0;
  activate(sum, job.function, {__ldg(job.coefficients)});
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
const Kernel<Audio> kAudioKernel{convolve_to_audio<false>, kAudioThreads, kCellChannels, kAudioThreads};
const Kernel<Audio> kStoredAudioKernel{convolve_to_audio<true>, kAudioThreads, kCellChannels, kAudioThreads};

void write_audio(const Call& call, int hop, const float* audio, const Denoiser& denoiser, float* frames,
                 bool overlaps) {
  finish_call(call, hop, Samples{audio, hop}, denoiser, frames, overlaps);
}

}  // namespace trtwave::decoder
