"""What the served models do with requests. Nothing here knows of Triton."""

import asyncio
from collections.abc import AsyncGenerator, Collection
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from trtwave.core import limits
from trtwave.errors import BusyError, InputError
from trtwave.runtime.live import LiveStream, audio_in_pieces
from trtwave.runtime.streaming import growing_sizes
from trtwave.runtime.vocoder import Vocoder
from trtwave.serve.config import IDLE_SECONDS, LIVE, OUTPUT_OF, SEQUENCES

Audio = NDArray[Any]
"""[rows, samples], in the encoding that was asked for."""

_FIRST_PIECE, _LARGEST_PIECE = 32, 512
"""Frames of audio."""
_MAXIMUM_RATE = 96_000
"""It bounds the size of a response."""


class Place(NamedTuple):
    """A request's place in Triton's sequence protocol."""

    sequence: int | str = 0
    """0 or empty outside a sequence."""
    start: bool = False
    end: bool = False


@dataclass(frozen=True)
class Request:
    mel: NDArray[np.float32]
    """[rows, bands, frames]."""
    options: dict[str, Any]
    """Those that the client gave, as the vocoder's keywords. The vocoder checks their values."""
    place: Place
    outputs: Collection[str] = ()

    @classmethod
    def read(
        cls, place: Place, mel: NDArray[np.float32], outputs: Collection[str] = (), **tensors: NDArray[Any]
    ) -> Self:
        """Takes a request's tensors, whose names, types and shapes Triton has checked."""
        rows, _, frames = mel.shape
        limits.check("The request", rows * frames, limits.SERVED_FRAMES, "frames", "Send a sentence at a time.")
        options = {name: tensor[:, 0].tolist() for name, tensor in tensors.items()}
        for name in options.keys() & {"sample_rate", "encoding"}:
            if len(values := set(options[name])) > 1:
                raise InputError(f"{name} differs between the rows of a request. Give them all the same.")
            options[name] = value.decode(errors="replace") if isinstance(value := values.pop(), bytes) else value
        limits.check("sample_rate", options.get("sample_rate", 0), _MAXIMUM_RATE, "Hz", "Resample in the client.")
        return cls(mel, options, place, outputs)

    def check_output(self, encoding: str | None) -> None:
        """Triton would answer a request for another output than its encoding's with success, and no audio."""
        output = OUTPUT_OF.get(encoding := encoding or "float32")
        if output and self.outputs and output not in self.outputs:
            raise InputError(
                f"The request asks for {' and '.join(sorted(self.outputs))}, and {encoding} audio is in the output "
                f"{output}. Ask for that, or give another encoding."
            )

    def check_whole(self) -> None:
        """Raises unless it holds a whole utterance."""
        self.check_output(self.options.get("encoding"))
        if self.place.sequence and not (self.place.start and self.place.end):
            raise InputError(
                "The request is part of a sequence, and this model would vocode each part as an utterance of its "
                f"own. Send the parts to the model {LIVE}, or the whole mel with no sequence_id."
            )
        if self.mel.size == 0:
            raise InputError(f"The mel has shape {list(self.mel.shape)}, and is empty. Send at least one frame.")


async def vocode_whole(vocoder: Vocoder, request: Request) -> Audio:
    request.check_whole()
    audio: Audio = await vocoder.acall(request.mel, **request.options)
    return audio


async def vocode_stream(vocoder: Vocoder, request: Request) -> AsyncGenerator[Audio, None]:
    """The request's audio in pieces. Each is made only when it is asked for."""
    request.check_whole()
    with vocoder.open_stream(**request.options) as live:
        async for audio in audio_in_pieces(live, request.mel, growing_sizes(_FIRST_PIECE, _LARGEST_PIECE)):
            yield audio


@dataclass
class _Sequence:
    live: LiveStream
    options: dict[str, Any]
    expiry: asyncio.TimerHandle | None = None


class Sequences:
    """The live streams of one model instance, by sequence id. It belongs to one event loop."""

    def __init__(self, vocoder: Vocoder) -> None:
        self._vocoder = vocoder
        self._open: dict[int | str, _Sequence] = {}
        self._contested: dict[int | str, asyncio.TimerHandle] = {}
        """The ids that two clients have used at once, until the chunks of both have stopped."""

    def __len__(self) -> int:
        return len(self._open)

    async def answer(self, request: Request) -> Audio:
        """The audio that is ready after this chunk. Chunks must be started in order, and need not be awaited so."""
        name, start, end = request.place
        if name in self._contested or (start and name in self._open):
            raise self._contest(name, start)
        sequence = self._start(request) if start or not name else self._open.get(name)  # A warm-up has no id.
        if sequence is None:
            raise InputError(
                f"Sequence {name!r} has ended, after an error or {IDLE_SECONDS} idle seconds. Start again."
            )
        try:
            if changed := [key for key, value in request.options.items() if sequence.options.get(key) != value]:
                raise InputError(f"{changed[0]} changes within a sequence. Give it with the first chunk.")
            request.check_output(sequence.options.get("encoding"))
            self._renew(name, sequence)
            if last := end or not name:
                self._drop(name, sequence)  # Its id is free, though its last chunks are still to be answered.
            audio: Audio = await sequence.live.apush(request.mel)
            if last:
                audio = np.concatenate([audio, await sequence.live.afinish()], -1)
        except BaseException:  # The chunks that follow would make audio with a hole in it.
            self._drop(name, sequence)
            raise
        return audio if audio.ndim == 2 else audio[None]

    def abandon(self, place: Place) -> None:
        """Ends a sequence of which a chunk was refused before it came here."""
        if sequence := self._open.get(place.sequence):
            if place.start:
                self._contest(place.sequence, place.start)
            self._drop(place.sequence, sequence)

    def _contest(self, name: int | str, start: bool) -> InputError:
        """Ends a sequence that two clients use. Their chunks look alike, so neither may have the id for a while."""
        if sequence := self._open.get(name):
            self._drop(name, sequence)
        if not (start and name in self._contested):  # A client that only tries to start again does not prolong it.
            if timer := self._contested.get(name):
                timer.cancel()
            self._contested[name] = asyncio.get_running_loop().call_later(IDLE_SECONDS, self._contested.pop, name)
        return InputError(
            f"Sequence {name!r} was started again while it was open, so it has ended for both clients. "
            "Start again, with a sequence_id that no other utterance has, such as a UUID."
        )

    def _start(self, request: Request) -> _Sequence:
        name = request.place.sequence
        if len(self._open) >= SEQUENCES:
            raise BusyError(f"The model is full, with {SEQUENCES:,} sequences. Try again later.")
        self._open[name] = _Sequence(self._vocoder.open_stream(**request.options), request.options)
        return self._open[name]

    def _renew(self, name: int | str, sequence: _Sequence) -> None:
        """Triton forgets an idle sequence without telling the model."""
        if sequence.expiry:
            sequence.expiry.cancel()
        sequence.expiry = asyncio.get_running_loop().call_later(IDLE_SECONDS, self._drop, name, sequence)

    def _drop(self, name: int | str, sequence: _Sequence) -> None:
        """Chunks that it has already taken are still answered."""
        if sequence.expiry:
            sequence.expiry.cancel()
        if self._open.get(name) is sequence:
            del self._open[name]
