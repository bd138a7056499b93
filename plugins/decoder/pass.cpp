#include "decoder/pass.h"

#include <algorithm>
#include <cmath>
#include <optional>

namespace trtwave::decoder {

Workspace::Workspace(const Table& table, int64_t frame_cells, int transform, int rows, Carver& carver)
    : frames(round_up(rows + table.gap, kMatrixCells)),
      segments(std::min(ceil_div(rows, 1 + table.gap), table.max_segments)),
      signals(carver.take<Cell>(frames * frame_cells)),
      vectors(carver.take<Cell>(size_t(segments) * table.vector_planes.back())),
      audio(carver.take<float>(size_t(frames) * table.hop)),
      denoiser_frames(carver.take<float>(Denoiser{transform}.frame_floats(rows))) {}

size_t Workspace::bytes(const Table& table, int64_t frame_cells, int transform, int rows) {
  Carver measure;
  Workspace(table, frame_cells, transform, rows, measure);
  return measure.used();
}

void Pass::enqueue(const Launch& launch) {
  const Run& run = launch.front();
  const trtwave_step& step = table_.steps[run.first];
  if (run.kernel) return enqueue(launch, *run.kernel);
  switch (step.kind) {
    case TRTWAVE_READ:
      return enqueue(launch, kReadingKernel);
    case TRTWAVE_EMBED:
      return enqueue(launch, kEmbeddingKernel);
    case TRTWAVE_DENSE:
      return enqueue_dense(launch);
    case TRTWAVE_DEPTHWISE:
      return enqueue(launch, kDepthwiseKernel);
    case TRTWAVE_POINTWISE:
      return enqueue(launch, kPointwiseKernel);
    case TRTWAVE_ANTIALIAS:
      return enqueue(launch, kAntiAliasKernel);
    case TRTWAVE_NORMALISE:
      if (step.parts > 1) enqueue(launch, kPartsKernel);
      return enqueue(launch, kNormalisationKernel);
    case TRTWAVE_AUDIO:
      return enqueue(launch, Table::is_as_stored(step.mix) ? kStoredAudioKernel : kAudioKernel);
  }
  require(false, "a step is of an unknown kind");
}

int Pass::tiles_each(const Launch& launch, const Kernel<Convolution>& kernel) const {
  const PlacedSegment& last = call_.last_segment;
  const double segments = call_.segments.count, wanted = last.wanted_before + last.wanted_stop - last.wanted_start;
  double tiles = 0;
  for (const Run& run : launch) {
    const trtwave_step& step = table_.steps[run.first];
    const double rows = std::min(wanted / segments * step.rate + step.before + step.after,
                                 call_.used_rows / segments * step.rate + step.extra);
    tiles += segments * std::ceil(std::max(rows, 1.0) / kernel.rows) * (step.columns / kernel.columns);
  }
  return std::ceil(tiles / plan_.multiprocessors);
}

void Pass::enqueue_dense(const Launch& launch) {
  std::optional<ConvolutionKernel> best;
  int64_t least = INT64_MAX;
  for (const ConvolutionKernel& kernel : plan_.tactic->convolutions) {
    const auto divides = [&](const Run& run) { return table_.steps[run.first].columns % kernel.columns == 0; };
    if (!std::all_of(launch.begin(), launch.end(), divides)) continue;
    const int tiles = tiles_each(launch, kernel);
    const int64_t cost = (3 * int64_t(tiles) + 1) * kernel.cost;  // A third of a tile's time is hidden by no other.
    if (cost >= least) continue;
    best = kernel, least = cost;
    best->resident_blocks = std::min(kernel.resident_blocks, tiles);  // Fewer may each take more shared memory.
  }
  require(best.has_value(), "a convolution's columns are not padded to any tile");
  enqueue(launch, *best);
}

template <class Kind>
void Pass::enqueue(const Launch& launch, const Kernel<Kind>& kernel) {
  Jobs<Kind> jobs{call_.segments, {}};
  Grid grid{dim3(1, launch.size()), kernel.threads, 0, 0, launches_ > 0 && plan_.tactic->overlaps()};
  for (size_t i = 0; i < launch.size(); ++i) {
    Kind& job = jobs.each[i];
    grid.shared_bytes = std::max<unsigned>(grid.shared_bytes, bind(job, launch[i], kernel));
    const Tiling& tiling = job.tiling;
    const Rows last = tiling.rows_of(call_.last_segment);
    const int64_t tiles = tiling.rows_before(call_.last_segment, call_.segments.count - 1) / tiling.height +
                          ceil_div(std::max(last.stop - last.start, 0), tiling.height);
    grid.blocks.x = std::max<unsigned>(grid.blocks.x, tiles * job.across);
  }
  // Thread blocks that start early would crowd onto the multiprocessors that the kernel before leaves idle. So those
  // with windows ask for enough shared memory that no multiprocessor can take more than its share.
  if (grid.overlaps && grid.shared_bytes) {
    const int each = ceil_div(grid.blocks.x * grid.blocks.y, plan_.multiprocessors);
    grid.shared_bytes = std::max<unsigned>(grid.shared_bytes, plan_.shared_bytes / (each + 1) + kReservedBytes);
  }
  queue_.launch(kernel.function, grid, jobs);
  ++launches_;
}

Signal Pass::signal_at(int result) const {
  if (result == TRTWAVE_NONE) return {};
  const trtwave_step& step = table_.steps[result / kStepResults];
  const int rate = step.result.rate;
  Cell* cells = rate ? workspace_.signals + plan_.offsets[result] * workspace_.frames
                     : workspace_.vectors + int64_t(table_.vector_planes[result]) * workspace_.segments;
  if (table_.last_readers[result] == TRTWAVE_NONE) cells = nullptr;
  return {cells, rate ? rate * workspace_.frames : workspace_.segments, rate, 1, false, 0, 0, Leak::of(step.slope)};
}

Signal Pass::signal_of(const trtwave_term& term) const {
  Signal signal = signal_at(term.result);
  signal.cells += int64_t(term.first_plane) * signal.pitch;
  if (!signal.cells) return signal;
  signal.start = term.start, signal.stop = term.stop;
  signal.repeat = term.repeat, signal.broadcast = term.broadcast, signal.leak = Leak::of(1 / term.slope);
  return signal;
}

Activation Pass::activation_of(const trtwave_mix& mix) const {
  const int8_t function = mix.function;
  if (const Signal table = signal_at(mix.normalisation); table.cells) {
    return {reinterpret_cast<const float4*>(table.cells), {}, table.pitch, function, true, true};
  }
  return {constants_at<float4>(mix.coefficients),
          Leak::of(mix.slope, mix.scale),
          1,
          function,
          false,
          !Table::is_as_stored(mix)};
}

Mix Pass::mix_of(const trtwave_mix& mix) const {
  Mix bound{{},       activation_of(mix), mix.term_count, mix.size.planes, mix.size.rate, mix.size.extra,
            mix.lead, mix.padding};
  for (int i = 0; i < mix.term_count; ++i) bound.terms[i] = signal_of(mix.terms[i]);
  return bound;
}

Job Pass::job_of(int index, int height, int across) const {
  const trtwave_step& step = table_.steps[index];
  const Signal result = signal_at(kStepResults * index);
  Cell* second = step.split ? result.cells + int64_t(step.result.planes) * result.pitch
                            : signal_at(kStepResults * index + 1).cells;
  return {{step.rate, step.extra, step.before, step.after, height, false, launches_ % 2 == 1},
          across,
          step.result.planes,
          result,
          second,
          constants_at<float4>(step.snake)};
}

size_t Pass::bind(Reading& job, const Run& run, const Kernel<Reading>& kernel) const {
  const trtwave_step& step = table_.steps[run.first];
  job = {job_of(run.first, kernel),
         step.input,
         table_.inputs.at(step.input),
         step.input == table_.lead,
         constants_at<float2>(step.constants),
         weights_.matrices + step.matrices};
  job.tiling.untrimmed = job.shape.noise == TRTWAVE_NONE;  // A wrong value is reported wherever it is.
  return 0;
}

size_t Pass::bind(Convolution& job, const Run& run, const Kernel<Convolution>& kernel) const {
  const trtwave_step& step = table_.steps[run.first];
  const bool depthwise = step.kind == TRTWAVE_DEPTHWISE;
  job = {depthwise ? job_of(run.first, kernel) : job_of(run.first, kernel.rows, step.columns / kernel.columns),
         mix_of(step.mix),
         signal_of(step.factor.terms[0]),
         signal_of(step.residual),
         weights_.matrices + step.matrices,
         constants_at<float>(step.constants),
         step.taps,
         step.dilation,
         step.columns,
         step.stride,
         step.crop,
         step.result.extra,
         1,
         1};
  const size_t group_bytes = job.group_cells(kernel.rows) * sizeof(Cell);
  const int fixed_bytes = kernel.shared_bytes + constant_cells(kernel.columns) * sizeof(Cell);
  if (depthwise) return fixed_bytes + group_bytes;

  // The whole input in one window if it fits in this thread block's share of the multiprocessor, or else two windows.
  const int share = plan_.shared_bytes / kernel.resident_blocks - kReservedBytes - fixed_bytes;
  const int groups = ceil_div(job.mix.planes, kGroupPlanes), room = std::max<int>(share / int(group_bytes), 1);
  job.windows = groups > room && room >= 2 ? 2 : 1;
  job.window_groups = ceil_div(groups, ceil_div(groups, room / job.windows));
  return fixed_bytes + job.windows * job.window_groups * group_bytes;
}

size_t Pass::bind(Chain& job, const Run& run, const Kernel<Chain>&) const {
  job = run.chain;
  static_cast<Job&>(job) = job_of(run.last(), run.chain.tiling.height, 1);
  job.input = signal_at(table_.steps[run.first].mix.terms[0].result).cells;
  job.constants = constants_at<Cell>(run.constants);
  const trtwave_step* step = &table_.steps[run.first];
  for (int i = 0; i < job.length; ++i, ++step) {
    Link& link = job.links[i];
    link.activation = activation_of(step->mix), link.input = Leak::of(1 / step->mix.terms[0].slope);
    if (link.separable) link.depthwise_result = Leak::of(step++->slope);
    link.residual = Leak::of(1 / step->residual.slope), link.result = Leak::of(step->slope);
    link.factor = signal_of(step->factor.terms[0]).cells, link.residual_cells = signal_of(step->residual).cells;
    if (i == 0) job.weights = weights_.matrices + step->matrices;
  }
  return run.shared_bytes;
}

size_t Pass::bind(Pointwise& job, const Run& run, const Kernel<Pointwise>& kernel) const {
  const trtwave_step& step = table_.steps[run.first];
  job = {job_of(run.first, kernel), mix_of(step.mix), mix_of(step.factor), signal_of(step.residual), step.stride};
  return 0;
}

size_t Pass::bind(AntiAlias& job, const Run& run, const Kernel<AntiAlias>& kernel) const {
  const trtwave_step& step = table_.steps[run.first];
  job = {job_of(run.first, kernel), mix_of(step.mix), constants_at<float4>(step.constants + 2 * kFilterTaps), {}, {}};
  const float* filters = &weights_.filters[2 * kFilterTaps * run.first];
  std::copy_n(filters, kFilterTaps, job.up), std::copy_n(filters + kFilterTaps, kFilterTaps, job.down);
  return 0;
}

size_t Pass::bind(Normalisation& job, const Run& run, const Kernel<Normalisation>& kernel) const {
  const trtwave_step& step = table_.steps[run.first];
  const int across = step.mix.size.planes * (&kernel == &kPartsKernel ? step.parts : 1);
  job = {job_of(run.first, kernel.rows, across), mix_of(step.mix), mix_of(step.factor), signal_of(step.residual),
         constants_at<float4>(step.constants),   step.parts};
  return 0;
}

size_t Pass::bind(Audio& job, const Run& run, const Kernel<Audio>& kernel) const {
  const trtwave_step& step = table_.steps[run.first];
  job = {job_of(run.first, kernel.rows - (step.taps - 1) * step.dilation, 1),
         mix_of(step.mix),
         constants_at<float4>(step.constants),
         constants_at<float>(step.constants + kCellFloats),
         workspace_.audio,
         step.taps,
         step.dilation,
         step.function,
         step.result.extra};
  return 0;
}

}  // namespace trtwave::decoder
