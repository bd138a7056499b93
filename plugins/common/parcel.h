// Carries one launch's segments to the GPU in a single copy, and its results back in at most one more.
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
//   | tables |   host inputs    | outcomes | host audio |
//   |<--------------- send() ------------->|
//                               |<------ fetch() ------>|
//
// A copy back would start only once the kernels have ended, so they write short results to the pinned bytes themselves.
class Parcel {
 public:
  // `transform` is the denoiser's size, or 0.
  Parcel(const FrameSizes& sizes, int transform) : sizes_(sizes), denoiser_reach_(ceil_div(transform, sizes.hop)) {}

  // What it takes for a segment beside its inputs and its audio, with the padding that may follow the last.
  static size_t overhead(const FrameSizes& s) { return table_bytes(s) + sizeof(trtwave_outcome) + sizeof(float); }

  // Checks the segments, which must last until send(), and lays them end to end.
  void place(const void* segments, int count) {
    end_ = count * table_bytes(sizes_);
    entries_.clear();
    int next_row = 0, wanted = 0;
    for (int index = 0; index < count; ++index) {
      const auto* inputs =
          reinterpret_cast<const trtwave_buffer*>(static_cast<const char*>(segments) + index * sizes_.segment_bytes());
      const trtwave_stretch& s = *reinterpret_cast<const trtwave_stretch*>(inputs + sizes_.inputs.size());
      const int tail = sizes_.max_tail ? s.tail : 0, stop = s.skip + s.keep;
      require(s.frames >= 1 && s.skip >= 0 && s.keep >= 0 && s.keep <= s.frames - s.skip,
              "a segment must have frames, and keep only those");
      require(!tail || (0 < tail && tail <= sizes_.max_tail && s.keep && stop == s.frames && s.denoise == 0),
              "a segment's tail must follow its last frame, within the overhang, and cannot be denoised");
      require(s.out.data || !s.keep, "a segment has a null buffer");
      rows_ = sizes_.checked_rows(int64_t(next_row) + s.frames);
      const int reach = sizes_.needs_every_frame ? s.frames : s.denoise != 0 ? denoiser_reach_ : 0;
      const PlacedSegment placed{static_cast<float*>(s.out.data),
                                 s.position,
                                 s.seed,
                                 next_row,
                                 s.frames,
                                 s.skip,
                                 s.keep,
                                 tail,
                                 std::max(s.skip - reach, 0),
                                 std::min(stop + reach, s.frames),
                                 wanted,
                                 s.sigma,
                                 s.denoise};
      entries_.push_back({placed, inputs, on_host(s.out), 0});
      for (const InputSize& input : sizes_.inputs) {
        require(inputs->data || input.is_noise, "a segment has a null buffer");
        if (on_host(*inputs++)) end_ += input.channels * input.length(s.frames) * sizeof(float);
      }
      next_row += s.frames + sizes_.gap, wanted += placed.wanted_stop - placed.wanted_start;
    }
    outcomes_ = end_;
    audio_ = end_ += count * sizeof(trtwave_outcome);
    for (Entry& entry : entries_) entry.out = std::exchange(end_, end_ + host_bytes(entry));
  }

  int count() const { return entries_.size(); }
  int rows() const { return rows_; }
  size_t bytes() const { return round_up(end_, alignof(PlacedSegment)); }
  const PlacedSegment& segment(int index) const { return entries_[index].placed; }
  bool denoises() const {
    return std::any_of(entries_.begin(), entries_.end(), [](const Entry& entry) { return entry.placed.denoise != 0; });
  }

  // Gives it bytes() of each kind of memory.
  void move_to(char* host, char* device) { host_ = host, device_ = device; }

