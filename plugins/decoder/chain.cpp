#include "decoder/chain.h"

#include <algorithm>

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

Links links_for(const trtwave_step& step) {
  if (step.kind != TRTWAVE_DENSE || !Table::is_as_stored(step.mix) || step.factor.term_count) return kAnyLinks;
  return step.snake == TRTWAVE_NONE ? kPlainLinks : kSnakeLinks;
}

// Whether a depthwise step and the step after it can be one link, with nothing stored between them.
bool is_separable(const Table& table, int index) {
  const trtwave_step &depthwise = table.steps[index], &dense = table.steps[index + 1];
  const int result = dense.mix.terms[0].result;
  return depthwise.taps <= kCellTaps && depthwise.residual.result == TRTWAVE_NONE && dense.kind == TRTWAVE_DENSE &&
         dense.taps == 1 && Table::is_as_stored(dense.mix) && !dense.factor.term_count &&
         result / kStepResults == index && table.last_readers[result] == index + 1 &&
         table.last_readers[result ^ 1] == TRTWAVE_NONE && dense.residual.result != result;
}

// Works out the chain of some steps for one kernel, with one window or two.
class ChainBuilder {
 public:
  ChainBuilder(const Table& table, int first, int length, const ChainKernel& kernel, int windows)
      : table_(table), kernel_(kernel), windows_(windows), run_{first, length, &kernel} {}

  // Nothing, unless the steps are a chain whose values fit in that many windows.
  std::optional<Run> build() {
    if (!find_links() || !assign_windows()) return {};
    place_constants(), place_windows();
    return run_;
  }

 private:
  // A link's steps: the one whose mix it reads, and the dense one, which is the same unless it is separable.
  struct Steps {
    const trtwave_step &reader, &dense;
    int index;  // of the dense one
  };

  bool find_links() {
    for (int index = run_.first; index <= run_.last(); ++index) {
      const trtwave_step& step = table_.steps[index];
      if (!is_link(step, kernel_.columns) || links_for(step) > kernel_.links) return false;
      if (index > run_.first && step.mix.terms[0].result / kStepResults != index - 1) return false;
      const bool separable = step.kind == TRTWAVE_DEPTHWISE;
      if (separable && (index == run_.last() || !is_separable(table_, index))) return false;
      if (separable && !is_link(table_.steps[++index], kernel_.columns)) return false;
      if (chain().length == kMaxLinks) return false;
      Link& link = chain().links[chain().length++];
      link.separable = separable, link.taps = step.taps, link.dilation = step.dilation, link.lead = step.mix.lead;
      steps_.push_back({step, table_.steps[index], index});
      chain().steps += ceil_div(kernel_.columns, kGroupChannels) * table_.steps[index].taps;
    }
    return true;
  }

  // Where a link's residual is, or nothing if it needs a window.
  std::optional<int> place_of_residual(int i) const {
    const trtwave_step& step = steps_[i].dense;
    const int residual = step.residual.result;
    if (residual == TRTWAVE_NONE) return TRTWAVE_NONE;
    if (kernel_.links == kPlainLinks || step.factor.term_count || step.residual.slope != 1) return {};
    if (kernel_.links == kAnyLinks && i > 0 && residual == kStepResults * steps_[i - 1].index &&
        steps_[i - 1].dense.slope == 1)
      return kInSums;
    if (residual < kStepResults * run_.first && residual != steps_[0].reader.mix.terms[0].result) return kInMemory;
    return {};
  }

  bool adds_from_window(int result, int i) const {
    return steps_[i].dense.residual.result == result && !place_of_residual(i);
  }

  // Whether a link after the i-th looks for a result in a window.
  bool is_wanted_after(int result, int i) const {
    while (++i < chain().length) {
      if (steps_[i].reader.mix.terms[0].result == result || adds_from_window(result, i)) return true;
    }
    return false;
  }

  // A result that is overwritten too soon is missed by the link that wants it, which rules the chain out.
  bool assign_windows() {
    int holds[2] = {steps_[0].reader.mix.terms[0].result, TRTWAVE_NONE};  // the result that each window has
    const auto window_of = [&](int result) { return result == holds[0] ? 0 : result == holds[1] ? 1 : TRTWAVE_NONE; };
    const auto other_than = [&](int window) { return (window + 1) % windows_; };
    for (int i = 0; i < chain().length; ++i) {
      Link& link = chain().links[i];
      const trtwave_mix& mix = steps_[i].reader.mix;
      const int input = mix.terms[0].result;
      if ((link.source = link.operand = window_of(input)) == TRTWAVE_NONE) return false;
      if (!Table::is_as_stored(mix)) {
        if (adds_from_window(input, i) || is_wanted_after(input, i)) link.operand = other_than(link.source);
        holds[link.operand] = TRTWAVE_NONE;
      }
      const std::optional<int> place = place_of_residual(i);
      link.residual_place = place.value_or(window_of(steps_[i].dense.residual.result));
      if (!place && link.residual_place == TRTWAVE_NONE) return false;
      int8_t* const targets[] = {&link.target, &link.snaked_target};
      for (int k = 0; k < kStepResults && i + 1 < chain().length; ++k) {
        const int result = kStepResults * steps_[i].index + k, other = other_than(link.operand);
        if (table_.last_readers[result] > run_.last()) return false;
        *targets[k] = !is_wanted_after(result, i)        ? TRTWAVE_NONE
                      : is_wanted_after(holds[other], i) ? link.operand
                                                         : other;
        if (*targets[k] != TRTWAVE_NONE) holds[*targets[k]] = result;
      }
    }
    return true;
  }

