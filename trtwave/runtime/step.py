"""Advances streams. Those that hold the same number of frames advance as one, with one copy for all their inputs."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import pairwise

import numpy as np

from trtwave.audio.conventions import MelWarning, range_doubt
from trtwave.audio.delivery.converter import ConvertedPiece
from trtwave.core.arrays import HOST, Array, arrays_of
from trtwave.errors import TrtwaveError, TrtwaveWarning
from trtwave.models.options import Options
from trtwave.runtime.backlog import STREAM_SLACK
from trtwave.runtime.checks import invalid_streams, saturation_notice
from trtwave.runtime.planner import Job
from trtwave.runtime.utterance import Block, Form, Utterance

_GROUP_FRAMES, _GROUP_VALUES = 1 << 14, 1 << 21
"""The most frames and input values in a step. A stream that stalls keeps all of its last step's arrays alive."""
_SLOW_JOIN_VALUES = 1 << 19
"""Joining fewer on the host is quicker than handing them to another thread."""


def group(utterances: Sequence[Utterance], lasts: Sequence[bool]) -> list[list[int]]:
    """The indices of the streams that can make one step. `lasts` says which are to give all of their audio."""
    if len(utterances) == 1:
        return [[0]]
    alike: defaultdict[object, list[int]] = defaultdict(list)
    for index, (each, last) in enumerate(zip(utterances, lasts, strict=True)):
        if (form := each.form) is None or form.undecided:
            alike[index].append(index)
            continue
        # Two parts are usual, and spelling them out takes half the time.
        parts = each.parts
        shape = (parts[0][0].geometry, parts[1][0].geometry) if len(parts) == 2 else tuple(p[0].geometry for p in parts)
        alike[form.kind, form.transposed, each.stream, each.drained, last, shape].append(index)
    groups = []
    for indices in alike.values():
        first = utterances[indices[0]]
        frames = len(indices) * sum(block.geometry[0] for block, _, _ in first.parts)
        steps = max(1, frames / _GROUP_FRAMES, frames * first.planner.frame_values / _GROUP_VALUES)
        size = math.ceil(len(indices) / math.ceil(steps))
        if size == len(indices):
            groups.append(indices)
        else:
            bounds = cut_between_banks([utterances[index] for index in indices], range(size, len(indices), size))
            groups += [indices[start:stop] for start, stop in bounds]
    return groups


def cut_between_banks(utterances: Sequence[Utterance], cuts: Iterable[int]) -> list[tuple[int, int]]:
    """The start and stop of each stretch of the streams, once every cut that would split a bank has moved past it."""
    stops = {count := len(utterances)}
    for cut in cuts:
        while cut < count and utterances[cut].shares_bank(utterances[cut - 1]):
            cut += 1
        stops.add(cut)
    return list(pairwise([0, *sorted(stops)]))


