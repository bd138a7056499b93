// What the portable kernels share: a layer's operands, and the two ends of its mix.
#pragma once

#include "waveglow/portable_product.cuh"

namespace trtwave::portable {

// For a block whose rows start at `row`, and of whose columns, from `column` on, `columns` exist.
__device__ __forceinline__ Operands operands_of(const Layers& layers, const Run& run, int row, int column,
                                                int columns) {
  const int width = layers.width(run.source);
  return {layers.base(run.source) + layers.index(run.plane, 0) * width,
          width,
          kBlock,
          row + run.shift,
          layers.rows,
          layers.weights + size_t(run.weight_row + column) * kBlock,
          run.weight_step * kBlock,
          columns,
          layers.channels - column,
          run.blocks};
}

// A flow's last layer has no residual, and computes `out` alone.
TRTWAVE_INLINE int residual_columns(const Geometry& g, int layer) { return g.has_residual(layer) ? g.channels : 0; }

// The two ends of a warp's share of the residual: it starts from x and the bias, and becomes the next layer's x.
template <class T>
class Residual {
  static constexpr int kColumns = T::kWarpColumns;

 public:
  // For the block at `row` and `column`. It starts the loads, which other work should then hide.
  __device__ __forceinline__ Residual(const Layers& layers, int layer, int phase, int row, int column)
      : rows_(layers, layer, phase, row + T::warp_row()),
        column_(column + T::warp_column()),
        exists_(column_ < residual_columns(layers, layer)) {
    if (!exists_) return;
    start_from_bias<kColumns>(bias_, layers.biases + layers.mix_bias(layer) + column_);
#pragma unroll
    for (int f = 0; f < T::kFragments; ++f) {
      rows_.below(f).load_x<kColumns>(x_[f], column_);
      owned_ |= rows_.below(f).owned() << 2 * f;
    }
  }

  __device__ __forceinline__ bool exists() const { return exists_; }

  template <class Mix>
  __device__ __forceinline__ void start(Mix& mix) const {
    mix.start_from(bias_);
#pragma unroll
    for (int f = 0; f < T::kFragments; ++f) RowPair::add_x<kColumns>(mix.acc[f], x_[f]);
  }

  template <class Mix>
  __device__ __forceinline__ void store(const Mix& mix) const {
    if (!exists_) return;
#pragma unroll
    for (int f = 0; f < T::kFragments; ++f) rows_.below(f).store_x<kColumns>(mix.acc[f], column_, owned_ >> 2 * f);
  }

 private:
  const RowPair rows_;
  const int column_;
  const bool exists_;
  int owned_ = 0;
  float bias_[kColumns / 2] = {};
  uint4 x_[T::kFragments][kColumns / 16] = {};
};

}  // namespace trtwave::portable
