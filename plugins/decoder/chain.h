// Which steps one kernel can run as a chain, and where in shared memory their values then lie.
#pragma once

#include <optional>

#include "decoder/table.h"
#include "decoder/tactics.h"

namespace trtwave::decoder {

// A step by itself, or the steps that a chain runs.
struct Run {
  int first, length;
  const ChainKernel* kernel = nullptr;  // if it is a chain
  Chain chain{};                        // its windows, halo and links, with no pointers yet
  int constants = 0;                    // the offset of the first that it reads
  size_t shared_bytes = 0;

  int last() const { return first + length - 1; }
};

// The longest that the kernel allows, from the step `first` up to `stop`, in at most this much shared memory.
std::optional<Run> longest_chain(const Table& table, int first, int stop, const ChainKernel& kernel,
                                 size_t shared_bytes);

}  // namespace trtwave::decoder
