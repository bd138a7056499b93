"""A request's tensors, as the inputs and the options of a vocoder."""

import asyncio
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from trtwave.core import limits
from trtwave.errors import InputError
from trtwave.runtime.vocoder import Vocoder
from trtwave.serve.catalog import OPTIONS, VOICE
from trtwave.serve.config import LIVE, OUTPUT_OF

Tensors = Mapping[str, NDArray[Any]]
Audio = NDArray[Any]
"""[rows, samples], in the encoding that was asked for."""

_SHARED_BY_ROWS = ("sample_rate", "encoding", VOICE)
_MAXIMUM_RATE = 96_000
_MAXIMUM_SAMPLES = 512 * limits.SERVED_FRAMES
"""These two bound the size of a response. So a request to a voice with a hop over 512 may have fewer frames."""
_MAXIMUM_TOKENS = 4096
"""The values in one input of an encoder, whose attention takes memory by their square."""


class Place(NamedTuple):
    """A request's place in Triton's sequence protocol."""

    sequence: int | str = 0
    """0 or empty outside a sequence."""
    start: bool = False
    end: bool = False

    # A request outside a sequence is a whole utterance. The warm-up in an export of version 1 is one.
    @property
    def is_first(self) -> bool:
        return self.start or not self.sequence

    @property
    def is_last(self) -> bool:
        return self.end or not self.sequence


class Request(NamedTuple):
    tensors: Tensors
    """Those that are not options. The first axis of each is the request's rows."""
    options: dict[str, Any]
    """Those that the client gave, as the vocoder's keywords. The vocoder checks their values."""
    voice: str | None
    outputs: Collection[str]
    size: int
    """The values in `tensors`."""

    @classmethod
    def read(cls, tensors: Tensors, outputs: Collection[str] = ()) -> Self:
        """Takes tensors whose names, types and ranks Triton has checked."""
        inputs, options, size = {}, {}, 0
        for name, tensor in tensors.items():
            if name not in OPTIONS:
                inputs[name], size = tensor, size + tensor.size
            elif name in _SHARED_BY_ROWS:
                options[name] = read_shared(tensors, name)
            else:
                options[name] = tensor.ravel().tolist()
        limits.check("sample_rate", options.get("sample_rate", 0), _MAXIMUM_RATE, "Hz", "Resample in the client.")
        voice = options.pop(VOICE, None)
        return cls(inputs, options, voice, outputs, size)

    def check_output(self, options: Mapping[str, Any]) -> None:
        """Triton would answer a request for another output than its encoding's with success, and no audio."""
        output = OUTPUT_OF.get(encoding := options.get("encoding", "float32"))
        if output and self.outputs and output not in self.outputs:
            raise InputError(
                f"The request asks for {' and '.join(sorted(self.outputs))}, and {encoding} audio is in the output "
                f"{output}. Ask for that, or give another encoding."
            )

    def piece(self, vocoder: Vocoder, voice: str) -> Tensors:
        """The vocoder's inputs, of any length."""
        return _bounded(vocoder, self._own_tensors(voice))

    async def utterances(self, vocoder: Vocoder, voice: str) -> Tensors:
        """The vocoder's inputs for whole utterances. The original model's inputs go through the encoder first."""
        tensors = self._own_tensors(voice)
        ranks = {each.name: len(each.shape) for each in vocoder.encoder.inputs} if vocoder.encoder else {}
        if tensors.keys() & (ranks.keys() - {each.name for each in vocoder.inputs}):
            inputs = await asyncio.to_thread(vocoder.encode, _feeds(tensors, ranks))
            tensors = {name: np.asarray(array)[None] for name, array in inputs.items()}
        for name, tensor in tensors.items():
            if tensor.size == 0:
                raise InputError(f"{name} has shape {list(tensor.shape)}, and is empty. Send at least one frame.")
        return _bounded(vocoder, tensors)

    def _own_tensors(self, voice: str) -> Tensors:
        return {name.removeprefix(f"{voice}."): tensor for name, tensor in self.tensors.items()}


def read_shared(tensors: Tensors, name: str) -> Any:
    """The value of an option that all the rows of a request must share, or None."""
    if name not in tensors:
        return None
    if len(values := set(tensors[name].ravel().tolist())) > 1:
        raise InputError(f"{name} differs between the rows of a request. Give them all the same.")
    return value.decode(errors="replace") if isinstance(value := values.pop(), bytes) else value


def check_whole(place: Place) -> None:
    """Raises if the request is only a part of an utterance."""
    if not (place.is_first and place.is_last):
        raise InputError(
            "The request is part of a sequence, and this model would vocode each part as an utterance of its "
            f"own. Send the parts to the model {LIVE}, or the whole mel with no sequence_id."
        )


def _bounded(vocoder: Vocoder, tensors: Tensors) -> Tensors:
    """Checks the length of the lead input. The vocoder checks that the other inputs match that."""
    spec = vocoder.spec
    lead = spec.lead
    if (signal := tensors.get(lead.name)) is not None:
        frames, most = signal.size // lead.channels, min(limits.SERVED_FRAMES, _MAXIMUM_SAMPLES // spec.hop)
        limits.check("The request", frames, most, "frames", "Send a sentence at a time.")
    return tensors


def _feeds(tensors: Tensors, ranks: Mapping[str, int]) -> Tensors:
    """A request's one row, without the axes that only Triton needs."""
    for name, tensor in tensors.items():
        if len(tensor) > 1:
            raise InputError(f"{name} has {len(tensor)} rows, and the encoder takes one utterance. Send each alone.")
        limits.check(name, tensor.size, _MAXIMUM_TOKENS, "values", "Send a sentence at a time.")
    return {name: each.reshape(each.shape[each.ndim - ranks.get(name, each.ndim) :]) for name, each in tensors.items()}
