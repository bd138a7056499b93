// The tactics of the kernel in hopper_kernel.cuh.
#include <algorithm>

#include "waveglow/hopper_kernel.cuh"
#include "waveglow/tactics.h"

namespace trtwave {
namespace hopper {
namespace {

// A tactic that uses the quickest of its tilings that fit the model.
template <int Cluster, Instances (*... Lists)()>
struct Kernel {
  static Instances instances(const Geometry& geometry) {
    static const Instances lists[] = {Lists()...};
    Instances fitting;
    for (const Instances& list : lists) {
      for (const Instance& instance : list) {
        if (instance.fits(geometry)) fitting.push_back(instance);
      }
    }
    return fitting;
  }

  static std::string prepare(const Geometry& geometry) {
    if (device_attribute(cudaDevAttrComputeCapabilityMajor) != 9) return "needs an sm_90 GPU";
    if (geometry.phases % Cluster) return "needs an even number of columns in a frame";
    const Instances fitting = instances(geometry);
    for (const Instance& instance : fitting) {
      if (allow_shared_bytes(instance.function, instance.shared_bytes).ptxVersion != 90)
        return "needs an engine built for sm_90";
    }
    return fitting.empty() ? "has no tiling for " + std::to_string(geometry.channels) + " channels" : "";
  }

  static void launch(const Layers& layers, const Span& span, Queue& queue) {
    const int resident = std::max(device_attribute(cudaDevAttrMultiProcessorCount) / Cluster, 1) * Cluster;
    const Instances fitting = instances(layers);
    const Instance& instance = *std::min_element(
        fitting.begin(), fitting.end(),
        [&](const Instance& a, const Instance& b) { return a.cost(layers, resident) < b.cost(layers, resident); });
    // Blocks beyond two steps' items would only wait.
    const unsigned blocks = std::min(resident, 2 * instance.items(layers));
    queue.launch(instance.function, {blocks, kThreads, instance.shared_bytes, Cluster},
                 instance.maps(layers, span.flows.count, Cluster), layers, span);
  }

  static void enqueue(const Layers& layers, int first, int end, Queue& queue) {
    launch(layers, {{}, first, end}, queue);
  }

  static void enqueue_flows(const Layers& layers, const Flows& all, Queue& queue) {
    launch(layers, {all, 0, layers.layers}, queue);
  }

  static Tactic tactic(TacticId id, const char* name) {
    return {{id, name, false, false}, prepare, enqueue, enqueue_flows};
  }
};

template <int Cluster>
using Fused = Kernel<Cluster, instances_of<Tiling<kFused, 256, 512>, Tiling<kFused, 256, 256>, Tiling<kFused, 256, 128>,
                                           Tiling<kFused, 128, 64>>>;
template <int Cluster>
using Narrow = Kernel<Cluster, instances_of<Tiling<kTwoSteps, 128, 64>>>;
template <int Cluster>
using Wide = Kernel<Cluster, instances_of<Tiling<kTwoSteps, 256, 256>>>;
using Split = Kernel<2, short_split_instances, middle_split_instances, tall_split_instances>;

}  // namespace
}  // namespace hopper

std::vector<Tactic> hopper_tactics() {
  using namespace hopper;
  return {
      Fused<1>::tactic(kWgmmaFused, "wgmma_fused"),  Fused<2>::tactic(kWgmmaFusedPair, "wgmma_fused_pair"),
      Narrow<1>::tactic(kWgmma128, "wgmma_128x128"), Narrow<2>::tactic(kWgmma128Pair, "wgmma_128x128_pair"),
      Wide<1>::tactic(kWgmma256, "wgmma_128x256"),   Wide<2>::tactic(kWgmma256Pair, "wgmma_128x256_pair"),
      Split::tactic(kWgmmaSplit, "wgmma_split"),
  };
}

}  // namespace trtwave
