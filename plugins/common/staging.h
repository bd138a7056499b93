// Carries one call's segments to the GPU in a single copy, and its results back in at most one more.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>
#include <vector>

#include "common/resources.h"
#include "common/segments.h"

namespace trtwave {

// The same bytes lie in pinned and in GPU memory, with no padding:
//
//   | table | host mel and noise | outcomes | host audio |
//   |<---------------- send() ------------->|
//                                |<------ fetch() ------>|
//
// A copy back would start only once the kernels have ended, so they write short results to the pinned bytes themselves.
class Staging {
 public:
  explicit Staging(const FrameSizes& sizes) : sizes_(sizes) {}

  // Enough for any segments that fit in this many rows. A memory limit is checked against this figure.
  static size_t bytes(const FrameSizes& s, int rows) {
    const size_t floats = s.bands + s.noise_channels * s.noise_steps + s.hop, segments = ceil_div(rows, 1 + s.gap);
    return rows * floats * sizeof(float) + segments * (sizeof(PlacedSegment) + sizeof(trtwave_outcome));
  }

  // Checks the segments and lays them end to end. Returns the rows that a workspace needs for them.
  int place(const trtwave_segment* segments, int count) {
    require(segments && count >= 1, "there must be at least one segment");
    end_ = count * sizeof(PlacedSegment);
    const auto take = [&](const trtwave_buffer& buffer, size_t floats) {
      return std::exchange(end_, end_ + (on_host(buffer) ? floats * sizeof(float) : 0));
    };
    entries_.clear();
    int rows = 0, next_row = 0;
    for (const trtwave_segment* s = segments; s != segments + count; ++s) {
      require(s->frames >= 1 && s->skip >= 0 && s->keep >= 0 && s->keep <= s->frames - s->skip,
              "a segment must have frames, and keep only those");
      require(s->mel.data && (s->out.data || !s->keep), "a segment has a null buffer");
      rows = sizes_.checked_rows(int64_t(next_row) + s->frames);
      const size_t mel = take(s->mel, size_t(s->frames) * sizes_.bands);
      const size_t z = take(s->z, size_t(s->frames) * sizes_.noise_channels * sizes_.noise_steps);
      entries_.push_back({*s, next_row, mel, z, 0});
      next_row += s->frames + sizes_.gap;
    }
    outcomes_ = end_;
    audio_ = end_ += count * sizeof(trtwave_outcome);
    for (Entry& entry : entries_) entry.out = take(entry.segment.out, size_t(entry.segment.keep) * sizes_.hop);
    return rows;
  }

  int used_rows() const { return entries_.back().first_row + entries_.back().segment.frames; }

  // Makes room for the placed segments, or with none placed, for any. It never takes more than bytes() of `room` rows.
  void reserve(int room) {
    if (capacity_ && end_ <= capacity_) return;
    const size_t maximum = bytes(sizes_, room);
    const size_t capacity = entries_.empty() ? maximum : std::min(std::max(end_, capacity_ + capacity_ / 2), maximum);
    capacity_ = 0, host_.reset(), device_.reset();
    device_ = device_array<char>(capacity);
    host_ = pinned_array<char>(capacity);
    capacity_ = capacity;
  }

  Segments send(cudaStream_t stream) {
    // Returns the buffer as the kernels will see it.
    const auto stage = [&](const trtwave_buffer& buffer, size_t offset, int rows, int64_t width) {
      if (!on_host(buffer)) return std::pair(static_cast<float*>(buffer.data), buffer.row_stride);
      for (int row = 0; row < rows; ++row) {
        std::copy_n(static_cast<const float*>(buffer.data) + row * buffer.row_stride, width,
                    reinterpret_cast<float*>(host_.get() + offset) + row * width);
      }
      return std::pair(reinterpret_cast<float*>(device_.get() + offset), width);
    };
    auto* placed = reinterpret_cast<PlacedSegment*>(host_.get());
    auto* outcome = reinterpret_cast<trtwave_outcome*>(host_.get() + outcomes_);
    for (const Entry& entry : entries_) {
      const trtwave_segment& s = entry.segment;
      const auto [mel, mel_stride] = stage(s.mel, entry.mel, sizes_.bands, s.frames);
      const auto [z, z_stride] = stage(s.z, entry.z, sizes_.noise_channels, int64_t(s.frames) * sizes_.noise_steps);
      float* out = static_cast<float*>(on_host(s.out) ? results() + entry.out : s.out.data);
      *placed++ = {mel,      z,      out,    mel_stride, z_stride, s.position, s.seed, entry.first_row,
                   s.frames, s.skip, s.keep, s.sigma,    s.denoise};
      *outcome++ = {INFINITY, -INFINITY, 1};
    }
    upload(device_.get(), host_.get(), audio_, stream);
    return {reinterpret_cast<const PlacedSegment*>(device_.get()),
            reinterpret_cast<trtwave_outcome*>(device_.get() + outcomes_),
            reinterpret_cast<trtwave_outcome*>(results() + outcomes_), int(entries_.size())};
  }

  void fetch(cudaStream_t stream) {
    if (results() == host_.get()) return;
    check(cudaMemcpyAsync(host_.get() + outcomes_, device_.get() + outcomes_, end_ - outcomes_, cudaMemcpyDeviceToHost,
                          stream),
          "copying from the GPU");
  }

  // Waits for the stream, and hands the results to the caller's buffers.
  void deliver(cudaStream_t stream, trtwave_outcome* outcomes) {
    // A fresh array has no pages yet. Touching them now moves the faults to where the host would only wait.
    for (const Entry& entry : entries_) {
      if (!on_host(entry.segment.out)) continue;
      char* out = static_cast<char*>(entry.segment.out.data);
      for (size_t i = 0; i < out_bytes(entry.segment); i += kPageBytes) out[i] = 0;
    }
    check(cudaStreamSynchronize(stream), "running the kernels");
    std::memcpy(outcomes, host_.get() + outcomes_, entries_.size() * sizeof(trtwave_outcome));
    for (const Entry& entry : entries_) {
      if (on_host(entry.segment.out))
        std::memcpy(entry.segment.out.data, host_.get() + entry.out, out_bytes(entry.segment));
    }
  }

 private:
  static constexpr size_t kPageBytes = 4096, kShortResultBytes = 256 * 1024;

  // Where a segment's host buffers lie among the bytes.
  struct Entry {
    trtwave_segment segment;
    int first_row;
    size_t mel, z, out;
  };

  char* results() const { return end_ - outcomes_ <= kShortResultBytes ? host_.get() : device_.get(); }
  static bool on_host(const trtwave_buffer& buffer) { return buffer.data && buffer.on_host; }
  size_t out_bytes(const trtwave_segment& segment) const { return size_t(segment.keep) * sizes_.hop * sizeof(float); }

  FrameSizes sizes_;
  std::vector<Entry> entries_;
  size_t outcomes_ = 0, audio_ = 0, end_ = 0, capacity_ = 0;
  PinnedArray<char> host_;
  DeviceArray<char> device_;
};

}  // namespace trtwave
