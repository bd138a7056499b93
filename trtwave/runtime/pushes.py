"""`push`, `finish` and `push_many`. A call claims its streams, and advances them all, or if it raises, none."""

import time
from collections import defaultdict
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import numpy as np

from trtwave.audio.delivery.parallel import elsewhere
from trtwave.core.arrays import HOST, Array, Arrays, arrays_of, as_array
from trtwave.errors import InputError, TrtwaveError
from trtwave.runtime.backlog import STREAM_SLACK
from trtwave.runtime.inputs import EngineForm, signature
from trtwave.runtime.pieces import add_piece, add_rows
from trtwave.runtime.planner import Plan, Planner
from trtwave.runtime.results import convert, results_of
from trtwave.runtime.scheduler import PER_THREAD_STREAM
from trtwave.runtime.step import Step, cut_between_banks, group
from trtwave.runtime.utterance import BROKEN, FINISHED, IN_USE, Claim, Part, Utterance

NOTHING = object()
"""Stands for the piece of a stream that gets none."""

_STACKED_PIECES = 4
"""From this many on, pieces of one shape are stacked and read as one."""
_PART, _MOST_PARTS = 64, 8
"""Many streams run in parts of about this many, so that the host's work overlaps the engine's."""

_Order = tuple[Plan, Arrays, int | None]
_Part = tuple[list[Step], _Order]
"""The steps of some of the streams, and their work for the scheduler."""
_Planned = tuple[_Part, "Callable[[], _Planned] | None"]
"""A part, and a function that waits for the next, if there is one."""


