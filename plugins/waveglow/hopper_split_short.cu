#include "waveglow/hopper_kernel.cuh"

namespace trtwave::hopper {

Instances short_split_instances() { return split_instances_of<72, 80, 88, 96, 104, 112>(); }

}  // namespace trtwave::hopper
