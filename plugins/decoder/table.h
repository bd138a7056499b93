// A launch table, and what follows from it alone.
#pragma once

#include <vector>

#include "decoder/layout.h"

namespace trtwave::decoder {

constexpr int kStepResults = 2;

struct Table : trtwave_table {
  // Throws if the bytes are of another version or size, or if a step reads one that does not come before it.
  explicit Table(const trtwave_bytes& bytes);

  // The results that a step reads.
  static std::vector<int> sources(const trtwave_step& step);

  static int stored_planes(const trtwave_step& step) { return (step.split ? 2 : 1) * step.result.planes; }

  // Whether a mix is its one term as that is stored.
  static bool is_as_stored(const trtwave_mix& mix);

  FrameSizes frame_sizes() const;

  std::vector<trtwave_input> inputs;
  std::vector<trtwave_step> steps;
  std::vector<int> last_readers;  // of each result, or TRTWAVE_NONE

  int gap = 1;  // frames that hold every signal's extra rows; the denoiser needs one
  // Vectors are few, so each has a place of its own. None is then stale in L1, through which coefficients are read.
  std::vector<int> vector_planes;  // before each result, and last, in all
  int max_segments;                // in a launch
};

}  // namespace trtwave::decoder
