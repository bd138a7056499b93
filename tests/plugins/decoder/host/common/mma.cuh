#pragma once

#include "common/warp.cuh"

namespace trtwave::portable {

inline void load_matrices(uint32_t (&m)[4], uint32_t address) {
  const uint32_t* rows = exchange(address);
  for (int i = 0; i < 4; ++i) std::memcpy(m + i, shared_memory() + rows[8 * i + lane() / 4] + 4 * quad_lane(), 4);
}

inline void mma(float* sums, const uint32_t* a, const uint32_t* b) {
  struct Operands {
    float2 a[4], b[2];
  };
  const Operands* lanes =
      exchange(Operands{{unpack(a[0]), unpack(a[1]), unpack(a[2]), unpack(a[3])}, {unpack(b[0]), unpack(b[1])}});
  for (int i = 0; i < 4; ++i) {
    for (int k = 0; k < 8; ++k) {
      const float2 x = lanes[lane() / 4 * 4 + k % 4].a[k / 4 * 2 + i / 2];
      const float2 w = lanes[(2 * quad_lane() + i % 2) * 4 + k % 4].b[k / 4];
      sums[i] += x.x * w.x + x.y * w.y;
    }
  }
}

struct Copy {
  void start(uint32_t target, const half* source, bool present) {
    present ? std::memcpy(shared_memory() + target, source, 16) : std::memset(shared_memory() + target, 0, 16);
  }
  void finish(uint32_t) const {}
  static void end_group() {}
  template <int>
  static void wait() {}
};

}  // namespace trtwave::portable
