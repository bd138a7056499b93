// A block's matrix product on mma.sync, for sm_75 and later.
//
// Every warp both copies and multiplies. The inner dimension goes by in steps of 32, through a ring of stages in shared
// memory. A stage holds the block's rows and then its weights, 64 bytes a row. The four 16-byte chunks of row r are
// stored at chunk ^ (r / 2 % 4), so that neither a copy nor an ldmatrix meets a bank conflict.
#pragma once

#include "common/mma.cuh"
#include "waveglow/fragments.cuh"

namespace trtwave::portable {

constexpr int kStep = 32;
constexpr int kSteps = kBlock / kStep;  // in a block
constexpr int kStepBytes = kStep * sizeof(half);

__device__ __forceinline__ uint32_t swizzled(int row, int chunk) {
  return row * kStepBytes + (chunk ^ (row / 2 % 4)) * 16;
}

// A block's rows and columns, and a warp's share of each. A fragment is 16 of the warp's rows.
template <int Rows, int Columns, int WarpRows, int WarpColumns, int Stages, bool Fp16Partial = false>
struct Tile {
  static constexpr int kRows = Rows, kColumns = Columns, kStages = Stages;
  static constexpr int kFragments = WarpRows / 16, kWarpColumns = WarpColumns;
  static constexpr bool kFp16Partial = Fp16Partial;
  static constexpr int kWarpsAcross = Columns / WarpColumns, kWarps = Rows / WarpRows * kWarpsAcross;
  static constexpr int kThreads = 32 * kWarps;

  __device__ __forceinline__ static int warp_row() {
    return Rows == WarpRows ? 0 : threadIdx.x / 32 / kWarpsAcross * WarpRows;
  }
  __device__ __forceinline__ static int warp_column() { return threadIdx.x / 32 % kWarpsAcross * WarpColumns; }
};

// A stretch of the inner dimension, as one block sees it. Rows and columns that do not exist read as zeros.
struct Operands {
  const half* rows;  // row 0 of the whole matrix
  int row_stride, row_block_stride;
  int first_row, row_count;
  const half* weights;  // the block's first column; a column is 64 adjacent weights
  int weight_block_stride;
  int columns;
  int out_column;  // where the mix's eight further columns start
  int blocks;
};

// Copies a block's operands into the ring, one step after another.
template <class T, bool WithOut, bool ResidentRows>
class Loader {
  static constexpr int kRowsAtOnce = T::kThreads / 4;
  static constexpr int kRows = ResidentRows ? 0 : T::kRows;
  static constexpr int kRowCopies = ceil_div(kRows, kRowsAtOnce), kWeightCopies = T::kColumns / kRowsAtOnce;
  static constexpr int kCopies = kRowCopies + kWeightCopies + WithOut;

 public:
  __device__ __forceinline__ void rewind() { run_ = blocks_left_ = 0; }

  // Moves to a block's first or second step, and to the next of `runs` stretches if this one is used up. Past the last
  // it copies zeros, which keeps branches out of the main loop.
  template <class Describe>
  __device__ __forceinline__ void advance(int step, uint32_t stage, int runs, Describe describe) {
    Operands& o = operands_;
    target_ = stage + swizzled(row(), quad_lane());
    if (step) return;
    o.rows += o.row_block_stride, o.weights += o.weight_block_stride;
    if (__builtin_expect(blocks_left_-- > 0, true)) return;
    if (run_ < runs) {
      o = describe(run_++);
      o.first_row += row();
      o.rows += ptrdiff_t(o.first_row) * o.row_stride + 8 * quad_lane();
      o.weights += row() * kBlock + 8 * quad_lane();
      blocks_left_ = o.blocks - 1;
    } else {
      o.row_count = o.columns = 0;
    }
  }

