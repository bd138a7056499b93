// The functions of one value. Each rounding is spelt out, so that every kernel that uses one gets the same bits.
#pragma once

#include <math_constants.h>

#include "common/warp.cuh"
#include "decoder/layout.h"

namespace trtwave::decoder {

// Adds a word of two channels to their sums, with the leaky ReLU undone in which they were stored.
__device__ __forceinline__ void add_stored(float* sums, uint32_t word, const Leak& leak) {
  const float2 pair = unpack(word);
  sums[0] = fmaf(leak.b, fabsf(pair.x), fmaf(leak.a, pair.x, sums[0]));
  sums[1] = fmaf(leak.b, fabsf(pair.y), fmaf(leak.a, pair.y, sums[1]));
}

// Stands for a Leak that is known to change nothing.
struct NoLeak {};

__device__ __forceinline__ void add_stored(float* sums, uint32_t word, NoLeak) {
  const float2 pair = unpack(word);
  sums[0] = __fadd_rn(sums[0], pair.x), sums[1] = __fadd_rn(sums[1], pair.y);
}

__device__ __forceinline__ float leaked(float x, const Leak& leak) { return fmaf(leak.b, fabsf(x), leak.a * x); }

// sin(2 pi x f). The hardware's sine is accurate only near zero, so the whole turns come off first, without rounding.
__device__ __forceinline__ float sine_of_turns(float x, float f) {
  constexpr float kRounder = 0x1.8p23f;  // Adding it leaves no fraction, at four times the rate of rintf.
  const float whole = __fsub_rn(fmaf(x, f, kRounder), kRounder);
  return __sinf(__fmul_rn(2 * CUDART_PI_F, fmaf(x, f, -whole)));
}

// `turns` is Snake's frequency over 2 pi, which is how the constants hold it.
__device__ __forceinline__ float snake(float x, float turns, float gain) {
  const float sine = sine_of_turns(x, turns);
  return fmaf(__fmul_rn(gain, sine), sine, x);
}

// Two channels as a word: through a leaky ReLU, through their Snakes, or as what fp16 leaves out of them.
__device__ __forceinline__ uint32_t to_stored(const float* pair, const Leak& leak) {
  return pack(leaked(pair[0], leak), leaked(pair[1], leak));
}

__device__ __forceinline__ uint32_t to_stored(const float* pair, NoLeak) { return pack(pair[0], pair[1]); }

__device__ __forceinline__ uint32_t to_stored(const float* pair, const float4& snakes) {
  return pack(snake(pair[0], snakes.x, snakes.y), snake(pair[1], snakes.z, snakes.w));
}

struct RoundingError {};

__device__ __forceinline__ uint32_t to_stored(const float* pair, RoundingError) {
  const float2 rounded = unpack(pack(pair[0], pair[1]));
  return pack(__fsub_rn(pair[0], rounded.x), __fsub_rn(pair[1], rounded.y));
}

// Applies a mix's scale, shift and function to rows of `Channels` values each.
template <int Count, int Channels>
__device__ __forceinline__ void activate(float (&values)[Count], int function, const float4 (&coefficients)[Channels]) {
  const auto each = [&](auto apply) {
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      const float4& c = coefficients[i % Channels];
      values[i] = apply(fmaf(c.x, values[i], c.y), c.z, c.w);
    }
  };
  // A bounded function would turn an overflow of fp16 into a plausible number. 0 x makes that a NaN, which is reported.
  const auto bounded = [&](auto apply) { each([&](float x, float a, float b) { return fmaf(0, x, apply(x, a, b)); }); };

  if (function == TRTWAVE_SNAKE) return each([](float x, float a, float b) { return snake(x, a, b); });
  if (function == TRTWAVE_LEAKY_RELU) return each([](float x, float a, float) { return x > 0 ? x : a * x; });
  if (function == TRTWAVE_IDENTITY) return each([](float x, float, float) { return x; });
  if (function == TRTWAVE_ELU)
    return bounded([](float x, float a, float) { return x > 0 ? x : fmaf(a, __expf(x), -a); });
  if (function == TRTWAVE_CLAMP) return bounded([](float x, float a, float b) { return fminf(fmaxf(x, a), b); });
  if (function == TRTWAVE_TANH) return bounded([](float x, float, float) { return tanhf(x); });
  if (function == TRTWAVE_SIGMOID)
    return bounded([](float x, float, float) { return __fdividef(1, __fadd_rn(1, __expf(-x))); });
  if (function == TRTWAVE_EXP) return bounded([](float x, float, float) { return __expf(x); });
  if (function == TRTWAVE_SIN) return each([](float x, float, float) { return sine_of_turns(x, 0.5f / CUDART_PI_F); });
  // A divisor among fp16's subnormals has lost its bits, and the quotient would pass for a right one.
  bounded([](float x, float, float) { return fabsf(x) < 0x1p-14f ? NAN : __fdividef(1, x); });
}

}  // namespace trtwave::decoder
