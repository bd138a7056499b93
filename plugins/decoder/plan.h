// What a tactic makes of a launch table on one kind of GPU: the launches, and where each result lies in the workspace.
//
// Buffers are planned here and not with the table, since a result that stays inside a chain needs none.
#pragma once

#include <vector>

#include "decoder/chain.h"

namespace trtwave::decoder {

// Runs of one kernel, from different lanes of a group.
using Launch = std::vector<Run>;

struct Plan {
  // `shared_bytes` is the most that a thread block may have.
  Plan(const Table& table, const Tactic& tactic, size_t shared_bytes, int multiprocessors = 1);

  const Tactic* tactic;
  size_t shared_bytes;
  int multiprocessors;
  std::vector<std::vector<Launch>> groups;
  std::vector<int64_t> offsets;  // of each result, in cells for each frame of the workspace
  int64_t frame_cells = 0;       // in all

 private:
  void place_signals(const Table& table);
};

}  // namespace trtwave::decoder
