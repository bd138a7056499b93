// The order of the Hopper kernel's work, and what each piece waits for.
//
// A flow is a sequence of steps: whole layers if fused, else each layer's gate and then its mix. A step is cut into
// items of 128 rows of one phase, and of one part of the columns. Clusters draw items in order from a counter, and an
// item waits only for the previous step's work on its own tile of rows and the two beside it. So the next step, or the
// next flow, starts on the multiprocessors that the last items of this one leave idle.
//
// All that an item waits for was drawn earlier, by a block that is running. The kernel therefore cannot deadlock,
// however few of its blocks the GPU holds at once.
#pragma once

#include "common/hopper.cuh"
#include "waveglow/coupling.h"

namespace trtwave::hopper {

constexpr int kConsumers = 2;  // warpgroups
constexpr int kHaloRows = 8;   // that a stage holds beyond a tile's

// Layers [first_layer, end_layer) of each flow. With several flows, that must be all.
struct Span {
  Flows flows;
  int first_layer, end_layer;
};

struct Item {
  int flow;  // negative when no work is left
  int step, tile, phase, part;
};

// Fused, an item makes 2 C / GateN passes over the gate's columns and then does the whole mix, so MixN is C.
template <int GateN, int MixN, bool Fused>
struct Tiling {
  static constexpr int kGateN = GateN, kMixN = MixN;
  static constexpr bool kFused = Fused;
  static constexpr int kPasses = Fused ? 2 * MixN / GateN : 1;
  static constexpr int kStrips = Fused ? MixN / kBlock : 0;  // of the mix's columns, which go by one after another
  static constexpr int kStepsPerLayer = Fused ? 1 : 2;
  static constexpr int kStages = GateN == 256 ? 4 : 6;

  static bool fits(int channels) {
    return Fused ? channels == MixN : 2 * channels % GateN == 0 && channels % MixN == 0;
  }

  TRTWAVE_INLINE static int layer(int step) { return step / kStepsPerLayer; }
  TRTWAVE_INLINE static bool gates(int step) { return Fused || step % 2 == 0; }

  TRTWAVE_INLINE static int parts(const Geometry& g, int step) {
    if (Fused) return 1;
    if (gates(step)) return g.gate_columns() / GateN;
    return g.has_residual(layer(step)) ? g.channels / MixN : 1;
  }
};

// Where a layer's dilation is whole frames, its three taps are one plane, each a few rows further on than the last.
// If the ring is also as long as a tap, each block of x stays in its stage from the first tap to the mix, and is copied
// once instead of three or four times. This returns the rows from tap to tap, or 0 if x does not stay.
template <class T>
__device__ __forceinline__ int resident_shift(const Geometry& g, int layer) {
  const int shift = 1 << layer >> (__ffs(g.phases) - 1);
  const bool stays = T::kStrips == T::kStages && layer > 0 && shift * g.phases == 1 << layer && 2 * shift <= kHaloRows;
  return stays ? shift : 0;
}

// A tile and those beside it.
struct Neighbourhood {
  int first, count;

  __device__ __forceinline__ Neighbourhood(const Layers& layers, int tile)
      : first(max(tile - 1, 0)), count(min(tile + 2, layers.tiles()) - first) {}
};

// Counts the consumers that have finished a step in a tile's neighbourhood, in every flow so far. None can finish it in
// the next flow before all have in this one, since a flow has two steps or more. The counters before these issue
// tickets.
__device__ __forceinline__ int* finished(const Layers& layers, int step, int tile) {
  return layers.counters + kTicketCounters + step * layers.tiles() + tile;
}

// Returns when the step before has written all that an item reads.
template <class T>
__device__ __forceinline__ void await_inputs(const Layers& layers, const Item& item) {
  const int flows = item.flow + (item.step > 0), step = (item.step ? item.step : layers.layers * T::kStepsPerLayer) - 1;
  const int items = layers.phases * T::parts(layers, step) * Neighbourhood(layers, item.tile).count;
  if (flows) await_counter(finished(layers, step, item.tile), flows * items * kConsumers);
  fence_bulk_reads();
}

// Two blocks that take one phase of two tiles share all their weights. Two that take two phases of a tile share the
// rows of the folded conditioning instead of its weights, which saves less, but wait for fewer tiles. So tiles pair up
// only where there are many, and this many then do.
__device__ __forceinline__ int paired_tiles(const Layers& layers) {
  return cluster_size() == 2 && layers.tiles() >= 12 ? layers.tiles() / 2 * 2 : 0;
}

// What the second block of a pair takes.
__device__ __forceinline__ Item partner_of(const Layers& layers, Item item) {
  item.tile < paired_tiles(layers) ? ++item.tile : ++item.phase;
  return item;
}

// Turns rising ticket numbers into items. One ticket covers an item for each block of the cluster.
template <class T>
class Tickets {
 public:
  __device__ __forceinline__ explicit Tickets(const Span& span) : span_(span), step_(first_step()) {}

  __device__ __forceinline__ Item draw(const Layers& layers, int cluster) {
    const unsigned ticket = atomicAdd(layers.counters + span_.first_layer, 1), groups = layers.phases / cluster;
    for (; flow_ < span_.flows.count; ++flow_, step_ = first_step()) {
      for (; step_ < span_.end_layer * T::kStepsPerLayer; ++step_) {
        const unsigned parts = T::parts(layers, step_), count = layers.tiles() * groups * parts;
        const unsigned index = ticket - passed_, place = index / parts;
        if (index < count) {
          const int tile = place / groups, part = index % parts;
          if (tile < paired_tiles(layers)) return {flow_, step_, tile / 2 * 2, int(place % layers.phases), part};
          return {flow_, step_, tile, int(place % groups * cluster), part};
        }
        passed_ += count;
      }
    }
    return {-1, 0, 0, 0, 0};
  }

 private:
  __device__ __forceinline__ int first_step() const { return span_.first_layer * T::kStepsPerLayer; }

  const Span& span_;
  int flow_ = 0, step_;
  unsigned passed_ = 0;
};

}  // namespace trtwave::hopper
