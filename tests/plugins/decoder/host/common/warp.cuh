#pragma once

namespace trtwave {

inline int lane() { return threadIdx.x % 32; }
inline int quad_lane() { return threadIdx.x % 4; }
inline uint32_t shared_address(const void* pointer) { return static_cast<const char*>(pointer) - shared_memory(); }
template <class T>
T load_if(bool wanted, const T* address) {
  return wanted ? *address : T{};
}
template <class T>
void store_if(bool wanted, T* address, T value) {
  if (wanted) *address = value;
}
inline void await_kernel_before() {}
inline void prefetch_to_l1(const void*) {}
inline void prefetch_to_l2(const void*) {}

struct Pair {
  _Float16 low, high;
};

inline uint32_t pack(float low, float high) { return bits_as<uint32_t>(Pair{_Float16(low), _Float16(high)}); }
inline float2 unpack(uint32_t word) { return {bits_as<Pair>(word).low, bits_as<Pair>(word).high}; }

}  // namespace trtwave