  // The steps' constants lie together, in the steps' order, and each step's Snake comes before its bias.
  void place_constants() {
    const trtwave_step &first = steps_[0].reader, &last = steps_.back().dense;
    run_.constants = first.snake == TRTWAVE_NONE ? first.constants : first.snake;
    const auto cell_of = [&](int offset) { return int16_t((offset - run_.constants) / kCellFloats); };
    const auto constants_of = [&](const trtwave_step& step, bool snaked) {
      return Constants{cell_of(step.constants), snaked ? cell_of(step.snake) : int16_t{TRTWAVE_NONE}};
    };
    for (int i = 0; i < chain().length; ++i) {
      const auto& [reader, dense, index] = steps_[i];
      Link& link = chain().links[i];
      link.dense = constants_of(dense, dense.snake != TRTWAVE_NONE);
      if (link.separable) link.depthwise = constants_of(reader, dense.mix.terms[0].result % kStepResults);
    }
    chain().constant_cells = cell_of(last.constants + kernel_.columns);
  }

  void place_windows() {
    Rows margins[2] = {}, halo{};
    for (int i = 0; i < chain().length; ++i) {
      const Link& link = chain().links[i];
      const int trail = span_of(steps_[i].reader) - link.lead;
      const auto widen = [&](Rows& rows) { rows = {std::max<int>(rows.start, link.lead), std::max(rows.stop, trail)}; };
      widen(margins[link.operand]);
      // The first link reads its margins from global memory, and spoils no row.
      if (i == 0) widen(margins[link.source]);
      if (i > 0) halo = {halo.start + link.lead, halo.stop + trail};
    }
    chain().halo = round_up(halo.start, 2);  // Tiles then start at whole 32-byte sectors.
    chain().tiling.height = kernel_.rows - chain().halo - round_up(halo.stop, 2);

    int cells = kernel_.shared_bytes / sizeof(Cell) + chain().constant_cells;
    for (int i = 0; i < windows_; ++i) {
      chain().windows[i] = {cells + margins[i].start, margins[i].start + kernel_.rows + margins[i].stop};
      cells += kernel_.columns / kCellChannels * chain().windows[i].height;
    }
    run_.shared_bytes = cells * sizeof(Cell);
  }

  Chain& chain() { return run_.chain; }
  const Chain& chain() const { return run_.chain; }

  const Table& table_;
  const ChainKernel& kernel_;
  const int windows_;
  Run run_;
  std::vector<Steps> steps_;
};

// The chain of these steps, if they are one, if it fits, and if its halo is no wider on average than `max_halo`.
std::optional<Run> chain_of(const Table& table, int first, int length, const ChainKernel& kernel, int max_halo,
                            size_t shared_bytes) {
  std::optional<Run> run = ChainBuilder(table, first, length, kernel, 1).build();
  if (!run) run = ChainBuilder(table, first, length, kernel, 2).build();
  // Those kernels' tiles are so large that one alone in a multiprocessor would be slower than the next kernel's.
  if (kernel.links == kSnakeLinks) shared_bytes = shared_bytes / kernel.resident_blocks - kReservedBytes;
  const bool fits = run && kernel.rows - run->chain.tiling.height <= 2 * max_halo && run->shared_bytes <= shared_bytes;
  return fits ? run : std::nullopt;
}

// A chain that ended inside a residual unit would leave the rest of that unit unfused.
bool is_whole_units(const Table& table, const Run& run) {
  const auto ends_unit = [&](int index) { return table.steps[index].residual.result != TRTWAVE_NONE; };
  const trtwave_step& first = table.steps[run.first];
  if (run.length == 1) return first.residual.result == first.mix.terms[0].result;
  return ends_unit(run.last()) || !ends_unit(run.last() + 1);
}

}  // namespace

// A whole residual unit may have a wider halo than a longer chain, since without it none of the unit is fused.
std::optional<Run> longest_chain(const Table& table, int first, int stop, const ChainKernel& kernel,
                                 size_t shared_bytes) {
  std::optional<Run> best;
  for (int length = 1; length <= std::min(2 * kMaxLinks, stop - first); ++length) {
    const int max_halo = best ? kernel.max_halo : kernel.rows / 4;
    const auto run = chain_of(table, first, length, kernel, max_halo, shared_bytes);
    if (run && is_whole_units(table, *run)) best = run;
  }
  return best;
}

}  // namespace trtwave::decoder
