#include "decoder/tactics.h"

#include "common/queue.h"
#include "common/resources.h"

namespace trtwave::decoder {

std::string Tactic::prepare() const {
  const bool needs_hopper = !info.portable;
  if (needs_hopper && device_attribute(cudaDevAttrComputeCapabilityMajor) != 9) return "needs an sm_90 GPU";
  const int shared_bytes = device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
  const int built_for = allow_shared_bytes(kDepthwiseKernel.function, shared_bytes).ptxVersion;
  if (needs_hopper && built_for != 90) return "needs an engine built for sm_90";
  for (const auto& kernel : convolutions) allow_shared_bytes(kernel.function, shared_bytes);
  for (const auto& kernel : chains) allow_shared_bytes(kernel.function, shared_bytes);
  return {};
}

const std::vector<Tactic>& all_tactics() {
  static const std::vector<Tactic> tactics = joined(portable_tactics(), hopper_tactics());
  return tactics;
}

// Small tiles until there are enough of the larger ones to occupy the GPU. The thresholds suit HiFi-GAN V1 on an H100.
int default_tactic(bool has_wgmma, int64_t samples_each) {
  if (!has_wgmma) return samples_each < 600 ? kMmaSmall : kMmaLarge;
  return samples_each < 450 ? kWgmmaSmall : samples_each < 1200 ? kWgmmaMedium : kWgmmaLarge;
}

}  // namespace trtwave::decoder
