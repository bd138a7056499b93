// The epilogues of a layer, on accumulators in the layout that mma.sync and wgmma share.
//
// A warp holds 16 rows. Lane 4 r + q holds rows r and r + 8, and of each 8 columns, 2 q and 2 q + 1:
//
//   acc[4 j + 2 h + e] = (row r + 8 h, column 8 j + 2 q + e)
//
// The weights' columns are ordered to suit it. In the gate, 8 tanh columns alternate with their 8 sigmoid columns. In
// the mix, each 32 columns are permuted so that a lane's share is 8 adjacent channels.
#pragma once

#include <cstdint>

#include "common/warp.cuh"
#include "waveglow/layout.h"

namespace trtwave {

// Starts N columns of accumulators from their bias.
template <int N>
__device__ __forceinline__ void start_from_bias(float* acc, const float* bias) {
#pragma unroll
  for (int j = 0; j < N / 8; ++j) {
    const float2 pair = reinterpret_cast<const float2*>(bias)[4 * j + quad_lane()];
    acc[4 * j] = acc[4 * j + 2] = pair.x;
    acc[4 * j + 1] = acc[4 * j + 3] = pair.y;
  }
}

// 2 tanh(t) sigmoid(2 s) = tanh(t) + tanh(t) tanh(s); the weights before and after carry the factors of two.
__device__ __forceinline__ float gate_value(float t, float s) {
  t = fast_tanh(t);
  return fmaf(t, fast_tanh(s), t);
}

// Gates N columns into N / 2 fp16 channels. Each four registers are a tensor-core A operand of 16 channels.
template <int N>
__device__ __forceinline__ void gate(const float* acc, uint32_t* gated) {
#pragma unroll
  for (int i = 0; i < N / 8; ++i) {
    const float* t = acc + i / 2 * 8 + i % 2 * 2;
    gated[i] = pack(gate_value(t[0], t[4]), gate_value(t[1], t[5]));
  }
}

// Stores 32 fp16 columns of one row, of which each lane of a quad holds pairs[0], [2], [4] and [6]. The quad transposes
// them first, so that each lane writes 16 bytes.
__device__ __forceinline__ void store_32_columns(const uint32_t* pairs, half* target, bool inside) {
  uint32_t v[4] = {pairs[0], pairs[2], pairs[4], pairs[6]};
#pragma unroll
  for (int bit = 1; bit <= 2; bit *= 2) {
    const bool upper = quad_lane() & bit;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (i & bit) continue;
      const uint32_t received = __shfl_xor_sync(~0u, upper ? v[i] : v[i + bit], bit);
      v[i] = upper ? received : v[i];
      v[i + bit] = upper ? v[i + bit] : received;
    }
  }
  if (inside) reinterpret_cast<uint4*>(target)[quad_lane()] = make_uint4(v[0], v[1], v[2], v[3]);
}

// A lane's two rows of one layer and phase, and their traffic with the workspace.
// Loads bypass L1, since another block of the same launch may have written the data.
class RowPair {
 public:
  __device__ __forceinline__ RowPair(const Layers& layers, int layer, int phase, int warp_row)
      : layers_(layers), layer_(layer), phase_(phase), warp_row_(warp_row) {}

  // In a tile that ends at a multiple of 8 rows, and so perhaps between a lane's two.
  __device__ __forceinline__ RowPair(const Layers& layers, int layer, int phase, int warp_row, int end_row)
      : layers_(layers), layer_(layer), phase_(phase), warp_row_(warp_row), end_row_(end_row), has_end_(true) {}

  __device__ __forceinline__ RowPair below(int fragments) const {
    return {layers_, layer_, phase_, warp_row_ + 16 * fragments};
  }

  __device__ __forceinline__ int phase() const { return phase_; }
  __device__ __forceinline__ int warp_row() const { return warp_row_; }

  // A workspace's rows come in 32s, so the warp's 16 are all inside it or all outside.
  __device__ __forceinline__ bool inside(int h = 0) const {
    return has_end_ ? warp_row_ + 8 * h < end_row_ : warp_row_ < layers_.rows;
  }

