// The Hopper kernel's shared memory: a ring of stages that TMA fills and wgmma drains, and a mailbox of items.
#pragma once

#include <algorithm>

#include "waveglow/hopper_schedule.cuh"

namespace trtwave::hopper {

constexpr int kWarpgroup = 128;
constexpr int kThreads = (1 + kConsumers) * kWarpgroup;

// The named barriers: a consumer and its announcer, and both consumers as they take turns at the end of a product.
enum Product { kGate = 1 + kConsumers, kMix };
__device__ __forceinline__ void meet_at_end_of_item(int consumer) { named_sync(1 + consumer, kWarpgroup + 32); }
__device__ __forceinline__ void meet_other_consumer(Product product) { named_sync(product, kConsumers * kWarpgroup); }
__device__ __forceinline__ void signal_other_consumer(Product product) {
  named_arrive(product, kConsumers * kWarpgroup);
}

// The boxes of an operand have 64 columns and a tile's rows, or half of those when blocks run in pairs.
struct Maps {
  CUtensorMap sources[kSourceCount];
  CUtensorMap planes_with_halo;           // never halved
  CUtensorMap gate_weights, mix_weights;  // These and the next two have a plane for each flow.
  CUtensorMap out_weights;                // always 8 rows
  CUtensorMap biases;  // Copied as a tensor because racecheck mistakes plain bulk copies into a ring for races.
};

// Weights for 64 columns of a fused mix, in one block. Those of `out` follow them, in the first strip only.
using StripWeights = half[(kBlock + kSlots) * kBlock];

// A block of a product, or up to four blocks of a strip of a fused mix.
template <class T>
struct alignas(1024) Stage {
  static constexpr int kRows = T::kForm == kSplit ? T::kRows : T::kRows + kHaloRows;
  static constexpr int kColumns = T::kForm == kFused ? T::kGateN : std::max(T::kGateN, T::kMixN + kSlots);

  union {
    half rows[kRows * kBlock];       // In a strip, these are the x that it adds to.
    uint4 gated[kBlock / 8][kRows];  // A split pair's consumers write these, in planes of 8 channels.
    StripWeights start;              // The first layer has no x, and adds its input times these.
  };
  union {
    half weights[kColumns * kBlock];  // In a mix, those of `out` follow the residual's.
    StripWeights strip[T::kForm == kFused ? T::kStripBlocks : 1];
  };
  float bias[T::kGateN];  // with a product's first stage
};

// Carries items from the cluster's scheduler to the producer, announcers and consumers of each of its blocks.
//
// Readers do not acknowledge an item, so the ring must be long enough that no slot is overwritten before it is read.
// Item i + 1 is posted only once the producer has filled a stage for every block of item i - 1. Every item takes a
// stage, so all the cluster's consumers have by then freed one of item i - 1 - kStages or later, and they and their
// announcers have read the items before it. (With acknowledgements, pairs hung now and then: a remote arrival seems
// not to wait for the shared load before it.)
template <class T>
class Mailbox {
  static constexpr int kSize = T::kStages + 3;

 public:
  struct Slots {
    int4 items[kSize];  // The step and the part share a word, since one send() carries four.
    Barrier delivered[kSize];
  };

  __device__ __forceinline__ explicit Mailbox(Slots& slots) : slots_(slots) {}

  __device__ __forceinline__ void post(const Item& item, const Item& partner) {
    int4& slot = slots_.items[at_.index];
    Barrier& delivered = slots_.delivered[at_.index];
    const auto packed = [](const Item& i) { return int4{i.flow, i.step << 8 | i.part, i.tile, i.phase}; };
    slot = packed(item);
    delivered.arrive();
    if (cluster_size() == 2) send(1, &slot, packed(partner), delivered);
    at_.advance();
  }

  // One thread of each block calls this before it receives each item.
  __device__ __forceinline__ void expect() {
    if (cluster_rank() > 0) slots_.delivered[at_.index].arrive_expecting(sizeof(int4));
  }

  // Returns false when no work is left.
  __device__ __forceinline__ bool receive(Item& item) {
    slots_.delivered[at_.index].wait(at_.parity);
    const int4 slot = slots_.items[at_.index];
    item = {slot.x, slot.y >> 8, slot.z, slot.w, slot.y & 0xff};
    at_.advance();
    return item.flow >= 0;
  }

 private:
  Slots& slots_;
  RingPosition<kSize> at_;
};

template <class T>
struct Shared {
  Stage<T> stages[T::kStages];
  typename Mailbox<T>::Slots mail;
  uint32_t unread[kConsumers * kWarpgroup];  // See SplitConsumer::finish().
  Barrier inputs;                            // of the producer's item have been written
  Barrier wanted;                            // the producer is about to need another item
  Barrier full[T::kStages];
  Barrier empty[T::kStages];  // in every block of the cluster, since a multicast writes to all

  __device__ __forceinline__ void init() {
    for (Barrier& barrier : mail.delivered) barrier.init(1);
    inputs.init(1), wanted.init(1);
    for (Barrier& barrier : full) barrier.init(1);
    for (Barrier& barrier : empty) barrier.init(cluster_size() * kConsumers * kWarpgroup / 32);
    Barrier::publish_inits();
  }
};

}  // namespace trtwave::hopper
