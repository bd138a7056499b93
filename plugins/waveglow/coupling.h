// What lies between the layers of one flow and those of the next.
//
// The audio stays in fp32, as [phases][rows][8]. A flow of width w works on the last w of the group's slots, so the
// noise that later flows prepend is in its place from the start.
#pragma once

#include "waveglow/layout.h"

namespace trtwave {

// What a flow does with its layers' output.
struct alignas(16) Coupling {
  float inverse[kSlots][kSlots];  // the identity outside the flow's slots
  int half_width;                 // 0 in the entry after the last flow's
  int first_kept, first_changed;  // slots
};

// Flows that run one after another. The weights and the biases of each follow those of the one before.
struct Flows {
  int count = 1;
  const Coupling* couplings = nullptr;  // [count + 1], or null if the caller applies the coupling
  float* audio = nullptr;
};

}  // namespace trtwave