  template <int Channels>
  __device__ __forceinline__ void store_gated(const uint32_t* gated, int channel) const {
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      half* target = layers_.planes_at(layers_.gated_plane(phase_), row(h)) + channel;
#pragma unroll
      for (int i = 0; i < Channels / 32; ++i) store_32_columns(gated + 8 * i + h, target + 32 * i, inside(h));
    }
  }

  // The first layer has no x: its product adds the input's share instead.
  template <int Channels>
  __device__ __forceinline__ void load_x(uint4* x, int channel) const {
#pragma unroll
    for (int i = 0; i < Channels / 16; ++i) {
      x[i] = load_if(layer_ > 0 && inside(i % 2), x_at(layer_, i % 2, channel) + i / 2 * 4);
    }
  }

  template <int Channels>
  __device__ __forceinline__ static void add_x(float* acc, const uint4* x) {
#pragma unroll
    for (int i = 0; i < Channels / 16; ++i) {
      const uint32_t pairs[4] = {x[i].x, x[i].y, x[i].z, x[i].w};
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const float2 pair = unpack(pairs[j]);
        acc[i / 2 * 16 + 4 * j + i % 2 * 2] += pair.x;
        acc[i / 2 * 16 + 4 * j + i % 2 * 2 + 1] += pair.y;
      }
    }
  }

  // The input's own tap, as a tensor-core A operand. It is all that `start` reads.
  __device__ __forceinline__ void load_input(uint32_t (&input)[4]) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const half* tap = layers_.input + layers_.index(phase_, row(i % 2)) * kBlock + 16 * kOwnTap;
      input[i] = inside(i % 2) ? __ldcg(reinterpret_cast<const uint32_t*>(tap + i / 2 * 8) + quad_lane()) : 0;
    }
  }

  // Bit h is set if row h belongs to an utterance.
  __device__ __forceinline__ int owned() const {
    const int* owner = layers_.owner + row(0);
    const int owners[] = {inside(0) ? owner[0] : -1, inside(1) ? owner[8] : -1};
    return (owners[0] >= 0) | (owners[1] >= 0) << 1;
  }

  // The i-th 16 bytes of x, as load_x() numbers them.
  // Gaps get zero by selection, not by a product, so that not even a NaN crosses to the next utterance.
  __device__ __forceinline__ static uint4 new_x(const float* acc, int i, int owned) {
    const float* a = acc + i / 2 * 16 + i % 2 * 2;
    const uint4 value = make_uint4(pack(a[0], a[1]), pack(a[4], a[5]), pack(a[8], a[9]), pack(a[12], a[13]));
    return owned >> (i % 2) & 1 ? value : uint4{};
  }

  template <int Channels>
  __device__ __forceinline__ void store_x(const float* acc, int channel, int owned) const {
#pragma unroll
    for (int i = 0; i < Channels / 16; ++i) {
      store_if(inside(i % 2), x_at(layer_ + 1, i % 2, channel) + i / 2 * 4, new_x(acc, i, owned));
    }
  }

  __device__ __forceinline__ void load_out(float* out) const {
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const float2 pair = inside(h) ? __ldcg(out_at(h)) : float2{};
      out[2 * h] = pair.x;
      out[2 * h + 1] = pair.y;
    }
  }

  __device__ __forceinline__ void store_out(const float (&out)[4]) const {
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      if (inside(h)) *out_at(h) = make_float2(out[2 * h], out[2 * h + 1]);
    }
  }

  __device__ __forceinline__ void store_out(const float* before, const float* added) const {
    store_out({before[0] + added[0], before[1] + added[1], before[2] + added[2], before[3] + added[3]});
  }

 private:
  __device__ __forceinline__ int row(int h) const { return warp_row_ + lane() / 4 + 8 * h; }
  __device__ __forceinline__ uint4* x_at(int layer, int h, int channel) const {
    half* first = layers_.planes_at(layers_.x_plane(layer, phase_), lane() / 4) + 8 * quad_lane();
    return reinterpret_cast<uint4*>(first + ptrdiff_t(warp_row_ + 8 * h) * layers_.channels + channel);
  }
  __device__ __forceinline__ float2* out_at(int h) const {
    return reinterpret_cast<float2*>(layers_.out_at(phase_, row(h))) + quad_lane();
  }

  const Layers& layers_;
  const int layer_, phase_, warp_row_, end_row_ = 0;
  const bool has_end_ = false;
};

}  // namespace trtwave
