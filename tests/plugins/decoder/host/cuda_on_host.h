// Lets a C++ compiler build the portable kernels for the CPU, so that a machine with no GPU can test the launch table,
// the plans and the kernels' indexing. It shows nothing of races, of speed, or of how a GPU rounds.
//
// Each thread of a block is a fiber that runs until it waits for its warp or its block. common/ replaces the headers
// that hold PTX.
#pragma once

#include <cuda_fp16.h>
#include <cuda_runtime_api.h>
#include <vector_functions.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>

#undef __shared__
#define __shared__ thread_local
#undef __grid_constant__
#define __grid_constant__
#undef __launch_bounds__
#define __launch_bounds__(...)

using std::abs, std::isfinite, std::isnan, std::max, std::min, std::signbit;

inline uint3 threadIdx, blockIdx;
inline dim3 blockDim, gridDim;

void run_grid(dim3 blocks, unsigned threads, size_t shared_bytes, const std::function<void()>& kernel);
char* shared_memory();
void __syncthreads();
void __syncwarp();

// What every lane of the warp offered.
template <class T>
const T* exchange(const T& value) {
  static T offered[2][32];  // One warp runs at a time, and its lanes in order.
  static int turn;
  T* lanes = offered[(turn += threadIdx.x % 32 == 0) % 2];
  lanes[threadIdx.x % 32] = value;
  __syncwarp();
  return lanes;
}

template <class To, class From>
To bits_as(From value) {
  To result;
  return std::memcpy(&result, &value, sizeof result), result;
}

template <class T>
T __shfl_xor_sync(unsigned, T value, int distance) {
  return exchange(value)[threadIdx.x % 32 ^ distance];
}

inline unsigned __ballot_sync(unsigned, bool vote) {
  unsigned mask = 0;
  const bool* votes = exchange(vote);
  for (int lane = 0; lane < 32; ++lane) mask |= unsigned(votes[lane]) << lane;
  return mask;
}

template <class T>
T __ldg(const T* address) {
  return *address;
}
#define __ldcg __ldg
#define __ldca __ldg
#define __popc __builtin_popcount
#define __clz __builtin_clz
#define __sinf sinf
#define __expf expf
#define __float_as_int bits_as<int>
#define __float_as_uint bits_as<unsigned>

template <class T>
void atomicMin(T* address, T value) {
  *address = min(*address, value);
}
template <class T>
void atomicMax(T* address, T value) {
  *address = max(*address, value);
}

inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fsub_rn(float a, float b) { return a - b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fdividef(float a, float b) { return a / b; }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline float sinpif(float x) { return sin(M_PI * x); }
inline float cospif(float x) { return cos(M_PI * x); }
inline void sincospif(float x, float* sine, float* cosine) { *sine = sinpif(x), *cosine = cospif(x); }

inline unsigned __brev(unsigned x) {
  unsigned reversed = 0;
  for (int bit = 0; bit < 32; ++bit) reversed |= (x >> bit & 1) << (31 - bit);
  return reversed;
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  unsigned result = 0;
  for (int i = 0; i < 4; ++i) result |= ((uint64_t(high) << 32 | low) >> 8 * (selector >> 4 * i & 7) & 255) << 8 * i;
  return result;
}
