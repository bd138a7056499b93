"""Turns stretches of utterances into work for an engine, and judges what comes back."""

import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from trtwave.audio.conventions import mel_doubt, warn
from trtwave.audio.denoiser import denoiser_reach
from trtwave.audio.settings import MelSettings
from trtwave.backends.executor import Executor
from trtwave.bundle.cases import MEL
from trtwave.bundle.shapes import Context, Shape
from trtwave.core.arrays import HOST, Array, Arrays
from trtwave.core.precision import Precision
from trtwave.errors import TrtwaveWarning
from trtwave.models.interface import Spec
from trtwave.models.options import Options
from trtwave.models.segment import ArrayBuffer, Buffer, Outcome, Segment
from trtwave.runtime.backlog import Capacity, Work
from trtwave.runtime.checks import non_finite_mel, overflow_error
from trtwave.runtime.chunking import Window, groups, windows
from trtwave.runtime.scheduler import Scheduler

_FP16_MAX = 65504.0
_SLICE_ROWS = 1024
"""The minimum size of a slice. At 256 channels a Hopper GPU runs it in 6 ms, at its best rate.

Windows of equal length would waste fewer rows, but one just past this size takes a fifth longer: a new wave of tiles.
"""
_SLICE_FLOPS = 3.5e12
"""The arithmetic of those rows. On a GPU, a smaller model gets more rows for it."""
_FRAMES_PER_CONTEXT = 20
"""A mel is not sliced so finely that more than one frame in this many is context."""
_FRAMES_PER_CONTEXT_IN_WINDOW = 4
"""The same, for an executor that asks for windows of one length."""


@dataclass(slots=True)
class Job:
    """A stretch of one utterance to vocode."""

    subject: str
    """How a message names the mel."""
    inputs: Mapping[str, Array]
    """The mel, and any noise that the caller gave. Like `out`, they are contiguous float32."""
    out: Array
    """Receives the audio of the frames from `start` to `stop`."""
    row: int | None
    """The utterance's index in all those arrays, if they have a batch axis."""
    options: Options
    start: int
    stop: int
    frames: int
    """The frames of the mel that may be read. Any more are padding."""
    position: int = 0
    """The place of the mel's first frame in its utterance."""
    low: float = math.inf
    high: float = -math.inf
    """The range of the mel, once the job has run."""


