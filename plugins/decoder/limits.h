// The decoders that the engine serves. Python reads this file too: see common/limit.h.
#pragma once

#include "common/limit.h"

namespace trtwave::decoder {

constexpr Limit kInputs{"inputs", 1, 64};
constexpr Limit kHop{"samples in a frame", 1, 16384};

}  // namespace trtwave::decoder
