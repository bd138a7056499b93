#include "decoder/plan.h"

#include <algorithm>
#include <deque>
#include <map>
#include <optional>

namespace trtwave::decoder {
namespace {

int span_of(const trtwave_step& step) { return (step.taps - 1) * step.dilation; }

bool is_whole(const trtwave_term& term) { return term.first_plane == 0 && term.repeat == 1 && !term.broadcast; }

// Whether a step is a convolution of one signal that keeps its size, and pads with zeros.
bool is_link(const trtwave_step& step, int columns) {
  const trtwave_mix& mix = step.mix;
  return (step.kind == TRTWAVE_DENSE || step.kind == TRTWAVE_DEPTHWISE) && step.columns == columns &&
         step.stride == 1 && !step.split && mix.term_count == 1 && is_whole(mix.terms[0]) && is_whole(step.residual) &&
         mix.normalisation == TRTWAVE_NONE && mix.padding == TRTWAVE_ZEROS && mix.size.rate &&
         mix.size.planes == step.result.planes && mix.size.extra == step.result.extra && 0 <= mix.lead &&
         mix.lead <= span_of(step);
}

bool is_plain(const trtwave_step& step) {
  return step.kind == TRTWAVE_DENSE && Table::is_as_stored(step.mix) && !step.factor.term_count &&
         step.snake == TRTWAVE_NONE;
}

// The chain of these steps, if they are one, if it fits, and if its halo is no wider on average than `max_halo`.
std::optional<Run> chain_of(const Table& table, int first, int length, const ChainKernel& kernel, int max_halo,
                            size_t shared_bytes) {
  Run run{first, length, &kernel};
  Chain& chain = run.chain;
  chain.length = length;
  const auto read_after = [&](int result, int index) {
    return result != TRTWAVE_NONE &&
           std::any_of(&table.steps[index + 1], &table.steps[run.last() + 1], [&](auto& later) {
             return later.mix.terms[0].result == result || later.residual.result == result;
           });
  };
  int holds[2] = {table.steps[first].mix.terms[0].result, TRTWAVE_NONE};  // the result that each window has
  for (int index = first; index <= run.last(); ++index) {
    const int residual = table.steps[index].residual.result;
    if (holds[1] == TRTWAVE_NONE && residual != holds[0] && residual < kStepResults * first) holds[1] = residual;
  }
  std::copy_n(holds, 2, run.inputs);
  const auto window_of = [&](int result) { return result == holds[0] ? 0 : result == holds[1] ? 1 : TRTWAVE_NONE; };
  Rows margins[2] = {}, halo{};
  const auto widen = [&](int window, int lead, int trail) {
    margins[window] = {std::max(margins[window].start, lead), std::max(margins[window].stop, trail)};
  };

  // A result that is overwritten too soon is missed by the link that wants it, which rules the chain out.
  for (int index = first; index <= run.last(); ++index) {
    const trtwave_step& step = table.steps[index];
    Link& link = chain.links[index - first];
    const int input = step.mix.terms[0].result, residual = step.residual.result;
    if (!is_link(step, kernel.columns) || !(kernel.is_general || is_plain(step))) return {};
    if (index > first && input / kStepResults != index - 1) return {};
    if ((link.source = link.operand = window_of(input)) == TRTWAVE_NONE) return {};
    if (!Table::is_as_stored(step.mix)) {
      if (input == residual || read_after(input, index)) link.operand = 1 - link.source;
      holds[link.operand] = TRTWAVE_NONE;
    }
    link.residual_window = residual == TRTWAVE_NONE ? TRTWAVE_NONE : window_of(residual);
    if (residual != TRTWAVE_NONE && link.residual_window == TRTWAVE_NONE) return {};
    int8_t* const targets[] = {&link.target, &link.snaked_target};
    for (int i = 0; i < kStepResults && index < run.last(); ++i) {
      const int result = kStepResults * index + i, other = 1 - link.operand;
      if (table.last_readers[result] > run.last()) return {};
      *targets[i] = !read_after(result, index) ? TRTWAVE_NONE : read_after(holds[other], index) ? link.operand : other;
      if (*targets[i] != TRTWAVE_NONE) holds[*targets[i]] = result;
    }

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
  const int windows = length > 1 || chain.links[0].operand || run.inputs[1] != TRTWAVE_NONE ? 2 : 1;
  for (int window = 0; window < windows; ++window) {
    chain.windows[window] = {cells + margins[window].start, margins[window].start + kernel.rows + margins[window].stop};
    cells += kernel.columns / kCellChannels * chain.windows[window].height;
  }
  run.shared_bytes = cells * sizeof(Cell);
  if (!chain.steps || spoilt > 2 * max_halo || run.shared_bytes > shared_bytes) return {};
  return run;
}

// A chain that ended inside a residual unit would leave the rest of that unit unfused.
bool is_whole_units(const Table& table, const Run& run) {
  const auto ends_unit = [&](int index) { return table.steps[index].residual.result != TRTWAVE_NONE; };
  if (run.length == 1) return table.steps[run.first].residual.result == run.inputs[0];
  return ends_unit(run.last()) || !ends_unit(run.last() + 1);
}

// The longest chain from a step on that the kernel allows. A whole residual unit may have a wider halo than a longer
// chain, since without it none of the unit is fused.
std::optional<Run> longest_chain(const Table& table, int first, int stop, const ChainKernel& kernel,
                                 size_t shared_bytes) {
  std::optional<Run> best;
  for (int length = 1; length <= std::min(kMaxLinks, stop - first); ++length) {
    const int max_halo = best ? kernel.max_halo : kernel.rows / 4;
    const auto run = chain_of(table, first, length, kernel, max_halo, shared_bytes);
    if (run && is_whole_units(table, *run)) best = run;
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

Plan::Plan(const Table& table, const Tactic& tactic, size_t shared_bytes, int multiprocessors)
    : tactic(&tactic), shared_bytes(shared_bytes), multiprocessors(multiprocessors) {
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
  std::vector<int> readers(kStepResults * table.step_count);
  for (const trtwave_step& step : table.steps) {
    for (const int source : Table::sources(step)) ++readers[source];
  }
  std::map<int64_t, std::pair<int64_t, int>> taken;  // by offset: the end, and the result
  offsets.assign(readers.size(), 0);
  const auto place = [&](int result, int64_t size) {
    int64_t& offset = offsets[result];
    for (auto next = taken.begin(); next != taken.end() && next->first < offset + size; ++next)
      offset = next->second.first;
    taken[offset] = {offset + size, result};
    frame_cells = std::max(frame_cells, offset + size);
  };
  for (const auto& group : groups) {
    for (const Launch& launch : group) {
      for (const Run& run : launch) {
        const trtwave_step& step = table.steps[run.last()];
        const trtwave_size& size = step.result;
        for (int result = kStepResults * run.last(); result < kStepResults * (run.last() + 1); ++result) {
          if (size.rate && readers[result]) place(result, int64_t(Table::stored_planes(step)) * size.rate);
        }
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
