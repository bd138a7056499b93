"""The object that `Vocoder.open_stream` returns."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import AsyncIterator, Coroutine, Iterable, Iterator, ValuesView
from functools import partial
from typing import Any, Self

from trtwave.core.arrays import Array
from trtwave.errors import BusyError, InputError, TrtwaveError
from trtwave.runtime.cohorts import Cohorts, Seat
from trtwave.runtime.pieces import add_piece
from trtwave.runtime.planner import Planner
from trtwave.runtime.pushes import NOTHING, Push, raising, read_flags
from trtwave.runtime.threads import call_in_loop, resolve
from trtwave.runtime.utterance import CLOSED, FINISHED, IN_USE, Part, Utterance

MAXIMUM_BEHIND = 1 << 14
"""Frames that may pile up in one stream behind a push that has not returned."""

_OVERTAKEN = "A push failed after the stream had taken later pieces, so it cannot be tried again. Open another stream."


class LiveStream:
    """Vocodes one utterance as its input arrives. Joined, its audio is that of the whole with the same seed.

    Use it from one thread at a time. Any thread may close it. A push that raises leaves the stream as it was.
    """

    def __init__(self, utterance: Utterance, cohorts: Cohorts) -> None:
        self._utterance, self._cohorts, self._planner = utterance, cohorts, utterance.planner
        self._planner.recorder.streams.add(utterance)
        self._loop: asyncio.AbstractEventLoop | None = None
        self._thread = 0
        self._turn: asyncio.Lock
        self._seat: Seat | None = None
        self._unanswered = 0
        """The `apush` calls that have been made since one last got audio."""
        self._answered = 0
        """A count of frames. An `apush` whose piece ends within them has had its audio returned by another."""

    def push(self, mel_piece: Any) -> Array:
        """Adds a piece, with or without a batch axis, and returns the audio that is now ready, which may be empty."""
        return Push(self._planner, [self._utterance], [mel_piece], [False], many=False).run()[0]

    def finish(self) -> Array:
        """Ends the input, and returns the rest of the audio."""
        return Push(self._planner, [self._utterance], [NOTHING], [True], many=False).run()[0]

    def apush(self, mel_piece: Any) -> Coroutine[Any, Any, Array]:
        """`push`, for asyncio. It copies the piece when it is called, and keeps it if it is cancelled.

        Pushes need not wait for each other. Those that pile up run as one, and the first of them gets their audio.
        """
        each, began = self._utterance, time.monotonic()
        try:
            self._check_free(each.over or (FINISHED if each.ended else None))
            if self._unanswered and (behind := each.frames - each.done) > MAXIMUM_BEHIND:
                raise BusyError(f"The stream is {behind:,} frames behind. Await its earlier pushes.")
            part = add_piece(each, mel_piece, copy=True)
        except Exception as error:
            return self._refusal(error)
        self._unanswered += 1
        return self._advance(began, each.frames, part)

    def afinish(self) -> Coroutine[Any, Any, Array]:
        """`finish`, for asyncio."""
        try:
            self._check_free(self._utterance.over)
            self._utterance.end()
        except Exception as error:
            return self._refusal(error)
        return self._advance(time.monotonic())

    def close(self) -> None:
        """Abandons the utterance. A push that is waiting raises. Closing again does nothing."""
        each = self._utterance
        each.over = each.over or CLOSED
        self._planner.recorder.streams.discard(each)
        if work := each.work:
            self._planner.scheduler.cancel(work, InputError(CLOSED))
        if seat := self._seat:
            call_in_loop(seat.ended.get_loop(), partial(resolve, seat.ended, InputError(CLOSED)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()

    def _check_free(self, over: str | None) -> None:
        """The calls of one thread come in a known order, so its tasks may share the stream."""
        each = self._utterance
        if (each.claim.holder and each.claim.is_held()) or (each.tasks and self._thread != threading.get_ident()):
            raise InputError(IN_USE)
        if over:
            raise InputError(over)
        self._planner.scheduler.admit()

    def _refusal(self, error: Exception) -> Coroutine[Any, Any, Array]:
        self._planner.recorder.errors += 1
        if isinstance(error, TrtwaveError):
            error.index = None
        return raising(error)

    async def _advance(
        self, began: float, frames: int | None = None, part: Part | None = None, maximum: int | None = None
    ) -> Array:
        """The audio that is due once the stream has `frames`, or without them, all the rest up to `maximum`."""
        each, loop = self._utterance, asyncio.get_running_loop()
        if (each.claim.holder and each.claim.is_held()) or (each.tasks and loop is not self._loop):
            raise InputError(f"{IN_USE} The piece is kept.")
        if loop is not self._loop:  # An asyncio lock belongs to one loop.
            self._loop, self._thread, self._turn = loop, threading.get_ident(), asyncio.Lock()
        each.tasks += 1
        try:
            async with self._turn:
                if each.over and (each.over != FINISHED or frames is None):
                    raise InputError(each.over)
                if frames is not None and (each.drained or frames <= self._answered):
                    self._planner.recorder.requests.add(time.monotonic() - began)
                    return each.silence()
                audio = await self._step(loop, frames is None, maximum)
        except Exception:
            self._planner.recorder.errors += 1
            if not (each.ended or each.withdraw(part)):
                each.over = each.over or _OVERTAKEN
            raise
        finally:
            each.tasks -= 1
        self._planner.recorder.requests.add(time.monotonic() - began)
        if each.drained or each.notices:
            each.note_delivery()
        return audio

    async def _step(self, loop: asyncio.AbstractEventLoop, last: bool, maximum: int | None) -> Array:
        each = self._utterance
        self._seat = seat = Seat(each, last, maximum, loop.create_future())
        try:
            if each.over:  # It is read after `_seat` is set, so that a `close` in another thread is not missed.
                raise InputError(each.over)
            self._cohorts.add(loop, seat)
            if error := await seat.ended:
                raise error
        finally:
            self._seat = None
            if seat.flight:
                seat.flight.leave()
        self._answered, self._unanswered = seat.frames, 0
        return each.collect()


def push_of(planner: Planner, streams: Any, pieces: Any, finish: Any) -> Push:
    """Checks the arguments of `Vocoder.push_many`."""
    try:
        utterances = [each._utterance for each in streams]
    except (AttributeError, TypeError):
        raise InputError("streams must be a list of the streams that `open_stream` returns.") from None
    if {each.planner for each in utterances} - {planner}:
        raise InputError("streams holds a stream of another vocoder. Push each vocoder's streams in a call to it.")
    if len({each.cuda_stream for each in utterances}) > 1:
        raise InputError("streams were opened with different values of cuda_stream, and one call can follow only one.")
    if pieces is None:
        pieces = [None] * len(utterances)
    if isinstance(pieces, list | tuple | deque | Iterator | ValuesView):
        pieces = [NOTHING if piece is None else piece for piece in pieces]
        if len(pieces) != len(utterances):
            raise InputError(f"pieces has {len(pieces)} for {len(utterances)} streams. Give a piece or None for each.")
    return Push(planner, utterances, pieces, read_flags(finish, len(utterances)))


async def audio_in_pieces(live: LiveStream, inputs: Any, sizes: Iterable[int]) -> AsyncIterator[Array]:
    """Gives a new stream its whole input, and yields the audio so many frames at a time, each when it is asked for."""
    live._check_free(live._utterance.over)
    add_piece(live._utterance, inputs, copy=True)
    live._utterance.end()
    for frames in sizes:
        if live._utterance.over == FINISHED or not live._utterance.frames:
            return
        yield await live._advance(time.monotonic(), maximum=frames)
