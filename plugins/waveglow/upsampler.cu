#include "waveglow/upsampler.h"

#include <utility>

#include "waveglow/portable_product.cuh"

namespace trtwave {
namespace {

using Square = portable::Tile<128, 128, 64, kBlock, 3>;
constexpr int kWarpColumns = Square::kWarpColumns;

// One matrix for each phase. Element (row, 64 b + c) is at phase * phase_stride + row * row_stride + b * block_stride +
// c.
template <class T>
struct Matrices {
  T* data;
  size_t phase_stride;
  int row_stride, block_stride;
};

// Rounds a fragment to fp16 values from column to column, adding each one's rounding error to the next. Adjacent bands
// of a mel are alike, so the errors of their weights then nearly cancel. fragments.cuh has the layout.
__device__ __forceinline__ void round_with_carry(float* acc) {
#pragma unroll
  for (int h = 0; h < 2; ++h) {
    float carry = 0;
#pragma unroll
    for (int j = 0; j < kWarpColumns / 8; ++j) {
      for (int q = 0; q < 4; ++q) {
#pragma unroll
        for (int e = 0; e < 2; ++e) {
          if (quad_lane() != q) continue;
          float& value = acc[4 * j + 2 * h + e];
          const float wanted = value == 0 ? 0 : value + carry;  // A frame beyond the kernel stays unread.
          value = __half2float(__float2half(wanted)), carry = wanted - value;
        }
        carry = __shfl_sync(~0u, carry, q, 4);
      }
    }
  }
}

enum Result { kFeatures, kFoldedWeights };

// target[rows][columns] = left[rows][inner] weights[columns][inner]^T, the weights being stored in blocks.
template <Result R>
__global__ __launch_bounds__(Square::kThreads) void multiply(Matrices<half> target, Matrices<const half> left,
                                                             const half* weights, int rows, int columns, int inner) {
  const int first_row = blockIdx.x * Square::kRows, first_column = blockIdx.y * Square::kColumns, phase = blockIdx.z;
  const int column = first_column + Square::warp_column();
  portable::Product<Square> product;
  product.accumulate(inner / kBlock, 1, [&](int) {
    return portable::Operands{left.data + phase * left.phase_stride,
                              left.row_stride,
                              left.block_stride,
                              first_row,
                              rows,
                              weights + size_t(phase) * inner * columns + first_column * kBlock,
                              columns * kBlock,
                              columns - first_column,
                              0,
                              inner / kBlock};
  });
  if (column >= columns) return;
  half* block = target.data + phase * target.phase_stride + size_t(column / kBlock) * target.block_stride;
#pragma unroll
  for (int f = 0; f < Square::kFragments; ++f) {
    if constexpr (R == kFoldedWeights) round_with_carry(product.acc[f]);
    uint32_t pairs[kWarpColumns / 4];
#pragma unroll
    for (int i = 0; i < kWarpColumns / 4; ++i) pairs[i] = pack(product.acc[f][2 * i], product.acc[f][2 * i + 1]);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int row = first_row + Square::warp_row() + 16 * f + 8 * (i % 2) + lane() / 4;
      store_32_columns(pairs + i / 2 * 8 + i % 2, block + size_t(row) * target.row_stride + i / 2 * 32, row < rows);
    }
  }
}

template <Result R>
void launch_multiply(Matrices<half> target, Matrices<const half> left, const half* weights, int rows, int columns,
                     int inner, int phases, Queue& queue) {
  const dim3 blocks(ceil_div(rows, Square::kRows), ceil_div(columns, Square::kColumns), phases);
  queue.launch(multiply<R>, {blocks, Square::kThreads, portable::Product<Square>::kSharedBytes}, target, left, weights,
               rows, columns, inner);
}

// [inputs / 64][outputs][64] to [outputs / 64][inputs][64], for each phase.
__global__ void transpose(half* target, const half* source, int inputs, int outputs) {
  const int input = blockIdx.x, output = blockIdx.y * kBlock + threadIdx.x;
  const size_t phase = size_t(blockIdx.z) * inputs * outputs;
  target[phase + (blockIdx.y * inputs + input) * kBlock + threadIdx.x] =
      source[phase + (input / kBlock * outputs + output) * kBlock + input % kBlock];
}

}  // namespace

Upsampler::Upsampler(const Geometry& g, trtwave_bytes weights, cudaStream_t stream)
    : geometry_(g), weights_(uploaded<half>(weights, stream)) {
  load_kernels(multiply<kFeatures>);
  if (g.folded) {
    const DeviceArray<half> packed = std::exchange(weights_, device_array<half>(weight_count(g)));
    const dim3 blocks(g.window_width(), g.feature_width() / kBlock, g.phases);
    Queue(stream).launch(transpose, {blocks, kBlock}, weights_.get(), packed.get(), g.window_width(),
                         g.feature_width());
    check(cudaStreamSynchronize(stream), "preparing the upsampler");
  }
}

void Upsampler::fold(const half* conditioning, half* folded, Queue& queue) const {
  const Geometry& g = geometry_;
  const int rows = g.gate_columns();
  const size_t folded_size = size_t(rows) * g.window_width();
  for (int layer = 0; layer < g.layers; ++layer) {
    const Matrices<half> target{folded + layer * g.phases * folded_size, folded_size, kBlock, rows * kBlock};
    const Matrices<const half> left{conditioning + size_t(layer) * rows * g.feature_width(), 0, kBlock, rows * kBlock};
    launch_multiply<kFoldedWeights>(target, left, weights_.get(), rows, g.window_width(), g.feature_width(), g.phases,
                                    queue);
  }
}

void Upsampler::upsample(const Workspace& workspace, Queue& queue) const {
  const Geometry& g = geometry_;
  const Matrices<half> target{workspace.conditioning, workspace.index(1, 0) * g.feature_width(), g.feature_width(),
                              kBlock};
  const Matrices<const half> left{workspace.mel, 0, g.window_width(), kBlock};
  launch_multiply<kFeatures>(target, left, weights_.get(), workspace.rows, g.feature_width(), g.window_width(),
                             g.phases, queue);
}

}  // namespace trtwave
