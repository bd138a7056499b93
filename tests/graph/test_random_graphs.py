"""Random decoders: the import, the context that follows from it, and streams, against the source module."""

import functools
from typing import get_args

import numpy as np
import pytest
import torch

from tests.graph.random_graphs import random_decoder, random_module
from tests.graph.support import agreement, bundle_agreement, engine_form
from trtwave.graph import ops
from trtwave.graph.graph import Op
from trtwave.graph.names import kind_of
from trtwave.models.workload import stretch

SEEDS = range(24)
decoder_of = functools.cache(random_decoder)


def test_a_dozen_seeds_have_every_operation():
    found = [op for seed in range(12) for op in decoder_of(seed).graph.ops]
    kinds = {each for each in vars(ops).values() if isinstance(each, type) and issubclass(each, Op)}
    assert set(map(type, found)) == kinds - {Op, ops.Broadcasting}
    assert set(map(kind_of, found)) >= set(get_args(ops.Function))


@pytest.mark.parametrize("seed", SEEDS)
def test_the_graph_is_the_module(seed):
    assert agreement(decoder_of(seed), random_module(seed), 37) >= 90


@pytest.mark.parametrize("seed", SEEDS)
def test_a_frame_needs_no_more_than_the_receptive_field(seed):
    decoder = decoder_of(seed)
    spec, reference, field = decoder.spec, decoder.reference(dtype=torch.float64), decoder.spec.receptive_field
    if not spec.streamable:
        assert any(isinstance(op, ops.InstanceNorm) for op in decoder.graph.ops)
        return
    frames = field.left + field.right + 5
    inputs = engine_form(decoder, random_module(seed).example(frames))

    def audio(start, stop):
        noise = spec.draw(7, 1.0, stop - start, start)
        return reference.infer(**stretch(spec, inputs, stop - start, start), **noise).reshape(-1, spec.hop)

    whole = audio(0, frames)
    for frame in 0, 1, field.left + 2, frames - 2, frames - 1:
        start = max(0, frame - field.left)
        alone = audio(start, min(frames, frame + 1 + field.right))[frame - start]
        assert np.abs(alone - whole[frame]).max() < 1e-6 * whole.std()


@pytest.mark.filterwarnings("ignore::trtwave.TrtwaveWarning")
@pytest.mark.parametrize("seed", SEEDS[:8])
def test_a_bundle_gives_the_modules_audio_whole_and_streamed(seed, tmp_path):
    whole, streamed = bundle_agreement(random_module(seed), decoder_of(seed).spec, tmp_path)
    assert whole >= 90
    assert streamed >= 70