class Step:
    """The next audio of one group of streams. It changes no stream until `advance` is called."""

    def __init__(
        self, utterances: Sequence[Utterance], last: bool, maximum: int | None = None, *, defers: bool = False
    ) -> None:
        """It takes the frames whose right context has come, or all if this is the `last`, up to `maximum`.

        If it `defers`, it leaves the slow copies of its inputs to `join`.
        """
        first = utterances[0]
        self.utterances, self.stream, self._planner, self.last = utterances, first.stream, first.planner, last
        self.job: Job | None = None
        """None if no audio is due."""
        self.indices: Sequence[int] = range(len(utterances))
        """The streams that are to advance."""
        self.slack = STREAM_SLACK
        """The seconds until one of its listeners has no audio left."""
        self.kind = first.form.kind if first.form else first.blank
        self._parts, self._frames = len(first.parts), 0
        self._block: Block | None = None
        self._deferred: list[Callable[[], object]] | None = [] if defers else None
        self.converted: Sequence[ConvertedPiece] = ()
        """The audio of the streams that are to advance, once it has been resampled or encoded."""
        self._unusual: Sequence[int] = ()
        """The rows whose outcomes need a closer look, once `errors` has been called."""
        if first.form and not first.form.undecided and (last or self._planner.streamable):
            with self.kind.owner.on(self.stream):
                self._begin(first.form, maximum)

    @property
    def needs_join(self) -> bool:
        return bool(self._deferred)

    def join(self) -> None:
        """Makes the copies that were deferred, before the job runs. It reads no stream, so any thread may call it."""
        while self._deferred:
            self._deferred.pop()()

    def errors(self) -> dict[int, TrtwaveError]:
        """By index, the streams whose input is invalid, or whose audio cannot be right. The job must have run."""
        job, block, planner, rows = self.job, self._block, self._planner, self.kind.batch or 1
        errors: dict[int, TrtwaveError] = {}
        if job:
            self._unusual = planner.unusual(job.outcomes)
            for row in self._unusual:
                if not planner.is_sound(job.outcomes[row]) and (index := row // rows) not in errors:
                    errors[index] = planner.explain(job, row, self.utterances[index].subject(row % rows))
        elif block and self.kind.arrays is HOST:
            errors |= invalid_streams(planner.reader, block.inputs, rows)
        return errors

    def advance(self, audios: Sequence[Array]) -> None:
        """Moves the streams past this step, and makes their audio ready for their callers."""
        planner, block, frames, indices = self._planner, self._block, self._frames, self.indices
        now, rate, recorder = time.monotonic(), self.kind.format.voice_rate, planner.recorder
        seconds = frames * planner.spec.hop / rate if rate else STREAM_SLACK
        for place, index in enumerate(indices):
            each = self.utterances[index]
            each.ready.append(audios[place])
            if self.converted:
                _, saturated, each.lane = self.converted[place]
                if saturated and not each.has_saturated:
                    each.has_saturated = True
                    each.notices.append(TrtwaveWarning(saturation_notice(saturated)))
            if block:
                each.parts[: self._parts] = ((block, index, None),)
            if frames:
                if each.played_until >= now:
                    each.played_until += seconds
                else:
                    if each.done:
                        recorder.late_pieces += bool(rate)
                    else:
                        recorder.first_audio.add(now - each.began)
                    each.played_until = now + seconds
                each.done += frames
            each.drained = self.last
        if self.job and self._unusual and planner.reader.takes_log_mel:
            self._check_ranges(self.job)
        recorder.frames += self.samples // planner.spec.hop
        if indices and (form := self.utterances[0].form) and form.transposed:
            planner.reader.has_seen_transposed = True

    def _begin(self, form: Form, maximum: int | None) -> None:
        planner, kind, first = self._planner, form.kind, self.utterances[0]
        inputs, frames = self._joined(form)
        done = frames - (first.frames - first.done)
        stop = frames if self.last else frames - kind.context.right
        if stop < done or not (self.last or first.frames >= planner.shortest):
            stop = done
        if maximum and planner.streamable and stop > done + maximum:
            stop, self.last = done + maximum, False
        unneeded = stop - (kind.context.left if kind.context.left >= planner.shortest else planner.shortest - 1)
        self._block = Block(inputs, frames, unneeded - unneeded % planner.period if unneeded > 0 else 0, stop)
        self._frames = stop - done
        if not self._frames:
            return
        options: list[Options] = []
        positions, played_until = [], math.inf
        for each in self.utterances:
            options += each.form.options  # type: ignore[union-attr]
            positions.append(each.frames - frames)
            if each.played_until < played_until:
                played_until = each.played_until
        if (slack := played_until - time.monotonic()) < STREAM_SLACK:
            self.slack = slack if slack > 0 else 0.0
        samples = self._frames * planner.spec.hop
        if len(form.options) > 1:  # A batched stream advances alone.
            positions *= len(options)
        if not kind.is_direct:
            out = HOST.empty(len(options), samples)
        elif len(form.options) > 1:
            out = kind.arrays.empty(len(options), samples)
        else:
            # Views of one array would each keep the others' audio alive, and `torch.save` would write it all.
            out = kind.arrays.empties(len(options), samples)
        self.job = Job(kind.arrays, inputs, out, 0, options, positions, done, stop, frames, kind.context)

    def _joined(self, form: Form) -> tuple[Mapping[str, Array], int]:
        """The inputs that the streams still need, with a row for each, and their frames."""
        parts, reader, arrays = self.utterances[0].parts, self._planner.reader, form.kind.arrays
        held, rows, is_alone = parts[0][0], len(form.options), len(self.utterances) == 1
        if is_alone and len(parts) == 1 and held.done and held.inputs[reader.lead.name].shape[0] == rows:
            return held.inputs, held.frames
        inputs = {}
        for each in self._planner.given:
            name, stretches = each.name, []
            for place, (block, row, _) in enumerate(parts if each.rate else parts[:1]):
                if is_alone:
                    stretch = block.needed(each, row, row + rows)
                else:
                    views = [own.needed(each, start, stop) for own, start, stop in self._runs(place, rows)]
                    stretch = views[0] if len(views) == 1 else arrays.concatenate(views, 0)
                turned = block.square and form.transposed and name == reader.lead.name
                stretches.append(arrays.transposed(stretch) if turned else stretch)
            inputs[name] = self._end_to_end(stretches)
        return inputs, inputs[reader.lead.name].shape[2]

    def _end_to_end(self, stretches: Sequence[Array]) -> Array:
        arrays = self.kind.arrays
        if self._deferred is None or arrays is not HOST or sum([each.size for each in stretches]) < _SLOW_JOIN_VALUES:
            return arrays.join(stretches)
        joined = HOST.empty(*stretches[0].shape[:2], sum([each.shape[2] for each in stretches]))
        self._deferred.append(partial(np.concatenate, stretches, 2, out=joined))
        return joined

    def _runs(self, place: int, rows: int) -> list[tuple[Block, int, int]]:
        """The part at this place in each stream, as runs of adjacent rows of one block."""
        runs = []
        current, start, _ = self.utterances[0].parts[place]
        stop = start
        for each in self.utterances:
            block, row, _ = each.parts[place]
            if block is not current or row != stop:
                runs.append((current, start, stop))
                current, start = block, row
            stop = row + rows
        return [*runs, (current, start, stop)]

    @property
    def samples(self) -> int:
        """What the engine makes for the streams that advance."""
        return self._frames * self._planner.spec.hop * len(self.indices) * (self.kind.batch or 1)

    @property
    def needs_conversion(self) -> bool:
        """Whether it has audio that is not as the caller wants it yet, or a resampler to flush."""
        if self.job:
            return not self.kind.is_direct and bool(self.indices)
        return (
            self.last
            and self.kind.format.resamples
            and bool(self._block and self.indices)
            and not self.utterances[0].drained
        )

    def audios(self) -> Sequence[Array]:
        """The engine's audio for the streams that advance."""
        job, batch, count = self.job, self.kind.batch, len(self.indices)
        if job is None:
            shape = (0,) if batch is None else (batch, 0)
            return [HOST.empty(*shape) if self.needs_conversion else self.utterances[0].silence()] * count
        if batch and batch > 1:
            return [job.out] * count
        rows = job.out if count == len(self.utterances) else [job.out[index] for index in self.indices]
        return [arrays_of(row).reshaped(row, (1, -1)) for row in rows] if batch else rows

    def _check_ranges(self, job: Job) -> None:
        """Each stream gets one warning at most about a mel that seems not to follow the voice's convention."""
        rows, settings = self.kind.batch or 1, self._planner.settings
        for row in self._unusual:
            low, high, _ = job.outcomes[row]
            if range_doubt(low, high, "", settings) and not (each := self.utterances[row // rows]).doubted:
                each.doubted = row // rows in self.indices
                if each.doubted:
                    each.notices.append(MelWarning(range_doubt(low, high, each.subject(row % rows), settings)))
