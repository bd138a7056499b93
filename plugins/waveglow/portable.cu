// A layer as two kernels, the gate and the mix, for sm_75 and later. layout.h has the maths and the memory layout, and
// portable_product.cuh the main loop. A block takes some rows of one phase, and some of the product's columns.
#include <algorithm>

#include "common/resources.h"
#include "waveglow/portable_layer.cuh"
#include "waveglow/tactics.h"

namespace trtwave {
namespace portable {
namespace {

// Columns vary fastest and phases slowest, so that the blocks that run together share both operands in a small L2.
template <class T>
struct Place {
  int row, column, phase;

  static dim3 grid(const Layers& layers, int columns) {
    return dim3(ceil_div(columns, T::kColumns) * ceil_div(layers.rows, T::kRows), layers.phases);
  }

  __device__ __forceinline__ explicit Place(int columns) {
    const int parts = ceil_div(columns, T::kColumns);
    row = blockIdx.x / parts * T::kRows, column = blockIdx.x % parts * T::kColumns, phase = blockIdx.y;
  }

  __device__ __forceinline__ Operands operands(const Layers& layers, const Run& run, int columns) const {
    return operands_of(layers, run, row, column, columns);
  }

  __device__ __forceinline__ RowPair rows(const Layers& layers, int layer) const {
    return RowPair(layers, layer, phase, row + T::warp_row());
  }
};

template <class T>
__global__ __launch_bounds__(T::kThreads) void gate_layer(const __grid_constant__ Layers layers, int layer) {
  const Place<T> place(layers.gate_columns());
  const int column = place.column + T::warp_column();
  Product<T> product;
#pragma unroll
  for (auto& acc : product.acc)
    start_from_bias<T::kWarpColumns>(acc, layers.biases + layers.gate_bias(layer, place.phase) + column);
  product.accumulate(layers.gate_blocks(layer), layers.gate_runs(layer), [&](int run) {
    return place.operands(layers, layers.gate_run(layer, place.phase, run), T::kColumns);
  });
#pragma unroll
  for (int f = 0; f < T::kFragments; ++f) {
    uint32_t gated[T::kWarpColumns / 8];
    gate<T::kWarpColumns>(product.acc[f], gated);
    place.rows(layers, layer).below(f).template store_gated<T::kWarpColumns / 2>(gated, column / 2);
  }
}

// A flow's last layer has no residual, and takes one block across for `out` alone.
TRTWAVE_INLINE int mix_grid_columns(const Geometry& g, int layer) { return g.has_residual(layer) ? g.channels : 1; }

// Turing has shared memory for only one block of the mix in a multiprocessor, so it need not ration registers.
constexpr int kMixBlocks = Copy::kAsynchronous ? 3 : 1;

template <class T>
__global__ __launch_bounds__(T::kThreads, kMixBlocks) void mix_layer(const __grid_constant__ Layers layers, int layer) {
  const Place<T> place(mix_grid_columns(layers, layer));
  const auto operands = [&](int run) {
    const int columns = residual_columns(layers, layer) - place.column;
    return place.operands(layers, layers.mix_run(layer, place.phase, run), columns);
  };
  const bool with_out = place.column + T::warp_column() == 0;
  Product<T, true> product;
  product.begin(layers.mix_runs(layer), operands);
  const Residual<T> residual(layers, layer, place.phase, place.row, place.column);
  float out_before[T::kFragments][4] = {};
#pragma unroll
  for (int f = 0; f < T::kFragments; ++f) {
    if (with_out) place.rows(layers, layer).below(f).load_out(out_before[f]);
  }
  residual.start(product);
  product.finish(layers.mix_blocks(layer), layers.mix_runs(layer), operands);
  residual.store(product);
#pragma unroll
  for (int f = 0; f < T::kFragments; ++f) {
    if (with_out) place.rows(layers, layer).below(f).store_out(out_before[f], product.out[f]);
  }
}

// The mix is short and bound by memory, so it wants many small blocks whatever the gate does.
using Mix = Tile<64, 128, 32, 64, 3>;

template <class Gate>
struct Kernels {
  static constexpr unsigned kGateBytes = Product<Gate>::kSharedBytes, kMixBytes = Product<Mix, true>::kSharedBytes;
  static constexpr unsigned kBytesAnywhere = 48 * 1024;
  static_assert(kMixBytes <= kBytesAnywhere);

  static std::string prepare(const Geometry& geometry) {
    if (geometry.gate_columns() % Gate::kColumns)
      return "has no tiling for " + std::to_string(geometry.channels) + " channels";
    if (int(kGateBytes) > device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin)) {
      return "needs " + std::to_string(kGateBytes / 1024) + " KiB of shared memory";
    }
    allow_shared_bytes(gate_layer<Gate>, kGateBytes), allow_shared_bytes(mix_layer<Mix>, kMixBytes);
    return {};
  }

  static void enqueue(const Layers& layers, int first, int end, Queue& queue) {
    for (int layer = first; layer < end; ++layer) {
      const dim3 gates = Place<Gate>::grid(layers, layers.gate_columns());
      const dim3 mixes = Place<Mix>::grid(layers, mix_grid_columns(layers, layer));
      queue.launch(gate_layer<Gate>, {gates, Gate::kThreads, kGateBytes}, layers, layer);
      queue.launch(mix_layer<Mix>, {mixes, Mix::kThreads, kMixBytes}, layers, layer);
    }
  }

  static Tactic tactic(TacticId id, const char* name) {
    return {{id, name, kGateBytes <= kBytesAnywhere, Gate::kFp16Partial}, prepare, enqueue};
  }
};

}  // namespace
}  // namespace portable

std::vector<Tactic> portable_tactics() {
  using namespace portable;
  return {
      Kernels<Tile<128, 128, 64, 64, 3>>::tactic(kMma128x128, "mma_128x128"),
      Kernels<Tile<128, 128, 64, 64, 2>>::tactic(kMma128x128TwoStages, "mma_128x128_two_stages"),
      Kernels<Tile<128, 256, 64, 64, 4>>::tactic(kMma128x256, "mma_128x256"),
      Kernels<Tile<64, 128, 32, 64, 3>>::tactic(kMma64x128, "mma_64x128"),
      Kernels<Tile<128, 128, 32, 64, 3, true>>::tactic(kMma128x128Fp16Partial, "mma_128x128_fp16_partial"),
  };
}

}  // namespace trtwave
