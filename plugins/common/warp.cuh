// Instructions that every GPU from sm_75 on has.
#pragma once

#include <cuda_fp16.h>

#include <cstdint>

namespace trtwave {

__device__ __forceinline__ int lane() { return threadIdx.x % 32; }

__device__ __forceinline__ int quad_lane() { return threadIdx.x % 4; }

__device__ __forceinline__ uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// Waits until the kernel before has finished, and lets the one after start to wait in its turn.
__device__ __forceinline__ void await_kernel_before() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

__device__ __forceinline__ uint32_t pack(float low, float high) {
  const half2 pair = __floats2half2_rn(low, high);
  return reinterpret_cast<const uint32_t&>(pair);
}

__device__ __forceinline__ float2 unpack(uint32_t pair) { return __half22float2(reinterpret_cast<half2&>(pair)); }

// Transposes an 8 x 8 matrix of fp16, of which lane 4 r + q holds columns 2 q and 2 q + 1 of row r.
__device__ __forceinline__ uint32_t transposed(uint32_t pair) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}

// One instruction, with a relative error of about 2^-11.
__device__ __forceinline__ float fast_tanh(float x) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ __forceinline__ void mma_16x8x8(float* d, uint32_t a0, uint32_t a1, uint32_t b) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a0), "r"(a1), "r"(b));
}

// d[16, 8] += a[16, 16] * b[16, 8], from fp16 into fp32. Turing does it in two halves.
__device__ __forceinline__ void mma_16x8x16(float* d, uint4 a, uint32_t b0, uint32_t b1) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
#else
  mma_16x8x8(d, a.x, a.y, b0);
  mma_16x8x8(d, a.z, a.w, b1);
#endif
}

// The compiler would make a branch of each of these, and work out the address anew behind it.
__device__ __forceinline__ uint4 load_if(bool wanted, const uint4* global) {
  uint4 value{};
  asm volatile("{ .reg .pred p; setp.ne.s32 p, %4, 0; @p ld.global.cg.v4.b32 {%0, %1, %2, %3}, [%5]; }"
               : "+r"(value.x), "+r"(value.y), "+r"(value.z), "+r"(value.w)
               : "r"(int(wanted)), "l"(global)
               : "memory");
  return value;
}

__device__ __forceinline__ uint32_t load_if(bool wanted, const uint32_t* global) {
  uint32_t value = 0;
  asm volatile("{ .reg .pred p; setp.ne.s32 p, %1, 0; @p ld.global.cg.b32 %0, [%2]; }"
               : "+r"(value)
               : "r"(int(wanted)), "l"(global)
               : "memory");
  return value;
}

__device__ __forceinline__ void store_if(bool wanted, uint4* global, uint4 value) {
  asm volatile("{ .reg .pred p; setp.ne.s32 p, %0, 0; @p st.global.v4.b32 [%1], {%2, %3, %4, %5}; }" ::"r"(int(wanted)),
               "l"(global), "r"(value.x), "r"(value.y), "r"(value.z), "r"(value.w)
               : "memory");
}

__device__ __forceinline__ void store_if(bool wanted, uint32_t* global, uint32_t value) {
  asm volatile("{ .reg .pred p; setp.ne.s32 p, %0, 0; @p st.global.b32 [%1], %2; }" ::"r"(int(wanted)), "l"(global),
               "r"(value));
}

__device__ __forceinline__ void prefetch_to_l1(const void* address) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
}

__device__ __forceinline__ void prefetch_to_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

}  // namespace trtwave
