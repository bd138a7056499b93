#include "decoder/plan.h"

#include <algorithm>
#include <deque>
#include <map>
#include <numeric>

namespace trtwave::decoder {
namespace {

constexpr int kAnyTileDivides = 384;  // columns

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
  // Convolutions can share a kernel if the same tiles divide their columns.
  const auto kernel_of = [&](const Run& run) {
    const trtwave_step& step = table.steps[run.first];
    return std::tuple(run.kernel, run.kernel ? 0 : step.kind, std::gcd(step.columns, kAnyTileDivides), step.parts > 1);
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
