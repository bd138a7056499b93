"""Holds an imported graph to its source, at other lengths than the one that was traced."""

from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import NDArray

from trtwave.errors import InputError
from trtwave.graph.graph import Graph
from trtwave.models.decoder.reference import SourceReference
from trtwave.models.decoder.spec import DecoderSpec
from trtwave.models.reference import without_onednn
from trtwave.models.workload import stretch

MIN_SNR = 60.0
"""Both sides are fp32, and usually agree to 100 dB. One wrong row of a short utterance costs far more than that."""

_CHEAP = 2e9
"""Long utterances are checked too, if they take fewer operations than this."""
_LONG = 301


def check(graph: Graph, spec: DecoderSpec, source: SourceReference, example: Mapping[str, NDArray[np.float32]]) -> None:
    """Raises an `InputError` unless the two give the same samples, and as many."""
    given = example[spec.lead.name].shape[1]
    long = [frames for frames in (given, 2 * given + 1, _LONG) if frames * spec.frame_flops < _CHEAP]
    # An instance norm of two or three rows amplifies rounding without bound.
    shortest = spec.min_frames + (0 if spec.streamable else 5)
    for frames in sorted({shortest, shortest + 3, shortest + 8, *long}):
        if frames >= shortest and (fault := _difference(graph, spec, source, example, frames)):
            raise InputError(
                f"the imported graph is not the model: for {frames} frames, {fault}. The model probably branches on "
                "its length, or was exported for one length only: export it with a dynamic time axis"
            )


def _difference(
    graph: Graph, spec: DecoderSpec, source: SourceReference, example: Mapping[str, NDArray[np.float32]], frames: int
) -> str | None:
    arrays = stretch(spec, example, frames, start=frames) | spec.draw(frames, 1.0, frames)
    inputs = {name: torch.from_numpy(np.array(array[None])) for name, array in arrays.items()}
    with torch.no_grad(), torch.autocast("cpu", enabled=False), without_onednn():
        try:
            expected = source.whole(inputs).double()
        except Exception as error:  # It is the user's code.
            return f"the model fails ({str(error)[:300]})"
        if not expected.isfinite().all():
            raise InputError(
                "the model gives NaN or infinite audio in fp32. Its training may have diverged; if not, give an "
                "example of the inputs that it is meant for"
            )
        audio = graph.compute(**inputs).flatten()
    if len(audio) != len(expected):
        return f"the model gives {len(expected):,} samples and the graph {len(audio):,}"
    # One sample of a one-frame utterance can lie near zero by chance, so the level has a floor.
    wrong, level = (audio - expected).square().mean(), expected.square().mean().clamp(min=1e-8)
    snr = float(10 * torch.log10(level / wrong))
    return None if snr >= MIN_SNR else f"their audio agrees to only {snr:.0f} dB"
