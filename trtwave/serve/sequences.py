"""The live streams of `vocoder_live`, by sequence id. Nothing here knows of Triton.

One GPU takes thousands of chunks a second, so the Python that runs for each chunk decides how many callers it carries.
A chunk therefore has no task of its own: those that are ready together are pushed in one `apush_many`.
"""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import Coroutine, Sequence
from typing import Any, Protocol

import numpy as np

from trtwave.errors import BusyError, InputError
from trtwave.runtime.live import LiveStream
from trtwave.runtime.vocoder import Vocoder
from trtwave.serve.catalog import VOICE
from trtwave.serve.config import IDLE_SECONDS, SEQUENCES
from trtwave.serve.request import Audio, Place, Request, Tensors
from trtwave.serve.voices import Voices


class Caller(Protocol):
    """Whoever waits for the answer to one chunk. `calls.Call` describes its members."""

    place: Place
    arrived: float
    began: float | None

    def answer(self, result: Audio | Exception) -> None: ...


class _Sequence:
    """One utterance. It keeps the vocoder on which it began, even if its voice is replaced."""

    vocoder: Vocoder
    live: LiveStream

    def __init__(self, name: int | str, voice: str, options: dict[str, Any], began: float) -> None:
        self.name, self.voice, self.options, self.last_chunk = name, voice, options, began
        self.began: float | None = began
        """When its first chunk came, until it has given audio."""
        self.waiting: deque[tuple[Caller, Request]] = deque()
        """The chunks that it has taken and not yet answered. Only the first is being vocoded."""
        self.ended = asyncio.Event()

    def check(self, request: Request) -> None:
        if request.voice not in (None, self.voice):
            raise _changed(VOICE)
        for name, value in request.options.items():
            if value != self.options.get(name):
                raise _changed(name)
        request.check_output(self.options)

    def next_piece(self) -> tuple[LiveStream, Tensors, bool]:
        """Its stream, the inputs of its first waiting chunk, and whether that is its last."""
        caller, request = self.waiting[0]
        return self.live, request.piece(self.vocoder, self.voice), caller.place.is_last


