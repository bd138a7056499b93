// What every model's trtwave_vocoder does round its kernels: staging, a workspace that grows, and timing.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "common/denoiser.h"
#include "common/queue.h"
#include "common/staging.h"

namespace trtwave {

// Times a call's kernels with events, if the caller has asked for that.
class Stopwatch {
 public:
  Stopwatch(trtwave_timing* timing, cudaStream_t stream) : timing_(timing), stream_(stream) {}

  bool times_layers() const { return timing_ && timing_->layers_ms; }

  template <class Launch>
  void time_kernels(Launch launch) {
    time(timing_ ? &timing_->kernels_ms : nullptr, launch);
  }

  // `index` counts from the start of layers_ms.
  template <class Launch>
  void time_layer(size_t index, Launch launch) {
    time(times_layers() ? timing_->layers_ms + index : nullptr, launch);
  }

  // Once the stream has drained.
  void report() const {
    for (const Span& span : spans_) *span.ms = elapsed_ms(span.start, span.stop);
  }

 private:
  struct Span {
    float* ms;
    Event start, stop;
  };

  template <class Launch>
  void time(float* ms, Launch launch) {
    Event start = ms ? recorded_event(stream_) : nullptr;
    launch();
    if (ms) spans_.push_back({ms, std::move(start), recorded_event(stream_)});
  }

  trtwave_timing* timing_;
  cudaStream_t stream_;
  std::vector<Span> spans_;
};

// One call, with its segments on their way to the GPU.
struct Call {
  int tactic;
  int rows, used_rows;  // of the workspace, and of the segments with the gaps between them
  Segments segments;
  bool denoises;  // some segment asks for it
  char* scratch;  // of scratch_bytes(rows) or more, with any content
  cudaStream_t stream;
  Stopwatch& stopwatch;
};

}  // namespace trtwave

// Each model derives its own. Its device must be current for construction, run() and destruction.
struct trtwave_vocoder {
 public:
  virtual ~trtwave_vocoder() = default;

  virtual std::string unsupported(int tactic) const = 0;  // empty if the tactic runs
  virtual int default_tactic(int64_t frames) const = 0;
  int device() const { return device_; }

  void run(int tactic, const trtwave_segment* segments, int count, cudaStream_t stream, trtwave_outcome* outcomes,
           trtwave_timing* timing) {
    using namespace trtwave;
    if (const std::string reason = unsupported(tactic); !reason.empty()) {
      throw Failure(TRTWAVE_INVALID_ARGUMENT, "tactic " + std::to_string(tactic) + " " + reason);
    }
    const int rows = staging_.place(segments, count);
    const bool denoises = std::any_of(segments, segments + count, [](const auto& s) { return s.denoise != 0; });
    require(!denoises || denoiser().size, "a segment asks for a denoiser that the vocoder was not given");
    reserve(rows);
    if (!stream) stream = stream_.get();
    // However a call ends, nothing of it may still be running when the next one reuses the buffers.
    Owned<cudaStream_t, cudaStreamSynchronize> drain(stream);

    Stopwatch stopwatch(timing, stream);
    const Call call{tactic, rows,     staging_.used_rows(), staging_.send(stream), denoises, scratch_.get(),
                    stream, stopwatch};
    stopwatch.time_kernels([&] { enqueue(call); });
    staging_.fetch(stream);
    while_waiting(call);
    staging_.deliver(stream, outcomes);
    drain.release();
    stopwatch.report();
  }

 protected:
  trtwave_vocoder(const trtwave::FrameSizes& sizes, const trtwave_denoiser* denoiser)
      : device_(trtwave::current_device()),
        stream_(trtwave::new_stream()),
        denoiser_(denoiser, stream_.get()),
        staging_(sizes) {}

  // Makes room for this many rows. A model's constructor ends by calling it.
  void reserve(int rows) {
    if (rows > room_) {
      // Growing in steps spares a run of ever longer inputs an allocation each.
      const int room = room_ ? trtwave::round_up(rows, TRTWAVE_GROWTH_ROWS) : rows;
      forget_scratch(), scratch_.reset(), room_ = 0;
      scratch_ = trtwave::device_array<char>(scratch_bytes(room));
      room_ = room;
    }
    staging_.reserve(room_);
  }

  cudaStream_t own_stream() const { return stream_.get(); }
  trtwave::Denoiser denoiser() const { return denoiser_.view(); }

 private:
  virtual size_t scratch_bytes(int rows) const = 0;
  // Launches every kernel, from the segments' mel to their audio.
  virtual void enqueue(const trtwave::Call& call) = 0;
  // Host work that costs nothing, since the GPU is busy with the call.
  virtual void while_waiting(const trtwave::Call&) {}
  // The scratch memory is about to move.
  virtual void forget_scratch() {}

  int device_;
  trtwave::Stream stream_;
  trtwave::DenoiserWeights denoiser_;
  trtwave::Staging staging_;
  trtwave::DeviceArray<char> scratch_;
  int room_ = 0;  // the rows that scratch_ has room for
};
