// The whole model: what the `cuda` back end runs.
#pragma once

#include <optional>
#include <vector>

#include "common/graphs.h"
#include "common/vocoder.h"
#include "waveglow/audio.h"
#include "waveglow/tactics.h"
#include "waveglow/weights.h"

namespace trtwave {

class WaveGlow final : public trtwave_vocoder {
 public:
  WaveGlow(const trtwave_model& model, const trtwave_flow* flows, int flow_count, const trtwave_denoiser* denoiser,
           int frames);

  static size_t bytes(const Geometry& geometry, int flow_count, int transform, int frames);

  std::string unsupported(int tactic) const override { return tactics_.unsupported(tactic); }
  int default_tactic(int64_t frames) const override { return tactics_.default_for(frames); }

 private:
  // The layers' workspace, and beside it the audio and the denoiser's frames.
  struct Scratch : Workspace {
    Scratch(const Geometry& geometry, int transform, int used_rows, Carver& carver);
    static size_t bytes(const Geometry& geometry, int transform, int rows);

    float *audio, *frames;
  };

  size_t scratch_bytes(int rows) const override { return Scratch::bytes(geometry_, denoiser().size, rows); }
  void enqueue(const Call& call) override;
  bool starts_quickly(int tactic, int rows) const override;
  void while_waiting(const Call& call) override;
  void forget_scratch() override { graphs_.clear(); }

  Scratch scratch_of(const Call& call) const;
  Flows flows_on(const Scratch& scratch) const { return {flow_count_, couplings_.get(), scratch.audio}; }
  void enqueue_flows(const Call& call, Queue& queue) const;

  Geometry geometry_;
  TacticSet tactics_;
  std::optional<Upsampler> upsampler_;  // dropped once folded
  int flow_count_;
  FlowWeights weights_;  // in the order that the flows run: the checkpoint's, reversed
  DeviceArray<Coupling> couplings_;
  NoiseOrder noise_order_{};
  Graphs graphs_;
  bool wants_graph_ = false;  // the current call found none
};

}  // namespace trtwave