class Sequences:
    """It belongs to one event loop."""

    def __init__(self, voices: Voices) -> None:
        self._voices = voices
        self._open: dict[int | str, _Sequence] = {}
        """The sequences that take further chunks. One that has left may still have chunks to answer."""
        self._contested: dict[int | str, float] = {}
        """The ids that two clients have used at once, with the time of their last chunk."""
        self._ready: list[_Sequence] = []
        self._tasks: set[asyncio.Task[None]] = set()

    def voice_of(self, place: Place) -> str:
        """The voice of an open sequence, and otherwise the empty string."""
        return sequence.voice if (sequence := self._open.get(place.sequence)) else ""

    def take(self, caller: Caller, request: Request) -> None:
        """Queues a chunk, whose caller will get the audio that is then ready. If this raises, call `abandon`."""
        place = caller.place
        name = place.sequence
        if self._is_contested(place):
            raise InputError(
                f"Sequence {name!r} was started again while it was open, so it has ended for both clients. "
                "Start again, with a sequence_id that no other utterance has, such as a UUID."
            )
        if place.is_first:
            if len(self._open) >= SEQUENCES:
                raise BusyError(f"The model is full, with {SEQUENCES:,} sequences. Try again later.")
            sequence = _Sequence(name, self._voices.name_for(request.voice), request.options, caller.arrived)
        elif name in self._open:
            sequence = self._open[name]
        else:
            raise _ended(name)
        sequence.check(request)
        sequence.last_chunk = caller.arrived
        sequence.waiting.append((caller, request))
        if place.is_first:
            self._open[name] = sequence
            self._spawn(self._keep_open(sequence))
        elif len(sequence.waiting) == 1:
            self._advance(sequence)
        if place.is_last:
            del self._open[name]

    def abandon(self, place: Place) -> None:
        """Ends the sequence of a refused chunk, or its audio would have a hole. Earlier chunks are still answered."""
        # The chunks of two clients look alike, so a contested id is refused until they stop. A client who only keeps
        # trying to start does not prolong that.
        if self._is_contested(place) and not (place.start and place.sequence in self._contested):
            self._contested[place.sequence] = time.monotonic()
        if (sequence := self._open.pop(place.sequence, None)) and not sequence.waiting:
            sequence.ended.set()

    def tend(self) -> None:
        """Ends the idle sequences, which Triton forgets without telling the model."""
        oldest = time.monotonic() - IDLE_SECONDS
        self._contested = {name: when for name, when in self._contested.items() if when > oldest}
        for name in [name for name, each in self._open.items() if each.last_chunk < oldest]:
            self.abandon(Place(name))

    def _is_contested(self, place: Place) -> bool:
        return place.sequence in self._contested or (place.start and place.sequence in self._open)

    def _spawn(self, coroutine: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(coroutine))
        task.add_done_callback(self._tasks.discard)

    async def _keep_open(self, sequence: _Sequence) -> None:
        try:
            async with self._voices.use(sequence.voice) as sequence.vocoder:
                with sequence.vocoder.open_stream(**sequence.options) as sequence.live:
                    self._advance(sequence)
                    await sequence.ended.wait()
        except Exception as error:
            self._fail(sequence, error)

    def _advance(self, sequence: _Sequence) -> None:
        """Goes on with a sequence whose stream is open and at rest."""
        if sequence.waiting:
            if not self._ready:
                asyncio.get_running_loop().call_soon(self._push_ready)
            self._ready.append(sequence)
        elif self._open.get(sequence.name) is not sequence:
            sequence.ended.set()

    def _push_ready(self) -> None:
        """Chunks that are pushed together are answered together, so only those of about one size are."""
        groups: defaultdict[object, list[_Sequence]] = defaultdict(list)
        for sequence in self._ready:
            _, request = sequence.waiting[0]
            groups[sequence.vocoder, request.size.bit_length()].append(sequence)
        self._ready = []
        for group in groups.values():
            self._spawn(self._push(group))

    async def _push(self, group: Sequence[_Sequence]) -> None:
        try:
            if len(group) == 1:
                audios = [await _push_alone(*group[0].next_piece())]
            else:
                streams, pieces, lasts = zip(*(each.next_piece() for each in group), strict=True)
                audios = await group[0].vocoder.apush_many(streams, pieces, lasts)
        except Exception as error:
            if len(group) == 1:
                self._fail(group[0], error)
            else:  # No stream has advanced. Only a chunk that also fails alone gets an error.
                for sequence in group:
                    self._spawn(self._push([sequence]))
            return
        for sequence, audio in zip(group, audios, strict=True):
            caller, _ = sequence.waiting.popleft()
            caller.began = None
            if audio.size:
                caller.began, sequence.began = sequence.began, None
            caller.answer(audio if audio.ndim == 2 else np.atleast_2d(audio))
            self._advance(sequence)

    def _fail(self, sequence: _Sequence, error: Exception) -> None:
        """Gives the first waiting chunk this error. Those behind it get no audio, which would have a hole."""
        if self._open.get(sequence.name) is sequence:
            del self._open[sequence.name]
        while sequence.waiting:
            caller, _ = sequence.waiting.popleft()
            caller.answer(error)
            error = _ended(sequence.name)
        sequence.ended.set()


async def _push_alone(live: LiveStream, piece: Tensors, last: bool) -> Any:
    """`apush_many` for one stream, with errors that speak of no others."""
    pushed = live.apush(piece)
    if not last:
        return await pushed
    try:
        return await live.afinish()  # Awaiting the push first would run the engine twice.
    finally:
        await pushed  # It has no audio left to give, but it raises if its piece was refused.


def _ended(name: int | str) -> InputError:
    return InputError(f"Sequence {name!r} has ended, after an error or {IDLE_SECONDS} idle seconds. Start again.")


def _changed(option: str) -> InputError:
    return InputError(f"{option} changes within a sequence. Give it with the first chunk.")
