// The Hopper kernel's producer: one thread that copies each item's operands.
#pragma once

#include "waveglow/hopper_pipeline.cuh"
#include "waveglow/prefetch.cuh"

namespace trtwave::hopper {

template <class T>
class Producer {
 public:
  __device__ __forceinline__ Producer(const Layers& layers, const Flows& flows, const Maps& maps, Shared<T>& shared)
      : layers_(layers), flows_(flows), maps_(maps), shared_(shared) {}

  __device__ __forceinline__ void run() {
    for (Mailbox<T> mailbox(shared_.mail); mailbox.expect(), mailbox.receive(item_);) {
      if (T::gates(item_.step)) {
#pragma unroll 1
        for (int pass = 0; pass < T::kPasses; ++pass) feed_gate(pass);
      }
      if constexpr (T::kForm == kFused) {
        feed_strips();
      } else if (T::kForm == kSplit || !T::gates(item_.step)) {
        feed_mix();
      }
    }
    await_inputs();
    // The scheduler traps if it does not hear that the consumers have freed every stage.
    for (int i = 0; i < T::kStages; ++i, at_.advance()) shared_.empty[at_.index].wait(at_.parity ^ 1);
    ask_for_next_item();
  }

 private:
  static constexpr int kSent = -1;

  __device__ __forceinline__ void feed_gate(int pass) {
    const int layer = T::layer(item_.step), column = (item_.part + pass) * T::kPartStep;
    bias_ = layers_.gate_bias(layer, item_.phase) + column;
#pragma unroll 1
    for (int index = 0; index < layers_.gate_runs(layer); ++index) {
      const Run run = layers_.gate_run(layer, item_.phase, index);
      if (index == 1 && pass == 0) await_inputs();
      if (T::kForm == kTwoSteps && index + 1 == layers_.gate_runs(layer)) ask_for_next_item();
      if (index == 0 || !resident_shift<T>(layers_, layer)) {
        feed<T::kRows, T::kGateN, false>(run, column);
        if (T::kForm == kSplit && index > 0) prefetch_next_layer(index - 1, layers_.gate_runs(layer) - 1);
      } else {
        index == 1 ? feed<T::kRows + kHaloRows, T::kGateN, false>(run, column) : feed<0, T::kGateN, false>(run, column);
      }
    }
  }

  __device__ __forceinline__ void feed_mix() {
    const int layer = T::layer(item_.step), column = item_.part * T::kMixN;
    const Run gated = layers_.mix_run(layer, item_.phase, 0);
    bias_ = layers_.mix_bias(layer) + column;
    if (T::kForm == kTwoSteps) await_inputs();
    ask_for_next_item();
    constexpr int kGatedRows = T::kForm == kSplit ? 0 : T::kRows;
    if (layers_.has_residual(layer)) {
      feed<kGatedRows, T::kMixN, true>(gated, column);
    } else {
      feed<kGatedRows, 0, true>(gated, column);
    }
    if (layer == 0) feed<T::kRows, T::kMixN, true>(layers_.mix_run(layer, item_.phase, 1), column);
  }

  // Short input reads each weight only once or twice, so it would wait for DRAM. With each tap, an item asks for a
  // part of its share of the next layer's weights. With over two tiles, the folded conditioning would crowd x out of
  // L2.
  __device__ __forceinline__ void prefetch_next_layer(int tap, int taps) const {
    const bool last = !layers_.has_residual(item_.step);
    if (last && item_.flow + 1 == flows_.count) return;
    const half* weights = layers_.weights_of(item_.flow + last);
    const int layer = last ? 0 : item_.step + 1;
    const Share of_phase{2 * item_.tile + item_.part, 2 * T::tiles(layers_)};
    if (tap == 0) prefetch_common_weights(layers_, weights, layer, of_phase.part(item_.phase, layers_.phases));
    if (!layers_.folded || T::tiles(layers_) > 2) return;
    prefetch_rows(weights, layers_.cond_row(layer, item_.phase), layers_.cond_row(layer, item_.phase + 1),
                  of_phase.part(tap, taps));
  }

  // A flow's last layer has one strip, with only the columns of `out`.
  __device__ __forceinline__ void feed_strips() {
    ask_for_next_item();
    if (!layers_.has_residual(item_.step)) return feed_strip<0, kSlots>(0);
    feed_strip<kBlock, kSlots>(0);
#pragma unroll 1
    for (int column = kBlock; column < T::kMixN; column += kBlock) feed_strip<kBlock, 0>(column);
  }

  template <int Columns, int OutColumns>
  __device__ __forceinline__ void feed_strip(int column) {
#pragma unroll
    for (int block = 0; block < T::kStrips; block += T::kStripBlocks) {
      feed_strip_stage<Columns, OutColumns>(column, block);
    }
  }

