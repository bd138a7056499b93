"""Runs a graph on the engine, and in PyTorch."""

from contextlib import closing, contextmanager
from types import SimpleNamespace

import numpy as np
import torch

from tests.support import snr
from trtwave.models.decoder.library import DecoderLibrary
from trtwave.models.native.kernels import Kernels
from trtwave.models.segment import Segment


def library_of(path, graph, denoiser=None):
    """The library with a graph's table, and the packed weights."""
    _, hop, overhang = graph.signals[graph.output]
    spec = SimpleNamespace(inputs=graph.inputs, hop=hop, overhang=overhang)
    packed = DecoderLibrary.pack(SimpleNamespace(graph=graph))
    return DecoderLibrary(path, spec, denoiser, packed), packed


@contextmanager
def opened(path, graph, denoiser=None):
    with closing(Kernels(*library_of(path, graph, denoiser), 0, variant="generator", rows=1)) as kernels:
        yield kernels


def random_inputs(graph, frames, seed=0):
    rng = np.random.default_rng([seed, frames])
    return {
        each.name: np.float32(rng.integers(each.limit, size=size) if each.limit else rng.standard_normal(size))
        for each in graph.inputs
        for size in [each.shape(frames)]
    }


def exact(graph, inputs):
    """All the samples that the graph gives, and silence for those that its frames lack."""
    with torch.inference_mode():
        audio = graph.compute(**{name: torch.from_numpy(each)[None] for name, each in inputs.items()})[0, 0].numpy()
    return np.pad(audio, (0, max(-graph.signals[graph.output].extra, 0)))


def segment_of(graph, inputs, skip=0, keep=None, **options):
    _, hop, overhang = graph.signals[graph.output]
    frames = next(inputs[each.name].shape[1] // each.rate for each in graph.given if each.rate)
    samples = hop * keep if keep else hop * (frames - skip) + max(overhang, 0)
    return Segment(inputs, np.full(samples, np.nan, np.float32), frames, skip, **options)


def run(kernels, graph, utterances, tactic, **options):
    segments = [segment_of(graph, inputs, **options) for inputs in utterances]
    kernels.run(segments, tactic)
    return [segment.out for segment in segments]


def same(first, second):
    return all(np.array_equal(*pair) for pair in zip(first, second, strict=True))


def tactics_of(kernels):
    return [tactic for tactic in kernels.library.tactics() if not kernels.unsupported(tactic.id)]


def check(path, graph, lengths, min_snr):
    """Holds every tactic to PyTorch, and to the same bits within a family, alone, in a batch, and for any kept frames.

    Returns the worst SNR.
    """
    utterances = [random_inputs(graph, frames) for frames in lengths]
    expected, by_family, worst = [exact(graph, inputs) for inputs in utterances], {}, np.inf
    hop, spoilt = (
        graph.signals[graph.output].rate,
        [{name: x * np.nan for name, x in each.items()} for each in utterances],
    )
    with opened(path, graph) as kernels:
        for tactic in tactics_of(kernels):
            audio = run(kernels, graph, utterances, tactic.id)
            found = np.min(list(map(snr, expected, audio)))
            assert found >= min_snr, (tactic.name, found)
            assert same(audio, by_family.setdefault(tactic.family, audio)), tactic.name
            assert same(audio[-1:], run(kernels, graph, utterances[-1:], tactic.id)), tactic.name

            # Rows that trimming wrongly leaves out would still hold the last call's right values, so those are spoilt.
            frames = lengths[0]
            kept = [(0, 1), (frames // 2, 2), (frames - 1, 1)]
            run(kernels, graph, spoilt[:1] * len(kept), tactic.id)
            pieces = [segment_of(graph, utterances[0], skip, keep) for skip, keep in kept]
            kernels.run(pieces, tactic.id)
            assert same([each.out for each in pieces], [audio[0][skip * hop :][: keep * hop] for skip, keep in kept]), (
                tactic.name
            )
            worst = min(worst, found)
    return worst
