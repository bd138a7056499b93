// Every layer of every flow in one persistent kernel, for sm_90. layout.h has the maths and the memory layout.
//
// A block has three warpgroups:
//
//   warp 0      the producer, which streams operands into a ring of stages by TMA
//   warps 1, 2  announcers, which tell other blocks that an item is done, so that no consumer waits on a fence
//   warp 3      the scheduler, which draws the cluster's items and waits for their inputs (hopper_schedule.cuh)
//   warps 4-11  two consumers, which multiply with wgmma, gate in registers, store, and apply each flow's coupling
//
// Blocks may run in pairs that need the same weights or the same rows. Each reads half and multicasts it, which spares
// a third of the traffic from L2. With too few tiles to fill the GPU, a pair takes one tile and splits its channels
// (hopper_split_consumer.cuh).
//
// Long input runs at the card's power limit, where a saving of cycles or of energy gives about half as much in time.
// These gained nothing: prefetching the next layer's weights in the fused form, keeping x in the ring at 512 channels,
// taking phases before tiles or bands of rows through all the layers, and storing a tile's last strip under the next
// tile's product.
#pragma once

#include <algorithm>
#include <vector>

#include "common/tensor_map.h"
#include "waveglow/hopper_consumer.cuh"
#include "waveglow/hopper_producer.cuh"
#include "waveglow/hopper_split_consumer.cuh"

namespace trtwave::hopper {

#if __CUDA_ARCH__ == 900
constexpr int kSchedulerWarp = 1 + kConsumers;

// It and the producer take turns, even at the mark that no work is left, so neither can miss a phase of their barriers.
template <class T>
__device__ __forceinline__ void schedule(const Layers& layers, Shared<T>& shared, const Span& span) {
  Tickets<T> tickets(span);
  Mailbox<T> outbox(shared.mail), inbox(shared.mail);
  for (int parity = 0;; parity ^= 1) {
    Item item;
    if (cluster_rank() == 0) {
      item = tickets.draw(layers, cluster_size());
      outbox.post(item, partner_of<T>(layers, item));
    }
    const bool has_work = inbox.receive(item);
    if (has_work) Links<T>(layers).await(item);
    shared.inputs.arrive();
    shared.wanted.wait_or_trap(parity);  // If any warp of the cluster is stuck, so is the producer.
    if (!has_work) return;
  }
}

template <class T>
__device__ __forceinline__ void announce(const Layers& layers, Shared<T>& shared, int consumer) {
  Item item;
  for (Mailbox<T> mailbox(shared.mail); mailbox.receive(item);) {
    const Links<T> links(layers);
    int* const counter = links.target(item, lane());
    meet_at_end_of_item(consumer);
    if (lane() < links.count()) raise_counter(counter);
    __syncwarp();
  }
}

template <class T>
__device__ __forceinline__ void consume(const Layers& layers, const Flows& flows, Shared<T>& shared, int index) {
  std::conditional_t<T::kForm == kSplit, SplitConsumer<T>, Consumer<T>> consumer(layers, flows, shared, index);
  Item item;
  for (Mailbox<T> mailbox(shared.mail); mailbox.receive(item);) {
    consumer.compute(item);
    meet_at_end_of_item(index);
  }
}
#endif

template <class T>
__global__ __launch_bounds__(kThreads, 1) void flows(const __grid_constant__ Maps maps,
                                                     const __grid_constant__ Layers layers,
                                                     const __grid_constant__ Span span) {
#if __CUDA_ARCH__ == 900
  extern __shared__ __align__(1024) char memory[];
  Shared<T>& shared = *reinterpret_cast<Shared<T>*>(memory);
  if (threadIdx.x == 0) {
    shared.init();
  } else if (threadIdx.x == 32) {
    for (const CUtensorMap& map : maps.sources) prefetch_map(map);
    prefetch_map(maps.gate_weights), prefetch_map(maps.mix_weights), prefetch_map(maps.out_weights);
    prefetch_map(maps.planes_with_halo), prefetch_map(maps.biases);
  }
  cluster_sync();

  constexpr int kRegisters = 504, kProducerRegisters = T::kForm == kTwoSteps || T::kStripStages > 1 ? 56 : 72;
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);  // tells the compiler that it is uniform
  if (warp <= kSchedulerWarp) {
    give_up_registers<kProducerRegisters>();
    if (warp == 0) {
      if (elect_one()) Producer<T>(layers, span.flows, maps, shared).run();
    } else if (warp < kSchedulerWarp) {
      announce(layers, shared, warp - 1);
    } else if (elect_one()) {
      schedule(layers, shared, span);
    }
    __syncwarp();
    cluster_sync();  // No block leaves while its partner may still signal it.
  } else {
    claim_registers<(kRegisters - kProducerRegisters) / kConsumers>();
    consume(layers, span.flows, shared, warp / 4 - 1);
    cluster_sync();
  }
#endif
}

template <class T>
Maps tensor_maps(const Layers& layers, int flows, int cluster) {
  const PlaneRows plane{layers.rows, layers.used_rows};  // A split tile may stop short of the rest.
  const auto source = [&](Source source, int planes) {
    return tensor_map(layers.base(source), planes, plane, layers.width(source), T::kRows / cluster);
  };
  const auto weights = [&](int rows) { return tensor_map(layers.weights, flows, layers.weight_rows(), kBlock, rows); };
  return {{source(kConditioning, layers.cond_planes()), source(kInput, layers.phases),
           source(kPlanes, layers.plane_count())},
          tensor_map(layers.planes, layers.plane_count(), plane, layers.channels, kTileRows + kHaloRows),
          weights(T::kGateN / cluster),
          weights((T::kForm == kFused ? kBlock : T::kMixN) / cluster),
          weights(kSlots),
          tensor_map(layers.biases, flows, 1, layers.bias_count(), 1, T::kPartStep)};
}

// One tiling's kernel.
struct Instance {
  void (*function)(Maps, Layers, Span);
  unsigned shared_bytes;
  bool (*fits)(const Geometry&);
  Maps (*maps)(const Layers&, int flows, int cluster);
  int (*parts)(const Geometry&, int step);
  int rows;

  template <class T>
  static Instance of() {
    return {flows<T>, sizeof(Shared<T>), T::fits, tensor_maps<T>, T::parts, T::kRows};
  }

  int items(const Layers& layers) const { return ceil_div(layers.used_rows, rows) * layers.phases * parts(layers, 0); }

  // In proportion to a step's time. Whatever its height, an item's epilogues take about as long as 56 rows do.
  int64_t cost(const Layers& layers, int blocks) const {
    return int64_t(std::max(items(layers), blocks)) * (rows + 56);
  }
};

using Instances = std::vector<Instance>;

template <class... Tilings>
Instances instances_of() {
  return {Instance::of<Tilings>()...};
}

template <int... Rows>
Instances split_instances_of() {
  return instances_of<Tiling<kSplit, 256, 128, Rows>...>();
}

// Each height takes seconds to compile, so they are spread over sources that compile side by side.
Instances short_split_instances();
Instances middle_split_instances();
Instances tall_split_instances();

}  // namespace trtwave::hopper
