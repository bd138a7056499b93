// The interchangeable kernels that run a flow's layers.
#pragma once

#include <string>
#include <vector>

#include "common/queue.h"
#include "trtwave/launcher.h"
#include "waveglow/coupling.h"
#include "waveglow/roofline.h"

namespace trtwave {

// Ids are stored in users' tactic records and TensorRT plans: never change or reuse one.
enum TacticId {
  kMma128x128 = TRTWAVE_FALLBACK_TACTIC,
  kMma128x128TwoStages = 2,
  kMma128x256 = 3,
  kMma64x128 = 4,
  kMma128x128Fp16Partial = 5,
  kMmaFused = 6,
  kWgmmaFused = 10,
  kWgmmaFusedPair = 11,
  kWgmma128 = 12,
  kWgmma128Pair = 13,
  kWgmma256 = 14,
  kWgmma256Pair = 15,
  kWgmmaLowLatency = 16,
  kWgmmaSplit = 17,
};

struct Tactic {
  trtwave_tactic info;
  // Readies the kernels on the current device, or says why they cannot run there.
  std::string (*prepare)(const Geometry&);
  // Runs layers [first, end) of a flow.
  void (*enqueue)(const Layers&, int first, int end, Queue&);
  // If it has this, it can run the first flow's `Layers` and all that follow, with their couplings.
  void (*enqueue_flows)(const Layers&, const Flows&, Queue&) = nullptr;
  int max_rows = 0;  // 0 if it has no maximum
};

std::vector<Tactic> portable_tactics();
Tactic portable_fused_tactic();
std::vector<Tactic> hopper_tactics();
Tactic low_latency_tactic();
const std::vector<Tactic>& all_tactics();

Card current_card();

// The tactics of one model on the device that was current at construction.
class TacticSet {
 public:
  explicit TacticSet(const Geometry& geometry);

  const std::string& unsupported(int id) const;  // empty if it runs
  // Throws if it is unsupported. Where the low-latency kernel cannot run, the default tactic stands in for it.
  const Tactic& at(int id, int rows) const;
  int default_for(int64_t frames) const;

 private:
  std::vector<std::string> reasons_;  // in the order of all_tactics()
  Geometry geometry_;
  Card card_;
  bool async_copies_;
};

}  // namespace trtwave
