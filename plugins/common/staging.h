// Carries a call's segments to the GPU and its audio back. Many bytes go in several parcels, so that the host copies
// one while the GPU works on another.
#pragma once

#include <algorithm>
#include <vector>

#include "common/parcel.h"

namespace trtwave {

class Staging {
 public:
  static constexpr int kMostParcels = 4;
  static constexpr size_t kParcelBytes = 4 << 20;  // With fewer, another launch costs more than it hides.

  // `transform` is the denoiser's size, or 0.
  Staging(const FrameSizes& sizes, int transform) : sizes_(sizes), parcels_(kMostParcels, Parcel(sizes_, transform)) {}

  // Enough for any segments that fit in this many rows. A memory limit is checked against this figure.
  static size_t bytes(const FrameSizes& s, int rows) {
    size_t frame_floats = s.hop, segment_floats = s.max_tail;
    for (const InputSize& input : s.inputs)
      (input.rate ? frame_floats : segment_floats) += input.channels * input.length(1);
    const size_t segments = std::min(ceil_div(rows, 1 + s.gap), s.max_segments);
    return (rows * frame_floats + segments * segment_floats) * sizeof(float) + segments * Parcel::overhead(s);
  }

  const FrameSizes& sizes() const { return sizes_; }
  Parcel* begin() { return parcels_.data(); }
  Parcel* end() { return begin() + used_; }

  // Checks the segments, which must last until send(), and shares their rows about equally among at most `most`
  // parcels. Returns the rows that they would need in one.
  int place(const void* segments, int count, int most) {
    Parcel& whole = parcels_[0];
    whole.place(segments, count);
    const int rows = whole.rows(), wanted = std::clamp<size_t>(whole.bytes() / kParcelBytes, 1, most),
              share = rows / wanted;
    int starts[kMostParcels + 1] = {};
    used_ = 1;
    for (int index = 1; index < count && used_ < wanted; ++index) {
      const PlacedSegment& next = whole.segment(index);
      const int taken = next.first_row - whole.segment(starts[used_ - 1]).first_row, left = rows - next.first_row;
      if (taken + next.frames / 2 >= share && std::min(taken, left) >= share / 2) starts[used_++] = index;
    }
    starts[used_] = count;
    for (int i = 0; used_ > 1 && i < used_; ++i) {
      parcels_[i].place(static_cast<const char*>(segments) + starts[i] * sizes_.segment_bytes(),
                        starts[i + 1] - starts[i]);
    }
    return rows;
  }

  bool has_room() const { return capacity_ && needed() <= capacity_; }

  // Makes room for the placed segments, or with none placed, for any. It never takes more than bytes() of `room` rows.
  void reserve(int room) {
    if (has_room()) return;
    const size_t maximum = bytes(sizes_, room);
    const size_t capacity = used_ ? std::min(std::max(needed(), capacity_ + capacity_ / 2), maximum) : maximum;
    capacity_ = 0, host_.reset(), device_.reset();
    device_ = device_array<char>(capacity);
    host_ = pinned_array<char>(capacity);
    capacity_ = capacity;
  }

  // Sends each parcel, and has launch(parcel, segments) enqueue its kernels and its fetch().
  template <class Launch>
  void send(cudaStream_t stream, Launch launch) {
    size_t offset = 0;
    for (int i = 0; i < used_; offset += parcels_[i++].bytes()) {
      parcels_[i].move_to(host_.get() + offset, device_.get() + offset);
      launch(parcels_[i], parcels_[i].send(stream));
      if (i + 1 < used_) fetched_[i] = recorded_event(stream);
    }
  }

  // Returns when the caller's buffers have the results of what was sent.
  void receive(cudaStream_t stream, trtwave_outcome* outcomes) const {
    for (int i = 0; i < used_; outcomes += parcels_[i++].count()) {
      parcels_[i].touch_pages();
      check(i + 1 < used_ ? cudaEventSynchronize(fetched_[i].get()) : cudaStreamSynchronize(stream),
            "running the kernels");
      parcels_[i].deliver(outcomes);
    }
  }

 private:
  size_t needed() const {
    size_t bytes = 0;
    for (int i = 0; i < used_; ++i) bytes += parcels_[i].bytes();
    return bytes;
  }

  const FrameSizes sizes_;
  std::vector<Parcel> parcels_;
  Event fetched_[kMostParcels - 1];  // The last has the stream's end instead.
  int used_ = 0;
  size_t capacity_ = 0;
  PinnedArray<char> host_;
  DeviceArray<char> device_;
};

}  // namespace trtwave
