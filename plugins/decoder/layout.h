// The layout of a decoder's signals and weights, and the work that a launch is given. decoder.h has each step's maths.
//
// A signal is [planes][rows] of cells, where a row is a step of time and a cell is 8 channels of fp16. It lies the same
// way in global and in shared memory. Any 8 adjacent cells are then a tensor core's 8 x 8 matrix, free of bank
// conflicts, so a tap is only an offset to an address. A convolution is a product with time as M:
//
//   out[row][column] = bias[column] + the sum over steps (group, tap) and the group's 32 channels c of
//                      in[row + tap * dilation - lead][c] * weights[group][tap][column / 8][c / 8][column % 8][c % 8]
//
// So a tile's columns of one step are one run of memory. Every kernel adds the steps in that order, and rounds to fp16
// at the same places, which is why one family's tactics give the same bits.
//
// A transposed convolution of stride s is such a product at its input's rate, with s times the columns. Each 8 of them
// are one plane at one phase: cell j of row t is plane j / s of the result's row s t + j % s - crop.
//
// Tensor cores read a signal as it lies, so an activation is cheapest in the step before, which has the value in
// registers. A leaky ReLU is stored in the signal's place: unless its slope is near 0 that loses no relative precision,
// and a step that needs the signal itself undoes it. Snake cannot be undone, so it is a second result. Any other
// function is applied by the step that reads it, to its window in shared memory.
//
// Segments lie end to end along the rows, and a vector has one row for each. A tile belongs to one segment and reads no
// other, so nothing crosses between them, not even a NaN. Only the rows that the wanted audio needs are computed.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "common/segments.h"
#include "decoder/decoder.h"

namespace trtwave::decoder {

using Cell = uint4;

constexpr int kCellChannels = 8;
constexpr int kGroupChannels = 32;  // Weights and constants are padded to a multiple of it, and signals are not.
constexpr int kGroupPlanes = kGroupChannels / kCellChannels;
constexpr int kMatrixCells = 8;  // in a tensor core's 8 x 8 matrix
constexpr int kMaxLinks = 6;
constexpr int kMaxSegments = 32 * 32;  // in a launch: a warp finds its own among them with two ballots
constexpr int kFilterTaps = 12, kAudioTaps = 8;
constexpr int kCellTaps = 8;  // of a depthwise convolution, whose weights for one channel are a cell
constexpr int kCellFloats = 4;

struct Rows {
  int start, stop;

  TRTWAVE_INLINE bool holds(int row) const { return (start <= row) & (row < stop); }
};

// How the rows that a job computes are cut into tiles.
//
// Tiles are numbered through all the segments. Each segment gets as many numbers as it could need, which depends only
// on its index and the frames before it. So there is no table to build, and a few numbers have no tile.
struct Tiling {
  int rate, extra;
  int before, after;  // rows beside those of the wanted frames
  int height;         // the rows that a tile gives
  bool untrimmed;     // every frame counts as wanted
  bool backwards;     // Every other launch starts at the last tile, since what was written last is still in L2.

  // Over the height, it is the segment's first number.
  TRTWAVE_INLINE int64_t rows_before(const PlacedSegment& segment, int index) const {
    return int64_t(untrimmed ? segment.first_row : segment.wanted_before) * rate +
           int64_t(index) * (before + after + height);
  }

  // They start at a whole 32-byte sector.
  TRTWAVE_INLINE Rows rows_of(const PlacedSegment& segment) const {
    const int length = segment.frames * rate + extra;
    if (untrimmed) return {0, length};
    const int start = segment.wanted_start * rate - before, stop = segment.wanted_stop * rate + after;
    return {start > 0 ? start & ~1 : 0, stop < length ? stop : length};
  }
};

// The leaky ReLU and its inverse are both a x + b |x|, since multiply-adds issue at twice the rate of comparisons.
struct Leak {
  float a, b;

