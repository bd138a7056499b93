// The segments of a call, as kernels see them. They lie end to end along the rows of a workspace, one row a frame.
#pragma once

#include <cstdint>

#include "common/sizes.h"
#include "common/status.h"

namespace trtwave {

// What a model's segments take, for each frame and between them.
struct FrameSizes {
  int bands, hop;
  int noise_channels, noise_steps;  // the noise is [noise_channels, noise_steps * frames]; 0 if the model has none
  int gap;                          // rows between segments
  int row_quantum, max_rows;

  // The rows of a workspace whose segments and gaps take `used`.
  int checked_rows(int64_t used) const {
    require(used >= 1 && used <= max_rows, "the number of frames is out of range");
    return round_up(used, row_quantum);
  }
};

// A trtwave_segment with its place among the rows, and all its buffers on the GPU.
struct PlacedSegment {
  const float *mel, *z;
  float* out;
  int64_t mel_stride, z_stride, position;
  uint64_t seed;
  int first_row, frames, skip, keep;
  float sigma, denoise;
};

struct Segments {
  const PlacedSegment* table;
  trtwave_outcome* outcomes;  // in GPU memory, where the first kernel gathers them
  trtwave_outcome* reports;   // where the last kernel leaves them
  int count;

  // The last that starts at or before a row.
  TRTWAVE_INLINE int before(int row) const {
    int low = 0;
    for (int high = count; high - low > 1;) (table[(low + high) / 2].first_row <= row ? low : high) = (low + high) / 2;
    return low;
  }
};

}  // namespace trtwave
