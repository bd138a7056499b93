// The fibers of cuda_on_host.h, and as much of CUDA's runtime as the engine calls. Fresh memory is all NaNs.
#include <setjmp.h>
#include <ucontext.h>

#include <cstdlib>

#include "decoder/tactics.h"

constexpr int kSharedBytes = 99 << 10;  // sm_86's

namespace trtwave {
thread_local float2 transformed[TRTWAVE_MAX_TRANSFORM];  // the denoiser's shared memory
namespace decoder {
alignas(128) thread_local Cell shared_cells[kSharedBytes / sizeof(Cell)];
std::vector<Tactic> hopper_tactics() { return {}; }
}  // namespace decoder
}  // namespace trtwave

namespace {

enum State { kReady, kAtWarp, kAtBlock, kEnded };

struct Fiber {
  State state;
  bool started;
  jmp_buf resume;
  ucontext_t first;
  char stack[64 << 10];
} fibers[1024];
jmp_buf scheduler;
const std::function<void()>* body;

// Jumps cost no system call, as swapcontext would.
void suspend(State state) {
  fibers[threadIdx.x].state = state;
  if (!_setjmp(fibers[threadIdx.x].resume)) _longjmp(scheduler, 1);
}

[[gnu::noinline]] void resume(unsigned thread) {
  Fiber& fiber = fibers[threadIdx.x = thread];
  if (_setjmp(scheduler)) return;
  if (std::exchange(fiber.started, true)) _longjmp(fiber.resume, 1);
  getcontext(&fiber.first);
  fiber.first.uc_stack = {fiber.stack, 0, sizeof fiber.stack};
  makecontext(
      &fiber.first,
      +[] {
        for (;;) (*body)(), suspend(kEnded);
      },
      0);
  setcontext(&fiber.first);
}

// Runs some threads until none of them waits for the others.
template <class Step>
void run_past(State wait, unsigned first, unsigned stop, Step step) {
  for (bool again = true; std::exchange(again, false);) {
    step();
    for (unsigned thread = first; thread < stop; ++thread) {
      if (fibers[thread].state == wait) fibers[thread].state = kReady, again = true;
    }
  }
}

}  // namespace

char* shared_memory() { return reinterpret_cast<char*>(trtwave::decoder::shared_cells); }
void __syncthreads() { suspend(kAtBlock); }
void __syncwarp() { suspend(kAtWarp); }

void run_grid(dim3 blocks, unsigned threads, size_t shared_bytes, const std::function<void()>& kernel) {
  trtwave::require(shared_bytes <= kSharedBytes, "a launch takes too much shared memory");
  body = &kernel, blockDim = threads, gridDim = blocks;
  for (unsigned block = 0; block < blocks.x * blocks.y; ++block) {
    blockIdx = {block % blocks.x, block / blocks.x, 0};
    std::memset(shared_memory(), 0xff, kSharedBytes);
    for (unsigned thread = 0; thread < threads; ++thread) fibers[thread].state = kReady;
    run_past(kAtBlock, 0, threads, [&] {
      for (unsigned first = 0; first < threads; first += 32) {
        run_past(kAtWarp, first, first + 32, [&] {
          for (unsigned thread = first; thread < first + 32; ++thread) {
            if (fibers[thread].state == kReady) resume(thread);
          }
        });
      }
    });
  }
}

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  return *memory = std::memset(malloc(bytes), 0xff, bytes), cudaSuccess;
}
cudaError_t cudaMallocHost(void** memory, size_t bytes) { return cudaMalloc(memory, bytes); }
cudaError_t cudaFree(void* memory) { return free(memory), cudaSuccess; }
cudaError_t cudaFreeHost(void* memory) { return cudaFree(memory); }
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind, cudaStream_t) {
  return std::memcpy(to, from, bytes), cudaSuccess;
}
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  return *value = attribute == cudaDevAttrMaxSharedMemoryPerBlockOptin ? kSharedBytes : 1, cudaSuccess;
}
cudaError_t cudaGetDriverEntryPointByVersion(const char*, void** function, unsigned, unsigned long long,
                                             cudaDriverEntryPointQueryResult*) {
  return *function = reinterpret_cast<void*>(+[](void*) { return 0; }), cudaSuccess;
}
cudaError_t cudaGetDevice(int* device) { return *device = 0, cudaSuccess; }
cudaError_t cudaSetDevice(int) { return cudaSuccess; }
cudaError_t cudaGetLastError() { return cudaSuccess; }
const char* cudaGetErrorString(cudaError_t) { return "the host keeps no time"; }
cudaError_t cudaStreamCreateWithFlags(cudaStream_t*, unsigned) { return cudaSuccess; }
cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }
cudaError_t cudaStreamDestroy(cudaStream_t) { return cudaSuccess; }
cudaError_t cudaEventCreate(cudaEvent_t*) { return cudaSuccess; }
cudaError_t cudaEventRecord(cudaEvent_t, cudaStream_t) { return cudaSuccess; }
cudaError_t cudaEventSynchronize(cudaEvent_t) { return cudaSuccess; }
cudaError_t cudaEventElapsedTime(float*, cudaEvent_t, cudaEvent_t) { return cudaErrorNotSupported; }
cudaError_t cudaEventDestroy(cudaEvent_t) { return cudaSuccess; }