  // What the strip adds to comes with its last stage.
  template <int Columns, int OutColumns>
  __device__ __forceinline__ void feed_strip_stage(int column, int first_block) {
    const int layer = item_.step, row = layers_.mix_row(layer);
    const bool last = first_block + T::kStripBlocks == T::kStrips, with_start = last && layer == 0;
    const bool with_x = last && Columns && layer > 0 && !resident_shift<T>(layers_, layer);
    const int rows = (T::kStripBlocks + with_start) * (Columns + OutColumns) + with_x * kTileRows;
    Stage<T>& stage = shared_.stages[at_.index];
    Barrier& full = claim_stage(rows * kRowBytes + sizeof stage.bias);
    copy_box(stage.bias, maps_.biases, {layers_.mix_bias(layer) + column, 0, item_.flow}, full);
    const auto copy_weights = [&](half* target, int first) {
      if (Columns) copy_tile<kBlock>(target, maps_.mix_weights, {0, first + column, item_.flow}, true, full);
      if (OutColumns) copy_box(target + kBlock * kBlock, maps_.out_weights, {0, first + T::kMixN, item_.flow}, full);
    };
#pragma unroll
    for (int block = 0; block < T::kStripBlocks; ++block) {
      copy_weights(stage.strip[block], row + (first_block + block) * (T::kMixN + kSlots));
    }
    if (with_x) {
      const int3 at{column, item_.tile * kTileRows, layers_.x_plane(layer, item_.phase)};
      copy_tile<kTileRows>(stage.rows, maps_.sources[kPlanes], at, false, full);
    } else if (with_start) {
      copy_weights(stage.start, layers_.start_row());
    }
  }

  __device__ __forceinline__ void await_inputs() { shared_.inputs.wait(inputs_parity_), inputs_parity_ ^= 1; }

  // Early enough to hide the ticket's round trip, and late enough that no block hoards work while another is idle.
  __device__ __forceinline__ void ask_for_next_item() const { shared_.wanted.arrive(); }

  // Fills a stage for each block of a run; with no `Rows`, it keeps those that it has, or in a mix gets them from the
  // consumers. The loop is kept bare: it has only a few hundred cycles for each.
  template <int Rows, int Columns, bool Mix>
  __device__ __forceinline__ void feed(const Run& run, int column) {
    constexpr int kBytes = (Columns + (Mix ? T::kRows + kSlots : Rows)) * kRowBytes;
    const CUtensorMap &rows = maps_.sources[run.source], &weights = Mix ? maps_.mix_weights : maps_.gate_weights;
    const int row = T::first_row(layers_, item_.tile) + run.shift;
    // The last tile is the last to read a phase's folded conditioning, which would otherwise push x out of L2. The
    // fused kernel has no register to spare for that at 512 channels.
    constexpr bool kEvicts = T::kForm != kFused || T::kStripStages == 1;
    const bool spent = kEvicts && run.common_rows && item_.tile + 1 == T::tiles(layers_);
    const Eviction eviction = spent ? Eviction::kFirst : Eviction::kNormal;
    const bool common_rows = T::kForm == kSplit || (run.common_rows && item_.tile >= paired_tiles(layers_));
#pragma unroll 1
    for (int block = 0, weight_row = run.weight_row; block < run.blocks; ++block, weight_row += run.weight_step) {
      const bool with_bias = Columns && bias_ != kSent;
      Stage<T>& stage = shared_.stages[at_.index];
      Barrier& full = claim_stage(kBytes + (with_bias ? sizeof stage.bias : 0));
      const auto weights_at = [&](int offset) { return int3{0, weight_row + offset, item_.flow}; };
      const int3 rows_at{block * kBlock, row, run.plane};
      if (Rows == T::kRows) copy_tile<T::kRows>(stage.rows, rows, rows_at, common_rows, full);
      if (Rows > T::kRows) copy_box(stage.rows, maps_.planes_with_halo, rows_at, full);
      if (T::kForm == kSplit && !Mix) {
        copy_box(stage.weights, weights, weights_at(column), full, eviction);
        copy_box(stage.weights + T::kPartStep * kBlock, weights, weights_at(column + T::kGateN), full, eviction);
      } else if (Columns) {
        copy_tile<Columns>(stage.weights, weights, weights_at(column), !common_rows, full, eviction);
      }
      if constexpr (Mix) {
        copy_box(stage.weights + T::kMixN * kBlock, maps_.out_weights, weights_at(layers_.channels), full);
      }
      const auto copy_bias = [&](int to, int from) {
        copy_box(stage.bias + to, maps_.biases, {from, 0, item_.flow}, full);
      };
      if (with_bias) copy_bias(0, bias_);
      if (with_bias && T::kForm == kSplit) copy_bias(T::kPartStep, bias_ + T::kGateN);
      bias_ = kSent;
    }
  }

  // Waits until the next stage is free, and returns its barrier, which then expects this many bytes.
  __device__ __forceinline__ Barrier& claim_stage(int bytes) {
    Barrier& full = shared_.full[at_.index];
    shared_.empty[at_.index].wait(at_.parity ^ 1);
    full.arrive_expecting(bytes);
    at_.advance();
    return full;
  }

  // Of a tile that both blocks of a pair need, each reads one half and writes it to both.
  template <int Rows>
  __device__ __forceinline__ static void copy_tile(half* target, const CUtensorMap& map, int3 at, bool common,
                                                   Barrier& full, Eviction eviction = Eviction::kNormal) {
    const bool pair = cluster_size() == 2;
    if (pair && common) {
      const int row = cluster_rank() * (Rows / 2);
      multicast_box(target + row * kBlock, map, {at.x, at.y + row, at.z}, full);
    } else {
      copy_box(target, map, at, full, eviction);
      if (pair) copy_box(target + Rows / 2 * kBlock, map, {at.x, at.y + Rows / 2, at.z}, full, eviction);
    }
  }

  const Layers& layers_;
  const Flows& flows_;
  const Maps& maps_;
  Shared<T>& shared_;
  RingPosition<T::kStages> at_;
  Item item_;
  int inputs_parity_ = 0;
  int bias_;  // where the product's bias starts, until it has gone with the first block
};

}  // namespace trtwave::hopper
