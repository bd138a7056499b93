// Runs common/staging.h with the host's memory in the GPU's place, and prints what it takes and what it may take.
#include <cstdio>
#include <cstdlib>

#include "common/staging.h"

static size_t allocated = 0;

cudaError_t cudaMalloc(void** memory, size_t bytes) { return *memory = malloc(allocated = bytes), cudaSuccess; }
cudaError_t cudaMallocHost(void** memory, size_t bytes) { return *memory = malloc(bytes), cudaSuccess; }
cudaError_t cudaFree(void* memory) { return free(memory), cudaSuccess; }
cudaError_t cudaFreeHost(void* memory) { return free(memory), cudaSuccess; }
cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }
cudaError_t cudaGetLastError() { return cudaSuccess; }
const char* cudaGetErrorString(cudaError_t) { return ""; }
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind, cudaStream_t) {
  return memcpy(to, from, bytes), cudaSuccess;
}

// Each line of the input is a call: the workspace's room, and then the number of segments and the frames of each.
int main() {
  const trtwave::FrameSizes sizes{{{5, 1, false}, {8, 2, true}}, 16, 1, 32, 1 << 20};
  trtwave::Staging staging(sizes, 0);
  for (int room, count, frames; scanf("%d %d %d", &room, &count, &frames) == 3;) {
    std::vector<float> values(frames * sizes.hop);
    const trtwave_buffer buffer{values.data(), frames, 1};
    const std::vector<trtwave_segment> segments(count, {buffer, buffer, buffer, 0, 0, frames, 0, frames, 0, 0});
    std::vector<trtwave_outcome> outcomes(count);
    const int rows = staging.place(segments.data(), count);
    staging.reserve(room);
    staging.send(nullptr), staging.fetch(nullptr), staging.deliver(nullptr, outcomes.data());
    printf("%d %zu %zu\n", rows, allocated, trtwave::Staging::bytes(sizes, room));
  }
}
