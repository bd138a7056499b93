"""Advances streams. Those that hold the same number of frames advance as one, with one copy for all their inputs."""

import math
import time
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, islice

from trtwave.audio.conventions import MelWarning, range_doubt
from trtwave.audio.delivery.converter import convert_pieces
from trtwave.audio.delivery.format import Format
from trtwave.core.arrays import HOST, Array, arrays_of
from trtwave.errors import TrtwaveError, TrtwaveWarning
from trtwave.runtime.backlog import STREAM_SLACK
from trtwave.runtime.checks import invalid_streams, saturation_notice
from trtwave.runtime.planner import Job
from trtwave.runtime.utterance import Block, Form, Utterance

_GROUP_FRAMES = 4096
"""The most frames in a block that streams share. A stream that stalls keeps all of its block alive."""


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
        frames = sum(block.geometry[0] for block, _, _ in utterances[indices[0]].parts)
        size = math.ceil(len(indices) / max(1, math.ceil(len(indices) * frames / _GROUP_FRAMES)))
        groups += [indices[start : start + size] for start in range(0, len(indices), size)]
    return groups


class Step:
    """The next audio of one group of streams. It changes no stream until it is given to `commit`."""

    def __init__(self, utterances: Sequence[Utterance], last: bool, maximum: int | None = None) -> None:
        """It takes the frames whose right context has come, or all if this is the `last`, up to `maximum`."""
        first = utterances[0]
        self.utterances, self.stream, self._planner, self.last = utterances, first.stream, first.planner, last
        self.job: Job | None = None
        """None if no audio is due."""
        self.kind = first.form.kind if first.form else first.blank
        self._parts, self._frames = len(first.parts), 0
        self._block: Block | None = None
        if first.form and not first.form.undecided:
            with self.kind.owner.on(self.stream):
                self._begin(first.form, maximum)

    @property
    def slack(self) -> float:
        """The seconds until one of its listeners has no audio left."""
        return min(max(0.0, min([each.played_until for each in self.utterances]) - time.monotonic()), STREAM_SLACK)

    def errors(self) -> dict[int, TrtwaveError]:
        """By index, the streams whose input is invalid, or whose audio cannot be right. A job has its outcomes."""
        job, block, planner, rows = self.job, self._block, self._planner, self.kind.batch or 1
        errors: dict[int, TrtwaveError] = {}
        if job:
            for row in reversed(planner.failures(job.outcomes)):
                errors[row // rows] = planner.explain(job, row, self.utterances[row // rows].subject(row % rows))
        elif block and self.kind.arrays is HOST:
            errors |= invalid_streams(planner.reader, block.inputs, rows)
        return errors

    def advance(self, indices: Sequence[int]) -> None:
        """Moves the streams at these indices past this step's audio."""
        planner, block, frames = self._planner, self._block, self._frames
        now, rate, recorder = time.monotonic(), self.kind.format.voice_rate, planner.recorder
        seconds = frames * planner.spec.hop / rate if rate else STREAM_SLACK
        for index in indices:
            each = self.utterances[index]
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
        if self.job and planner.reader.takes_log_mel:
            self._check_ranges(self.job, indices)
        made = frames * len(indices) * (self.kind.batch or 1)
        recorder.frames += made
        if indices and (form := self.utterances[0].form) and form.transposed:
            planner.reader.has_seen_transposed = True

    def _begin(self, form: Form, maximum: int | None) -> None:
        planner, kind, block = self._planner, form.kind, self._joined(form)
        first = self.utterances[0]
        stop = block.frames if self.last else block.frames - kind.context.right
        if not self.last and (first.frames < planner.shortest or not planner.streamable):
            stop = block.done
        if maximum and planner.streamable and stop > block.done + maximum:
            stop, self.last = block.done + maximum, False
        stop = max(stop, block.done)
        self._frames = stop - block.done
        needed = max(0, stop - max(kind.context.left, planner.shortest - 1)) // planner.period * planner.period
        self._block = Block(block.inputs, block.frames, max(block.first, needed), stop)
        if not self._frames:
            return
        if len(form.options) > 1:
            options, positions = form.options, [first.done - block.done] * len(form.options)
        else:
            options = [each.form.options[0] for each in self.utterances]  # type: ignore[union-attr]
            positions = [each.done - block.done for each in self.utterances]
        samples = self._frames * planner.spec.hop
        if not kind.is_direct:
            out = HOST.empty(len(options), samples)
        elif len(form.options) > 1:
            out = kind.arrays.empty(len(options), samples)
        else:
            # Views of one array would each keep the others' audio alive, and `torch.save` would write it all.
            out = kind.arrays.empties(len(options), samples)
        self.job = Job(
            kind.arrays, block.inputs, out, 0, options, positions, block.done, stop, block.frames, kind.context
        )

    def _joined(self, form: Form) -> Block:
        """The frames that the streams still need, in one block with a row for each."""
        parts, reader, arrays = self.utterances[0].parts, self._planner.reader, form.kind.arrays
        held, rows = parts[0][0], len(form.options)
        if len(parts) == len(self.utterances) == 1 and held.done and held.inputs[reader.lead.name].shape[0] == rows:
            return held
        inputs, frames, columns = {}, 0, []
        for place, (block, row, _) in enumerate(parts):
            columns.append(self._runs(place, rows) if len(self.utterances) > 1 else [(block, row, row + rows)])
            frames += block.frames - block.first
        for each in self._planner.given:
            name, stretches = each.name, []
            for runs in columns if each.rate else columns[:1]:
                views = []
                for block, start, stop in runs:
                    array, first = block.inputs[name], each.rate * block.first
                    views.append(array[start:stop, :, first:] if first or stop - start < array.shape[0] else array)
                stretch = views[0] if len(views) == 1 else arrays.concatenate(views, 0)
                turned = form.transposed and block.square and name == reader.lead.name
                stretches.append(arrays.transposed(stretch) if turned else stretch)
            inputs[name] = arrays.join(stretches)
        return Block(inputs, frames, 0, held.done - held.first)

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
    def needs_conversion(self) -> bool:
        """Whether it has audio that is not as the caller wants it yet, or a resampler to flush."""
        if self.job:
            return not self.kind.is_direct
        return self.last and self.kind.format.resamples and self._block is not None and not self.utterances[0].drained

    def audios(self, indices: Sequence[int]) -> list[Array]:
        """The engine's audio for the streams at these indices."""
        job, batch = self.job, () if self.kind.batch is None else (self.kind.batch,)
        if job is None:
            return [HOST.empty(*batch, 0) if self.needs_conversion else self.utterances[0].silence()] * len(indices)
        if batch > (1,):
            return [job.out] * len(indices)
        rows = [job.out[index] for index in indices]
        return [arrays_of(row).reshaped(row, (1, -1)) for row in rows] if batch else rows

    def _check_ranges(self, job: Job, indices: Sequence[int]) -> None:
        """Each stream gets one warning at most about a mel that seems not to follow the voice's convention."""
        rows, settings = self.kind.batch or 1, self._planner.settings
        for row, (low, high, _) in enumerate(job.outcomes):
            if range_doubt(low, high, "", settings) and not (each := self.utterances[row // rows]).doubted:
                each.doubted = row // rows in indices
                if each.doubted:
                    each.notices.append(MelWarning(range_doubt(low, high, each.subject(row % rows), settings)))


def commit(steps: Sequence[tuple[Step, Sequence[int]]]) -> list[list[Array]]:
    """Advances the streams at these indices of each step, and returns their audio as their callers want it."""
    audios = [step.audios(indices) for step, indices in steps]
    converted: defaultdict[Format, list[int]] = defaultdict(list)
    for place, (step, indices) in enumerate(steps):
        if indices and step.needs_conversion:
            converted[step.kind.format].append(place)
    for places in converted.values():
        _convert([steps[place] for place in places], [audios[place] for place in places])
    for step, indices in steps:
        step.advance(indices)
    return audios


def _convert(steps: Sequence[tuple[Step, Sequence[int]]], audios: Sequence[list[Array]]) -> None:
    """Replaces the audio of steps of one format. Streams that share a resampler may be in different steps."""
    utterances = [step.utterances[index] for step, indices in steps for index in indices]
    lasts = [step.last for step, indices in steps for _ in indices]
    warned = [each.converter.saturated for each in utterances]
    pieces = iter(convert_pieces([each.converter for each in utterances], list(chain(*audios)), lasts))
    for each, before in zip(utterances, warned, strict=True):
        if each.converter.saturated and not before:
            each.notices.append(TrtwaveWarning(saturation_notice(each.converter.saturated)))
    for (step, _), own in zip(steps, audios, strict=True):
        with step.kind.owner.on(step.stream) as stream:
            own[:] = step.kind.owner.from_host_many(list(islice(pieces, len(own))))
        step.kind.owner.wait(stream)
