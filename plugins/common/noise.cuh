// Gaussian noise as a function of seed and position: the same map as trtwave/models/noise.py.
#pragma once

#include <cstdint>

namespace trtwave {

// Philox4x32-10, from Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3" (2011).
__device__ __forceinline__ uint4 philox(uint64_t key, uint64_t counter) {
  uint4 x = make_uint4(counter, counter >> 32, 0, 0);
  uint2 k = make_uint2(key, key >> 32);
#pragma unroll
  for (int round = 0; round < 10; ++round) {
    const uint64_t first = uint64_t(0xD2511F53) * x.x, second = uint64_t(0xCD9E8D57) * x.z;
    x = make_uint4((second >> 32) ^ x.y ^ k.x, second, (first >> 32) ^ x.w ^ k.y, first);
    k = make_uint2(k.x + 0x9E3779B9, k.y + 0xBB67AE85);
  }
  return x;
}

// Box-Muller: each pair of a block's words gives two samples.
__device__ __forceinline__ float gaussian(uint64_t seed, uint64_t sample) {
  const auto uniform = [](uint32_t word) { return ((word >> 9) + 0.5f) * 0x1p-23f; };
  const uint4 words = philox(seed, sample / 4);
  const float radius = sqrtf(-2 * logf(uniform(sample & 2 ? words.z : words.x)));
  const float half_turns = 2 * uniform(sample & 2 ? words.w : words.y);
  return radius * (sample & 1 ? sinpif(half_turns) : cospif(half_turns));
}

}  // namespace trtwave