class Planner:
    """What calls and streams share of one engine. It is thread-safe."""

    def __init__(
        self, executor: Executor, spec: Spec, precision: Precision, settings: MelSettings, maximum: Shape
    ) -> None:
        self.spec, self._executor, self._precision, self._maximum = spec, executor, precision, maximum
        self._denoiser_reach, self.noise = denoiser_reach(settings), spec.noise
        self._maximum_value = math.inf if precision == "fp32" else _FP16_MAX
        self._slice_rows, self._window = _SLICE_ROWS, executor.window
        if executor.device is not None:
            self._slice_rows *= max(1, round(_SLICE_FLOPS / spec.flops("kernels") / _SLICE_ROWS))
        self.uncut_frames = min(maximum.frames, self._window or self._slice_rows)
        """A whole mel of up to this many is one segment."""
        gap, segments = executor.gap or 0, maximum.batch if executor.gap is None else sys.maxsize
        capacity = Capacity(gap, segments, maximum.batch * (maximum.frames + gap), self._slice_rows + gap)
        self.scheduler = Scheduler(executor, capacity)

    def stop_slicing(self) -> None:
        self._slice_rows, self._window = sys.maxsize, None

    def workplace(self, owner: Arrays) -> Arrays:
        """Where to work on a caller's arrays: where they are if the executor can, and otherwise on the host."""
        device = self._executor.device
        if owner.gpu is None or device is None:
            return HOST
        if owner.gpu != device:
            why = f"the vocoder is on GPU {device}. Load it with device={owner.gpu}"
        elif not owner.primary:
            why = "engines use the GPU's primary context. Import pycuda.autoprimaryctx in place of pycuda.autoinit"
        elif self._executor.needs_array_library and not owner.computes:
            why = "this back end needs torch or CuPy to work on the GPU. Use one of them, or the cuda back end"
        else:
            return owner
        warn(f"Arrays of {owner} are copied through the host, because {why}.", TrtwaveWarning)
        return HOST

    def context_for(self, context: Context, denoise: float) -> Context:
        return context.widened(self._denoiser_reach) if denoise else context

    def plan(self, jobs: Sequence[Job], context: Context, arrays: Arrays, slack: float) -> tuple[Work, list[Job]]:
        """The work, and the job of each of its segments. How a job is cut never depends on the load."""
        parts = [(self._segment(job, window, arrays), job) for job in jobs for window in self._windows(job, context)]
        if len(parts) > 1:
            parts.sort(key=lambda part: -part[0].frames)
        work = Work([segment for segment, _ in parts], slack)
        # An engine that takes a dense batch may round differently in a batch of another size.
        if self._executor.gap is None and work.is_whole:
            work.stops = groups([each.frames for each in work.segments], self._maximum.batch, self._slice_rows)
        return work, [job for _, job in parts]

    def check(self, work: Work, owners: Sequence[Job], doubt: str | None = None) -> None:
        """Raises if any audio of work that has ended cannot be right, and records each mel's range.

        `doubt` is one that the caller has of the mels already, which an overflow is then put down to.
        """
        for outcome, job in zip(work.outcomes, owners, strict=False):  # Work that overflows ends early.
            self.check_outcome(job, outcome, len(job.inputs) > 1, doubt)
        work.segments = []  # PyCUDA frees an array only in a thread that has its context.

    def check_outcome(self, job: Job, outcome: Outcome, own_noise: bool, doubt: str | None = None) -> None:
        """`check`, for one segment."""
        low, high, audio_finite = outcome
        if not (-math.inf < low and high < math.inf):
            raise non_finite_mel(job.subject)
        job.low, job.high = min(job.low, low), max(job.high, high)
        # An engine may turn a mel that is beyond its precision into audio that is finite, and wrong.
        if not audio_finite or high > self._maximum_value or low < -self._maximum_value:
            raise overflow_error(job.subject, self._precision, doubt or self.doubt(job), bool(self.noise), own_noise)

    def doubt(self, job: Job) -> str | None:
        """A sentence on a mel that has run and seems not to be what the voice expects, or None."""
        if not self.spec.takes_log_mel:
            return None
        mel = job.inputs[MEL] if job.row is None else job.inputs[MEL][job.row]
        mel = mel if job.frames == mel.shape[1] else mel[:, : job.frames]
        return mel_doubt(mel, job.low, job.high, job.subject)

    def _windows(self, job: Job, context: Context) -> Sequence[Window]:
        if job.stop - job.start == job.frames <= self.uncut_frames:
            return (Window(0, 0, job.frames, job.frames),)
        context, period = self.context_for(context, job.options.denoise), self.spec.period
        overlap, size = context.left + context.right + period, self._window
        if size:
            longest = size * math.ceil(_FRAMES_PER_CONTEXT_IN_WINDOW * overlap / size)
        else:
            longest = max(self._slice_rows, _SLICE_ROWS * math.ceil(_FRAMES_PER_CONTEXT * overlap / _SLICE_ROWS))
        longest = min(longest, self._maximum.frames)
        cut = list(windows(job.start, job.stop, job.frames, context, longest, period))
        if size and len(cut) > 1:  # The last takes more context, to be as long as the others.
            cut[-1] = cut[-1]._replace(start=self.spec.aligned(cut[-1].stop - longest + period - 1))
        return cut

    def _segment(self, job: Job, window: Window, arrays: Arrays) -> Segment:
        start, keep_start, keep_stop, stop = window
        hop, row, (sigma, seed, denoise) = self.spec.hop, job.row, job.options
        inputs = {MEL: _columns(job.inputs[MEL], row, start, stop, arrays)}
        if len(job.inputs) > 1:
            for each in self.noise:
                inputs[each.name] = _columns(job.inputs[each.name], row, each.length(start), each.length(stop), arrays)
        out = _columns(job.out, row, (keep_start - job.start) * hop, (keep_stop - job.start) * hop, arrays)
        segment = Segment(inputs, out, stop - start, keep_start - start, seed, sigma, job.position + start, denoise)
        self._executor.prepare(segment)
        return segment


def _columns(array: Array, row: int | None, start: int, stop: int, arrays: Arrays) -> Buffer:
    """A stretch of one utterance. On a GPU its address is worked out here, which is quicker than making a view."""
    index = (..., slice(start, stop)) if row is None else (row, ..., slice(start, stop))
    if arrays is HOST:
        view: Buffer = array[index]
        return view
    *outer, stride = array.shape if row is None else tuple(array.shape)[1:]
    first = start + (row * math.prod(outer) * stride if row else 0)
    return ArrayBuffer(arrays.pointer(array) + 4 * first, (*outer, stop - start), stride, array, index)


def subject_of(index: int, count: int) -> str:
    return "The mel" if count == 1 else f"Mel {index}"
