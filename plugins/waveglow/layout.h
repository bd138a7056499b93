// What every WaveGlow kernel computes, and where its operands lie.
//
// One layer of a flow, for C channels and dilation d:
//
//   gate   pre = x[l - d] T0 + x[l] T1 + x[l + d] T2 + conditioning[l] + bias          [2 C]
//          g = tanh(pre's first half) * sigmoid(pre's second half)                     [C]
//   mix    x[l] += g R + bias                                                          [C]
//          out[l] += g O                                                               [8]
//
// Column l = phases * frame + phase is stored phase-major, at [phase][row], one row for each frame. A dilated tap is
// then a whole plane moved by a few rows, and both steps are plain matrix products. Utterances lie end to end along
// the rows, with a gap between them in which x is held at zero.
//
// The conditioning is the upsampled mel ("features") times a matrix. The upsampler is linear and reads a window of a
// few frames, so when "folded" the two become one matrix for each phase, applied to the window itself.
//
// The first layer's x is a linear function of at most four audio channels, so it is never formed: both products read
// those channels (the "input") through weights that include the function.
//
// All fp16 weights of a flow are one matrix [rows][64]; trtwave/models/waveglow/cuda/packing.py builds it.
#pragma once

#include <cuda_fp16.h>

#include <cstddef>

#include "common/sizes.h"

namespace trtwave {

constexpr int kBlock = 64;  // inputs that one step of a product reads
constexpr int kRowBytes = kBlock * sizeof(half);
constexpr int kSlots = 8;       // floats in a column of audio, or of `out`: four shifts, then four log scales
constexpr int kTileRows = 128;  // the unit in which layers wait for one another; no tap reaches further
constexpr int kOwnTap = 1;      // of the input's groups of 16 values, the one that holds the column itself
constexpr int kRowQuantum = 32;
constexpr int kSpareRows = 160;      // the most that the low-latency kernel takes, which needs a second copy of g
constexpr int kTicketCounters = 32;  // one for each layer, in a cache line that nobody polls
constexpr int kStepCounters = 2 * kTicketCounters;  // of a tile of a phase: one for each of a layer's two steps
constexpr int kCounterSpacing = 32;                 // gives a counter a cache line of its own

enum Source { kConditioning, kInput, kPlanes, kSourceCount };

// A stretch of a product's inner dimension: one plane, moved by `shift` rows, times consecutive blocks of weights.
struct Run {
  Source source;
  int plane, shift;
  int blocks;
  int weight_row, weight_step;  // of the first block, and from each to the next
  bool common_rows;             // every phase reads the same rows, each with its own weights; otherwise the reverse
};

// Where the columns that lie some way from those of a phase are: in another phase, moved by `shift` rows.
struct Tap {
  int phase, shift;
};

struct Geometry {
  int bands, window, group, phases, channels, layers;
  bool folded;
  unsigned phase_reciprocal = (1u << 31) / phases + 1;  // A division would delay every run of the sm_90 kernels.

  // The window holds the mel less this, about the level of loud speech, and the gate's bias holds the rest exactly. A
  // log-mel is far from zero, and would multiply the weights' rounding errors into an offset that costs 5 dB.
  TRTWAVE_INLINE float mel_centre(int band) const { return -2 - 4.f * band / bands; }

  TRTWAVE_INLINE int window_width() const { return round_up(window * bands, kBlock); }
  TRTWAVE_INLINE int feature_width() const { return round_up(group * bands, kBlock); }
  TRTWAVE_INLINE int cond_width() const { return folded ? window_width() : feature_width(); }
  TRTWAVE_INLINE int cond_planes() const { return folded ? 1 : phases; }
  TRTWAVE_INLINE int channel_blocks() const { return channels / kBlock; }
  TRTWAVE_INLINE int gap() const { return ceil_div(1 << (layers - 1), phases); }
  TRTWAVE_INLINE bool has_residual(int layer) const { return layer + 1 < layers; }

  TRTWAVE_INLINE Tap tap(int phase, int columns) const {
    const unsigned column = phase + columns + kTileRows * phases;  // positive, so that the row is rounded down
    const int row = uint64_t{2 * column} * phase_reciprocal >> 32;
    return {int(column) - row * phases, row - kTileRows};
  }

  // Planes of the workspace: x, in two copies that layers use in turn, and g.
  TRTWAVE_INLINE int x_plane(int layer, int phase) const { return layer % 2 * phases + phase; }
  TRTWAVE_INLINE int gated_plane(int phase) const { return 2 * phases + phase; }
  TRTWAVE_INLINE int plane_count() const { return 3 * phases; }

  // Rows of the weights. A block of the gate has 2 C, and a block of the mix C for R and then 8 for O.
  TRTWAVE_INLINE int gate_columns() const { return 2 * channels; }
  TRTWAVE_INLINE int mix_columns() const { return channels + kSlots; }
  TRTWAVE_INLINE int taps_row(int layer) const {
    return layer == 0 ? 0 : (1 + (layer - 1) * 3 * channel_blocks()) * gate_columns();
  }
  TRTWAVE_INLINE int start_row() const { return taps_row(layers); }
  TRTWAVE_INLINE int mix_row(int layer) const { return start_row() + (1 + layer * channel_blocks()) * mix_columns(); }
  TRTWAVE_INLINE int cond_row(int layer, int phase) const {
    return mix_row(layers) + (folded ? layer * phases + phase : layer) * (cond_width() / kBlock) * gate_columns();
  }
  TRTWAVE_INLINE int weight_rows() const { return cond_row(layers, 0); }