  Segments send(cudaStream_t stream) {
    const size_t count = entries_.size(), inputs_offset = count * sizeof(PlacedSegment);
    size_t staged = count * table_bytes(sizes_);
    // Returns the buffer as the kernels will see it.
    const auto stage = [&](const trtwave_buffer& buffer, int channels, int64_t length) -> PlacedInput {
      const float* data = static_cast<const float*>(buffer.data);
      if (!on_host(buffer)) return {data, buffer.row_stride, buffer.integer_bytes};
      const size_t offset = std::exchange(staged, staged + channels * length * sizeof(float));
      const int together = buffer.row_stride == length ? channels : 1;  // A stream's rows are short, and adjacent.
      for (int channel = 0; channel < channels; channel += together) {
        float* target = at<float>(host_, offset) + channel * length;
        std::copy_n(data + channel * buffer.row_stride, together * length, target);
      }
      return {at<float>(device_, offset), length, 0};
    };
    auto* placed = at<PlacedSegment>(host_, 0);
    auto* input = at<PlacedInput>(host_, inputs_offset);
    auto* outcome = at<trtwave_outcome>(host_, outcomes_);
    for (const Entry& entry : entries_) {
      const trtwave_buffer* buffer = entry.inputs;
      for (const InputSize& size : sizes_.inputs)
        *input++ = stage(*buffer++, size.channels, size.length(entry.placed.frames));
      *placed = entry.placed;
      if (entry.out_on_host) placed->out = at<float>(results(), entry.out);
      ++placed, *outcome++ = {INFINITY, -INFINITY, 1};
    }
    upload(device_, host_, audio_, stream);
    return {at<PlacedSegment>(device_, 0),
            at<PlacedInput>(device_, inputs_offset),
            at<trtwave_outcome>(device_, outcomes_),
            at<trtwave_outcome>(results(), outcomes_),
            int(count),
            int(sizes_.inputs.size())};
  }

  void fetch(cudaStream_t stream) const {
    if (results() == host_) return;
    check(cudaMemcpyAsync(host_ + outcomes_, device_ + outcomes_, end_ - outcomes_, cudaMemcpyDeviceToHost, stream),
          "copying from the GPU");
  }

  // A fresh array has no pages yet. Touching them early moves the faults to where the host would only wait.
  void touch_pages() const {
    for (const Entry& entry : entries_) {
      char* out = reinterpret_cast<char*>(entry.placed.out);
      for (size_t i = 0; i < host_bytes(entry); i += kPageBytes) out[i] = 0;
    }
  }

  // Hands the results to the caller's buffers, once they have been fetched.
  void deliver(trtwave_outcome* outcomes) const {
    std::memcpy(outcomes, host_ + outcomes_, entries_.size() * sizeof(trtwave_outcome));
    for (const Entry& entry : entries_) {
      if (entry.out_on_host) std::memcpy(entry.placed.out, host_ + entry.out, host_bytes(entry));
    }
  }

 private:
  static constexpr size_t kPageBytes = 4096, kShortResultBytes = 256 * 1024;

  struct Entry {
    PlacedSegment placed;  // with the caller's own buffer for the audio
    const trtwave_buffer* inputs;
    bool out_on_host;
    size_t out;  // where that audio then lies among the bytes
  };

  template <class T>
  static T* at(char* bytes, size_t offset) {
    return reinterpret_cast<T*>(bytes + offset);
  }

  static size_t table_bytes(const FrameSizes& s) {
    return sizeof(PlacedSegment) + s.inputs.size() * sizeof(PlacedInput);
  }
  char* results() const { return end_ - outcomes_ <= kShortResultBytes ? host_ : device_; }
  static bool on_host(const trtwave_buffer& buffer) { return buffer.data && buffer.on_host; }
  size_t host_bytes(const Entry& entry) const {
    return entry.out_on_host ? (size_t(entry.placed.keep) * sizes_.hop + entry.placed.tail) * sizeof(float) : 0;
  }

  const FrameSizes& sizes_;
  int denoiser_reach_;  // in frames
  std::vector<Entry> entries_;
  int rows_ = 0;
  size_t outcomes_ = 0, audio_ = 0, end_ = 0;
  char *host_ = nullptr, *device_ = nullptr;
};

}  // namespace trtwave
