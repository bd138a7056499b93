// How a consumer warpgroup of the Hopper kernel takes stages from the ring, and frees them when its products are done.
#pragma once

#include "common/wgmma.cuh"
#include "waveglow/hopper_pipeline.cuh"

namespace trtwave::hopper {

constexpr int kSlices = kBlock / 16;  // wgmma instructions in a block
constexpr int kHeldBlocks = 3;        // See multiply_in_turn().

template <class T>
class RingReader {
 public:
  __device__ __forceinline__ explicit RingReader(Shared<T>& shared) : shared_(shared) {}

  __device__ __forceinline__ const Stage<T>& peek() const {
    shared_.full[at_.index].wait(at_.parity);
    return shared_.stages[at_.index];
  }

  // Leaves this stage's products running, and frees the stage before unless this is the first since a drain.
  __device__ __forceinline__ void end_stage(int index) {
    wgmma_commit();
    wgmma_wait<1>();
    if (index > 0) free(at_.previous());
    at_.advance();
  }

  // Waits for the next stage and moves past it. The caller frees it, by the index that this returns.
  __device__ __forceinline__ int take() {
    peek(), at_.advance();
    return at_.previous();
  }

  __device__ __forceinline__ void free(int stage) const {
    __syncwarp();
    if (lane() < cluster_size()) shared_.empty[stage].arrive_in(lane());
  }

  template <class... Acc>
  __device__ __forceinline__ void drain(Acc&... acc) const {
    wgmma_wait<0>();
    free(at_.previous());
    (pin(acc), ...);
  }

  __device__ __forceinline__ void skip(int stages) {
#pragma unroll 1
    for (int stage = 0; stage < stages; ++stage) free(take());
  }

  // Starts a product of one stage for each block, by start(block).
  //
  // The consumers gate in turn, so that one always multiplies. The second holds back its last few blocks, which must be
  // fewer than the stages, until the first has started all of its own.
  template <class Start>
  __device__ __forceinline__ void multiply_in_turn(int blocks, int most_held, bool second, Start start) {
    const int held = min(most_held, blocks - 1);
    const auto multiply = [&](int first, int end) {
#pragma unroll 1
      for (int block = first; block < end; ++block) start(block), end_stage(block - first);
    };
    multiply(0, second ? blocks - held : blocks);
    if (!held) return;
    if (second) {
      drain();
      meet_other_consumer(kGate);
      multiply(blocks - held, blocks);
    } else {
      meet_other_consumer(kGate);
    }
  }

  // For a consumer that writes a stage's rows itself. Waits until the stage that is `ahead` of the next is free in the
  // whole cluster, and returns its index.
  __device__ __forceinline__ int await_free(int ahead) const {
    const auto at = at_.after(ahead);
    shared_.empty[at.index].wait(at.parity ^ 1);
    return at.index;
  }

 private:
  Shared<T>& shared_;
  RingPosition<T::kStages> at_;
};

}  // namespace trtwave::hopper
