// The two kernels that use tensor cores, for any `Product`. layout.h has the maths and the memory layout.
//
//   convolve    One dense convolution of any shape, from global memory to global memory.
//   run_chains  Several convolutions of one size, on a tile that holds every channel and stays in shared memory.
//
// A Product (portable.cu, hopper.cu) owns a thread block's tile of kRows x kColumns sums, and brings in the weights:
//
//   begin()     returns true in the kThreads threads that compute, once the kernel before has finished
//   publish()   is their barrier, after which multiply() sees what they wrote to shared memory
//   multiply()  adds the next steps of the weights, applied to some planes of a window, to the sums
#pragma once

#include "decoder/sums.cuh"
#include "decoder/tactics.h"

namespace trtwave::decoder {

template <class Product>
__global__ __launch_bounds__(Product::kBlockThreads,
                             Product::kResidentBlocks) void convolve(const __grid_constant__ Jobs<Convolution> jobs) {
  if constexpr (Product::kCompiled) {
    const Convolution& job = jobs.each[blockIdx.y];
    const Mix& mix = job.mix;
    const Tile tile(jobs.segments, job);
    if (tile.empty()) return await_kernel_before();
    const int column = tile.share * Product::kColumns, first_cell = column / kCellChannels;
    Product product({job.weights, job.columns, column, ceil_div(mix.planes, kGroupPlanes) * job.taps});
    if (!product.begin()) return;

    // The input passes through shared memory a few groups at a time. With two windows, one fills while one is read.
    const int height = Product::kRows + job.span(), capacity = job.window_groups * kGroupPlanes;
    const auto planes_from = [&](int plane) { return min(capacity, mix.planes - plane); };
    const auto window_at = [&](int offset) {
      return MixWindow<Product::kThreads>(mix, tile, Product::kSharedCells + offset, height, capacity);
    };
    const int second = (job.windows - 1) * mix.count * capacity * height;

    window_at(0).start_load(0, planes_from(0));
    auto& sums = product.sums;
    sums.start_from(job.bias + column);
    if (job.residual.cells && !job.factor.cells) sums.add(job.residual, tile, first_cell, job.planes);
    for (int plane = 0, offset = 0;;) {
      const int planes = planes_from(plane), next = plane + planes;
      portable::Copy::wait<0>();
      product.publish();
      if (second && next < mix.planes) window_at(second - offset).start_load(next, planes_from(next));
      if (mix.activation.needed) window_at(offset).activate(plane, planes), product.publish();
      product.multiply(window_at(offset).window(), planes, job.taps, job.dilation);
      if (next == mix.planes) break;
      if (!second) product.publish(), window_at(0).start_load(next, planes_from(next));
      plane = next, offset = second - offset;
    }
    if (job.factor.cells) {
      sums.scale_rows(tile.cells(job.factor, 0) + tile.rows.start, {0, tile.rows.stop - tile.rows.start});
      if (job.residual.cells) sums.add(job.residual, tile, first_cell, job.planes);
    }
    const int stop = min(tile.rows.stop * job.stride - job.crop, tile.length(job.result.rate, job.result_extra));
    sums.store_cells(job, tile, {0, stop}, first_cell);
  }
}

// Unless it is `General`, every link is dense, reads its input as that is stored, and has neither a factor nor a Snake.
// That is all that HiFi-GAN needs, and the largest tiles have no registers for more.
template <class Product, bool General>
__global__ __launch_bounds__(Product::kBlockThreads,
                             Product::kResidentBlocks) void run_chains(const __grid_constant__ Jobs<Chain> jobs) {
  if constexpr (Product::kCompiled) {
    constexpr int kRows = Product::kRows, kChannels = Product::kColumns, kPlanes = kChannels / kCellChannels;
    const Chain& chain = jobs.each[blockIdx.y];
    const Tile tile(jobs.segments, chain);
    if (tile.empty()) return await_kernel_before();
    Product product({chain.weights, kChannels, 0, chain.steps});
    if (!product.begin()) return;

    const int origin = tile.rows.start - chain.halo;
    const Rows inside{-origin, tile.length(chain.tiling.rate, chain.tiling.extra) - origin};
    const Link& first = chain.links[0];
    Rows rows{-first.lead, kRows - first.lead + (first.taps - 1) * first.dilation};  // that hold the signal
    const float* const biases = reinterpret_cast<float*>(shared_cells + Product::kSharedCells);
    for (int i = 4 * threadIdx.x; i < chain.length * kChannels; i += 4 * Product::kThreads) {
      const float* bias = chain.links[i / kChannels].bias + i % kChannels;
      portable::Copy copy;
      copy.start(shared_address(biases + i), reinterpret_cast<const half*>(bias), true),
          copy.finish(shared_address(biases + i));
    }
    for (int i = 0; i < 2 && chain.inputs[i]; ++i) {
      start_copy<Product::kThreads>(chain.windows[i], i ? Rows{0, kRows} : rows, kPlanes,
                                    tile.cells(chain.inputs[i], chain.result, 0), chain.result.pitch, chain.planes,
                                    [&](int row) { return inside.holds(row) ? origin + row : -1; });
    }
    portable::Copy::wait<0>();

    // A link needs one barrier if it writes the window that the one before it read. A thread's residual is at the very
    // cells that it writes.
    auto& sums = product.sums;
    for (int i = 0;; ++i, rows = {0, kRows}) {
      const Link& link = chain.links[i];
      const Window operand = chain.windows[link.operand];
      product.publish();
      if (General && link.activation.needed) {
        const Terms terms{chain.windows[link.source], 1, 0, [&](int) { return link.input; }};
        activate_window<Product::kThreads>(terms, link.activation, tile, operand, 0, kPlanes, rows, inside);
        product.publish();
      }
      sums.start_from(biases + i * kChannels);
      const bool adds = link.residual_window != TRTWAVE_NONE, scales = General && link.factor;
      if (adds && !scales) sums.add(chain.windows[link.residual_window], link.residual);
      if (General && link.depthwise) {
        sums.add_taps(operand, link.bias + kChannels, kChannels, link.taps, link.dilation, link.lead);
      } else {
        product.multiply({operand.first - link.lead, operand.height}, kPlanes, link.taps, link.dilation);
      }
      if (scales) {
        sums.scale_rows(tile.cells(link.factor, chain.result, 0) + origin, inside);
        if (adds) sums.add(chain.windows[link.residual_window], link.residual);
      }
      if (i + 1 == chain.length) break;
      if (link.target == link.operand || link.snaked_target == link.operand) product.publish();
      if (link.target != TRTWAVE_NONE) sums.store(chain.windows[link.target], link.result, inside);
      if (General && link.snaked_target != TRTWAVE_NONE)
        sums.store(chain.windows[link.snaked_target], link.snake, inside);
    }
    sums.template store_words<General>(chain, tile, tile.rows, origin, 0);
  }
}

template <class Product, class Kind>
Kernel<Kind> kernel_of(void (*function)(Jobs<Kind>)) {
  return {function,
          Product::kRows,
          Product::kColumns,
          Product::kBlockThreads,
          Product::kSharedCells * sizeof(Cell),
          Product::kResidentBlocks};
}

template <class... Products>
std::vector<Kernel<Convolution>> convolution_kernels() {
  return {kernel_of<Products>(convolve<Products>)...};
}

template <class Product>
ShortKernel short_convolutions(double max_tiles_each) {
  return {kernel_of<Product>(convolve<Product>), max_tiles_each};
}

template <class Product>
ChainKernel plain_chains(int max_halo) {
  return {kernel_of<Product>(run_chains<Product, false>), max_halo, false};
}

template <class Product>
ChainKernel general_chains(int max_halo) {
  return {kernel_of<Product>(run_chains<Product, true>), max_halo, true};
}

}  // namespace trtwave::decoder
