#include "waveglow/hopper_kernel.cuh"

namespace trtwave::hopper {

Instances tall_split_instances() { return split_instances_of<152, 160, 168, 176>(); }

}  // namespace trtwave::hopper
