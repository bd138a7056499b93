// A whole layer in one launch, within sm_86's 99 KiB of shared memory. layout.h has the maths and the memory layout.
//
// A block takes some rows of one phase. It makes passes over the gate's columns, keeps the gated values in shared
// memory, and mixes them from there, so they never reach DRAM and x is read once less:
//
//   in the gate   | gated values of the first pass | the gate's ring                       |
//   in the mix    | all the gated values                       | the mix's ring, of weights |
//
// A block has its multiprocessor to itself, so nothing else hides its waits, and each load starts well before its
// use. It adds in the same order as the kernels in portable.cu, and so gives the same bits.
#include <algorithm>

#include "common/resources.h"
#include "waveglow/portable_layer.cuh"
#include "waveglow/tactics.h"

namespace trtwave {
namespace portable {
namespace {

constexpr int kColumns = 256;  // of a pass, and the most that the mix has
constexpr int kMaxSharedBytes = 99 * 1024;

// Blocks that run together should read the same x and the same conditioning weights, or a small L2 keeps neither. So
// the rows are cut into bands, and within a band the phases follow one another a dilation apart.
struct Order {
  int tiles, band;  // in tiles
  int stride;       // between phases; it divides their number

  __device__ __forceinline__ int2 tile_and_phase(int phases) const {
    const int first = blockIdx.x / (band * phases) * band, rest = blockIdx.x - first * phases;
    const int size = min(band, tiles - first), walked = rest / size * stride;
    return {first + rest % size, walked % phases + walked / phases};
  }
};

template <int Rows, int WarpRows, int WarpColumns, int MixStages>
struct Tiling {
  using Gate = Tile<Rows, kColumns, WarpRows, WarpColumns, 3>;
  using Mix = Tile<Rows, kColumns, WarpRows, WarpColumns, MixStages>;
  using GateProduct = Product<Gate>;
  using MixProduct = Product<Mix, false, true>;
  static constexpr int kRows = Rows;

  // Gated values are stored as the rows of a ring's stages are: 32 channels of every row, then the next 32.
  TRTWAVE_INLINE static constexpr int gated_bytes(int channels) { return channels * Rows * sizeof(half); }
  __device__ __forceinline__ static int gated_offset(int row, unsigned channel) {
    return gated_bytes(channel / kStep * kStep) + swizzled(row, channel % kStep / 8);
  }

  static constexpr int kGateRing = gated_bytes(kColumns / 2), kMixRing = gated_bytes(kColumns);
  static constexpr unsigned kSharedBytes =
      std::max(kGateRing + GateProduct::kSharedBytes, kMixRing + MixProduct::kSharedBytes);
};

// A lane's two values of a row of weights, from `k` on, as mma takes them.
__device__ __forceinline__ uint32_t weight_pair(const Layers& layers, size_t first_row, int k) {
  return __ldg(reinterpret_cast<const uint32_t*>(layers.weights + (first_row + lane() / 4) * kBlock + k) + quad_lane());
}

template <class T, class Gate = typename T::Gate>
__device__ __forceinline__ void keep_gated(const Product<Gate>& product, char* memory, int column) {
  const unsigned channel = unsigned(column + Gate::warp_column()) / 2;
#pragma unroll
  for (int f = 0; f < Gate::kFragments; ++f) {
    uint32_t gated[Gate::kWarpColumns / 8];
    gate<Gate::kWarpColumns>(product.acc[f], gated);
#pragma unroll
    for (int i = 0; i < Gate::kWarpColumns / 8; ++i) {
      char* first = memory + T::gated_offset(Gate::warp_row() + lane() / 4, channel + i / 2 * 8);
      reinterpret_cast<uint32_t*>(first + (16 * f + 8 * (i % 2)) * kStepBytes)[quad_lane()] = gated[i];
    }
  }
}

// The first layer's x is its input times `start`. That product is too small to be worth room in shared memory.
template <class Mix>
__device__ __forceinline__ void add_start(Product<Mix, false, true>& product, const Layers& layers, int phase,
                                          int row) {
  const RowPair rows(layers, 0, phase, row + Mix::warp_row());
  uint32_t input[Mix::kFragments][4];
#pragma unroll
  for (int f = 0; f < Mix::kFragments; ++f) rows.below(f).load_input(input[f]);
#pragma unroll
  for (int j = 0; j < Mix::kWarpColumns / 8; ++j) {
    const int first = layers.start_row() + Mix::warp_column() + 8 * j, k = 16 * kOwnTap;
    const uint32_t weights[] = {weight_pair(layers, first, k), weight_pair(layers, first, k + 8)};
#pragma unroll
    for (int f = 0; f < Mix::kFragments; ++f) mma(product.acc[f] + 4 * j, input[f], weights);
  }
}

// So is the product for `out`, of which each warp takes 16 rows.
template <class T>
class Out {
  static constexpr int kSlices = kColumns / 16;

 public:
  // It starts the loads, which other work should then hide.
  __device__ __forceinline__ Out(const Layers& layers, int layer, int phase, int row)
      : rows_(layers, layer, phase, row + warp_row()), narrow_(layers.channels < kColumns) {
    if (warp_row() < T::kRows) rows_.load_out(before_);
#pragma unroll
    for (int i = 0; i < 2 * kSlices; ++i) {
      const int block = min(8 * i / kBlock, layers.channel_blocks() - 1);
      const int first = layers.mix_row(layer) + block * layers.mix_columns() + layers.channels;
      weights_[i] = weight_pair(layers, first, 8 * i % kBlock);
    }
  }

