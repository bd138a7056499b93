// Every layer of every flow in one launch, for short input on sm_90. layout.h has the maths and the memory layout.
//
// Short input has too little arithmetic to hide anything behind, so this kernel shortens the chain from one layer to
// the next. A block's warps are:
//
//   warps 0-7  two consumer warpgroups, which multiply, gate, store, and apply each flow's coupling
//   warp 8     copies rows into one ring, once the few blocks that write them have finished (latency_schedule.cuh)
//   warp 9     copies weights into another, well ahead of their use
//   warp 10    announces what the consumers have stored, and brings later weights into L2
//
// It adds in the same order as the kernel in hopper_kernel.cuh, and so gives the same bits.
//
// These gained nothing: multicasting the taps' weights within pairs of blocks, having L2 evict the conditioning first,
// prefetching two layers ahead, delaying the polls, waiting for each tap's phase by itself, holding a tap's weights in
// registers, starting the mix on the first half of the gated values, and having one warpgroup end its gate first.
#include "common/tensor_map.h"
#include "waveglow/latency_consumer.cuh"
#include "waveglow/latency_producers.cuh"
#include "waveglow/tactics.h"

namespace trtwave {
namespace latency {
namespace {

constexpr unsigned kThreads = 32 * (kConsumerWarps + 4);

template <int N>
__global__ __launch_bounds__(kThreads, 1) void flows(const __grid_constant__ Maps maps,
                                                     const __grid_constant__ Layers layers,
                                                     const __grid_constant__ Plan plan) {
#if __CUDA_ARCH__ == 900
  extern __shared__ __align__(1024) char memory[];
  Shared<N>& shared = *reinterpret_cast<Shared<N>*>(memory);
  if (threadIdx.x == 0) {
    shared.row_ring.init(), shared.weight_ring.init(), shared.gated_arrived.init(1), shared.announced.init(1);
    Barrier::publish_inits();
  }
  __syncthreads();

  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);  // tells the compiler that it is uniform
  if (warp < kConsumerWarps) {
    claim_registers<224>();
    Consumer<N>(layers, plan, shared, warp).run();
  } else {
    give_up_registers<56>();
    if (warp == kRowWarp) {
      feed_rows(layers, plan, maps, shared);
    } else if (warp == kAnnouncerWarp) {
      announce(layers, plan, shared.announced);
    } else if (warp == kWeightWarp) {
      feed_weights(layers, plan, maps, shared);
    }
  }
#endif
}

struct Kernel {
  void (*function)(Maps, Layers, Plan);
  unsigned shared_bytes;

  template <int N>
  static Kernel of() {
    return {flows<N>, sizeof(Shared<N>)};
  }
};

// One for each size of workspace. With more rows there is enough arithmetic for hopper_kernel.cuh to be as fast.
const Kernel kKernels[] = {Kernel::of<32>(), Kernel::of<64>(), Kernel::of<96>(), Kernel::of<128>(), Kernel::of<160>()};
static_assert(std::extent_v<decltype(kKernels)> * kRowQuantum == kSpareRows);

std::string prepare(const Geometry& geometry) {
  if (device_attribute(cudaDevAttrComputeCapabilityMajor) != 9) return "needs an sm_90 GPU";
  const int parts = geometry.channel_blocks(), blocks = geometry.phases * parts;
  if (parts != 1 && parts != 2 && parts != 4)
    return "has no tiling for " + std::to_string(geometry.channels) + " channels";
  if (!device_attribute(cudaDevAttrCooperativeLaunch) || blocks > device_attribute(cudaDevAttrMultiProcessorCount)) {
    return "needs a cooperative launch on " + std::to_string(blocks) + " multiprocessors";
  }
  for (const Kernel& kernel : kKernels) {
    if (allow_shared_bytes(kernel.function, kernel.shared_bytes).ptxVersion != 90)
      return "needs an engine built for sm_90";
  }
  return {};
}

// As long as DRAM takes to give every block one block of weights, so that no requests pile up there.
unsigned prefetch_pause(const Geometry& geometry) {
  static const Card card = current_card();  // Asking is slow, and another card's figures would cost only speed.
  const double bytes = geometry.phases * geometry.gate_columns() * kRowBytes;
  return bytes / card.bytes_per_second * card.hertz;
}

void launch(const Layers& layers, const Flows& flows, int first_step, int end_step, Queue& queue) {
  const auto source = [&](Source source, int planes) {
    return tensor_map(layers.base(source), planes, layers.rows, layers.width(source), gate_rows(layers));
  };
  const auto weights = [&](int rows) {
    return tensor_map(layers.weights, flows.count, layers.weight_rows(), kBlock, rows);
  };
  const Maps maps{{source(kConditioning, layers.cond_planes()), source(kInput, layers.phases),
                   source(kPlanes, layers.plane_count())},
                  weights(kGateColumns),
                  weights(kBlock),
                  weights(kSlots)};
  const Kernel& kernel = kKernels[layers.rows / kRowQuantum - 1];
  Grid grid{dim3(layers.phases, layers.channel_blocks()), kThreads, kernel.shared_bytes};
  grid.cooperative = true;
  queue.launch(kernel.function, grid, maps, layers, Plan{flows, first_step, end_step, prefetch_pause(layers)});
}

void enqueue(const Layers& layers, int first, int end, Queue& queue) { launch(layers, {}, first, end, queue); }

void enqueue_flows(const Layers& layers, const Flows& flows, Queue& queue) {
  launch(layers, flows, 0, flows.count * layers.layers, queue);
}

}  // namespace
}  // namespace latency

Tactic low_latency_tactic() {
  using namespace latency;
  return {{kWgmmaLowLatency, "wgmma_low_latency", false, false}, prepare, enqueue, enqueue_flows, kSpareRows};
}

}  // namespace trtwave
