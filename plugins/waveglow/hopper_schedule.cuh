// The order of the Hopper kernel's work, and what each piece waits for.
//
// A flow is a sequence of steps: whole layers, or each layer's gate and then its mix. A step is cut into items, which
// are a tile of one phase's rows and one part of the columns. Clusters draw items in order from a counter, and an item
// waits only for the previous step's work near it. So the next step, or the next flow, starts on the multiprocessors
// that the last items of this one leave idle.
//
// All that an item waits for was drawn earlier, by a block that is running. The kernel therefore cannot deadlock,
// however few of its blocks the GPU holds at once.
#pragma once

#include "common/hopper.cuh"
#include "waveglow/coupling.h"

namespace trtwave::hopper {

constexpr int kConsumers = 2;   // warpgroups
constexpr int kHaloRows = 8;    // that a stage holds beyond a tile's
constexpr int kHeightStep = 8;  // of a split tile, as of wgmma's N side

// Layers [first_layer, end_layer) of each flow. With several flows, that must be all.
struct Span {
  Flows flows;
  int first_layer, end_layer;
};

struct Item {
  int flow;  // negative when no work is left
  int step, tile, phase, part;
};

// How the work of a layer is divided among items.
enum Form {
  kTwoSteps,  // An item is GateN columns of the gate, or MixN columns of the mix. The gated values pass through L2.
  kFused,     // An item makes 2 C / GateN passes over the gate's columns, and then does the whole mix, so MixN is C.
  kSplit,     // Each block of a pair takes half of the gate's columns, and then half of the mix's, so GateN is C.
};

template <Form F, int GateN, int MixN, int Rows = kTileRows>
struct Tiling {
  static constexpr Form kForm = F;
  static constexpr int kGateN = GateN, kMixN = MixN, kRows = Rows;
  static constexpr int kPasses = F == kFused ? 2 * MixN / GateN : 1;
  // From one part's columns of the gate to the next's. A split pair's blocks alternate, a consumer's share at a time.
  static constexpr int kPartStep = F == kSplit ? GateN / kConsumers : GateN;
  static constexpr int kStepsPerLayer = F == kTwoSteps ? 2 : 1;
  static constexpr int kStages = GateN < 256 ? 6 : Rows <= 96 ? 5 : 4;  // as many as fit

  // A fused mix goes by in strips of 64 columns, and a stage holds up to four blocks of a strip's weights.
  static constexpr int kStrips = F == kFused ? MixN / kBlock : 0;
  static constexpr int kStripStages = kStrips > 4 ? kStrips / 4 : 1, kStripBlocks = kStrips / kStripStages;

  static bool fits(const Geometry& g) {
    if (F == kSplit) return g.channels == GateN && g.gap() <= kShortRows;
    return F == kFused ? g.channels == MixN : g.gate_columns() % GateN == 0 && g.channels % MixN == 0;
  }

  // Only as many split tiles as the rows need have the full height. They come first, and the rest are a step shorter.
  static constexpr int kShortRows = F == kSplit ? Rows - kHeightStep : Rows;

  TRTWAVE_INLINE static int tiles(const Layers& layers) { return ceil_div(layers.used_rows, Rows); }
  TRTWAVE_INLINE static int tall_tiles(const Layers& layers) {
    const int beyond = layers.used_rows - tiles(layers) * kShortRows;
    return F == kSplit && beyond > 0 ? ceil_div(beyond, kHeightStep) : 0;
  }
  TRTWAVE_INLINE static int first_row(const Layers& layers, int tile) {
    const int tall = tall_tiles(layers);
    return tile * kShortRows + (tile < tall ? tile : tall) * kHeightStep;
  }

  TRTWAVE_INLINE static int layer(int step) { return step / kStepsPerLayer; }
  TRTWAVE_INLINE static bool gates(int step) { return step % kStepsPerLayer == 0; }

