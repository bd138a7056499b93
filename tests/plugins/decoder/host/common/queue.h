#pragma once

namespace trtwave {

struct Grid {
  dim3 blocks;
  unsigned threads, shared_bytes = 0, cluster = 0;
  bool overlaps = false;
};

template <class Kernel>
cudaFuncAttributes allow_shared_bytes(Kernel, int) {
  return {};
}

struct Queue {
  explicit Queue(cudaStream_t) {}

  template <class Kernel, class... Arguments>
  void launch(Kernel kernel, const Grid& grid, const Arguments&... arguments) {
    run_grid(grid.blocks, grid.threads, grid.shared_bytes, [&] { kernel(arguments...); });
  }
};

}  // namespace trtwave
