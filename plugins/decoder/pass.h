// One call's way through a plan: each run gets its pointers and its tiles, and is launched.
#pragma once

#include "common/queue.h"
#include "decoder/plan.h"

namespace trtwave::decoder {

struct Workspace {
  // `frame_cells` is that of a plan, and `transform` the denoiser's size.
  Workspace(const Table& table, int64_t frame_cells, int transform, int rows, Carver& carver);
  static size_t bytes(const Table& table, int64_t frame_cells, int transform, int rows);

  int frames, segments;  // that it has room for
  Cell *signals, *vectors;
  float *audio, *denoiser_frames;
};

struct Weights {
  const Cell* matrices;
  const float* constants;      // on the GPU
  std::vector<float> filters;  // of the anti-aliased activations, by step, which go in their launches' arguments
};

class Pass {
 public:
  Pass(const Table& table, const Plan& plan, const Weights& weights, const Workspace& workspace, const Call& call)
      : table_(table), plan_(plan), weights_(weights), workspace_(workspace), call_(call), queue_(call.stream) {}

  void enqueue(const Launch& launch);

 private:
  Signal signal_at(int result) const;  // with no cells, if nothing reads it
  Signal signal_of(const trtwave_term& term) const;
  Activation activation_of(const trtwave_mix& mix) const;
  Mix mix_of(const trtwave_mix& mix) const;
  Job job_of(int step, int height, int across) const;

  // About the most tiles of a launch that any multiprocessor gets.
  int tiles_each(const Launch& launch, const Kernel<Convolution>& kernel) const;
  void enqueue_dense(const Launch& launch);

  template <class Kind>
  Job job_of(int step, const Kernel<Kind>& kernel) const {
    return job_of(step, kernel.rows, ceil_div(table_.steps[step].result.planes * kCellChannels, kernel.columns));
  }

  template <class Type>
  const Type* constants_at(int offset) const {
    return offset == TRTWAVE_NONE ? nullptr : reinterpret_cast<const Type*>(weights_.constants + offset);
  }

  // Each of these fills in a run's job, and returns the dynamic shared memory that it needs.
  size_t bind(Reading& job, const Run& run, const Kernel<Reading>& kernel) const;
  size_t bind(Convolution& job, const Run& run, const Kernel<Convolution>& kernel) const;
  size_t bind(Chain& job, const Run& run, const Kernel<Chain>& kernel) const;
  size_t bind(Pointwise& job, const Run& run, const Kernel<Pointwise>& kernel) const;
  size_t bind(AntiAlias& job, const Run& run, const Kernel<AntiAlias>& kernel) const;
  size_t bind(Normalisation& job, const Run& run, const Kernel<Normalisation>& kernel) const;
  size_t bind(Audio& job, const Run& run, const Kernel<Audio>& kernel) const;

  template <class Kind>
  void enqueue(const Launch& launch, const Kernel<Kind>& kernel);

  const Table& table_;
  const Plan& plan_;
  const Weights& weights_;
  const Workspace& workspace_;
  const Call& call_;
  Queue queue_;
  int launches_ = 0;
};

}  // namespace trtwave::decoder
