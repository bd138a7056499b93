"""Gathers the `apush` calls of one iteration of an event loop, so that they share their copies, launches and waits."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from trtwave.audio.delivery.parallel import elsewhere, is_worth_a_thread
from trtwave.errors import InputError
from trtwave.runtime.results import convert, results_of
from trtwave.runtime.step import Step, group
from trtwave.runtime.threads import call_in_loop, resolve
from trtwave.runtime.utterance import CLOSED, Utterance

_COHORTS, _SMALLEST, _LARGEST = 3, 32, 128
"""A cohort starts as soon as it has a third of the open streams, within these bounds.

The engine then works on one cohort while the loop gathers the next. Smaller ones would each cost the loop a step.
Tasks wake in the order of their seats, and no cohort ends within a bank, so tasks that keep in step stay in theirs.
"""


@dataclass(slots=True, eq=False)
class Seat:
    """One stream's place in a cohort. The stream advances only if `ended` is still pending when its step has run."""

    utterance: Utterance
    last: bool
    maximum: int | None
    ended: "asyncio.Future[BaseException | None]"
    frames: int = 0
    """The frames that the stream had when its step began."""
    flight: "_Flight | None" = None


class Cohorts:
    """The cohorts that are gathering for one vocoder, one in each event loop."""

    def __init__(self) -> None:
        self._gathering: dict[asyncio.AbstractEventLoop, list[Seat]] = {}

    def add(self, loop: asyncio.AbstractEventLoop, seat: Seat) -> None:
        # The only open stream has nobody to wait for, unless it is so new that others may be about to open.
        if seat.maximum or (seat.utterance.done and len(seat.utterance.planner.recorder.streams) == 1):
            _start([seat])
            return
        if (
            (seats := self._gathering.get(loop))
            and _is_full(seats)
            and not seat.utterance.shares_bank(seats[-1].utterance)
        ):
            self._flush(loop)
        if loop not in self._gathering:
            self._gathering[loop] = []
            loop.call_soon(self._flush, loop)
        self._gathering[loop].append(seat)

    def _flush(self, loop: asyncio.AbstractEventLoop) -> None:
        seats = [seat for seat in self._gathering.pop(loop, ()) if not seat.ended.done()]
        for indices in group([seat.utterance for seat in seats], [seat.last for seat in seats]):
            _start([seats[index] for index in indices])


class _Flight:
    """One step, from its launch to the waking of its tasks.

    Workers join its inputs and resample its audio, if that takes long, so that the loop can serve other cohorts.
    """

    def __init__(self, seats: Sequence[Seat]) -> None:
        self._seats, self._aboard, planner = seats, len(seats), seats[0].utterance.planner
        self._step = step = Step([seat.utterance for seat in seats], seats[0].last, seats[0].maximum, defers=True)
        self._plan = planner.plan([step.job] if step.job else [], step.slack)
        self._plan.callers, self._scheduler = len(seats), planner.scheduler
        self._converted: Callable[[], None] | None = None
        """Waits for the worker that is resampling, until the streams have advanced."""
        self._error: Exception | None = None
        for seat in seats:
            seat.frames, seat.flight = seat.utterance.frames, self
        if step.job:
            fill = step.join if step.needs_join else None
            self._scheduler.start(self._plan, step.kind.arrays, step.stream, self._land, fill)
        else:
            step.join()
            self._land()

    def leave(self) -> None:
        """Called for a seat whose task has stopped waiting. Work that nobody waits for is dropped."""
        self._aboard -= 1
        if self._converted:  # The stream's resampler is moving on, so the stream must too, before it can be used again.
            self._advance()
        elif not self._aboard:
            self._scheduler.cancel(self._plan, InputError(CLOSED))

    def _land(self) -> None:
        step, seats = self._step, self._seats
        if error := self._plan.error:
            _fail([seat for seat in self._vacate() if not seat.ended.done()], error)
            return
        try:
            self._plan.collect()
            for index, error in step.errors().items():
                resolve(seats[index].ended, error)
            step.indices = [index for index, seat in enumerate(seats) if not seat.ended.done()]
            if step.kind.format.resamples and is_worth_a_thread(step.samples):
                self._converted = elsewhere(partial(self._convert, asyncio.get_running_loop()), or_now=True)
                return
        except Exception as error:  # Whatever it is, these tasks would otherwise wait for ever.
            self._error = error
        else:
            self._advance()
        self._wake()

    def _convert(self, loop: asyncio.AbstractEventLoop) -> None:
        try:
            convert([self._step])
        finally:
            call_in_loop(loop, self._wake)

    def _advance(self) -> None:
        converted, self._converted = self._converted, None
        try:
            if converted:
                converted()
            self._step.advance(*results_of([self._step]))
        except Exception as error:
            self._error = error

    def _wake(self) -> None:
        if self._converted:
            self._advance()
        for seat in self._vacate():
            resolve(seat.ended, self._error)

    def _vacate(self) -> Sequence[Seat]:
        seats, self._seats = self._seats, ()
        for seat in seats:
            seat.flight = None
        return seats


def _is_full(seats: Sequence[Seat]) -> bool:
    count = len(seats)
    return count >= _SMALLEST and (
        count >= _LARGEST or _COHORTS * count >= len(seats[0].utterance.planner.recorder.streams)
    )


def _start(seats: Sequence[Seat]) -> None:
    try:
        _Flight(seats)
    except Exception as error:
        _fail(seats, error)


def _fail(seats: Sequence[Seat], error: BaseException) -> None:
    """Only a stream whose step also fails alone gets an error."""
    for seat in seats:
        if len(seats) == 1:
            resolve(seat.ended, error)
        else:
            _start([seat])
