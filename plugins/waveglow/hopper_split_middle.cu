#include "waveglow/hopper_kernel.cuh"

namespace trtwave::hopper {

Instances middle_split_instances() { return split_instances_of<120, 128, 136, 144>(); }

}  // namespace trtwave::hopper