class Push:
    """`pieces` is a list with one for each stream, or the caller's stacked arrays. `lasts` says which streams end."""

    def __init__(
        self, planner: Planner, utterances: Sequence[Utterance], pieces: Any, lasts: Sequence[bool], many: bool = True
    ) -> None:
        self._planner, self._utterances, self._pieces, self._lasts = planner, utterances, pieces, lasts
        self._many, self._began, self._claim = many, time.monotonic(), Claim(True)
        self._taken: list[tuple[Sequence[Utterance], Sequence[Part | None]]] = []
        self._ending: list[Utterance] = []

    def run(self) -> list[Array]:
        try:
            self._take(copy=False)
            if len(self._utterances) <= _PART:
                steps, order = self._plan(0, None)
                self._planner.scheduler.run(*order)
                self._check(steps, order[0])
            else:
                steps = self._run_parts()
            audios = self._complete(steps)
        except BaseException as error:
            self._undo(error)
            raise
        finally:
            self._claim.holder = False
        return self._noted(audios)

    def start(self) -> Coroutine[Any, Any, list[Array]]:
        """Copies the pieces now, and returns the coroutine that does the rest. Cancelling it keeps the pieces."""
        try:
            self._take(copy=True)
        except BaseException as error:
            self._claim.holder = False
            self._undo(error)
            if isinstance(error, Exception):
                return raising(error)
            raise
        self._claim.holder = coroutine = self._finish()
        return coroutine

    async def _finish(self) -> list[Array]:
        parts: list[_Part] = []

        def orders() -> Iterator[_Order]:
            for start, stop in self._bounds():
                parts.append(self._plan(start, stop))
                yield parts[-1][1]

        try:
            await self._planner.scheduler.aqueue(orders())
            for steps, order in parts:
                self._check(steps, order[0])
            audios = self._complete([step for own, _ in parts for step in own])
        except Exception as error:
            self._undo(error)
            raise
        finally:
            self._claim.holder = False
        return self._noted(audios)

    def _take(self, copy: bool) -> None:
        utterances, claim, index = self._utterances, self._claim, None
        try:
            for index, each in enumerate(utterances):
                if each.tasks or (each.claim.holder and each.claim.is_held()):
                    raise InputError("The stream is in the list twice." if each.claim is claim else IN_USE)
                each.claim = claim
                if each.over or (each.ended and not self._only_finishes(index)):
                    raise InputError(each.over or FINISHED)
            index = None
            self._planner.scheduler.admit()
            if not isinstance(self._pieces, list):
                self._take_stacked(self._pieces, copy)
            else:
                for index in self._take_alike() if len(utterances) >= _STACKED_PIECES else range(len(utterances)):
                    if (piece := self._pieces[index]) is not NOTHING:
                        self._taken.append(([utterances[index]], [add_piece(utterances[index], piece, copy=copy)]))
            for index, each in enumerate(utterances if any(self._lasts) else ()):
                if self._lasts[index] and not each.ended:
                    each.end()
                    self._ending.append(each)
        except TrtwaveError as error:
            error.index = error.index if index is None else index
            raise
        finally:
            self._pieces = None

    def _only_finishes(self, index: int) -> bool:
        return self._lasts[index] and isinstance(self._pieces, list) and self._pieces[index] is NOTHING

    def _take_stacked(self, pieces: Any, copy: bool) -> None:
        subject, utterances = "pieces", self._utterances
        given = self._planner.reader.read(pieces, subject, needs_vectors=False)
        if given.batch != len(utterances):
            raise InputError(
                f"pieces has {'no batch axis' if given.batch is None else f'{given.batch} rows'}, for "
                f"{len(utterances)} streams. Give a row for each, or a list."
            )
        if utterances:
            self._taken.append((utterances, add_rows(utterances, given, None, "Its piece", copy=copy)))

    def _take_alike(self) -> list[int]:
        """Takes the pieces that share their shape with several others. Returns the indices of the rest."""
        alike: defaultdict[object, list[int]] = defaultdict(list)
        for index, piece in enumerate(self._pieces):
            alike[signature(piece)].append(index)
        rest = alike.pop(None, [])
        for indices in alike.values():
            # A piece that is refused here is read again on its own, which gives its error the right words.
            with suppress(InputError):
                if len(indices) >= _STACKED_PIECES and self._take_as_one(indices):
                    continue
            rest += indices
        return sorted(rest)

    def _take_as_one(self, indices: list[int]) -> bool:
        reader, utterances = self._planner.reader, [self._utterances[index] for index in indices]
        first, *_ = pieces = [self._pieces[index] for index in indices]
        one = reader.read(first, "A piece", needs_vectors=False)
        arrays = first.values() if isinstance(first, dict) else [first]
        if one.batch not in (None, 1) or not one.frames or not all(map(_can_be_stacked, arrays)):
            return False
        with one.owner.on(utterances[0].cuda_stream):
            if isinstance(first, dict):
                stacked = EngineForm() if isinstance(first, EngineForm) else {}
                stacked.update((name, _stacked([piece[name] for piece in pieces], one.batch)) for name in first)
            else:
                stacked = _stacked(pieces, one.batch)
        given = reader.read(stacked, "A piece", needs_vectors=False)
        if (given.batch, given.frames) != (len(pieces), one.frames):
            return False
        self._taken.append((utterances, add_rows(utterances, given, one.batch, "A piece", copy=False)))
        return True

    def _bounds(self) -> list[tuple[int, int]]:
        """Each part's start and stop among the streams.

        Each part costs another launch, so there are several only if the host has resampling or copying to do meanwhile.
        """
        utterances, count, cuts = self._utterances, len(self._utterances), []
        kinds = {each.form.kind for each in utterances if each.form}
        can_change_thread = all(kind.owner.computes for kind in kinds) and not any(
            each.stream == PER_THREAD_STREAM for each in utterances
        )
        if can_change_thread and any(kind.format.resamples for kind in kinds):
            cuts = _cuts(0, count, _PART)[1:]
        elif can_change_thread and count >= 2 * _PART and all(kind.arrays is HOST for kind in kinds):
            cuts = _cuts(_PART // 2, count, 2 * _PART)  # The engine waits for the first part's inputs, so it is small.
        return cut_between_banks(utterances, cuts)

    def _run_parts(self) -> list[Step]:
        """While this thread runs a part, workers plan the later ones and convert earlier ones. No stream changes."""
        steps: list[Step] = []
        planned: Callable[[], _Planned] | None = partial(self._plan_ahead, self._bounds())
        # Conversions are awaited after an error too, so that a retry finds their answers in its resamplers.
        with ExitStack() as conversions:
            while planned:
                (own, order), planned = planned()
                self._planner.scheduler.run(*order)
                self._check(own, order[0])
                steps += own
                if not planned:
                    convert(own)
                elif any(step.needs_conversion for step in own):
                    conversions.callback(elsewhere(partial(convert, own)))
        return steps

    def _plan_ahead(self, bounds: Sequence[tuple[int, int]]) -> _Planned:
        """Plans the first part, and has a worker go on with the rest, before conversions compete for the GIL."""
        first, *rest = bounds
        return self._plan(*first), elsewhere(partial(self._plan_ahead, rest)) if rest else None

    def _plan(self, start: int, stop: int | None) -> _Part:
        """The steps of a stretch of the streams, and their work."""
        utterances, lasts = self._utterances[start:stop], self._lasts[start:stop]
        steps, jobs, others, slack, arrays, stream = [], [], set(), STREAM_SLACK, HOST, None
        for indices in group(utterances, lasts):
            members = utterances if len(indices) == len(utterances) else [utterances[index] for index in indices]
            steps.append(step := Step(members, lasts[indices[0]]))
            if job := step.job:
                jobs.append(job)
                if step.slack < slack:
                    slack = step.slack
                if arrays is HOST and job.arrays is not HOST:
                    arrays, stream = job.arrays, step.stream
                elif job.arrays is not arrays or step.stream != stream:
                    others.add((job.arrays, step.stream))
        plan = self._planner.plan(jobs, slack)
        for other, own in others:  # The engine follows only one CUDA stream.
            other.wait(own)
        if len(self._utterances) == 1:
            utterances[0].work = plan
            if utterances[0].over:  # It is read after `work` is set, so that a `close` in another thread is not missed.
                raise InputError(utterances[0].over)
        return steps, (plan, arrays, stream)

    def _check(self, steps: Sequence[Step], plan: Plan) -> None:
        plan.collect()
        for step in steps:
            if errors := step.errors():
                place, error = min(errors.items())
                error.index = self._utterances.index(step.utterances[place])
                raise error

    def _complete(self, steps: Sequence[Step]) -> list[Array]:
        results = results_of(steps)  # Not beside conversions: torch gives up the GIL for each tensor that it makes.
        try:
            for step, own in zip(steps, results, strict=True):
                step.advance(own)
            audios = list(map(Utterance.collect, self._utterances))
        except BaseException:  # An interrupt may have left a stream half-way, with a hole or a repeat to come.
            for each in self._utterances:
                each.over = BROKEN
            raise
        self._planner.recorder.requests.add(time.monotonic() - self._began, len(audios))
        return audios

    def _undo(self, error: BaseException) -> None:
        for each in self._ending:
            each.ended = False
        for utterances, parts in self._taken:
            for each, part in zip(utterances, parts, strict=True):
                each.withdraw(part)
        self._planner.recorder.errors += 1
        if isinstance(error, TrtwaveError) and not self._many:
            error.index = None
        elif isinstance(error, TrtwaveError) and error.index is not None:
            error.args = (f"Stream {error.index}: {error} No stream has advanced, so push the others' pieces again.",)

    def _noted(self, audios: list[Array]) -> list[Array]:
        for each in self._utterances:
            each.work = None
            if each.drained or each.notices:
                each.note_delivery()
        return audios


def read_flags(finish: Any, count: int) -> list[bool]:
    """The argument `finish`, as one flag for each stream."""
    flags = finish.tolist() if hasattr(finish, "tolist") else finish
    if isinstance(flags, bool):
        return [flags] * count
    if not isinstance(flags, list | tuple) or len(flags) != count or set(map(type, flags)) - {bool, np.bool_}:
        raise InputError(f"finish must be True, False, or one of those for each of the {count} streams.")
    return list(map(bool, flags))


async def raising(error: Exception) -> Any:
    """An error that was found when a coroutine function was called is raised where its caller awaits."""
    raise error


def _cuts(start: int, stop: int, size: int) -> list[int]:
    """The starts of equal parts of about this size."""
    parts = min(max(round((stop - start) / size), 1), _MOST_PARTS)
    return [start + (stop - start) * part // parts for part in range(parts)]


def _can_be_stacked(array: Any) -> bool:
    """Not if it is a scalar, or of a type that has to be converted first."""
    return as_array(array, "A piece") is array and array.ndim > 0


def _stacked(arrays: list[Array], batch: int | None) -> Array:
    """Pieces as the rows of one array. With a `batch` of 1, each has that axis already."""
    owner = arrays_of(arrays[0])
    joined = owner.concatenate(arrays, 0)
    shape = tuple(arrays[0].shape)
    return joined if batch and shape[0] == 1 else owner.reshaped(joined, (len(arrays), *shape))
