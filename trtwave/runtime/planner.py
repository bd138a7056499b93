"""Turns stretches of utterances into work for an engine, and judges what comes back."""

import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from trtwave.audio.conventions import is_ordinary, mel_doubt, safe_range, warn
from trtwave.audio.denoiser import denoiser_reach
from trtwave.audio.settings import MelSettings
from trtwave.backends.executor import Executor
from trtwave.bundle.shapes import Context, Shape
from trtwave.core.arrays import HOST, Array, Arrays, arrays_of
from trtwave.core.precision import Precision
from trtwave.errors import InputError, TrtwaveError, TrtwaveWarning
from trtwave.models.interface import Spec
from trtwave.models.options import Options
from trtwave.models.segment import ArrayBuffer, Buffer, Outcome, Segment, Stack
from trtwave.runtime.backlog import WHOLE_SLACK, Capacity, Work
from trtwave.runtime.checks import invalid_values, overflow_error
from trtwave.runtime.chunking import Window, groups, windows
from trtwave.runtime.inputs import InputReader
from trtwave.runtime.scheduler import Scheduler
from trtwave.runtime.stats import Recorder

_FP16_MAX = 65504.0
_SLICE_ROWS = 1024
"""The minimum size of a slice. At 256 channels a Hopper GPU runs it in 6 ms, at its best rate.

Windows of equal length would waste fewer rows, but one just past this size takes a fifth longer: a new wave of tiles.
"""
_SLICE_FLOPS = 3.5e12
"""WaveGlow's FLOPs for those rows. On a GPU, a smaller model gets slices of about as many FLOPs."""
_FRAMES_PER_CONTEXT = 20
"""An utterance is not sliced so finely that more than one frame in this many is context."""
_FRAMES_PER_CONTEXT_IN_WINDOW = 4
"""The same, for an executor that asks for windows of one length."""
_STACK_SEGMENTS = 6
"""From this many segments on, describing them as a stack is quicker than describing each."""


@dataclass(slots=True)
class Job:
    """The same stretch of one or more utterances, which are adjacent rows of the same arrays."""

    arrays: Arrays
    inputs: Mapping[str, Array]
    """In the engine form, contiguous, with any noise that the caller gave."""
    out: Array | list[Array]
    """Receives the audio of frames `start` to `stop`: an array with the rows of `inputs`, or one for each utterance.

    Like `inputs` it is of `arrays`, unless it is on the host.
    """
    row: int | None
    """The row of the first utterance, or None if the arrays have no batch axis."""
    options: Sequence[Options]
    positions: Sequence[int]
    """For each utterance, the place in it of the arrays' first frame."""
    start: int
    stop: int
    frames: int
    """The frames that may be read. Any more are padding."""
    context: Context
    overhang: int = 0
    """Samples to keep beyond the last frame."""
    outcomes: Sequence[Outcome] = ()
    """One for each utterance, once the job has run."""


@dataclass(slots=True, eq=False)
class Plan(Work):
    """The work of some jobs."""

    jobs: list[Job] = field(default_factory=list)
    """The job of each window, in the order of the segments. A window has one segment for each utterance."""

    def collect(self) -> None:
        """Hands the outcomes to the jobs, once it has ended."""
        outcomes, start = self.outcomes, 0
        for job in self.jobs:
            # A whole call ends early when it overflows, and then its later windows have no outcome.
            if found := outcomes[start : (start := start + len(job.options))]:
                job.outcomes = list(map(_merged, job.outcomes, found)) if job.outcomes else found
        self.segments = []  # PyCUDA frees an array only in a thread that has its context.


