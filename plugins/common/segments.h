// The segments of a call, as kernels see them. They lie end to end along the rows of a workspace, one row a frame.
#pragma once

#include <climits>
#include <cstdint>
#include <vector>

#include "common/sizes.h"
#include "common/status.h"

namespace trtwave {

// fp32 [channels, rate * frames], or [channels, 1] if the rate is 0.
struct InputSize {
  int channels, rate;
  bool is_noise;  // A segment may leave it out.

  int64_t length(int frames) const { return rate ? int64_t(rate) * frames : 1; }
};

// What a model's segments take, for each frame and between them.
struct FrameSizes {
  std::vector<InputSize> inputs;
  int hop;
  int gap;  // rows between segments
  int row_quantum, max_rows;
  int max_segments = INT_MAX;      // in a launch
  int max_tail = 0;                // samples after a segment's last frame
  bool needs_every_frame = false;  // of a segment, whichever are kept

  // Of a segment as the caller describes it.
  size_t segment_bytes() const { return inputs.size() * sizeof(trtwave_buffer) + sizeof(trtwave_stretch); }

  // The rows of a workspace whose segments and gaps take `used`.
  int checked_rows(int64_t used) const {
    require(used >= 1 && used <= max_rows, "the number of frames is out of range");
    return round_up(used, row_quantum);
  }
};

static_assert(sizeof(trtwave_segment) == 2 * sizeof(trtwave_buffer) + sizeof(trtwave_stretch));

// A segment with its place among the rows, and its audio's buffer on the GPU.
struct PlacedSegment {
  float* out;
  int64_t position;
  uint64_t seed;
  int first_row, frames, skip, keep, tail;
  int wanted_start, wanted_stop;  // the frames whose audio must be computed: those kept, and what the denoiser reads
  int wanted_before;              // the number of such frames in the segments before it
  float sigma, denoise;
};

struct PlacedInput {
  const float* data;  // null for noise that is to be drawn
  int64_t stride;     // between channels
  int integer_bytes;  // as in trtwave_buffer

  // Calls `read` with the data as a pointer to its own type. Only a decoder's inputs can be integers.
  template <class Read>
  TRTWAVE_INLINE void visit(Read read) const {
    if (!integer_bytes) return read(data);
    if (integer_bytes == 8) return read(reinterpret_cast<const int64_t*>(data));
    read(reinterpret_cast<const int32_t*>(data));
  }
};

struct Segments {
  const PlacedSegment* table;
  const PlacedInput* inputs;
  trtwave_outcome* outcomes;  // in GPU memory, where the first kernel gathers them
  trtwave_outcome* reports;   // where the last kernel leaves them
  int count, input_count;

  TRTWAVE_INLINE PlacedInput input(int segment, int index) const { return inputs[segment * input_count + index]; }

  // The last that starts at or before a row.
  TRTWAVE_INLINE int before(int row) const {
    int low = 0;
    for (int high = count; high - low > 1;) (table[(low + high) / 2].first_row <= row ? low : high) = (low + high) / 2;
    return low;
  }
};

}  // namespace trtwave
