"""A tuned `cuda` engine on a GPU, as a user builds and calls it."""

import numpy as np
import pytest
import torch

import trtwave
from tests.models.hifigan.support import V1, random_generator, random_mel
from tests.support import snr

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def model():
    return random_generator(V1)


@pytest.fixture(scope="module")
def vocoder(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("hifigan")
    model.save(folder / "model.safetensors")
    bundle = trtwave.build(folder / "model.safetensors", folder / "bundle", backends="cuda")
    with trtwave.load(bundle, backend="cuda") as loaded:
        yield loaded


def test_it_matches_the_reference_from_numpy_and_from_torch(model, vocoder):
    mel = random_mel(V1, 88)
    audio = vocoder(mel)
    assert snr(model.reference("cuda").infer(mel), audio) >= 55
    assert np.array_equal(vocoder(torch.from_numpy(mel).cuda()).cpu().numpy(), audio)


def test_a_batch_has_the_bits_of_solo_runs(vocoder):
    mels = [random_mel(V1, frames) for frames in (862, 1, 300, 45)]
    for mel, audio in zip(mels, vocoder(mels), strict=True):
        assert np.array_equal(audio, vocoder(mel))


def test_a_stream_has_the_bits_of_a_solo_run(vocoder):
    mel = random_mel(V1, 200)
    pieces = np.split(mel, [1, 17, 18, 90], axis=1)
    assert np.array_equal(np.concatenate(list(vocoder.stream(pieces, context="theoretical"))), vocoder(mel))
    assert snr(vocoder(mel), np.concatenate(list(vocoder.stream(pieces)))) >= 55
