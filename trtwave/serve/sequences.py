"""The live streams of `vocoder_live`, by sequence id. Nothing here knows of Triton."""

import asyncio
import time
from collections.abc import Awaitable
from contextlib import AsyncExitStack
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trtwave.errors import BusyError, InputError
from trtwave.runtime.live import LiveStream
from trtwave.runtime.vocoder import Vocoder
from trtwave.serve.catalog import VOICE
from trtwave.serve.config import IDLE_SECONDS, SEQUENCES
from trtwave.serve.request import Place, Request
from trtwave.serve.voices import Voices


class Chunk(NamedTuple):
    """The answer to one request."""

    audio: NDArray[Any]
    """[1, samples]."""
    began: float | None
    """If this is the sequence's first audio, when its first chunk came."""


class _Sequence:
    """One utterance. It keeps the vocoder on which it began, even if its voice is replaced."""

    def __init__(self, voices: Voices, voice: str, options: dict[str, Any], began: float) -> None:
        self.voice, self.options, self.last_chunk = voice, options, began
        self.answering = 0
        """The chunks that it has taken and not yet answered."""
        self.held = AsyncExitStack()
        self._voices, self._turn = voices, asyncio.Lock()
        self._opened: tuple[Vocoder, LiveStream] | None = None
        self._began: float | None = began
        self._broken = False

    async def answer(self, name: int | str, request: Request, last: bool) -> Chunk:
        try:
            async with self._turn:  # The chunks keep their order while the first waits for the voice to open.
                if self._broken:
                    raise _ended(name)
                self._check_options(request)
                vocoder, live = self._opened or await self._open()
                pushed = live.apush(request.piece(vocoder, self.voice))
            audio = await (_finish_with(live, pushed) if last else pushed)
        except BaseException:  # The chunks that follow would make audio with a hole in it.
            self._broken = True
            raise
        began = None
        if audio.size:
            began, self._began = self._began, None
        return Chunk(np.atleast_2d(audio), began)

    def _check_options(self, request: Request) -> None:
        if request.voice not in (None, self.voice):
            raise _changed(VOICE)
        for name, value in request.options.items():
            if value != self.options.get(name):
                raise _changed(name)
        request.check_output(self.options)

    async def _open(self) -> tuple[Vocoder, LiveStream]:
        vocoder = await self.held.enter_async_context(self._voices.use(self.voice))
        self._opened = vocoder, self.held.enter_context(vocoder.open_stream(**self.options))
        return self._opened


class Sequences:
    """It belongs to one event loop."""

    def __init__(self, voices: Voices) -> None:
        self._voices = voices
        self._open: dict[int | str, _Sequence] = {}
        self._contested: dict[int | str, float] = {}
        """The ids that two clients have used at once, with the time of their last chunk."""

    def __len__(self) -> int:
        return len(self._open)

    def voice_of(self, place: Place) -> str:
        """The voice of an open sequence, and otherwise the empty string."""
        return sequence.voice if (sequence := self._open.get(place.sequence)) else ""

    async def answer(self, place: Place, request: Request, arrived: float) -> Chunk:
        """The audio that is ready after this chunk. Chunks must be started in order, and need not be awaited so."""
        name, start, end = place
        if self._is_contested(place):
            await self.abandon(place)
            raise InputError(
                f"Sequence {name!r} was started again while it was open, so it has ended for both clients. "
                "Start again, with a sequence_id that no other utterance has, such as a UUID."
            )
        if start or not name:  # The warm-up in an export of version 1 has no id.
            if len(self._open) >= SEQUENCES:
                raise BusyError(f"The model is full, with {SEQUENCES:,} sequences. Try again later.")
            self._open[name] = _Sequence(self._voices, self._voices.name_for(request.voice), request.options, arrived)
        if (sequence := self._open.get(name)) is None:
            raise _ended(name)
        if last := end or not name:
            del self._open[name]  # Its id is free, though its last chunks are still to be answered.
        sequence.last_chunk, sequence.answering = arrived, sequence.answering + 1
        try:
            return await sequence.answer(name, request, last)
        except BaseException:
            if self._open.get(name) is sequence:
                del self._open[name]
            raise
        finally:
            sequence.answering -= 1
            if not sequence.answering and self._open.get(name) is not sequence:
                await sequence.held.aclose()

    async def abandon(self, place: Place) -> None:
        """Ends the sequence of a chunk that was refused. The chunks that it has already taken are still answered."""
        # Two clients' chunks look alike, so neither may have the id until the chunks stop. A start prolongs nothing.
        if self._is_contested(place) and not (place.start and place.sequence in self._contested):
            self._contested[place.sequence] = time.monotonic()
        if (sequence := self._open.pop(place.sequence, None)) and not sequence.answering:
            await sequence.held.aclose()

    async def tend(self) -> None:
        """Ends the idle sequences, which Triton forgets without telling the model."""
        oldest = time.monotonic() - IDLE_SECONDS
        self._contested = {name: when for name, when in self._contested.items() if when > oldest}
        for name in [name for name, each in self._open.items() if each.last_chunk < oldest]:
            await self.abandon(Place(name))

    def _is_contested(self, place: Place) -> bool:
        return place.sequence in self._contested or (place.start and place.sequence in self._open)


def _ended(name: int | str) -> InputError:
    return InputError(f"Sequence {name!r} has ended, after an error or {IDLE_SECONDS} idle seconds. Start again.")


def _changed(option: str) -> InputError:
    return InputError(f"{option} changes within a sequence. Give it with the first chunk.")


async def _finish_with(live: LiveStream, pushed: Awaitable[NDArray[Any]]) -> NDArray[Any]:
    """The rest of a stream's audio, in one run of the engine. Awaiting the push first would take two.

    When many callers end together, those second runs would double the GPU's load, and every caller would wait.
    """
    try:
        audio: NDArray[Any] = await live.afinish()
        return audio
    finally:
        await pushed  # It has no audio left to give, but it raises if its piece was refused.