  static Leak of(float slope, float scale = 1) { return {scale * (1 + slope) / 2, scale * (1 - slope) / 2}; }
};

// A trtwave_term, or a step's own result, in the workspace.
struct Signal {
  Cell* cells;  // null if there is none
  int pitch;    // between planes
  int rate;     // as it is stored
  int16_t repeat, broadcast;
  int16_t start, stop;  // the planes that it has; the others read as zeros
  Leak leak;            // applied on the way in, or on the way out
};

// What is done to the sum of a mix's terms: a function with each channel's (scale, shift, a, b), or else a leak.
struct Activation {
  const float4* coefficients;
  Leak leak;
  int pitch;  // between channels
  int8_t function;
  bool by_segment;
  bool needed;  // False if the mix is its one term as that is stored.
};

struct Mix {
  Signal terms[TRTWAVE_MAX_TERMS];
  Activation activation;
  int count, planes;
  int rate, extra;
  int lead, padding;
};

// What every job has. Its thread blocks are numbered by tile, and within a tile by their share of the columns.
struct Job {
  Tiling tiling;
  int across;  // thread blocks in a tile
  int planes;  // of the result
  Signal result;
  Cell* second;  // lies as the result does. Either may be null.
  const float4*
      snake;  // (a, b) for each channel of the second. If it is null, that takes the result's rounding errors.
};

// The jobs of one launch, which blockIdx.y chooses among.
template <class Kind>
struct Jobs {
  Segments segments;
  Kind each[TRTWAVE_MAX_LANES];
};

struct Reading : Job {
  int input;
  trtwave_input shape;
  bool reports_range;
  const float2* normalisation;  // (scale, shift) for each channel
  const Cell* tables;           // [channels][codes][planes]
};

// After its bias, a depthwise one has its weights, as cells [taps / 8][columns].
struct Convolution : Job {
  Mix mix;
  Signal factor, residual;
  const Cell* weights;
  const float* bias;
  int taps, dilation, columns;
  int stride, crop, result_extra;
  int window_groups;  // of the input, in one of the windows that take turns
  int windows;        // 1 or 2

  TRTWAVE_INLINE int span() const { return (taps - 1) * dilation; }

  // What a group of the input takes of shared memory, for a tile of this height: its terms, and its coefficients.
  TRTWAVE_INLINE int group_cells(int rows) const {
    return mix.count * (rows + span()) * kGroupPlanes + (mix.activation.coefficients ? kGroupChannels : 0);
  }
};

// The cells before a convolution's windows, which hold each column's bias and Snake.
TRTWAVE_INLINE int constant_cells(int columns) { return 3 * columns / kCellFloats; }

struct Pointwise : Job {
  Mix mix, factor;
  Signal residual;
  int stride;
};

struct AntiAlias : Job {
  Mix mix;
  const float4* inner_snake;
  float up[kFilterTaps], down[kFilterTaps];
};

// Its result has a cell of coefficients for each channel, and then a float2 of sums for each part and channel.
struct Normalisation : Job {
  Mix mix, factor;
  Signal residual;
  const float4* coefficients;  // that follow the norm; after the last plane's comes the epsilon
  int parts;
};

struct Audio : Job {
  Mix mix;
  const float4* coefficients;  // of the function, whose shift is the bias
  const float* weights;        // [channels][kAudioTaps]
  float* samples;
  int taps, dilation, function, result_extra;
};

// Some planes of a tile in shared memory, with margins before and after each plane's rows.
struct Window {
  int first;   // the cell of the tile's first row in the first plane
  int height;  // between planes

  TRTWAVE_INLINE int at(int plane, int row) const { return first + plane * height + row; }
};

// Where a link finds its residual, if not in a window. There it must not be stored as its leaky ReLU.
constexpr int kInSums = 2;    // It is the result of the link before.
constexpr int kInMemory = 3;  // It is from before the chain.

// The offsets of a step's constants, in cells of the copy that a chain has in shared memory.
struct Constants {
  int16_t bias, snake;  // or TRTWAVE_NONE
};

// One dense convolution of a chain. Each of its windows is 0 or 1, or TRTWAVE_NONE.
//
// A separable link is two steps: the taps are a depthwise convolution's, whose result is never stored, and the dense
// one that reads it has one tap.
struct Link {
  Activation activation;
  const Cell* factor;          // a signal of one channel, or null
  const Cell* residual_cells;  // if it is kInMemory
  Leak input, residual, result, depthwise_result;
  Constants dense, depthwise;
  int16_t taps, dilation, lead;
  int8_t source, operand;  // The activation takes the mix from the first to the second.
  int8_t residual_place, target, snaked_target;
  bool separable;
};

// Consecutive convolutions of one size. A tile passes through them in shared memory, in one window or two.
struct Chain : Job {
  const Cell* input;
  const Cell* weights;    // of the first link, which the others' follow
  int steps;              // of all those weights
  const Cell* constants;  // of all the links
  int constant_cells;
  int length;
  int halo;  // the rows at the start of a tile that come out wrong, and that its neighbour computes too
  Window windows[2];
  Link links[kMaxLinks];
};

}  // namespace trtwave::decoder
