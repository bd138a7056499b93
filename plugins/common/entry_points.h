// The functions of launcher.h that are the same for every model. One source file of each library includes this.
// Like the rest of the C interface, they check pointers, select the device, and turn exceptions into statuses.
#pragma once

#include "common/vocoder.h"
#include "trtwave/launcher.h"

namespace trtwave {

template <class T>
T& present(T* pointer) {
  require(pointer, "an argument is null");
  return *pointer;
}

// For entry points that return a value: `fallback` stands for a failure.
template <class T, class Body>
T value_or(T fallback, Body body) {
  guarded([&] { fallback = body(); });
  return fallback;
}

// For entry points that return why something is unsupported, or NULL. An empty reason means that it is supported.
template <class Body>
const char* reason_from(Body body) {
  if (guarded([&] { last_error() = body(); }) == TRTWAVE_OK && last_error().empty()) return nullptr;
  return last_error().c_str();
}

// The body of trtwave_tactics(). Each of the model's tactics has an `info`.
template <class Tactics>
const trtwave_tactic* tactic_infos(const Tactics& (*all)(), int32_t* count) {
  return value_or<const trtwave_tactic*>(nullptr, [&] {
    static const std::vector<trtwave_tactic> infos = [&] {
      std::vector<trtwave_tactic> each;
      for (const auto& tactic : all()) each.push_back(tactic.info);
      return each;
    }();
    present(count) = infos.size();
    return infos.data();
  });
}

}  // namespace trtwave

int32_t trtwave_abi_version() { return TRTWAVE_ABI_VERSION; }

const char* trtwave_last_error() { return trtwave::last_error().c_str(); }

void trtwave_vocoder_destroy(trtwave_vocoder* vocoder) {
  trtwave::guarded([&] {
    const trtwave::DeviceScope scope(trtwave::present(vocoder).device());
    vocoder->abandon();
    delete vocoder;
  });
}

const char* trtwave_vocoder_tactic_refusal(const trtwave_vocoder* vocoder, int32_t tactic) {
  return trtwave::reason_from([&] { return trtwave::present(vocoder).unsupported(tactic); });
}

int32_t trtwave_vocoder_default_tactic(const trtwave_vocoder* vocoder, int64_t frames) {
  return trtwave::value_or(TRTWAVE_FALLBACK_TACTIC, [&] { return trtwave::present(vocoder).default_tactic(frames); });
}

trtwave_status trtwave_vocoder_run(trtwave_vocoder* vocoder, int32_t tactic, const trtwave_segment* segments,
                                   int32_t count, void* stream, trtwave_outcome* outcomes, trtwave_timing* timing) {
  return trtwave::guarded([&] {
    const trtwave::DeviceScope scope(trtwave::present(vocoder).device());
    vocoder->run(tactic, segments, count, static_cast<cudaStream_t>(stream), &trtwave::present(outcomes), timing);
  });
}
