"""Random decoders: the import, the context that follows from it, and streams, against the source module."""

import functools
from typing import get_args

import numpy as np
import pytest
import torch

import trtwave
from tests.graph.random_graphs import random_decoder, random_module
from tests.graph.support import agreement, engine_form, own_audio
from tests.support import snr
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
    module, frames = random_module(seed), 45
    bundle = trtwave.build(module, tmp_path, example=module.example(24), sample_rate=16000, arch="cpu")
    example, spec = module.example(frames, seed=1), decoder_of(seed).spec
    expected = own_audio(module, example, spec.draw(5, 1.0, frames).values())
    inputs = {name: tensor[0].numpy() for name, tensor in example.items()}

    def piece(start, stop):
        rows = {each.name: slice(each.length(start), each.length(stop)) for each in spec.given if each.rate}
        frames_first = {each.name for each in spec.given if each.layout == "tc"}
        return {
            name: array if name not in rows else array[rows[name]] if name in frames_first else array[..., rows[name]]
            for name, array in inputs.items()
        }

    with trtwave.load(bundle, device="cpu") as vocoder:
        whole = vocoder(inputs, seed=5)
        streamed = np.concatenate(
            list(vocoder.stream((piece(*ends) for ends in ((0, 1), (1, 9), (9, 44), (44, 45))), seed=5))
        )
    count = min(len(expected), frames * spec.hop)
    assert snr(expected[:count], whole[:count]) >= 90
    assert snr(whole, streamed) >= 70