class Planner:
    """What the calls and streams of one vocoder share. It is thread-safe."""

    def __init__(
        self,
        executor: Executor,
        spec: Spec,
        precision: Precision,
        settings: MelSettings | None,
        maximum: Shape,
    ) -> None:
        self.spec, self._executor, self._precision, self._maximum = spec, executor, precision, maximum
        self.reader, self.recorder = InputReader(spec), Recorder()
        self.overhang = 0
        """The samples that a whole call gives beyond `hop * T`."""
        self.shortest, self.longest = spec.min_frames, sys.maxsize if spec.streamable else maximum.frames
        """The frames that an utterance may have."""
        self.settings = settings
        self.denoiser_reach = None if settings is None else denoiser_reach(settings)
        self.given, self.period, self.streamable = spec.given, spec.period, spec.streamable
        self.frame_values = sum(each.channels * each.rate for each in spec.given)
        """The input values that a caller gives for each frame."""
        self._limit = _FP16_MAX if precision == "fp16" and spec.lead.limit is None else sys.float_info.max
        least, quiet, most = safe_range(settings) if spec.takes_log_mel else (-math.inf, math.inf, math.inf)
        self._usual = max(least, -self._limit), quiet, min(most, self._limit)
        self._slice_rows, self._window = _SLICE_ROWS, executor.window
        if executor.device is not None:
            self._slice_rows *= max(1, round(_SLICE_FLOPS / max(1, spec.flops("kernels")) / _SLICE_ROWS))
        self.uncut_frames = min(maximum.frames, self._window or self._slice_rows) if spec.streamable else self.longest
        """A whole utterance of up to this many is one segment."""
        gap, segments = executor.gap or 0, maximum.batch if executor.gap is None else sys.maxsize
        capacity = Capacity(gap, segments, maximum.batch * (maximum.frames + gap), self._slice_rows + gap)
        self.scheduler = Scheduler(executor, capacity)

    def stop_slicing(self) -> None:
        """Has calls split only at the profile's maximum, or at the executor's `window` if it has one."""
        self._slice_rows = sys.maxsize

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
        """The context with that of the denoiser, if it is on."""
        if not denoise:
            return context
        if self.denoiser_reach is None:
            raise InputError(f"denoise is {denoise}, and only a voice that takes a mel has a denoiser. Leave it at 0.")
        return context.widened(self.denoiser_reach)

    def check_length(self, frames: int, subject: str) -> None:
        """Raises unless the model and its engine can take a whole utterance of this length."""
        if frames < self.shortest:
            raise InputError(f"{subject} has {frames} frames, and this model needs at least {self.shortest}.")
        if frames > self.longest:
            raise InputError(
                f"{subject} has {frames:,} frames, and the engine takes {self.longest:,}. It cannot be split, since "
                "every sample of this model depends on the whole utterance. Send a sentence at a time, or build with "
                "more frames in --max-shape."
            )

    def plan(self, jobs: Sequence[Job], slack: float | None = None) -> Plan:
        """`slack` is a stream's, and None for a whole call. How a job is cut never depends on the load."""
        parts, plan = [], Plan([], WHOLE_SLACK if slack is None else slack, slack is None)
        for job in jobs:
            for window in self._windows(job):
                parts.append((window, job))
        if len(parts) > 1:
            parts.sort(key=lambda part: part[0].start - part[0].stop)
        for window, job in parts:
            plan.segments += self._segments(job, window)
            plan.jobs.append(job)
        # An engine that takes a dense batch may round differently in a batch of another size.
        if plan.whole and self._executor.gap is None:
            plan.stops = groups([each.frames for each in plan.segments], self._maximum.batch, self._slice_rows)
        return plan

    def is_sound(self, outcome: Outcome) -> bool:
        """False if the audio cannot be right. Input beyond an engine's precision may give audio that is finite."""
        low, high, finite = outcome
        return finite and -self._limit <= low <= high <= self._limit

    def unusual(self, outcomes: Sequence[Outcome]) -> list[int]:
        """A quick filter: the indices of the outcomes that may fail `is_sound`, or whose range may draw a warning."""
        (least, quiet, most), indices = self._usual, []
        for index, (low, high, finite) in enumerate(outcomes):
            if not (finite and least <= low <= quiet and low <= high <= most):
                indices.append(index)
        return indices

    def explain(self, job: Job, index: int, subject: str, input_warning: str | None = None) -> TrtwaveError:
        """The error for an utterance that failed. `input_warning` is reported as the cause if its audio overflowed."""
        inputs = {name: self._own(job, index, name) for name in job.inputs}
        given = {each.name: inputs[each.name] for each in self.spec.given}
        if error := invalid_values(self.reader, given, subject):
            return error
        if warning := input_warning or self.doubt(job, index, subject):
            return InputError(f"{warning} It made {self._precision} overflow, so no audio was made.")
        return overflow_error(subject, self._precision, bool(self.spec.noise), len(inputs) > len(given))

    def doubt(self, job: Job, index: int, subject: str) -> str | None:
        """A sentence on a log-mel that has run and seems not to follow the voice's convention, or None."""
        low, high, _ = job.outcomes[index]
        if not self.reader.takes_log_mel or is_ordinary(low, high, self.settings):
            return None
        return mel_doubt(self._own(job, index, self.reader.lead.name), low, high, subject, self.settings)

    def _own(self, job: Job, index: int, name: str) -> Array:
        """One input of one utterance, without its padding."""
        array, length = job.inputs[name], self.reader.inputs[name].length(job.frames)
        array = array if job.row is None else array[job.row + index]
        return array if array.shape[1] == length else array[:, :length]

    def _windows(self, job: Job) -> Sequence[Window]:
        context, period, size, frames = job.context, self.period, self._window, job.frames
        if frames <= self.uncut_frames:
            if job.start < context.left + period and frames <= job.stop + context.right:  # No frame can be left out.
                return (Window(0, job.start, job.stop, frames),)
            return windows(job.start, job.stop, frames, context, frames, period, self.shortest)
        overlap = context.left + context.right + period
        if size:
            longest = size * math.ceil(_FRAMES_PER_CONTEXT_IN_WINDOW * overlap / size)
        else:
            longest = max(self._slice_rows, _SLICE_ROWS * math.ceil(_FRAMES_PER_CONTEXT * overlap / _SLICE_ROWS))
        longest = min(longest, self._maximum.frames)
        cut = windows(job.start, job.stop, frames, context, longest, period, self.shortest)
        if size and len(cut) > 1:  # The last takes more context, to be as long as the others.
            cut[-1].start = (cut[-1].stop - longest + period - 1) // period * period
        return cut

    def _segments(self, job: Job, window: Window) -> Sequence[Any]:
        first, count = self._segment(job, 0, window), len(job.options)
        if count >= _STACK_SEGMENTS and (described := self._executor.prepare_stack(self._stack(job, first, window))):
            return described
        segments = [first]
        for index in range(1, count):
            segments.append(self._segment(job, index, window))
        for segment in segments:
            self._executor.prepare(segment)
        return segments

    def _segment(self, job: Job, index: int, window: Window) -> Segment:
        start, keep_start, keep_stop, stop = window.start, window.keep_start, window.keep_stop, window.stop
        hop, (sigma, seed, denoise), inputs = self.spec.hop, job.options[index], {}
        row = None if job.row is None else job.row + index
        for name, array in job.inputs.items():
            each = self.reader.inputs[name]
            first, last = (start, stop) if each.rate == 1 else (int(each.rate * start), each.length(stop))
            inputs[name] = _columns(job.arrays, array, row, first, last)
        first, last = (keep_start - job.start) * hop, (keep_stop - job.start) * hop
        last += job.overhang if keep_stop == job.frames else 0
        out = (
            _columns(job.arrays, job.out[index], None, first, last)
            if type(job.out) is list
            else _columns(job.arrays, job.out, row, first, last)
        )
        return Segment(
            inputs, out, stop - start, keep_start - start, seed, sigma, job.positions[index] + start, denoise
        )

    def _stack(self, job: Job, first: Segment, window: Window) -> Stack:
        steps = {
            name: (job.arrays.integers.get(array.dtype) or 4) * array.shape[1] * array.shape[2]
            for name, array in job.inputs.items()
        }
        offset = 4 * (window.keep_start - job.start) * self.spec.hop
        outs: Sequence[int]
        if isinstance(job.out, list):
            pointer = arrays_of(job.out[0]).pointer
            outs = [pointer(out) + offset for out in job.out] if offset else list(map(pointer, job.out))
        else:
            step = 4 * job.out.shape[1]
            address = arrays_of(job.out).pointer(job.out) + (job.row or 0) * step + offset
            outs = range(address, address + len(job.options) * step, step)
        positions = [each + window.start for each in job.positions] if window.start else job.positions
        return Stack(first, steps, outs, job.options, positions, job)


def _columns(arrays: Arrays, array: Array, row: int | None, start: int, stop: int) -> Buffer:
    """A stretch of one utterance. On a GPU its address is worked out here, which is quicker than making a view."""
    index = (..., slice(start, stop)) if row is None else (row, ..., slice(start, stop))
    if type(array) is np.ndarray:
        view: Buffer = array[index]
        return view
    shape, integer_bytes = array.shape, arrays.integers.get(array.dtype, 0)
    size = (stop - start,) if len(shape) == (1 if row is None else 2) else (shape[-2], stop - start)
    first = start + row * math.prod(size[:-1]) * shape[-1] if row else start
    pointer = arrays.pointer(array) + (integer_bytes or 4) * first
    return ArrayBuffer(pointer, size, shape[-1], integer_bytes, array, index)


def _merged(first: Outcome, second: Outcome) -> Outcome:
    """The outcome of two windows of one utterance."""
    high = max(first.high, second.high) if first.low <= first.high and second.low <= second.high else math.inf
    return Outcome(min(first.low, second.low), high, first.audio_finite and second.audio_finite)
