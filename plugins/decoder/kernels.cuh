// The two kernels that use tensor cores, for any `Product`. layout.h has the maths and the memory layout.
//
//   convolve    One dense convolution of any shape, from global memory to global memory.
//   run_chains  Several convolutions of one size, on a tile that holds every channel and stays in shared memory.
//
// A Product (portable.cu, hopper.cu) owns a thread block's tile of kRows x kColumns sums, and brings in the weights:
//
//   begin()     returns true in the kThreads threads that compute
//   publish()   is their barrier, after which multiply() sees what they wrote to shared memory
//   multiply()  adds the next steps of the weights to the sums. It applies them to some planes of a window, or to those
//               that a function works out in registers
#pragma once

#include "decoder/depthwise.cuh"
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
    const auto constants =
        ColumnConstants::start_load<Product::kThreads, Product::kColumns>(Product::kSharedCells, job, column);

    // The input passes through shared memory a few groups at a time. With two windows, one fills while one is read.
    const int height = Product::kRows + job.span(), capacity = job.window_groups * kGroupPlanes;
    const auto planes_from = [&](int plane) { return min(capacity, mix.planes - plane); };
    const auto window_at = [&](int offset) {
      const int first = Product::kSharedCells + constant_cells(Product::kColumns) + offset;
      return MixWindow<Product::kThreads>(mix, tile, first, height, capacity);
    };
    const int second = (job.windows - 1) * job.window_groups * job.group_cells(Product::kRows);
    const auto await_window = [&] { portable::Copy::wait<0>(), product.publish(); };

    auto& sums = product.sums;
    await_kernel_before();
    window_at(0).start_load(0, planes_from(0));
    if (job.residual.cells && !job.factor.cells) {
      const auto residual = load_residual(sums, job, tile, first_cell);
      await_window(), sums.start_from(constants.bias, residual, job.residual.leak);
    } else {
      await_window(), sums.start_from(constants.bias);
    }
    for (int plane = 0, offset = 0;; await_window()) {
      const int planes = planes_from(plane), next = plane + planes;
      if (second && next < mix.planes) window_at(second - offset).start_load(next, planes_from(next));
      if (mix.activation.needed) window_at(offset).activate(planes), product.publish();
      product.multiply(window_at(offset).window(), planes, job.taps, job.dilation);
      if (next == mix.planes) break;
      if (!second) product.publish(), window_at(0).start_load(next, planes_from(next));
      plane = next, offset = second - offset;
    }
    if (job.factor.cells) {
      sums.scale(sums.load_factors(tile.cells(job.factor, 0) + tile.rows.start, tile.own_rows()));
      if (job.residual.cells) sums.add(load_residual(sums, job, tile, first_cell), job.residual.leak);
    }
    const int stop = min(tile.rows.stop * job.stride - job.crop, tile.length(job.result.rate, job.result_extra));
    sums.store_cells(job, constants.snakes, tile, {0, stop}, first_cell);
  }
}

template <class Product, Links Kind>
__global__ __launch_bounds__(Product::kBlockThreads,
                             Product::kResidentBlocks) void run_chains(const __grid_constant__ Jobs<Chain> jobs) {
  if constexpr (Product::kCompiled) {
    constexpr int kRows = Product::kRows, kChannels = Product::kColumns, kPlanes = kChannels / kCellChannels;
    constexpr int kConstants = Product::kSharedCells;
    constexpr bool kSnakes = Kind >= kSnakeLinks, kAny = Kind == kAnyLinks;
    const Chain& chain = jobs.each[blockIdx.y];
    const Tile tile(jobs.segments, chain);
    if (tile.empty()) return await_kernel_before();
    Product product({chain.weights, kChannels, 0, chain.steps});
    if (!product.begin()) return;
    start_copy<Product::kThreads>(kConstants, chain.constants, chain.constant_cells);

    const int origin = tile.rows.start - chain.halo, pitch = chain.result.pitch;
    const Rows inside{-origin, tile.length(chain.tiling.rate, chain.tiling.extra) - origin};
    const Link& first = chain.links[0];
    Rows rows{-first.lead, kRows - first.lead + (first.taps - 1) * first.dilation};  // that hold the signal
    const auto at_origin = [&](const Cell* signal) { return tile.cells(signal, chain.result, 0) + origin; };
    await_kernel_before();
    start_copy<Product::kThreads>(chain.windows[0], rows, tile.cells(chain.input, chain.result, 0), pitch, chain.planes,
                                  kPlanes, [&](int row) { return inside.holds(row) ? origin + row : -1; });
    portable::Copy::wait<0>();

    // A link needs a second barrier only if it writes the window that it reads. A thread's residual is at the very
    // cells that it writes.
    auto& sums = product.sums;
    for (int i = 0;; ++i, rows = {0, kRows}) {
      const Link& link = chain.links[i];
      const Window operand = chain.windows[link.operand];
      const ColumnConstants constants(kConstants + link.dense.bias, kConstants + link.dense.snake);
      const bool adds = link.residual_place != TRTWAVE_NONE, scales = kAny && link.factor;
      product.publish();
      if (kAny && link.activation.needed) {
        const Terms terms{chain.windows[link.source], 1, 0, [&](int) { return link.input; }};
        const auto coefficients = [&](int channel) { return __ldg(tile.coefficients(link.activation, channel)); };
        activate_window<Product::kThreads>(terms, link.activation, coefficients, operand, kPlanes, rows, inside);
        product.publish();
      }

      if (!adds || scales) {
        sums.start_from(constants.bias);
      } else if (kAny && link.residual_place == kInSums) {
        sums.start_from(constants.bias, sums.rounded(), NoLeak{});
      } else if (kSnakes && link.residual_place == kInMemory) {
        sums.start_from(constants.bias, sums.load(at_origin(link.residual_cells), pitch, inside, chain.planes),
                        NoLeak{});
      } else {
        sums.start_from(constants.bias, sums.load(chain.windows[link.residual_place]), link.residual);
      }
      if (kAny && link.separable) {
        product.multiply(DepthwiseOperand(sums, operand, link, kConstants, kChannels), kPlanes);
      } else {
        typename decltype(product.sums)::Factors factors{};
        if (scales) factors = sums.load_factors(at_origin(link.factor), inside);
        product.multiply({operand.first - link.lead, operand.height}, kPlanes, link.taps, link.dilation);
        if (scales) sums.scale(factors);
        if (scales && adds) sums.add(sums.load(chain.windows[link.residual_place]), link.residual);
      }

      if (i + 1 == chain.length) break;
      if (link.target == link.operand || link.snaked_target == link.operand) product.publish();
      if (link.target != TRTWAVE_NONE) sums.store(chain.windows[link.target], link.result, inside);
      if (kSnakes && link.snaked_target != TRTWAVE_NONE)
        sums.store(chain.windows[link.snaked_target], constants.snakes, inside);
    }
    const ColumnConstants last(kConstants, kConstants + chain.links[chain.length - 1].dense.snake);
    sums.template store_words<kSnakes>(chain, last.snakes, tile, tile.rows, origin, 0);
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

template <class Product>
ConvolutionKernel convolutions(int cost) {
  return {kernel_of<Product>(convolve<Product>), cost};
}

template <class Product, Links Kind>
ChainKernel chains(int max_halo) {
  return {kernel_of<Product>(run_chains<Product, Kind>), max_halo, Kind};
}

}  // namespace trtwave::decoder
