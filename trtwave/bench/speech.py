"""Inputs of any length for the benchmarks, in the form in which a caller gives them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trtwave.bundle.cases import Inputs
from trtwave.bundle.inputs import Input
from trtwave.errors import InputError
from trtwave.models.interface import Spec
from trtwave.models.workload import stretch
from trtwave.runtime.vocoder import Vocoder

PIECE = 16
"""Frames in each piece of a stream."""

Mel = NDArray[np.float32]
Speech = Inputs | Mel
"""One utterance in the engine form, such as `Bundle.speech`. A model with one input takes a bare array too."""


def utterance(spec: Spec, speech: Speech, frames: int, start: int = 0) -> Any:
    """So many frames of `speech`, which is repeated if it is shorter: an array, or a dict if there are several."""
    inputs = stretch(spec, speech if isinstance(speech, Mapping) else {spec.lead.name: speech}, frames, start)
    given = {each.name: _as_given(each, inputs[each.name]) for each in spec.given}
    return given if len(given) > 1 else given[spec.lead.name]


def pieces_of(spec: Spec, speech: Speech, count: int, frames: int = PIECE) -> list[Any]:
    return [utterance(spec, speech, frames, index * frames) for index in range(count)]


def batch_of(utterances: list[Any]) -> Any:
    first = utterances[0]
    if isinstance(first, Mapping):
        return {name: np.stack([each[name] for each in utterances]) for name in first}
    return np.stack(utterances)


def frame_seconds(vocoder: Vocoder) -> float:
    if vocoder.sample_rate is None:
        raise InputError("This voice records no sample rate, and real time needs one. Build it with --sampling-rate.")
    return vocoder.spec.hop / vocoder.sample_rate


def _as_given(each: Input, array: Mel) -> NDArray[Any]:
    sizes = {"c": each.channels, "t": array.shape[1], "1": 1}
    laid_out = array.T if each.layout == "tc" else array.reshape([sizes[axis] for axis in each.layout])
    return laid_out.astype(each.dtype, order="C")
