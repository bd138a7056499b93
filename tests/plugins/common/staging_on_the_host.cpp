// Runs common/staging.h with the host's memory in the GPU's place, and a copy in the kernels'.
#include <cstdio>
#include <cstdlib>
#include <numeric>

#include "common/staging.h"

static size_t allocated = 0;

cudaError_t cudaMalloc(void** memory, size_t bytes) { return *memory = malloc(allocated = bytes), cudaSuccess; }
cudaError_t cudaMallocHost(void** memory, size_t bytes) { return *memory = malloc(bytes), cudaSuccess; }
cudaError_t cudaFree(void* memory) { return free(memory), cudaSuccess; }
cudaError_t cudaFreeHost(void* memory) { return free(memory), cudaSuccess; }
cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }
cudaError_t cudaEventCreate(cudaEvent_t*) { return cudaSuccess; }
cudaError_t cudaEventRecord(cudaEvent_t, cudaStream_t) { return cudaSuccess; }
cudaError_t cudaEventSynchronize(cudaEvent_t) { return cudaSuccess; }
cudaError_t cudaEventDestroy(cudaEvent_t) { return cudaSuccess; }
cudaError_t cudaGetLastError() { return cudaSuccess; }
const char* cudaGetErrorString(cudaError_t) { return ""; }
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind, cudaStream_t) {
  return memcpy(to, from, bytes), cudaSuccess;
}

// Each segment's audio is its noise, and its outcome holds its first value.
static void copy_noise(const trtwave::Segments& segments, int hop) {
  for (int index = 0; index < segments.count; ++index) {
    const float* noise = segments.input(index, 1).data;
    std::copy_n(noise, segments.table[index].frames * hop, segments.table[index].out);
    segments.reports[index].mel_low = noise[0];
  }
}

// Each line of the input is a call: the workspace's room, the number of segments, and the frames of each. Each line of
// the output has its rows, the bytes that are taken and that may be, its wrong segments, and each parcel's segments.
int main() {
  const trtwave::FrameSizes sizes{{{5, 1, false}, {8, 2, true}}, 16, 1, 32, 1 << 20};
  trtwave::Staging staging(sizes, 0);
  for (int room, count; scanf("%d %d", &room, &count) == 2;) {
    std::vector<std::vector<float>> noise(count), audio(count);
    std::vector<trtwave_segment> segments;
    for (int index = 0, frames; index < count && scanf("%d", &frames) == 1; ++index) {
      noise[index].resize(frames * sizes.hop), audio[index].resize(frames * sizes.hop);
      std::iota(noise[index].begin(), noise[index].end(), index);
      const trtwave_buffer input{noise[index].data(), 2 * frames, 1}, out{audio[index].data(), 0, 1};
      segments.push_back({input, input, out, 0, 0, frames, 0, frames, 0, 0});
    }
    std::vector<trtwave_outcome> outcomes(count);
    const int rows = staging.place(segments.data(), count, staging.kMostParcels);
    staging.reserve(room);
    staging.send(nullptr, [&](const trtwave::Parcel& parcel, const trtwave::Segments& sent) {
      copy_noise(sent, sizes.hop), parcel.fetch(nullptr);
    });
    staging.receive(nullptr, outcomes.data());
    int wrong = 0;
    for (int index = 0; index < count; ++index)
      wrong += audio[index] != noise[index] || outcomes[index].mel_low != index;
    printf("%d %zu %zu %d", rows, allocated, trtwave::Staging::bytes(sizes, room), wrong);
    for (const trtwave::Parcel& parcel : staging) printf(" %d", parcel.count());
    printf("\n");
  }
}