  __device__ __forceinline__ void start(int step) {
    const Operands& o = operands_;
    const half *rows = o.rows + step * kStep, *weights = o.weights + step * kStep;
#pragma unroll
    for (int i = 0; i < kCopies; ++i) {
      const int first = first_of(i);
      if (!takes_part(i)) continue;
      if (i < kRowCopies) {
        copies_[i].start(target(i), rows + first * o.row_stride, unsigned(o.first_row + first) < unsigned(o.row_count));
      } else if (first < T::kColumns) {
        copies_[i].start(target(i), weights + first * kBlock, first < o.columns);
      } else {
        copies_[i].start(target(i), weights + o.out_column * kBlock, o.row_count > 0);
      }
    }
  }

  __device__ __forceinline__ void finish() const {
#pragma unroll
    for (int i = 0; i < kCopies; ++i) {
      if (takes_part(i)) copies_[i].finish(target(i));
    }
  }

 private:
  __device__ __forceinline__ static int row() { return threadIdx.x / 4; }
  // Copy i begins at this one of the rows, or of the weights.
  __device__ __forceinline__ static int first_of(int i) { return (i < kRowCopies ? i : i - kRowCopies) * kRowsAtOnce; }
  __device__ __forceinline__ static bool takes_part(int i) {
    const int left = (i < kRowCopies ? kRows : T::kColumns + kSlots) - first_of(i);
    return left >= kRowsAtOnce || row() < left;
  }
  __device__ __forceinline__ uint32_t target(int i) const {
    return target_ + ((i < kRowCopies ? 0 : kRows) + first_of(i)) * kStepBytes;
  }

  Operands operands_{};  // moved to this thread's chunk of the current block
  uint32_t target_;
  int run_, blocks_left_;
  Copy copies_[kCopies];
};

// `WithOut` adds the mix's eight further columns. With `ResidentRows`, the rows of every step are at the start of
// shared memory already, and the ring holds weights alone.
template <class T, bool WithOut = false, bool ResidentRows = false>
class Product {
  using Copies = Loader<T, WithOut, ResidentRows>;
  static constexpr int kWeightRow = ResidentRows ? 0 : T::kRows, kOutRow = kWeightRow + T::kColumns;
  static constexpr int kStageBytes = (kOutRow + (WithOut ? kSlots : 0)) * kStepBytes;
  // Unrolling takes registers that Turing, and the largest tile, cannot spare.
  static constexpr int kUnrolledSteps = Copy::kAsynchronous && T::kRows * T::kColumns < 128 * 256 ? kSteps : 1;
  static constexpr int kGroups = T::kWarpColumns / 8;

 public:
  static constexpr unsigned kSharedBytes = T::kStages * kStageBytes;

  float acc[T::kFragments][T::kWarpColumns / 2] = {};
  float out[T::kFragments][4] = {};

  // The ring starts this many bytes into shared memory.
  __device__ __forceinline__ explicit Product(int ring = 0) : ring_(ring) {}

  // Starts every fragment from the same sums.
  __device__ __forceinline__ void start_from(const float (&sums)[T::kWarpColumns / 2]) {
#pragma unroll
    for (int i = 0; i < T::kFragments * T::kWarpColumns / 2; ++i)
      acc[i % T::kFragments][i / T::kFragments] = sums[i / T::kFragments];
  }

  // Adds the product of `blocks` blocks in `runs` stretches, whose Operands are describe(0), describe(1) and so on.
  template <class Describe>
  __device__ __forceinline__ void accumulate(int blocks, int runs, Describe describe) {
    begin(runs, describe);
    finish(blocks, runs, describe);
  }

  // The same in two parts. This one starts to fill the ring, and leaves the accumulators alone.
  template <class Describe>
  __device__ __forceinline__ void begin(int runs, Describe describe) {
    loader_.rewind();
#pragma unroll
    for (int stage = 0; stage < T::kStages; ++stage) {
      loader_.advance(stage % kSteps, start_of_memory() + ring_ + stage * kStageBytes, runs, describe);
      loader_.start(stage % kSteps);
      loader_.finish();
      Copy::end_group();
    }
  }

