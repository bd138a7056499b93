// The coefficients of an instance norm, from each segment's own rows.
//
// A thread block sums one part of the rows of one plane. If there are several parts, a second kernel adds those up. The
// order of the sums depends on the segment's length alone, so an utterance has the same bits in any batch.
//
// Values are taken relative to the middle row's, so that a large mean does not cancel the variance.
#include "decoder/tactics.h"
#include "decoder/tile.cuh"

namespace trtwave::decoder {
namespace {

constexpr int kThreads = 256, kRowsInFlight = 4;
static_assert(kThreads / 32 == kCellChannels, "each warp finishes one channel of the plane");

// The sum of the values, and that of their squares.
using Moments = float2;

__device__ __forceinline__ Moments over_warp(Moments own) {
#pragma unroll
  for (int distance = 16; distance; distance /= 2) {
    own.x += __shfl_xor_sync(~0u, own.x, distance), own.y += __shfl_xor_sync(~0u, own.y, distance);
  }
  return own;
}

// What the warp that finishes a channel needs beside its moments. It is loaded while those are still being summed.
class Channel {
 public:
  __device__ __forceinline__ Channel(const Normalisation& job, const Tile& tile, int plane)
      : job_(job),
        tile_(tile),
        index_(plane * kCellChannels + threadIdx.x / 32),
        after_(job.coefficients[index_]),
        epsilon_(job.coefficients[job.mix.planes * kCellChannels].x) {
    Values pivot, factor[1], shift;
    const Signal& input = job.mix.terms[0];
    const Cell middle = __ldcg(tile.cells(input, plane) + length() / 2);
    const Cell residual = job.residual.cells ? load_cell(job.residual, tile, plane, 0) : Cell{};
    if (job.factor.count) read_mix(factor, job.factor, tile, plane, 0);
    pivot.add(middle, input.leak), shift.add(residual, job.residual);
#pragma unroll
    for (int i = 0; i < kCellChannels; ++i) {
      if (i == threadIdx.x / 32)
        pivot_ = pivot.at[i], gain_ = job.factor.count ? factor[0].at[i] : 1, shift_ = shift.at[i];
    }
  }

  __device__ __forceinline__ void finish(Moments total) const {
    const float offset = total.x / length(), variance = fmaxf(total.y / length() - offset * offset, 0);
    const float scale = rsqrtf(variance + epsilon_) * after_.x * gain_;
    const float4 result{scale, after_.y * gain_ + shift_ - (pivot_ + offset) * scale, after_.z, after_.w};
    if (lane() == 0) *reinterpret_cast<float4*>(tile_.cells(job_.result, index_)) = result;
  }

 private:
  __device__ __forceinline__ int length() const { return tile_.length(job_.mix.rate, job_.mix.extra); }

  const Normalisation& job_;
  const Tile& tile_;
  int index_;
  float4 after_;
  float epsilon_, pivot_, gain_, shift_;
};

// Where the moments of one part lie, for this warp's channel of a plane.
__device__ __forceinline__ Moments* moments_of(const Normalisation& job, const Tile& tile, int plane, int part) {
  const int index = (plane * kCellChannels + threadIdx.x / 32) * job.parts + part;
  return reinterpret_cast<Moments*>(tile.cells(job.result, job.mix.planes * kCellChannels + index / 2)) + index % 2;
}

// The moments of this warp's channel of a plane, over some rows.
__device__ __forceinline__ Moments moments_over(Rows rows, const Normalisation& job, const Tile& tile, int plane) {
  __shared__ Moments of_threads[kCellChannels][kThreads];
  const Signal& input = job.mix.terms[0];
  const Cell* cells = tile.cells(input, plane);
  const Cell* middle = cells + tile.length(job.mix.rate, job.mix.extra) / 2;
  const Cell middle_cell = __ldcg(middle);
  Moments own[kCellChannels] = {};
  for (int first = rows.start + threadIdx.x; first < rows.stop; first += kRowsInFlight * kThreads) {
    Cell held[kRowsInFlight];
#pragma unroll
    for (int i = 0; i < kRowsInFlight; ++i)
      held[i] = __ldcg(first + i * kThreads < rows.stop ? cells + first + i * kThreads : middle);
    Values pivot;
    pivot.add(middle_cell, input.leak);
#pragma unroll
    for (const Cell& cell : held) {
      Values x;
      x.add(cell, input.leak);
#pragma unroll
      for (int i = 0; i < kCellChannels; ++i) {
        const float difference = x.at[i] - pivot.at[i];
        own[i].x += difference, own[i].y = fmaf(difference, difference, own[i].y);
      }
    }
  }
#pragma unroll
  for (int i = 0; i < kCellChannels; ++i) of_threads[i][threadIdx.x] = own[i];
  __syncthreads();
  Moments total{};
#pragma unroll
  for (int i = 0; i < kThreads; i += 32) {
    const Moments each = of_threads[threadIdx.x / 32][i + lane()];
    total.x += each.x, total.y += each.y;
  }
  return over_warp(total);
}

// A thread block for each part of each plane.
__global__ __launch_bounds__(kThreads) void sum_parts(const __grid_constant__ Jobs<Normalisation> jobs) {
  const Normalisation& job = jobs.each[blockIdx.y];
  const Tile tile(jobs.segments, job);
  await_kernel_before();
  if (tile.empty()) return;
  const int plane = tile.share / job.parts, part = tile.share % job.parts;
  const int length = tile.length(job.mix.rate, job.mix.extra), rows = round_up(ceil_div(length, job.parts), 32);
  const Moments moments = moments_over({part * rows, min((part + 1) * rows, length)}, job, tile, plane);
  if (lane() == 0) *moments_of(job, tile, plane, part) = moments;
}

// A thread block for each plane.
__global__ __launch_bounds__(kThreads) void normalise(const __grid_constant__ Jobs<Normalisation> jobs) {
  const Normalisation& job = jobs.each[blockIdx.y];
  const Tile tile(jobs.segments, job);
  await_kernel_before();
  if (tile.empty()) return;
  const int plane = tile.share;
  const Moments part = job.parts > 1 && lane() < job.parts ? __ldcg(moments_of(job, tile, plane, lane())) : Moments{};
  const Channel channel(job, tile, plane);
  channel.finish(job.parts > 1 ? over_warp(part)
                               : moments_over({0, tile.length(job.mix.rate, job.mix.extra)}, job, tile, plane));
}

}  // namespace

const Kernel<Normalisation> kPartsKernel{sum_parts, 1, kCellChannels, kThreads};
const Kernel<Normalisation> kNormalisationKernel{normalise, 1, kCellChannels, kThreads};

}  // namespace trtwave::decoder