  TRTWAVE_INLINE static int parts(const Geometry& g, int step) {
    if (F != kTwoSteps) return F == kSplit ? 2 : 1;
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

// Which items of the next step wait for an item: those whose taps read what it wrote, and those that will overwrite
// what its own taps read. The item raises a counter for each of its links, and each of them polls its own.
//
// With many tiles, a step's inputs were finished long ago. All the phases of a tile then share one counter, which stays
// in L2, and are linked to that tile and the two beside it. With few tiles that would leave blocks idle, so an item is
// linked to its own phase and to those one dilation of either step to either side. Each of those four has one link in
// the same tile, and one in the next if the tap moves rows across.
//
// Links go both ways, and one that leads nowhere leads back to the item, so every counter receives as many.
template <class T>
class Links {
  static constexpr int kByTile = 3, kByPhase = 9;  // links of an item

 public:
  __device__ __forceinline__ explicit Links(const Layers& layers) : layers_(layers), by_phase_(T::tiles(layers) < 8) {}

  __device__ __forceinline__ int count() const { return by_phase_ ? kByPhase : kByTile; }

  __device__ __forceinline__ int* target(const Item& item, int link) const {
    const auto exists = [&](int tile) { return 0 <= tile && tile < T::tiles(layers_); };
    if (!by_phase_) return counter(item.step, exists(item.tile + link - 1) ? item.tile + link - 1 : item.tile, 0);
    const bool leftward = link & 1, across = link & 2, of_next_step = link & 4, own = link & 8;
    const int dilation = 1 << T::layer(item.step + of_next_step) % layers_.layers;
    const Tap tap = layers_.tap(item.phase, leftward ? -dilation : dilation);
    const int tile = item.tile + (!across ? 0 : leftward ? -1 : 1);
    const bool leads = !own && (!across || tap.shift) && exists(tile);
    return leads ? counter(item.step, tile, tap.phase) : counter(item.step, item.tile, item.phase);
  }

  // Returns when the step before has written all that an item reads, and has read all that it overwrites.
  __device__ __forceinline__ void await(const Item& item) const {
    const int flows = item.flow + (item.step > 0);
    const int step = (item.step ? item.step : layers_.layers * T::kStepsPerLayer) - 1;
    const int items = (by_phase_ ? kByPhase : kByTile * layers_.phases) * T::parts(layers_, step);
    if (flows) await_counter(counter(step, item.tile, by_phase_ ? item.phase : 0), flows * items * kConsumers);
    fence_bulk_reads();
  }

 private:
  // Counts the consumers that have finished a step, in every flow so far. None can finish it in the next flow before
  // all have in this one, since a flow has two steps or more. The counters before these issue tickets.
  __device__ __forceinline__ int* counter(int step, int tile, int phase) const {
    return layers_.counters + kTicketCounters + (tile * layers_.phases + phase) * kStepCounters + step;
  }

  const Layers& layers_;
  const bool by_phase_;
};

// Two blocks that take one phase of two tiles share all their weights. Two that take two phases of a tile share the
// rows of the folded conditioning instead of its weights, which saves less, but wait for fewer tiles. So tiles pair up
// only where there are many, and this many then do. A tile that only one consumer works on would idle beside a full
// one.
__device__ __forceinline__ int paired_tiles(const Layers& layers) {
  const int full = (layers.rows + kTileRows / kConsumers - 1) / kTileRows;
  return cluster_size() == 2 && full >= 7 ? full / 2 * 2 : 0;
}

// What the second block of a pair takes.
template <class T>
__device__ __forceinline__ Item partner_of(const Layers& layers, Item item) {
  if (T::kForm == kSplit) {
    ++item.part;
  } else {
    item.tile < paired_tiles(layers) ? ++item.tile : ++item.phase;
  }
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
        const unsigned parts = T::parts(layers, step_), count = T::tiles(layers) * groups * parts;
        const unsigned index = ticket - passed_, place = index / parts;
        if (index < count) {
          if (T::kForm == kSplit) return {flow_, step_, int(index / layers.phases), int(index % layers.phases), 0};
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
