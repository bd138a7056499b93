// The range of one of a model's sizes that its kernels serve.
//
// Each model states its limits once, in its `limits.h`, one to a line, as `constexpr Limit kName{"what", 1, 2};`.
// trtwave/models/native/kernels.py reads those lines, so it can answer where there is no compiler and no GPU.
#pragma once

#include <cstdint>
#include <string>

#include "common/status.h"

namespace trtwave {

struct Limit {
  const char* what;  // completes "the model has 5 ..."
  int minimum, maximum;

  void check(int64_t size) const {
    if (minimum <= size && size <= maximum) return;
    const std::string range = (minimum < maximum ? std::to_string(minimum) + " to " : "") + std::to_string(maximum);
    throw Failure(TRTWAVE_INVALID_ARGUMENT,
                  "the model has " + std::to_string(size) + " " + what + ", and the kernels serve " + range);
  }
};

}  // namespace trtwave
