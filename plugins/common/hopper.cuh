// Hopper's barriers, clusters and bulk copies, one instruction each.
#pragma once

#include <cuda.h>

#include <cstdint>

#include "common/deadline.cuh"
#include "common/warp.cuh"

namespace trtwave::hopper {

__device__ __forceinline__ int cluster_rank() {
  int rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

__device__ __forceinline__ int cluster_size() {
  int size;
  asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(size));
  return size;
}

// True in one lane of a converged warp. Unlike a test of the lane, it lets the compiler use uniform registers.
__device__ __forceinline__ bool elect_one() {
  int elected;
  asm volatile("{ .reg .pred one; elect.sync _|one, 0xffffffff; selp.s32 %0, 1, 0, one; }" : "=r"(elected));
  return elected;
}

__device__ __forceinline__ void cluster_sync() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// The address of this block's shared variable in another block of the cluster.
__device__ __forceinline__ uint32_t address_in(int rank, const void* pointer) {
  uint32_t address;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(shared_address(pointer)), "r"(rank));
  return address;
}

__device__ __forceinline__ void named_sync(int barrier, int threads) {
  asm volatile("barrier.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

__device__ __forceinline__ void named_arrive(int barrier, int threads) {
  asm volatile("barrier.arrive %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

template <int Count>
__device__ __forceinline__ void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}

template <int Count>
__device__ __forceinline__ void claim_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}

// A phase ends when the expected threads have arrived and the expected bytes have landed.
class Barrier {
 public:
  __device__ __forceinline__ void init(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals) : "memory");
  }
  __device__ __forceinline__ static void publish_inits() {
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }
  __device__ __forceinline__ void arrive() { arrive_at(address()); }
  __device__ __forceinline__ static void arrive_at(uint32_t address) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }
  __device__ __forceinline__ void arrive_expecting(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()), "r"(bytes) : "memory");
  }
  // Counts bytes that this block has written itself, as a bulk copy would.
  __device__ __forceinline__ void count_bytes(int bytes) {
    asm volatile("mbarrier.complete_tx.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(bytes) : "memory");
  }
  __device__ __forceinline__ void arrive_in(int rank) {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(address_in(rank, this)) : "memory");
  }
  __device__ __forceinline__ void wait(int parity) const { wait_at(address(), parity); }
  __device__ __forceinline__ static void wait_at(uint32_t address, int parity) {
    asm volatile(
        "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again; }" ::"r"(
            address),
        "r"(parity)
        : "memory");
  }
  // For warps that feed the consumers, and so also end one that is stuck. Near a trap, ptxas would make a
  // consumer wait for its products, and deny it the registers that it has claimed.
  __device__ __forceinline__ void wait_or_trap(int parity) const {
    if (has_ended(parity)) return;
    for (Deadline deadline; !has_ended(parity);) deadline.check();
  }
  __device__ __forceinline__ uint32_t address() const { return shared_address(this); }

 private:
  __device__ __forceinline__ bool has_ended(int parity) const {
    int ended;
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.s32 %0, 1, 0, p; }"
                 : "=r"(ended)
                 : "r"(address()), "r"(parity)
                 : "memory");
    return ended;
  }

  uint64_t state_;
};

template <int Size>
struct RingPosition {
  int index = 0, parity = 0;

  __device__ __forceinline__ void advance() {
    if (++index == Size) index = 0, parity ^= 1;
  }
  // `steps` is at most the ring's size.
  __device__ __forceinline__ RingPosition after(int steps) const {
    const bool wraps = index + steps >= Size;
    return {index + steps - (wraps ? Size : 0), parity ^ wraps};
  }
  __device__ __forceinline__ int previous() const { return (index ? index : Size) - 1; }
};

// Stores 16 bytes in another block of the cluster. That block's barrier counts them.
__device__ __forceinline__ void send(int rank, void* target, int4 value, Barrier& barrier) {
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%1, %2, %3, %4}, [%5];" ::"r"(
                   address_in(rank, target)),
               "r"(value.x), "r"(value.y), "r"(value.z), "r"(value.w), "r"(address_in(rank, &barrier))
               : "memory");
}

// How soon L2 gives up the lines that a copy has read. The values are cache policies, as CUTLASS encodes them.
enum class Eviction : uint64_t { kNormal = 0x1000000000000000, kFirst = 0x12f0000000000000 };

// Copies the box at (column, row, plane). What lies outside the tensor arrives as zeros.
__device__ __forceinline__ void copy_box(void* target, const CUtensorMap& map, int3 at, Barrier& barrier,
                                         Eviction eviction = Eviction::kNormal) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(shared_address(target)),
      "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(barrier.address()), "l"(uint64_t(eviction))
      : "memory");
}

// As copy_box(), into both blocks of a pair.
__device__ __forceinline__ void multicast_box(void* target, const CUtensorMap& map, int3 at, Barrier& barrier) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
      " [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(shared_address(target)),
      "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(barrier.address()), "h"(uint16_t{0b11})
      : "memory");
}

__device__ __forceinline__ void prefetch_map(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// Into L2. The address and the size are multiples of 16.
__device__ __forceinline__ void prefetch_bytes(const void* source, int bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(source), "r"(bytes) : "memory");
}

// Adds one to the counter, after every store that this thread has observed.
__device__ __forceinline__ void raise_counter(int* counter) {
  asm volatile("red.release.gpu.global.add.s32 [%0], 1;" ::"l"(counter) : "memory");
}

// The stores that came before the value that it returns are then visible.
__device__ __forceinline__ int read_counter(const int* counter) {
  int value;
  asm volatile("ld.acquire.gpu.global.s32 %0, [%1];" : "=r"(value) : "l"(counter) : "memory");
  return value;
}

__device__ __forceinline__ void await_counter(const int* counter, int expected) {
  for (Deadline deadline; read_counter(counter) < expected;) deadline.check();
}

// Each lane names a counter, and all the lanes see the stores behind all of them. The warp never diverges.
__device__ __forceinline__ void await_counters(const int* counter, int expected) {
  for (Deadline deadline; __any_sync(~0u, read_counter(counter) < expected);) deadline.check();
  __syncwarp();
}

// Makes this thread's writes to shared memory visible to wgmma.
__device__ __forceinline__ void fence_for_wgmma() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Makes the stores that this thread has observed visible to its later bulk copies.
__device__ __forceinline__ void fence_bulk_reads() { asm volatile("fence.proxy.async.global;" ::: "memory"); }

}  // namespace trtwave::hopper
