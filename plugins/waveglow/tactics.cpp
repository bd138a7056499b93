#include "waveglow/tactics.h"

#include <algorithm>

#include "common/resources.h"

namespace trtwave {
namespace {

size_t position_of(int id) {
  const auto& tactics = all_tactics();
  return std::find_if(tactics.begin(), tactics.end(), [&](const Tactic& t) { return t.info.id == id; }) -
         tactics.begin();
}

}  // namespace

// A GeForce card has half of this rate, and nothing that the runtime reports shows that.
Card current_card() {
  const int major = device_attribute(cudaDevAttrComputeCapabilityMajor),
            minor = device_attribute(cudaDevAttrComputeCapabilityMinor);
  const bool datacentre = (major == 8 && minor == 0) || major == 9 || major == 10;
  return {device_attribute(cudaDevAttrMultiProcessorCount), 1e3 * device_attribute(cudaDevAttrClockRate),
          datacentre ? 1024. : 512.,
          2e3 * device_attribute(cudaDevAttrMemoryClockRate) * device_attribute(cudaDevAttrGlobalMemoryBusWidth) / 8};
}

const std::vector<Tactic>& all_tactics() {
  static const std::vector<Tactic> tactics = [] {
    std::vector<Tactic> all = portable_tactics();
    all.push_back(portable_fused_tactic());
    for (const Tactic& tactic : hopper_tactics()) all.push_back(tactic);
    all.push_back(low_latency_tactic());
    return all;
  }();
  return tactics;
}

TacticSet::TacticSet(const Geometry& geometry)
    : geometry_(geometry),
      card_(current_card()),
      async_copies_(device_attribute(cudaDevAttrComputeCapabilityMajor) >= 8) {
  for (const Tactic& tactic : all_tactics()) reasons_.push_back(tactic.prepare(geometry));
  reasons_.push_back("is not one of this library's");
}

const std::string& TacticSet::unsupported(int id) const { return reasons_[position_of(id)]; }

const Tactic& TacticSet::at(int id, int rows) const {
  const std::string& reason = unsupported(id);
  // A TensorRT plan has one tactic for every length, and may be loaded on a smaller GPU of its architecture.
  if (id == kWgmmaLowLatency && (rows > kSpareRows || !reason.empty())) return at(default_for(rows), rows);
  if (!reason.empty()) throw Failure(TRTWAVE_INVALID_ARGUMENT, "tactic " + std::to_string(id) + " " + reason);
  return all_tactics()[position_of(id)];
}

// Whole layers if there are enough tiles to occupy the GPU, and otherwise ever smaller pieces. Pairs save power, which
// counts in long runs, and wait for their neighbours more, which counts in short ones.
int TacticSet::default_for(int64_t frames) const {
  const int channels = geometry_.channels;
  const double tiles_each = double(geometry_.phases) / card_.multiprocessors;  // for each tile of rows
  const double occupancy = ceil_div(frames, kTileRows) * tiles_each, waves = occupancy * std::max(channels, 256) / 256;
  const auto runs = [&](int id) { return unsupported(id).empty(); };
  if (frames <= kTileRows && runs(kWgmmaLowLatency)) return kWgmmaLowLatency;
  // For the stock model on 132 multiprocessors, that is up to 432 frames, and from 513 to 528: there the rows would fit
  // in one wave, and whole tiles do not.
  const double rows_each = double(frames) * geometry_.phases / card_.multiprocessors;
  if (rows_each <= (occupancy > 1 ? kTileRows : 104.8) && runs(kWgmmaSplit)) return kWgmmaSplit;
  // At 64 channels its second turn of the mix, past 128 rows, costs more than it gains.
  if (frames <= kSpareRows && channels > 64 && runs(kWgmmaLowLatency)) return kWgmmaLowLatency;
  const bool pairs = geometry_.phases % 2 == 0 && waves > (channels == 256 ? 0.9 : 4);
  const int fused = pairs || channels > 256 ? kWgmmaFusedPair : kWgmmaFused, wide = pairs ? kWgmma256Pair : kWgmma256;
  if ((channels < 256 || occupancy > (channels == 256 ? 0.6 : 0.8)) && runs(fused)) return fused;
  if (waves > 0.4 && runs(wide)) return wide;
  if (runs(kWgmma128)) return kWgmma128;
  if (waves < 0.4) return kMma64x128;
  const Roofline roofline(geometry_, frames, card_);
  if (async_copies_ && runs(kMmaFused) && roofline.fused_seconds() < roofline.two_launch_seconds()) return kMmaFused;
  return async_copies_ ? kMma128x128 : kMma128x128TwoStages;
}

}  // namespace trtwave