  __device__ __forceinline__ void add(const char* memory) const {
    if (warp_row() >= T::kRows) return;
    float out[4] = {};
#pragma unroll
    for (int k = 0; k < kSlices; ++k) {
      if (k == kSlices / 2 && narrow_) break;
      uint32_t gated[4];
      load_matrices(gated,
                    shared_address(memory) + T::gated_offset(warp_row() + lane() % 16, 16 * k + lane() / 16 * 8));
      mma(out, gated, weights_ + 2 * k);
    }
    rows_.store_out(before_, out);
  }

 private:
  __device__ __forceinline__ static int warp_row() { return threadIdx.x / 32 * 16; }

  const RowPair rows_;
  const bool narrow_;
  float before_[4] = {};
  uint32_t weights_[2 * kSlices];
};

template <class T>
__global__ __launch_bounds__(T::Gate::kThreads) void whole_layer(const __grid_constant__ Layers layers, int layer,
                                                                 Order order) {
  using Gate = typename T::Gate;
  extern __shared__ __align__(128) char memory[];
  const int2 place = order.tile_and_phase(layers.phases);
  const int row = place.x * T::kRows, phase = place.y;

  // Working a run out in the main loop would stop every warp for as long as half a step takes.
  __shared__ Operands runs[4];
  static_assert(sizeof runs + T::kSharedBytes <= kMaxSharedBytes);
  if (const int run = threadIdx.x; run < layers.gate_runs(layer)) {
    runs[run] = operands_of(layers, layers.gate_run(layer, phase, run), row, 0, kColumns);
  }
  __syncthreads();
  int column = 0;
  const auto gate_operands = [&](int run) {
    Operands operands = runs[run];
    operands.weights += column * kBlock;
    return operands;
  };
  const auto mix_operands = [&](int) {
    return operands_of(layers, layers.mix_run(layer, phase, 0), row, 0, layers.channels);
  };

  typename T::GateProduct gates(T::kGateRing);
  float bias[Gate::kWarpColumns / 2];
  const auto begin_pass = [&] {
    start_from_bias<Gate::kWarpColumns>(bias,
                                        layers.biases + layers.gate_bias(layer, phase) + column + Gate::warp_column());
    gates.begin(layers.gate_runs(layer), gate_operands);
  };
  begin_pass();
  while (true) {
    gates.start_from(bias);
    gates.finish(layers.gate_blocks(layer), layers.gate_runs(layer), gate_operands);
    __syncthreads();
    if (column + kColumns == layers.gate_columns()) break;
    column += kColumns;
    begin_pass();
    keep_gated<T>(gates, memory, column - kColumns);
  }

  typename T::MixProduct mix(T::kMixRing);
  const Out<T> out(layers, layer, phase, row);
  if (layers.has_residual(layer)) mix.begin(1, mix_operands);
  const Residual<typename T::Mix> residual(layers, layer, phase, row, 0);
  keep_gated<T>(gates, memory, column);
  __syncthreads();
  out.add(memory);
  if (!layers.has_residual(layer)) return;
  residual.start(mix);
  mix.finish(layers.channel_blocks(), 1, mix_operands);
  if (layer == 0 && residual.exists()) add_start(mix, layers, phase, row);
  residual.store(mix);
}

// Two heights, so that the last wave of blocks seldom leaves much of the GPU idle.
using Tall = Tiling<kFusedHeights[0], kFusedHeights[0], 32, 2>;
using Short = Tiling<kFusedHeights[1], kFusedHeights[1] / 2, 64, 3>;

std::string prepare(const Geometry& geometry) {
  if (geometry.channels != kColumns && geometry.gate_columns() != kColumns) {
    return "has no tiling for " + std::to_string(geometry.channels) + " channels";
  }
  if (device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin) < kMaxSharedBytes) {
    return "needs " + std::to_string(kMaxSharedBytes / 1024) + " KiB of shared memory";
  }
  allow_shared_bytes(whole_layer<Tall>, Tall::kSharedBytes),
      allow_shared_bytes(whole_layer<Short>, Short::kSharedBytes);
  return {};
}

template <class T>
void launch(const Layers& layers, int first, int end, Queue& queue) {
  const int tiles = ceil_div(layers.rows, T::kRows);
  // Three planes of a band take a quarter of L2. The rest is for the weights and for what is written.
  const int band =
      std::clamp(device_attribute(cudaDevAttrL2CacheSize) / (12 * T::gated_bytes(layers.channels)), 1, tiles);
  const Grid grid{unsigned(tiles * layers.phases), T::Gate::kThreads, T::kSharedBytes};
  for (int layer = first; layer < end; ++layer) {
    const int stride = layers.phases % (1 << layer) == 0 ? 1 << layer : 1;
    queue.launch(whole_layer<T>, grid, layers, layer, Order{tiles, band, stride});
  }
}

void enqueue(const Layers& layers, int first, int end, Queue& queue) {
  const int height = fused_height(layers, layers.rows, device_attribute(cudaDevAttrMultiProcessorCount));
  height == Tall::kRows ? launch<Tall>(layers, first, end, queue) : launch<Short>(layers, first, end, queue);
}

}  // namespace
}  // namespace portable

Tactic portable_fused_tactic() {
  return {{kMmaFused, "mma_fused", false, false}, portable::prepare, portable::enqueue};
}

}  // namespace trtwave
