// The kernels between the convolutions that need no tensor core. Memory bounds them all.
#include "decoder/sums.cuh"
#include "decoder/tactics.h"

namespace trtwave::decoder {
namespace {

constexpr int kThreads = 256;
constexpr int kPointwiseThreads = 128, kThreadRows = 2;

// A thread block for each plane of a tile.
__global__ __launch_bounds__(kPointwiseThreads, 6) void combine(const __grid_constant__ Jobs<Pointwise> jobs) {
  const Pointwise& job = jobs.each[blockIdx.y];
  const Tile tile(jobs.segments, job);
  await_kernel_before();
  const int row = tile.rows.start + threadIdx.x, plane = tile.share, phase = plane / job.mix.planes;
  if (row >= tile.rows.stop) return;
  Values values[kThreadRows], factors[kThreadRows];
  read_mix(values, job.mix, tile, plane - phase * job.mix.planes, row * job.stride + phase,
           kPointwiseThreads * job.stride);
  if (job.factor.count) read_mix(factors, job.factor, tile, plane, row, kPointwiseThreads);
#pragma unroll
  for (int i = 0; i < kThreadRows; ++i) {
    const int own_row = row + i * kPointwiseThreads;
    if (own_row >= tile.rows.stop) return;
#pragma unroll
    for (int k = 0; k < kCellChannels && job.factor.count; ++k) values[i].at[k] *= factors[i].at[k];
    if (job.residual.cells) values[i].add(load_cell(job.residual, tile, plane, own_row), job.residual);
    values[i].store(job, tile, plane, own_row);
  }
}

constexpr int kDepthwiseRows = 256, kDepthwiseWarpRows = kDepthwiseRows / (kThreads / 32);

// A thread block for each group of channels. It adds in the order of a chain's depthwise link.
__global__ __launch_bounds__(kThreads, 3) void convolve_depthwise(const __grid_constant__ Jobs<Convolution> jobs) {
  const Convolution& job = jobs.each[blockIdx.y];
  const Tile tile(jobs.segments, job);
  await_kernel_before();
  if (tile.empty()) return;
  const int column = tile.share * kGroupChannels, first_plane = column / kCellChannels;
  const int planes = min(kGroupPlanes, job.planes - first_plane);
  const MixWindow<kThreads> input(job.mix, tile, 0, kDepthwiseRows + job.span(), kGroupPlanes);
  input.start_load(first_plane, planes);

  Sums<kDepthwiseWarpRows / 16, 16, kGroupChannels> sums;
  sums.first_row = threadIdx.x / 32 * kDepthwiseWarpRows + lane() / 4, sums.first_plane = 0;
  sums.start_from(job.bias + column);
  if (job.residual.cells) sums.add(job.residual, tile, first_plane, job.planes);
  portable::Copy::wait<0>();
  __syncthreads();
  if (job.mix.activation.needed) input.activate(first_plane, planes), __syncthreads();
  sums.add_taps(input.window(), job.bias + job.columns + column, job.columns, job.taps, job.dilation, 0);
  sums.store_cells(job, tile, tile.rows, first_plane);
}

constexpr int kNormThreads = 1024, kNormWarps = kNormThreads / 32, kNormRows = 4;

// A thread block for each plane of each segment. The order of its sums depends on the segment's length alone.
// Values are taken relative to the middle row's, so that a large mean does not cancel the variance.
__global__ __launch_bounds__(kNormThreads) void normalise(const __grid_constant__ Jobs<Normalisation> jobs) {
  __shared__ float2 partial[kNormWarps][kCellChannels];
  const Normalisation& job = jobs.each[blockIdx.y];
  const Tile tile(jobs.segments, job);
  await_kernel_before();
  if (tile.empty()) return;
  const int plane = tile.share, length = tile.length(job.mix.rate, job.mix.extra);
  const Signal& input = job.mix.terms[0];
  const Cell* cells = tile.cells(input, plane);
  Values pivot, sums, squares;
  const Cell middle = __ldcg(cells + length / 2);
  pivot.add(middle, input.leak);
  for (int first = threadIdx.x; first < length; first += kNormRows * kNormThreads) {
    Cell rows[kNormRows];
#pragma unroll
    for (int i = 0; i < kNormRows; ++i) {
      rows[i] = first + i * kNormThreads < length ? __ldcg(cells + first + i * kNormThreads) : middle;
    }
#pragma unroll
    for (const Cell& row : rows) {
      Values x;
      x.add(row, input.leak);
#pragma unroll
      for (int i = 0; i < kCellChannels; ++i) {
        const float difference = x.at[i] - pivot.at[i];
        sums.at[i] += difference, squares.at[i] = fmaf(difference, difference, squares.at[i]);
      }
    }
  }
  const auto over_warp = [](float2 pair) {
    for (int distance = 16; distance; distance /= 2) {
      pair.x += __shfl_xor_sync(~0u, pair.x, distance), pair.y += __shfl_xor_sync(~0u, pair.y, distance);
    }
    return pair;
  };
#pragma unroll
  for (int i = 0; i < kCellChannels; ++i) {
    const float2 total = over_warp({sums.at[i], squares.at[i]});
    if (lane() == 0) partial[threadIdx.x / 32][i] = total;
  }
  __syncthreads();
  if (threadIdx.x >= 32) return;

  Values factor[1], shift;
  if (job.factor.count) read_mix(factor, job.factor, tile, plane, 0);
  if (job.residual.cells) shift.add(load_cell(job.residual, tile, plane, 0), job.residual);
  const float epsilon = job.coefficients[job.mix.planes * kCellChannels].x;
#pragma unroll
  for (int i = 0; i < kCellChannels; ++i) {
    const float2 total = over_warp(partial[lane()][i]);
    if (lane() != i) continue;
    const int channel = plane * kCellChannels + i;
    const float4 after = job.coefficients[channel];
    const float offset = total.x / length, variance = fmaxf(total.y / length - offset * offset, 0);
    const float gain = job.factor.count ? factor[0].at[i] : 1, scale = rsqrtf(variance + epsilon) * after.x * gain;
    const float4 result{scale, after.y * gain + shift.at[i] - (pivot.at[i] + offset) * scale, after.z, after.w};
    *reinterpret_cast<float4*>(tile.cells(job.result, channel)) = result;
  }
}

}  // namespace

const Kernel<Pointwise> kPointwiseKernel{combine, kThreadRows * kPointwiseThreads, kCellChannels, kPointwiseThreads};
const Kernel<Convolution> kDepthwiseKernel{convolve_depthwise, kDepthwiseRows, kGroupChannels, kThreads};
const Kernel<Normalisation> kNormalisationKernel{normalise, 1, kCellChannels, kNormThreads};

}  // namespace trtwave::decoder
