#include "decoder/plan.h"

#include <algorithm>
#include <deque>
#include <map>
#include <optional>

namespace trtwave::decoder {
namespace {

int span_of(const trtwave_step& step) { return (step.taps - 1) * step.dilation; }

bool is_whole(const trtwave_term& term, int step) {
  return term.step == step && term.first_plane == 0 && term.repeat == 1 && !term.broadcast;
}

// Whether a step is a convolution of one signal that keeps its size, and pads with zeros.
bool is_link(const trtwave_step& step, int columns) {
  const trtwave_mix& mix = step.mix;
  return (step.kind == TRTWAVE_DENSE || step.kind == TRTWAVE_DEPTHWISE) && step.columns == columns &&
         step.stride == 1 && mix.term_count == 1 && mix.normalisation == TRTWAVE_NONE && mix.padding == TRTWAVE_ZEROS &&
         mix.size.rate && mix.size.planes == step.result.planes && mix.size.extra == step.result.extra &&
         0 <= mix.lead && mix.lead <= span_of(step);
}

// The chain of these steps, if they are one, if it fits, and if its halo is no wider on average than `max_halo`.
std::optional<Run> chain_of(const Table& table, int first, int length, const ChainKernel& kernel, int max_halo,
                            size_t shared_bytes) {
  Run run{first, length, &kernel};
  Chain& chain = run.chain;
  chain.length = length;
  int holds[2] = {table.steps[first].mix.terms[0].step, TRTWAVE_NONE};  // the step whose result each window has
  Rows margins[2] = {}, halo{};
  const auto widen = [&](int window, int lead, int trail) {
    margins[window] = {std::max(margins[window].start, lead), std::max(margins[window].stop, trail)};
  };
  const auto window_of = [&](const trtwave_term& term) {
    return is_whole(term, holds[0]) ? 0 : is_whole(term, holds[1]) ? 1 : TRTWAVE_NONE;
  };
  const auto needed_after = [&](int window, int index) {
    return std::any_of(&table.steps[index + 1], &table.steps[run.last() + 1], [&](const trtwave_step& later) {
      return holds[window] != TRTWAVE_NONE && later.residual.step == holds[window];
    });
  };

  for (int index = first; index <= run.last(); ++index) {
    const trtwave_step& step = table.steps[index];
    Link& link = chain.links[index - first];
    if (!is_link(step, kernel.columns) || (index < run.last() && table.last_readers[index] > run.last())) return {};
    if (index > first && step.mix.terms[0].step != index - 1) return {};
    if ((link.source = link.operand = window_of(step.mix.terms[0])) == TRTWAVE_NONE) return {};
    if (step.mix.coefficients != TRTWAVE_NONE) {
      if (needed_after(link.source, index - 1)) link.operand = 1 - link.source;
      holds[link.operand] = TRTWAVE_NONE;
    }
    const bool adds = step.residual.step != TRTWAVE_NONE;
    link.residual_window = adds ? window_of(step.residual) : TRTWAVE_NONE;
    if (adds && link.residual_window == TRTWAVE_NONE) return {};
    link.target = needed_after(1 - link.operand, index) ? link.operand : 1 - link.operand;
    holds[link.target] = index;

    link.taps = step.taps, link.dilation = step.dilation, link.lead = step.mix.lead;
    link.depthwise = step.kind == TRTWAVE_DEPTHWISE;
    if (!link.depthwise) chain.steps += ceil_div(kernel.columns, kGroupChannels) * step.taps;
    const int trail = span_of(step) - link.lead;
    widen(link.operand, link.lead, trail);
    // The first link reads its margins from global memory, and spoils no row.
    if (index == first) widen(link.source, link.lead, trail);
    if (index > first) halo = {halo.start + link.lead, halo.stop + trail};
  }
  chain.halo = round_up(halo.start, 2);  // Tiles then start at whole 32-byte sectors.
  const int spoilt = chain.halo + round_up(halo.stop, 2);
  chain.tiling.height = kernel.rows - spoilt;

  int cells = (kernel.shared_bytes + length * kernel.columns * sizeof(float)) / sizeof(Cell);
  const int windows = length > 1 || chain.links[0].operand ? 2 : 1;
  for (int window = 0; window < windows; ++window) {
    chain.windows[window] = {cells + margins[window].start, margins[window].start + kernel.rows + margins[window].stop};
    cells += kernel.columns / kCellChannels * chain.windows[window].height;
  }
  run.shared_bytes = cells * sizeof(Cell);
  if (!chain.steps || spoilt > 2 * max_halo || run.shared_bytes > shared_bytes) return {};
  return run;
}

// The longest chain from a step on that the kernel allows. A whole residual unit may have a wider halo than a longer
// chain, since without it none of the unit is fused.
std::optional<Run> longest_chain(const Table& table, int first, int stop, const ChainKernel& kernel,
                                 size_t shared_bytes) {
  std::optional<Run> best;
  for (int length = 1; length <= std::min(kMaxLinks, stop - first); ++length) {
    const int max_halo = best ? kernel.max_halo : kernel.rows / 4;
    if (auto run = chain_of(table, first, length, kernel, max_halo, shared_bytes)) {
      if (length > 1 || table.steps[first].residual.step != TRTWAVE_NONE) best = run;
    }
  }
  return best;
}

std::deque<Run> cut_lane(const Table& table, int first, int stop, const Tactic& tactic, size_t shared_bytes) {
  std::deque<Run> runs;
  for (; first < stop; first += runs.back().length) {
    std::optional<Run> chain;
    for (const ChainKernel& kernel : tactic.chains) {
      if (!chain) chain = longest_chain(table, first, stop, kernel, shared_bytes);
    }
    runs.push_back(chain.value_or(Run{first, 1}));
  }
  return runs;
}

int cost_of(const Table& table, const Run& run) { return run.kernel ? run.chain.steps : table.steps[run.first].taps; }

// Each lane gives one run to each round of launches.
std::vector<Launch> side_by_side(const Table& table, std::vector<std::deque<Run>> lanes) {
  const auto kernel_of = [&](const Run& run) {
    const trtwave_step& step = table.steps[run.first];
    return std::tuple(run.kernel, run.kernel ? 0 : step.kind, step.columns);
  };
  std::vector<Launch> launches;
  for (size_t round = 0;; round = launches.size()) {
    for (std::deque<Run>& lane : lanes) {
      if (lane.empty()) continue;
      const auto shared = std::find_if(launches.begin() + round, launches.end(), [&](const Launch& launch) {
        return kernel_of(launch.front()) == kernel_of(lane.front());
      });
      (shared == launches.end() ? launches.emplace_back() : *shared).push_back(lane.front());
      lane.pop_front();
    }
    if (launches.size() == round) break;
  }
  // A GPU starts thread blocks in order, so with the longest first, the short ones fill in at the end.
  for (Launch& launch : launches) {
    std::sort(launch.begin(), launch.end(), [&](auto& a, auto& b) { return cost_of(table, a) > cost_of(table, b); });
  }
  return launches;
}

}  // namespace

Plan::Plan(const Table& table, const Tactic& tactic, size_t shared_bytes)
    : tactic(&tactic), shared_bytes(shared_bytes) {
  const auto& steps = table.steps;
  for (int first = 0; first < table.step_count;) {
    std::vector<std::deque<Run>> lanes;
    for (const int group = steps[first].group; first < table.step_count && steps[first].group == group;) {
      int stop = first;
      while (stop < table.step_count && steps[stop].group == group && steps[stop].lane == steps[first].lane) ++stop;
      lanes.push_back(cut_lane(table, first, stop, tactic, shared_bytes));
      first = stop;
    }
    require(lanes.size() <= TRTWAVE_MAX_LANES, "a group has too many lanes");
    groups.push_back(side_by_side(table, std::move(lanes)));
  }
  place_signals(table);
}

// First fit. A signal's place is free again once the last launch that reads it has ended.
void Plan::place_signals(const Table& table) {
  std::vector<int> readers(table.step_count);
  for (const trtwave_step& step : table.steps) {
    for (const int source : Table::sources(step)) ++readers[source];
  }
  std::map<int64_t, std::pair<int64_t, int>> taken;  // by offset: the end, and the step
  offsets.assign(table.step_count, 0);
  for (const auto& group : groups) {
    for (const Launch& launch : group) {
      for (const Run& run : launch) {
        const trtwave_step& step = table.steps[run.last()];
        const int64_t size = step.kind == TRTWAVE_AUDIO ? 0 : int64_t(step.result.planes) * step.result.rate;
        if (!size) continue;
        int64_t& offset = offsets[run.last()];
        for (auto next = taken.begin(); next != taken.end() && next->first < offset + size; ++next) {
          offset = next->second.first;
        }
        taken[offset] = {offset + size, run.last()};
        frame_cells = std::max(frame_cells, offset + size);
      }
      for (const Run& run : launch) {
        for (int index = run.first; index <= run.last(); ++index) {
          for (const int source : Table::sources(table.steps[index])) --readers[source];
        }
      }
      for (auto each = taken.begin(); each != taken.end();) {
        each = readers[each->second.second] ? std::next(each) : taken.erase(each);
      }
    }
  }
}

}  // namespace trtwave::decoder
