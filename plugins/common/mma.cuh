// Tensor-core instructions that every GPU from sm_75 on has, with a fallback where Turing lacks one.
#pragma once

#include <cstdint>

#include "common/warp.cuh"

namespace trtwave::portable {

// Four 8 x 8 matrices; lanes 8 i to 8 i + 7 point at the rows of matrix i.
__device__ __forceinline__ void load_matrices(uint32_t (&m)[4], uint32_t address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
               : "r"(address)
               : "memory");
}

// acc[16][8] += a[16][16] b[8][16]^T, with fp32 sums.
__device__ __forceinline__ void mma(float* acc, const uint32_t* a, const uint32_t* b) {
  mma_16x8x16(acc, make_uint4(a[0], a[1], a[2], a[3]), b[0], b[1]);
}

// The same with fp16 sums, which GeForce cards run at twice the rate.
__device__ __forceinline__ void mma(uint32_t* acc, const uint32_t* a, const uint32_t* b) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {%0, %1}, {%2, %3, %4, %5}, {%6, %7}, {%0, %1};"
      : "+r"(acc[0]), "+r"(acc[1])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
#else
#pragma unroll
  for (int k = 0; k < 2; ++k) {
    asm("mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%0, %1}, {%2, %3}, {%4}, {%0, %1};"
        : "+r"(acc[0]), "+r"(acc[1])
        : "r"(a[2 * k]), "r"(a[2 * k + 1]), "r"(b[k]));
  }
#endif
}

// A copy of 16 bytes, or of zeros, to shared memory, with other work between start() and finish().
// Turing has no asynchronous copy, so there the bytes wait in registers.
class Copy {
 public:
#if __CUDA_ARCH__ >= 800
  static constexpr bool kAsynchronous = true;
#else
  static constexpr bool kAsynchronous = false;
#endif

  __device__ __forceinline__ void start(uint32_t target, const half* source, bool present) {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(target), "l"(source), "r"(present ? 16 : 0)
                 : "memory");
#else
    held_ = present ? __ldg(reinterpret_cast<const uint4*>(source)) : uint4{};
#endif
  }

  __device__ __forceinline__ void finish([[maybe_unused]] uint32_t target) const {
#if __CUDA_ARCH__ < 800
    asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(target), "r"(held_.x), "r"(held_.y), "r"(held_.z),
                 "r"(held_.w)
                 : "memory");
#endif
  }

  __device__ __forceinline__ static void end_group() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
  }

  template <int PendingGroups>
  __device__ __forceinline__ static void wait() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" ::"n"(PendingGroups) : "memory");
#endif
  }

 private:
  uint4 held_;
};

}  // namespace trtwave::portable