  TRTWAVE_INLINE int gate_bias(int layer, int phase) const { return (layer * phases + phase) * gate_columns(); }
  TRTWAVE_INLINE int mix_bias(int layer) const { return gate_bias(layers, 0) + layer * channels; }
  TRTWAVE_INLINE int out_bias() const { return mix_bias(layers); }
  TRTWAVE_INLINE int bias_count() const { return out_bias() + kSlots; }

  // The conditioning comes first because it does not wait for the layer before.
  TRTWAVE_INLINE int gate_runs(int layer) const { return layer == 0 ? 2 : 4; }
  TRTWAVE_INLINE int gate_blocks(int layer) const {
    return cond_width() / kBlock + (layer == 0 ? 1 : 3 * channel_blocks());
  }
  TRTWAVE_INLINE Run gate_run(int layer, int phase, int run) const {
    const int step = gate_columns();
    if (run == 0) {
      return {kConditioning, folded ? 0 : phase, 0, cond_width() / kBlock, cond_row(layer, phase), step, folded};
    }
    if (layer == 0) return {kInput, phase, 0, 1, taps_row(0), step, false};
    const Tap source = tap(phase, (run - 2) * (1 << layer));
    const int weight_row = taps_row(layer) + (run - 1) * channel_blocks() * step;
    return {kPlanes, x_plane(layer, source.phase), source.shift, channel_blocks(), weight_row, step, false};
  }

  TRTWAVE_INLINE int mix_runs(int layer) const { return layer == 0 ? 2 : 1; }
  TRTWAVE_INLINE int mix_blocks(int layer) const { return channel_blocks() + (layer == 0); }
  TRTWAVE_INLINE Run mix_run(int layer, int phase, int run) const {
    if (run == 0) return {kPlanes, gated_plane(phase), 0, channel_blocks(), mix_row(layer), mix_columns(), false};
    return {kInput, phase, 0, 1, start_row(), mix_columns(), false};
  }
};

struct Workspace : Geometry {
  int rows, used_rows;  // Those past the used ones are a gap.
  int* owner;           // [rows]: the utterance, or -1 in a gap
  half* mel;            // [rows][window_width]
  half* conditioning;   // the mel if folded, else the features [phases][rows][feature_width]
  half* input;          // [phases][rows][64]
  half* planes;         // [plane_count][rows][C]
  half* spare_gated;    // [phases][rows][C], if there are at most kSpareRows
  float* out;           // [phases][rows][8]
  int* counters;        // begin_flow() zeroes them, and the sm_90 kernels' blocks wait on them

  Workspace(const Geometry& geometry, int used_rows, Carver& carver)
      : Geometry(geometry), rows(round_up(used_rows, kRowQuantum)), used_rows(used_rows) {
    owner = carver.take<int>(rows);
    mel = carver.take<half>(size_t(rows) * window_width());
    conditioning = folded ? mel : carver.take<half>(columns() * feature_width());
    input = carver.take<half>(columns() * kBlock);
    planes = carver.take<half>(size_t(plane_count()) * rows * channels);
    spare_gated = carver.take<half>(size_t(phases) * (rows < kSpareRows ? rows : kSpareRows) * channels);
    out = carver.take<float>(columns() * kSlots);
    counters = carver.take<int>(counter_count());
  }

  TRTWAVE_INLINE int tiles() const { return ceil_div(rows, kTileRows); }
  // Tiles may be as short as half the usual height.
  TRTWAVE_INLINE int counter_count() const { return kTicketCounters + 2 * tiles() * phases * kStepCounters; }
  TRTWAVE_INLINE size_t columns() const { return size_t(phases) * rows; }
  TRTWAVE_INLINE size_t index(int plane, int row) const { return size_t(plane) * rows + row; }
};

// One flow on one input: the argument of every layer kernel.
// Keep to one base: nvcc 13.0 can place a second at different offsets on the host and on the device.
struct Layers : Workspace {
  const half* weights;
  const float* biases;

  // Of a later flow, counted from this one.
  TRTWAVE_INLINE const half* weights_of(int flow) const { return weights + size_t(flow) * weight_rows() * kBlock; }
  TRTWAVE_INLINE const float* biases_of(int flow) const { return biases + size_t(flow) * bias_count(); }

  TRTWAVE_INLINE const half* base(Source source) const {
    return source == kPlanes ? planes : source == kInput ? input : conditioning;
  }
  TRTWAVE_INLINE int width(Source source) const {
    return source == kPlanes ? channels : source == kInput ? kBlock : cond_width();
  }
  TRTWAVE_INLINE half* planes_at(int plane, int row) const { return planes + index(plane, row) * channels; }
  TRTWAVE_INLINE float* out_at(int phase, int row) const { return out + index(phase, row) * kSlots; }
};

}  // namespace trtwave
