// Hopper's warpgroup matrix product: acc[64][N] += A[64][16] B[N][16]^T, in fp16 with fp32 sums.
#pragma once

#include <cstdint>

#include "common/warp.cuh"

#if __CUDA_ARCH__ == 900 && !defined(__CUDA_ARCH_FEAT_SM90_ALL)
#error "Compile for sm_90a, not sm_90: the launcher takes code for compute capability 9.0 to hold wgmma."
#endif

namespace trtwave::hopper {

// All of a descriptor() but its address: a swizzle of 128 bytes, and 1,024 bytes from eight rows to the next.
constexpr uint64_t kSwizzledRows = 1ull << 62 | uint64_t(1024 >> 4) << 32;

// Describes 16 columns, from column 16 k on, of a tile in shared memory whose 128-byte rows are swizzled as TMA does.
__device__ __forceinline__ uint64_t descriptor(const half* tile, int k) {
  return kSwizzledRows | (((shared_address(tile) & 0x3ffff) >> 4) + 2 * k);
}

// The same for a tile that is not swizzled, and lies in planes of 8 columns and `Rows` rows.
template <int Rows>
__device__ __forceinline__ uint64_t planar_descriptor(const uint4* tile, int k) {
  constexpr uint64_t kEightRowStride = uint64_t{8} << 32, kPlaneStride = Rows << 16;
  return kEightRowStride | kPlaneStride | (((shared_address(tile) & 0x3ffff) >> 4) + 2 * Rows * k);
}

__device__ __forceinline__ void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ __forceinline__ void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int Pending>
__device__ __forceinline__ void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

// Keeps the compiler from moving a use of the accumulators across the fence before a product or the wait after it.
template <int Count>
__device__ __forceinline__ void pin(float (&acc)[Count]) {
#pragma unroll
  for (float& value : acc) asm volatile("" : "+f"(value)::"memory");
}

// The same for an A operand or descriptors, which the compiler would otherwise finish only where it is used.
template <int Count>
__device__ __forceinline__ void pin(uint32_t* pairs) {
#pragma unroll
  for (int i = 0; i < Count; ++i) asm volatile("" : "+r"(pairs[i]));
}

// And for an address.
template <class T>
__device__ __forceinline__ void pin(T*& pointer) {
  asm volatile("" : "+l"(pointer));
}

// Each N has two overloads of wgmma(acc, a, b): A is a descriptor, or four registers.
// An asm statement must spell out its operands' numbers. WGMMA_SUMS_N lists the accumulators', from 4 on.
// clang-format off
#define WGMMA_SUMS_8(F)
#define WGMMA_SUMS_16(F) WGMMA_SUMS_8(F) F(4, 5, 6, 7)
#define WGMMA_SUMS_24(F) WGMMA_SUMS_16(F) F(8, 9, 10, 11)
#define WGMMA_SUMS_32(F) WGMMA_SUMS_24(F) F(12, 13, 14, 15)
#define WGMMA_SUMS_40(F) WGMMA_SUMS_32(F) F(16, 17, 18, 19)
#define WGMMA_SUMS_48(F) WGMMA_SUMS_40(F) F(20, 21, 22, 23)
#define WGMMA_SUMS_56(F) WGMMA_SUMS_48(F) F(24, 25, 26, 27)
#define WGMMA_SUMS_64(F) WGMMA_SUMS_56(F) F(28, 29, 30, 31)
#define WGMMA_SUMS_72(F) WGMMA_SUMS_64(F) F(32, 33, 34, 35)
#define WGMMA_SUMS_80(F) WGMMA_SUMS_72(F) F(36, 37, 38, 39)
#define WGMMA_SUMS_88(F) WGMMA_SUMS_80(F) F(40, 41, 42, 43)
#define WGMMA_SUMS_96(F) WGMMA_SUMS_88(F) F(44, 45, 46, 47)
#define WGMMA_SUMS_104(F) WGMMA_SUMS_96(F) F(48, 49, 50, 51)
#define WGMMA_SUMS_112(F) WGMMA_SUMS_104(F) F(52, 53, 54, 55)
#define WGMMA_SUMS_120(F) WGMMA_SUMS_112(F) F(56, 57, 58, 59)
#define WGMMA_SUMS_128(F) WGMMA_SUMS_120(F) F(60, 61, 62, 63)
#define WGMMA_SUMS_136(F) WGMMA_SUMS_128(F) F(64, 65, 66, 67)
#define WGMMA_SUMS_144(F) WGMMA_SUMS_136(F) F(68, 69, 70, 71)
#define WGMMA_SUMS_152(F) WGMMA_SUMS_144(F) F(72, 73, 74, 75)
#define WGMMA_SUMS_160(F) WGMMA_SUMS_152(F) F(76, 77, 78, 79)
#define WGMMA_SUMS_168(F) WGMMA_SUMS_160(F) F(80, 81, 82, 83)
#define WGMMA_SUMS_176(F) WGMMA_SUMS_168(F) F(84, 85, 86, 87)
#define WGMMA_SUMS_192(F) WGMMA_SUMS_176(F) F(88, 89, 90, 91) F(92, 93, 94, 95)
#define WGMMA_SUMS_256(F) WGMMA_SUMS_192(F) \
  F(96, 97, 98, 99) F(100, 101, 102, 103) F(104, 105, 106, 107) F(108, 109, 110, 111) \
  F(112, 113, 114, 115) F(116, 117, 118, 119) F(120, 121, 122, 123) F(124, 125, 126, 127)
#define NAMES(i, j, k, l) ", %" #i ", %" #j ", %" #k ", %" #l
#define VALUES(i, j, k, l) , "+f"(acc[i]), "+f"(acc[j]), "+f"(acc[k]), "+f"(acc[l])
#define INSTRUCTION(N) "wgmma.mma_async.sync.aligned.m64n" #N "k16.f32.f16.f16 {%0, %1, %2, %3" WGMMA_SUMS_##N(NAMES) "}, "
#define OUTPUTS(N) "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3]) WGMMA_SUMS_##N(VALUES)
#define DEFINE_WGMMA(N, i, j, k, l, m)                                                                 \
  __device__ __forceinline__ void wgmma(float (&acc)[N / 2], uint64_t a, uint64_t b) {                 \
    asm volatile(INSTRUCTION(N) "%" #i ", %" #j ", 1, 1, 1, 0, 0;" : OUTPUTS(N) : "l"(a), "l"(b));     \
  }                                                                                                    \
  __device__ __forceinline__ void wgmma(float (&acc)[N / 2], const uint32_t* a, uint64_t b) {          \
    asm volatile(INSTRUCTION(N) "{%" #i ", %" #j ", %" #k ", %" #l "}, %" #m ", 1, 1, 1, 0;"           \
                 : OUTPUTS(N) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));                   \
  }

DEFINE_WGMMA(8, 4, 5, 6, 7, 8)
DEFINE_WGMMA(16, 8, 9, 10, 11, 12)
DEFINE_WGMMA(24, 12, 13, 14, 15, 16)
DEFINE_WGMMA(32, 16, 17, 18, 19, 20)
DEFINE_WGMMA(40, 20, 21, 22, 23, 24)
DEFINE_WGMMA(48, 24, 25, 26, 27, 28)
DEFINE_WGMMA(56, 28, 29, 30, 31, 32)
DEFINE_WGMMA(64, 32, 33, 34, 35, 36)
DEFINE_WGMMA(72, 36, 37, 38, 39, 40)
DEFINE_WGMMA(80, 40, 41, 42, 43, 44)
DEFINE_WGMMA(88, 44, 45, 46, 47, 48)
DEFINE_WGMMA(96, 48, 49, 50, 51, 52)
DEFINE_WGMMA(104, 52, 53, 54, 55, 56)
DEFINE_WGMMA(112, 56, 57, 58, 59, 60)
DEFINE_WGMMA(120, 60, 61, 62, 63, 64)
DEFINE_WGMMA(128, 64, 65, 66, 67, 68)
DEFINE_WGMMA(136, 68, 69, 70, 71, 72)
DEFINE_WGMMA(144, 72, 73, 74, 75, 76)
DEFINE_WGMMA(152, 76, 77, 78, 79, 80)
DEFINE_WGMMA(160, 80, 81, 82, 83, 84)
DEFINE_WGMMA(168, 84, 85, 86, 87, 88)
DEFINE_WGMMA(176, 88, 89, 90, 91, 92)
DEFINE_WGMMA(192, 96, 97, 98, 99, 100)
DEFINE_WGMMA(256, 128, 129, 130, 131, 132)
// clang-format on

#undef DEFINE_WGMMA
#undef OUTPUTS
#undef INSTRUCTION
#undef VALUES
#undef NAMES

}  // namespace trtwave::hopper