  // A step has two halves, and each reads the next one's fragments while it multiplies. The barrier stands between
  // them: by then the whole stage is in registers, so it can be refilled while the second half multiplies.
  template <class Describe>
  __device__ __forceinline__ void finish(int blocks, int runs, Describe describe) {
    const uint32_t first = start_of_memory() + ring_, end = first + kSharedBytes;
    const int steps = blocks * kSteps;
    const auto rows_of = [&](int step, uint32_t stage) {
      return ResidentRows ? start_of_memory() + min(step, steps - 1) * T::kRows * kStepBytes : stage;
    };
    Copy::wait<T::kStages - 1>();
    __syncthreads();

    Half early, late;
    early.load(rows_of(0, first), first, 0);
    uint32_t stage = first;
#pragma unroll 1
    for (int block = 0; block < blocks; ++block) {
#pragma unroll kUnrolledSteps
      for (int i = 0; i < kSteps; ++i) {
        const int step = block * kSteps + i, copied = (i + T::kStages) % kSteps;
        late.load(rows_of(step, stage), stage, 1);
        multiply(early);
        if (step > 0) loader_.finish();
        loader_.advance(copied, stage, runs, describe);
        Copy::wait<T::kStages - 2>();
        __syncthreads();
        stage = stage + kStageBytes == end ? first : stage + kStageBytes;
        early.load(rows_of(step + 1, stage), stage, 0);
        loader_.start(copied);
        multiply(late);
        Copy::end_group();
      }
      if (T::kFp16Partial) flush_partial_sums();
    }
    Copy::wait<0>();
  }

 private:
  __device__ __forceinline__ static uint32_t start_of_memory() {
    extern __shared__ __align__(128) char memory[];
    return shared_address(memory);
  }

  // A warp's operands for 16 of the inner dimension.
  struct Half {
    uint32_t rows[T::kFragments][4], weights[kGroups / 2][4], out_weights[4];

    __device__ __forceinline__ void load(uint32_t all_rows, uint32_t stage, int k) {
      const uint32_t a = all_rows + swizzled(T::warp_row() + lane() % 16, 2 * k + lane() / 16);
      const uint32_t b =
          stage + swizzled(kWeightRow + T::warp_column() + lane() % 8 + lane() / 16 * 8, 2 * k + lane() / 8 % 2);
#pragma unroll
      for (int f = 0; f < T::kFragments; ++f) load_matrices(rows[f], a + 16 * f * kStepBytes);
#pragma unroll
      for (int j = 0; j < kGroups / 2; ++j) load_matrices(weights[j], b + 16 * j * kStepBytes);
      if (WithOut) load_matrices(out_weights, stage + swizzled(kOutRow + lane() % 8, 2 * k + lane() / 8 % 2));
    }
  };

  __device__ __forceinline__ void multiply(const Half& half) {
#pragma unroll
    for (int j = 0; j < kGroups; ++j) {
#pragma unroll
      for (int f = 0; f < T::kFragments; ++f) {
        const uint32_t* weights = half.weights[j / 2] + j % 2 * 2;
        T::kFp16Partial ? mma(partial_[f] + 2 * j, half.rows[f], weights) : mma(acc[f] + 4 * j, half.rows[f], weights);
        if (WithOut && j == 0) mma(out[f], half.rows[f], half.out_weights);
      }
    }
  }

  __device__ __forceinline__ void flush_partial_sums() {
#pragma unroll
    for (int f = 0; f < T::kFragments; ++f) {
#pragma unroll
      for (int i = 0; i < 2 * kGroups; ++i) {
        const float2 pair = unpack(partial_[f][i]);
        acc[f][2 * i] += pair.x, acc[f][2 * i + 1] += pair.y, partial_[f][i] = 0;
      }
    }
  }

  const int ring_;
  Copies loader_;
  uint32_t partial_[T::kFragments][2 * kGroups] = {};  // fp16 sums of one block
};

}  // namespace trtwave::portable
