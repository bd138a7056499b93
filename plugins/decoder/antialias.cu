// BigVGAN's anti-aliased activation in one pass. With x and s extended by replication,
//
//   s[m]   = snake(the sum over i of up[m + 5 - 2 i] x[i])      at twice the rate
//   out[n] = the sum over k of down[k] s[2 n + k - 5]
//
// A warp takes one plane of a tile, through shared memory. Lane 4 r + q slides along the r-th run of its rows with
// word q of each cell, so s never leaves registers. A run has an odd number of rows, which keeps the lanes' banks
// apart.
#include "decoder/tactics.h"
#include "decoder/window.cuh"

namespace trtwave::decoder {
namespace {

constexpr int kRun = 21, kRows = 8 * kRun, kWarps = 4;
constexpr int kReach = 5;     // of a row of the result, in rows of x
constexpr int kEdgeRows = 3;  // at each end of a segment, which reach past the end of s
constexpr int kHeight = kRows + 2 * kReach, kCellWords = 4;

__device__ __forceinline__ float2 add_product(float2 sum, float weight, float2 x) {
  return {fmaf(weight, x.x, sum.x), fmaf(weight, x.y, sum.y)};
}

// s[2 n + odd] of two channels, where `x(i)` is x[n + i].
template <class Input>
__device__ __forceinline__ float2 upsampled(const AntiAlias& job, const float4& snakes, bool odd, Input x) {
  float2 sum{};
#pragma unroll
  for (int k = 0; k < kFilterTaps / 2; ++k) {
    sum = add_product(sum, odd ? job.up[2 * k] : job.up[2 * k + 1], x(2 + odd - k));
  }
  return {snake(sum.x, snakes.x, snakes.y), snake(sum.y, snakes.z, snakes.w)};
}

__global__ __launch_bounds__(32 * kWarps, 6) void anti_alias(const __grid_constant__ Jobs<AntiAlias> jobs) {
  __shared__ Cell inputs[kWarps][kHeight], results[kWarps][kRows];
  const AntiAlias& job = jobs.each[blockIdx.y];
  const Tile tile(jobs.segments, job);
  const int warp = threadIdx.x / 32, plane = tile.share * kWarps + warp, origin = tile.rows.start;
  await_kernel_before();
  if (tile.empty() || plane >= job.planes) return;

  const Signal& term = job.mix.terms[0];
  Cell held[ceil_div(kHeight, 32)];
#pragma unroll
  for (int i = 0; i < ceil_div(kHeight, 32); ++i) {
    held[i] = __ldcg(tile.cells(term, plane) + unpadded(job.mix, tile, origin + min(lane() + 32 * i, kHeight - 1)));
  }
  const float4 snakes = __ldg(job.inner_snake + plane * kCellWords + quad_lane());
#pragma unroll
  for (int i = 0; i < ceil_div(kHeight, 32); ++i) {
    if (lane() + 32 * i < kHeight) inputs[warp][lane() + 32 * i] = held[i];
  }
  __syncwarp();

  const uint32_t* const x_words = reinterpret_cast<const uint32_t*>(inputs[warp] + kReach) + quad_lane();
  uint32_t* const out_words = reinterpret_cast<uint32_t*>(results[warp]) + quad_lane();
  const int first = lane() / 4 * kRun;
  // Unrolled, these arrays are sliding windows: each element lives for a few rows only. s[j] is at 2 first + j - 5.
  float2 x[kRun + 2 * kReach], s[2 * kRun + 2 * kReach];
#pragma unroll
  for (int i = 0; i < kRun + 2 * kReach; ++i) {
    x[i] = unpack(x_words[(first + i - kReach) * kCellWords]);
    if (i < kReach) continue;
    const int j = 2 * (i - kReach);
    s[j] = upsampled(job, snakes, true, [&](int k) { return x[i - 3 + k]; });
    s[j + 1] = upsampled(job, snakes, false, [&](int k) { return x[i - 2 + k]; });
    if (i < 2 * kReach) continue;
    float2 sum{};
#pragma unroll
    for (int k = 0; k < kFilterTaps; ++k) sum = add_product(sum, job.down[k], s[j + 2 - kFilterTaps + k]);
    out_words[(first + i - 2 * kReach) * kCellWords] = pack(sum.x, sum.y);
  }
  __syncwarp();

  // The rows at a segment's ends are done again, with s replicated.
  const int length = tile.length(job.mix.rate, job.mix.extra), edge = lane() / 4;
  const int row = edge < kEdgeRows ? edge : length - 2 * kEdgeRows + edge;
  if (edge < 2 * kEdgeRows && (edge < kEdgeRows || row >= kEdgeRows) && tile.rows.holds(row)) {
    float2 sum{};
#pragma unroll 1
    for (int k = 0; k < kFilterTaps; ++k) {
      const int m = min(max(2 * row + k - kReach, 0), 2 * length - 1);
      const auto near = [&](int i) { return unpack(x_words[(m / 2 + i - origin) * kCellWords]); };
      sum = add_product(sum, job.down[k], upsampled(job, snakes, m % 2, near));
    }
    out_words[(row - origin) * kCellWords] = pack(sum.x, sum.y);
  }
  __syncwarp();
  Cell* const cells = tile.cells(job.result, plane) + origin;
  for (int i = lane(); i < tile.rows.stop - origin; i += 32) cells[i] = results[warp][i];
}

}  // namespace

const Kernel<AntiAlias> kAntiAliasKernel{anti_alias, kRows, kWarps * kCellChannels, 32 * kWarps};

}  // namespace trtwave::decoder
