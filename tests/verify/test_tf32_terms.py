import weakref

import pytest
import torch

from tests.support import random_inputs, random_model, snr
from trtwave.verify import tf32_terms
from trtwave.verify.expected import TorchModels


@pytest.fixture
def truncating(monkeypatch):
    """Has the CPU's products drop the bits that a tensor core drops."""

    def cut(tensor):
        return (tensor.view(torch.int32) & -8192).view(torch.float32)

    linear, addmm_ = torch.nn.functional.linear, torch.Tensor.addmm_
    monkeypatch.setattr(torch.nn.functional, "linear", lambda x, weight, bias: linear(cut(x), cut(weight), bias))
    monkeypatch.setattr(torch.Tensor, "addmm_", lambda total, x, weight: addmm_(total, cut(x), cut(weight)))


@pytest.mark.parametrize(("taps", "padding", "dilation"), [(1, 0, 1), (3, 1, 1), (3, 16, 16), (7, 0, 3), (4, 9, 2)])
@pytest.mark.parametrize("scale", [1e-20, 1, 1e20])
def test_three_terms_keep_the_accuracy_that_tf32_alone_loses(truncating, taps, padding, dilation, scale):
    generator = torch.Generator().manual_seed(0)
    x, weight, bias = (torch.randn(size, generator=generator) for size in [(1, 33, 50), (9, 33, taps), (9,)])
    exact = torch.conv1d(x.double(), weight.double(), bias.double(), 1, padding, dilation)
    found = tf32_terms.Convolver()(x * scale, weight, bias * scale, padding, dilation)
    assert snr(exact.numpy(), found.double().numpy() / scale) > 120


def test_a_weight_is_split_once_and_one_that_is_made_for_each_call_is_not_kept(monkeypatch):
    convolve, x, kept, splits = tf32_terms.Convolver(), torch.ones(1, 4, 9), torch.ones(2, 4, 1), []
    split = tf32_terms._split_taps
    monkeypatch.setattr(tf32_terms, "_split_taps", lambda weight: splits.append(weakref.ref(weight)) or split(weight))
    for gain in 2, 3:
        assert (convolve(x, kept, None, 0, 1) == 4).all()
        assert (convolve(x, kept * gain, None, 0, 1) == 4 * gain).all()
    assert [each() is None for each in splits] == [False, True, True]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_utterances_that_run_together_in_three_terms_get_the_audio_of_float64(device, monkeypatch):
    model, calls, conv1d = random_model(channels=256, layers=3, widths=(8, 6)), [], tf32_terms.Convolver.__call__
    monkeypatch.setattr(tf32_terms, "is_quicker", lambda x, weight: len(weight) >= 256)
    monkeypatch.setattr(tf32_terms.Convolver, "__call__", lambda *args: calls.append(1) or conv1d(*args))
    mels = [random_inputs(model.spec, frames)[0] for frames in (9, 20)]
    models, setting = TorchModels(model, device, 0.6, in_terms=True), torch.backends.cuda.matmul.fp32_precision
    models.room = 1000
    together = models.launch([{"mel": mel} for mel in mels])
    for index, mel in enumerate(mels):
        exact = model.reference("cpu", torch.float64).infer(mel, **model.spec.draw(0, 0.6, mel.shape[1]))
        assert snr(exact, together(index).case.audio[0]) > 100
    assert (len(calls), torch.backends.cuda.matmul.fp32_precision) == (16, setting)
