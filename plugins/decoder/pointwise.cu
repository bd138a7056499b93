// The kernels between the convolutions that need no tensor core. Memory bounds them all.
#include "decoder/depthwise.cuh"
#include "decoder/tactics.h"

namespace trtwave::decoder {
namespace {

constexpr int kThreads = 128;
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

constexpr int kDepthwiseRows = 128, kDepthwiseWarpRows = kDepthwiseRows / (kThreads / 32);

// A thread block for each group of channels. It adds in the order of a separable link.
__global__ __launch_bounds__(kThreads, 5) void convolve_depthwise(const __grid_constant__ Jobs<Convolution> jobs) {
  const Convolution& job = jobs.each[blockIdx.y];
  const Tile tile(jobs.segments, job);
  if (tile.empty()) return await_kernel_before();
  const int column = tile.share * kGroupChannels, first_plane = column / kCellChannels;
  const int planes = min(kGroupPlanes, job.planes - first_plane);
  using Share = Sums<kDepthwiseWarpRows / 16, 16, kGroupChannels>;
  const auto constants = ColumnConstants::start_load<kThreads, kGroupChannels>(0, job, column);
  Cell weights[kGroupPlanes];
  const auto load_weights = [&](int tap) {
    const Cell* cells = reinterpret_cast<const Cell*>(job.bias + job.columns) + tap / kCellTaps * job.columns;
#pragma unroll
    for (int plane = 0; plane < kGroupPlanes; ++plane)
      weights[plane] = load_if(plane < planes, cells + column + plane * kCellChannels + Taps<Share>::column());
  };
  load_weights(0);

  await_kernel_before();
  const MixWindow<kThreads> input(job.mix, tile, constant_cells(kGroupChannels), kDepthwiseRows + job.span(),
                                  kGroupPlanes);
  input.start_load(first_plane, planes);
  portable::Copy::wait<0>();
  __syncthreads();
  if (job.mix.activation.needed) input.activate(planes), __syncthreads();

  Share sums;
  sums.first_row = threadIdx.x / 32 * kDepthwiseWarpRows + lane() / 4, sums.first_plane = 0;
  sums.start_from(constants.bias);
  if (job.residual.cells) sums.add(load_residual(sums, job, tile, first_plane), job.residual.leak);
  for (int tap = 0;; load_weights(tap)) {
    const Taps taps(sums, input.window(), job.taps - tap, job.dilation, -tap * job.dilation);
    taps.add([](int plane) { return plane; }, [&](int plane) { return weights[plane]; },
             [&](int plane, int fragment) { return sums.values[fragment] + 4 * plane; });
    if ((tap += kCellTaps) >= job.taps) break;
  }
  sums.store_cells(job, constants.snakes, tile, tile.rows, first_plane);
}

}  // namespace

const Kernel<Pointwise> kPointwiseKernel{combine, kThreadRows * kPointwiseThreads, kCellChannels, kPointwiseThreads};
const Kernel<Convolution> kDepthwiseKernel{convolve_depthwise, kDepthwiseRows, kGroupChannels, kThreads};

}  // namespace trtwave::decoder
