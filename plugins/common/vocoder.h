// What every model's trtwave_vocoder does round its kernels: staging, a workspace that grows, and timing.
#pragma once

#include <algorithm>
#include <memory>
#include <mutex>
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
  PlacedSegment last_segment;
  bool denoises;  // some segment asks for it
  char* scratch;  // of scratch_bytes(rows) or more, with any content
  cudaStream_t stream;
  Stopwatch& stopwatch;
};

// A workspace, which several vocoders may share. Each holds the mutex while it uses or moves the memory.
struct Arena {
  std::mutex mutex;
  DeviceArray<char> memory;
  size_t bytes = 0;
};

}  // namespace trtwave

// Each model derives its own. Its device must be current for construction, destruction and any work.
struct trtwave_vocoder {
 public:
  virtual ~trtwave_vocoder() = default;

  virtual std::string unsupported(int tactic) const = 0;  // empty if the tactic runs
  virtual int default_tactic(int64_t frames) const = 0;
  int device() const { return device_; }

  void run(int tactic, const void* segments, int count, cudaStream_t stream, trtwave_outcome* outcomes,
           trtwave_timing* timing) {
    using namespace trtwave;
    if (const std::string reason = unsupported(tactic); !reason.empty()) {
      throw Failure(TRTWAVE_INVALID_ARGUMENT, "tactic " + std::to_string(tactic) + " " + reason);
    }
    require(segments && count >= 1, "there must be at least one segment");
    for (int done = 0, part = 0; done < count; done += part) {
      part = std::min(count - done, staging_.sizes().max_segments);
      launch(tactic, static_cast<const char*>(segments) + done * staging_.sizes().segment_bytes(), part,
             stream ? stream : stream_.get(), outcomes + done, timing);
    }
  }

  // The first half of run() for one segment. It returns false where that would allocate, or launch many kernels.
  bool start(int tactic, const void* segment) {
    const int rows = place(segment, 1, 1);
    if (rows > room_ || !arena_->bytes || !staging_.has_room() || !starts_quickly(tactic, rows)) return false;
    trtwave::Stopwatch idle(nullptr, own_stream());
    started_ = send(tactic, own_stream(), idle);
    return true;
  }

  // The second half.
  void finish(trtwave_outcome* outcome) {
    trtwave::require(bool(started_), "no segment has been started");
    receive(std::move(started_), outcome);
  }

  // Waits for a segment that was started and not finished, and drops its audio.
  void abandon() { started_.reset(); }

 protected:
  trtwave_vocoder(const trtwave::FrameSizes& sizes, const trtwave_denoiser* denoiser,
                  std::shared_ptr<trtwave::Arena> arena = std::make_shared<trtwave::Arena>())
      : device_(trtwave::current_device()),
        stream_(trtwave::new_stream()),
        denoiser_(denoiser, stream_.get()),
        staging_(sizes, trtwave::Denoiser::size_of(denoiser)),
        arena_(std::move(arena)) {}

  // Makes room for this many rows, and holds the workspace until the result is dropped. A model's constructor ends by
  // calling it.
  std::unique_lock<std::mutex> reserve(int rows) {
    std::unique_lock lock(arena_->mutex);
    // Growing in steps spares a run of ever longer inputs an allocation each. After a failure, the least will do.
    const int room = !room_ || !arena_->bytes ? rows
                     : rows > room_           ? trtwave::round_up(rows, TRTWAVE_GROWTH_ROWS)
                                              : room_;
    if (room != room_ || room_bytes_ > arena_->bytes) {
      if (const size_t bytes = scratch_bytes(room); bytes > arena_->bytes) {
        forget_scratch(), arena_->memory.reset(), arena_->bytes = 0;
        arena_->memory = trtwave::device_array<char>(bytes);
        arena_->bytes = bytes;
      }
      room_ = room, room_bytes_ = scratch_bytes(room);
    }
    staging_.reserve(room_);
    return lock;
  }

  cudaStream_t own_stream() const { return stream_.get(); }
  trtwave::Denoiser denoiser() const { return denoiser_.view(); }

 private:
  // A stream with work on it. However a call ends, nothing of it may still run when the next one reuses the buffers.
  using Running = trtwave::Owned<cudaStream_t, cudaStreamSynchronize>;

  void launch(int tactic, const void* segments, int count, cudaStream_t stream, trtwave_outcome* outcomes,
              trtwave_timing* timing) {
    const auto lock = reserve(place(segments, count, timing ? 1 : trtwave::Staging::kMostParcels));
    trtwave::Stopwatch stopwatch(timing, stream);
    receive(send(tactic, stream, stopwatch), outcomes);
    stopwatch.report();
  }

  // Returns the rows that the segments need.
  int place(const void* segments, int count, int most_parcels) {
    using namespace trtwave;
    abandon();
    const int rows = staging_.place(segments, count, most_parcels);
    for (const Parcel& parcel : staging_) {
      require(!parcel.denoises() || denoiser().size, "a segment asks for a denoiser that the vocoder was not given");
    }
    return rows;
  }

  Running send(int tactic, cudaStream_t stream, trtwave::Stopwatch& stopwatch) {
    using namespace trtwave;
    Running running(stream);
    staging_.send(stream, [&](const Parcel& parcel, const Segments& sent) {
      const PlacedSegment& last = parcel.segment(parcel.count() - 1);
      const Call call{tactic,   parcel.rows(),     last.first_row + last.frames, sent,
                      last,     parcel.denoises(), arena_->memory.get(),         stream,
                      stopwatch};
      stopwatch.time_kernels([&] { enqueue(call); });
      parcel.fetch(stream);
      while_waiting(call);
    });
    return running;
  }

  void receive(Running running, trtwave_outcome* outcomes) {
    staging_.receive(running.get(), outcomes);
    running.release();
  }

  virtual size_t scratch_bytes(int rows) const = 0;
  // Launches every kernel, from the segments' inputs to their audio.
  virtual void enqueue(const trtwave::Call& call) = 0;
  // Whether that takes only a few launches. A model that shares its workspace must say no: start() holds no lock.
  virtual bool starts_quickly(int /* tactic */, int /* rows */) const { return false; }
  // Host work that costs nothing, since the GPU is busy with the call.
  virtual void while_waiting(const trtwave::Call&) {}
  // The scratch memory is about to move.
  virtual void forget_scratch() {}

  int device_;
  trtwave::Stream stream_;
  trtwave::DenoiserWeights denoiser_;
  trtwave::Staging staging_;
  std::shared_ptr<trtwave::Arena> arena_;
  int room_ = 0;           // the rows that this vocoder has asked the workspace for
  size_t room_bytes_ = 0;  // and their size
  Running started_;        // between start() and finish()
};
