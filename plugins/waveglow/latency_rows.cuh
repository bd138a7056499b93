// What a warp of the low-latency kernel keeps in registers from step to step: 16 rows of x and of `out`.
//
// A warp runs an instruction every five cycles or so, and all that lies between a gate and its mix holds up every
// block. So addresses are worked out once, and nothing is read back that the warp itself wrote.
#pragma once

#include "common/wgmma.cuh"
#include "waveglow/flow_end.cuh"
#include "waveglow/latency_exchange.cuh"
#include "waveglow/latency_schedule.cuh"

namespace trtwave::latency {

using MixSums = float[(kBlock + kSlots) / 2];  // the residual's, and then four of `out`

// What a flow's last layer loads ahead: its coupling, and the first of the warp's turns.
struct Ending {
  FlowEnd flow;
  FlowEnd::Turn turn;
};

// What any other layer works out ahead: its x, laid out as the sums are, and where the new x of each half goes.
struct Residual {
  float x[kBlock / 2];
  uint4* places[2];
};

// Every part of a phase computes all of `out`, so the parts share the coupling, four rows at a time.
class WarpRows {
 public:
  // `row` is the first, and may be past the end.
  __device__ __forceinline__ WarpRows(const Layers& layers, const Plan& plan, int row)
      : exchange(layers, plan.first_step, own_phase(), row, 0), layers_(layers), plan_(plan), row_(row) {
    const RowPair rows = pair(plan.first_step);
    owned_ = rows.owned();
    hopper::pin<1>(&owned_);  // Its two bits would otherwise keep a register each.
    rows.load_x<kBlock>(x_, own_part() * kBlock);
    rows.load_out(out_);
    half* first = layers.planes_at(layers.x_plane(0, own_phase()), row + lane() / 4) + own_part() * kBlock;
    place_ = reinterpret_cast<uint4*>(first) + quad_lane();
  }

  __device__ __forceinline__ bool exist() const { return row_ < layers_.rows; }

  // Before the mix of a flow's last layer, so that the loads arrive meanwhile.
  __device__ __forceinline__ void prepare_end(const Step& step, Ending& end) const {
    if (!exist() || !plan_.flows.couplings) return;
    end.flow.load(layers_, plan_.flows, step.flow);
    end.turn.load(layers_, plan_.flows, own_phase(), row_ + 4 * own_part());
  }

  // Before the mix, while the gated values are on their way.
  __device__ __forceinline__ void prepare_residual(const Step& step, Residual& residual) const {
#pragma unroll
    for (float& value : residual.x) value = -0.f;  // Adding to it changes no bit, and costs no instruction.
    RowPair::add_x<kBlock>(residual.x, x_);
    const int row_stride = layers_.channels / 8;
    residual.places[0] = place_ + layers_.x_plane(step.layer + 1, 0) * layers_.rows * row_stride;
    residual.places[1] = residual.places[0] + 8 * row_stride;
    hopper::pin(residual.x), hopper::pin(residual.places[0]), hopper::pin(residual.places[1]);
  }

  __device__ __forceinline__ void add(const Step& step, MixSums& sums, const Residual& residual, Ending& end) {
    if (!exist()) return;
#pragma unroll
    for (int i = 0; i < 4; ++i) out_[i] += sums[kBlock / 2 + i];
    if (!layers_.has_residual(step.layer)) return end_flow(end);
#pragma unroll
    for (int i = 0; i < kBlock / 2; ++i) sums[i] += residual.x[i];
#pragma unroll
    for (int i = 0; i < kBlock / 16; ++i)
      __stwb(residual.places[i % 2] + i / 2 * 4, x_[i] = RowPair::new_x(sums, i, owned_));
  }

  // For whatever follows a launch that applies no coupling.
  __device__ __forceinline__ void store_out() const {
    if (own_part() == 0) pair(0).store_out(out_);
  }

  Exchange exchange;

 private:
  __device__ __forceinline__ RowPair pair(int layer) const { return {layers_, layer, own_phase(), row_}; }

  __device__ __forceinline__ void end_flow(Ending& end) {
    if (!plan_.flows.couplings) return;
#pragma unroll 1
    for (int row = 4 * own_part();; end.turn.load(layers_, plan_.flows, own_phase(), row_ + row)) {
      end.flow.apply(layers_, end.turn, out_, row & 8);
      if ((row += 4 * part_count()) >= 16) break;
    }
    end.flow.restart(out_);
#pragma unroll
    for (uint4& x : x_) x = {};
  }

  const Layers& layers_;
  const Plan& plan_;
  const int row_;
  uint32_t owned_;
  uint4 x_[kBlock / 16], *place_;
  float out_[4];
};

}  // namespace trtwave::latency
